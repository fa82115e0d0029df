"""Seeded faults against a lab of real processes, real Redis and SeaweedFS: `make chaos`.

The seed fixes the faults and their order, not the moments at which they land.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import product
from pathlib import Path

import psutil

from tests.harness import promises
from tests.harness.disks import LastingDisk
from tests.harness.failover import Replicated
from tests.harness.fleet import Fleet
from tests.harness.machine import wait_for
from tests.harness.releases import first_release
from tests.harness.servers import MovingAddress, Proxy, RedisServer, S3Server
from tracefleet import UnreachableError

# `old` runs the first release, and `h3` has a disk that can be filled.
HOSTS = ("h1", "h2", "h3", "old")
LEASE = 2.0
AT_ONCE = 3
# A worker with a guard switched off, to show that the checker can fail.
WITHOUT = {
    "tree": "tree.end_tree = tree.end_orphans = lambda *a, **k: []",
    "journal": "journal.Journal.add = lambda *a: None",
    "outbox": "outbox.Outbox.waiting = lambda *a: {}",
}
UNGUARDED = """
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.recovery import journal
from tracefleet_worker.host.agent.shipping import outbox
from tracefleet_worker.cli.worker import main
{}
main()
"""


class Chaos:
    """Each fault returns what heals it."""

    def __init__(self, fleet, redis, s3, stack, seed, without):
        self.fleet, self.servers, self.random = fleet, redis, random.Random(seed)
        self.without = without
        self.store_line = Proxy(s3.port)
        self.lines = {name: MovingAddress(redis.primary.port) for name in HOSTS}
        redis.addresses += self.lines.values()
        self.old = first_release(fleet.folder / "first")
        self.disk = LastingDisk(fleet, fleet.folder / "state-h3", "size=256m")
        self.states = {name: fleet.folder / f"state-{name}" for name in HOSTS}
        self.states["h3"] = self.disk.path
        for line in (self.store_line, *self.lines.values()):
            stack.callback(line.close)
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.store_line.port}"}
        self.members, self.healing = {}, []
        self.batches, self.jobs, self.starts = [], 0, promises.Starts(fleet.folder)
        for name in HOSTS:
            fleet.write(f"{name}.knob", promises.BASELINE)
        self.revive()
        fleet.ready()

    @property
    def redis(self):
        return self.servers.primary

    def revive(self):
        """What systemd would do."""
        for name in (*HOSTS, "parser-1", "parser-2", "controller"):
            if name not in self.members or self.members[name].poll() is not None:
                self.members[name] = self._start(name)

    def _start(self, name):
        fleet = self.fleet
        if name not in HOSTS:
            return (fleet.controller if name == "controller" else fleet.parser)(env=self.env)
        url = self.redis.url.replace(f":{self.redis.port}/", f":{self.lines[name].port}/")
        knob = {"kind": "file", "path": fleet.folder / f"{name}.knob"}
        program = ["tracefleet-worker"]
        if self.without:
            code = UNGUARDED.format("\n".join(WITHOUT[guard] for guard in self.without))
            program = [sys.executable, "-c", code]
        elif name == "old":
            program = self.old.command("tracefleet-worker")
        return fleet.host(
            name,
            env=self.env | {"TRACEFLEET_REDIS_URL": url},
            program=[*self.disk.enter, *program] if name == "h3" else program,
            lease_ttl=LEASE,
            controls={"knob": knob},
        )

    def _signal(self, name, number, part):
        victims = []
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.members[name].pid)
            engines = root.children()[:1] if name in HOSTS else []
            victims = {"guardian": [root], "engine": engines, "both": [root, *engines]}[part]
        self._send(victims, number)
        return lambda: self._send(victims, signal.SIGCONT)

    def _send(self, victims, number):
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.send_signal(number)

    def _part(self):
        return self.random.choice(["guardian", "engine", "both"])

    def kill_host(self):
        return self._signal(self.random.choice(HOSTS), signal.SIGKILL, self._part())

    def kill_busy_engine(self):
        def caught(name):
            if not promises.is_in_a_run(self.fleet.folder, name):
                return False
            # Held still for a second look, or the run could end before the kill lands.
            go_on = self._signal(name, signal.SIGSTOP, "engine")
            return promises.is_in_a_run(self.fleet.folder, name) or go_on()

        def busy():
            self.heal()
            found = next(filter(caught, HOSTS), None)
            return found or (self.starts.count() == self.jobs and HOSTS[0])

        return self._signal(wait_for(busy, "a busy host", 150), signal.SIGKILL, "engine")

    def stop_host(self):
        return self._signal(self.random.choice(HOSTS), signal.SIGSTOP, self._part())

    def kill_parser(self):
        return self._signal(self.random.choice(["parser-1", "parser-2"]), signal.SIGKILL, "both")

    def stop_parser(self):
        return self._signal(self.random.choice(["parser-1", "parser-2"]), signal.SIGSTOP, "both")

    def kill_controller(self):
        return self._signal("controller", signal.SIGKILL, "both")

    def stop_controller(self):
        return self._signal("controller", signal.SIGSTOP, "both")

    def restart_redis(self):
        self.redis.kill()
        return self.servers.revive

    def fail_redis_over(self):
        self.servers.fail_over(crash=self.random.random() < 0.5)
        # The first release stays with a primary that has become a replica, so restart it.
        self._signal("old", signal.SIGKILL, "both")

    def fill_disk(self):
        self.disk.fill()
        return self.disk.free

    def _queues(self):
        return [f"tf:celery:{queue}" for queue in ("parsers", *(f"host.{h}" for h in HOSTS))]

    def delete_queues(self):
        if self.redis.answers():
            self.redis.command("DEL", *self._queues(), *self.redis.command("KEYS", "*_kombu*"))

    def repeat_messages(self):
        connections = self.fleet.api._connections
        with suppress(UnreachableError):
            for run in list(promises.recorded_runs(self.fleet.folder))[-10:]:
                connections.messages.parse(run.rpartition(".")[0])
            for host in HOSTS * 3:
                connections.messages._send("tracefleet.wake", f"host.{host}", [])

    def store_down(self):
        self.store_line.cut()
        return self.store_line.mend

    def store_slow(self):
        self.store_line.delay = 0.3
        return self.store_line.mend

    def cut_host_off(self):
        line = self.lines[self.random.choice(HOSTS)]
        self.random.choice([line.cut, line.stall])()
        return line.mend

    FAULTS = (
        *(kill_host, stop_host, kill_parser, stop_parser, kill_controller, stop_controller),
        *(restart_redis, delete_queues, repeat_messages, store_down, store_slow, cut_host_off),
        *(kill_host, kill_busy_engine, cut_host_off, fail_redis_over, fill_disk),
    )

    def schedule(self, count, kinds):
        """Every kind comes once before any comes twice."""
        rounds = count // len(kinds) + 1
        return [f for _ in range(rounds) for f in self.random.sample(kinds, len(kinds))][:count]

    def heal(self):
        """End the faults whose time is up."""
        for entry in [entry for entry in self.healing if entry[0] <= time.monotonic()]:
            self.healing.remove(entry)
            entry[1]()
        self.revive()

    def submit(self, jobs):
        """Only with no fault in force, and until the replica has them: no one would ask again."""
        wait_for(lambda: self.heal() or not self.healing, "the faults to heal")
        self.batches += _submit(self.fleet, jobs)
        self.jobs += jobs
        self.servers.catch_up()

    def inflict(self, faults, jobs):
        """Spread over the jobs' progress; gives how many landed with jobs still to start."""
        healing, in_flight = self.healing, 0

        def started():
            self.heal()
            return self.starts.count()

        # On a busy machine, the jobs would be over before the last batch is submitted.
        for name in HOSTS:
            self.fleet.api.drain(name)
        self.submit(jobs)
        for name in HOSTS:
            self.fleet.api.resume(name)
        self.servers.catch_up()
        for index, fault in enumerate(faults):
            if self.jobs - started() < jobs / 4 and len(faults) - index > len(self.FAULTS):
                self.submit(jobs)
            due = 1 + index * jobs * 0.8 / len(faults)
            wait_for(lambda due=due: started() >= due and len(healing) < AT_ONCE, "progress", 150)
            in_flight += started() < self.jobs
            if index % 100 == 99:
                print(f"{index + 1} faults; {started()} of {self.jobs} jobs began", flush=True)
            lasting = fault in (Chaos.cut_host_off, Chaos.stop_host)
            seconds = (
                self.random.uniform(1.2, 2.5) * LEASE if lasting else self.random.uniform(0.2, 2)
            )
            if heal := fault(self):
                healing.append((time.monotonic() + seconds, heal))
        wait_for(lambda: started() and not healing, "the last faults to heal")
        return in_flight

    def calm(self):
        """Until every batch has finished and every host has shipped all that it holds."""

        def finished():
            self.revive()
            with suppress(UnreachableError):
                done = all(self.fleet.api.status(batch).finished for batch in self.batches)
                waiting = (any(state.glob("worker/outbox/*")) for state in self.states.values())
                return done and (self.without or not any(waiting))
            return False

        wait_for(lambda: time.sleep(0.2) or finished(), "the lab to finish", 600)


def _submit(fleet, jobs):
    """A third of the jobs take two hosts. Each batch has its own operator, so they run at once."""
    argv = ["sh", "-c", promises.WORKLOAD, fleet.folder]
    single = {"controls": {"knob": "set"}, "params": {"n": {"type": "int"}}}
    server = {"argv": ["sh", "-c", promises.SERVER, fleet.folder], "ready": {"marker": "ready"}}
    pair = single | {"name": "pair", "workload": server | {"until": "load"}}
    pair |= {"load": {"argv": argv, "hosts": {}}}
    batches = []
    for (tables, repeats), paired in product([(single, jobs // 6), (pair, jobs // 12)], [0, 1]):
        keys = {"repeats": repeats, "matrix": {"n": [1, 2]}, "paired": bool(paired)}
        file = fleet.batch(argv, tables, max_attempts=10, **keys)
        env = {"TRACEFLEET_OPERATOR": f"operator-{len(batches)}"}
        batches.append(fleet.json("tracefleet", "submit", file, env=env)["batch"])
    return batches


def run(folder, redis, s3, *, jobs, faults, seed, without=(), kinds=Chaos.FAULTS):
    """Gives the violations of each promise, and a summary. Needs the server's AWS_* variables."""
    with ExitStack() as stack:
        servers = Replicated(redis)
        stack.enter_context(servers.replica)
        servers.follow()
        servers.addresses += [address := stack.enter_context(closing(MovingAddress(redis.port)))]
        url = redis.url.replace(f":{redis.port}/", f":{address.port}/")
        fleet = stack.enter_context(Fleet(folder, url, s3.new_url(), s3.env))
        chaos = Chaos(fleet, servers, s3, stack, seed, without)
        schedule = chaos.schedule(faults, kinds)
        in_flight = chaos.inflict(schedule, jobs)
        chaos.calm()
        batches = chaos.batches
        verdicts = [verdict for batch in batches for verdict in fleet.api.verdicts(batch)]
        summary = {
            "jobs": dict(Counter(verdict.state for verdict in verdicts)),
            "good": sum(verdict.good for verdict in verdicts),
            "good on two hosts": sum(v.good and bool(v.load_host) for v in verdicts),
            "good on the released host": sum(v.good and v.host == "old" for v in verdicts),
            "runs that began": len(promises.recorded_runs(folder)),
            "faults": dict(Counter(fault.__name__ for fault in schedule)),
            "faults with jobs still to start": in_flight,
        }
        return promises.check(folder, fleet.store, chaos.states, batches, chaos.jobs), summary


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=120, help="at a time; a multiple of 12")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", action="append", choices=WITHOUT, default=[])
    options = vars(parser.parse_args())
    folder = Path(tempfile.mkdtemp(prefix="tracefleet-chaos-"))
    print(f"logs are in {folder}", flush=True)
    with RedisServer() as redis, S3Server() as s3:
        if not (redis.real and s3.real):
            sys.exit("needs redis-server and weed on PATH")
        os.environ.update(s3.env, AWS_EC2_METADATA_DISABLED="true")
        violations, summary = run(folder, redis, s3, **options)
    for key, value in summary.items():
        print(f"{key}: {value}")
    for promise, found in violations.items():
        print(f"{len(found)} violations of: {promise}", *found[:5], sep="\n  ")
    sys.exit(any(violations.values()))


if __name__ == "__main__":
    main()
