"""`perf stat` and `perf record`, started disabled and switched through their control pipe."""

import os
import signal
import time
from abc import abstractmethod
from contextlib import suppress

from tracefleet_shared.spec.plan import Stage
from tracefleet_worker.host.engine.collectors.collector import ProcessCollector
from tracefleet_worker.host.engine.collectors.tasks import Task, end_within, paused, tasks_of
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.perf_probe import event_options

_DEFAULT_FREQUENCY = 2000
_PATIENCE = 60.0
# For each try at attaching, the seconds in which a task must end to count as short-lived.
_SHORT_LIVES = (0.1, 0.2, 0.4, 0.8)
_PAUSED_TRIES = 3
_DETACHED = 'the kernel detaches perf from a program that gains rights; try scope = "system"'


class _Perf(ProcessCollector):
    @abstractmethod
    def options(self) -> list[str]: ...

    @abstractmethod
    def target(self, tasks: set[Task]) -> list[str]: ...

    def _tasks(self) -> set[Task]:
        return tasks_of(self.workload_tree())

    @classmethod
    def arms_before_exec(cls, stage: Stage) -> bool:
        # Exec makes a process's trace note its mappings, but a system's would miss them.
        return stage.is_whole_run or (stage.collector, stage.scope) != ("trace", "system")

    def arm(self) -> None:
        if self.stage.is_whole_run and self.stage.scope == "process" and self.program.is_set_id():
            raise self.failure(f"the workload is setuid or setgid, and {_DETACHED}")
        self._launch(self._tasks())

    def stay_armed(self) -> None:
        if self.stage.scope == "system":
            return
        # Exec of a setuid program detaches perf, which has the right to attach again.
        uid = self.run.cleared.user.uid
        if self.exited() or any(procfs.changed_rights(pid, uid) for pid in self.workload_tree()):
            self._discard()
            self.arm()
            self.wait_armed()

    def check_recording(self) -> None:
        # perf ends by itself once its targets begin to exit.
        if self.exited() and procfs.has_memory(self.workload):
            hint = "" if self.child.returncode else f"; perhaps because {_DETACHED}"
            raise self.failure(f"before the workload ended, {self.how_it_ended()}{hint}")

    def _launch(self, tasks: set[Task]) -> None:
        self._targets, self._replied = tasks or {Task(self.workload, self.workload)}, False
        commands, self._commands = os.pipe()
        self._replies, replies = os.pipe()
        for ours in (self._commands, self._replies):
            self.resources.callback(os.close, ours)
        target = ["-a"] if self.stage.scope == "system" else self.target(self._targets)
        argv = [self.run.cleared.tools["perf"].path, *self.options(), *target]
        argv += [*event_options(self.source.events), "-D", "-1"]
        try:
            self.spawn([*argv, "--control", f"fd:{commands},{replies}"], {}, (commands, replies))
        finally:
            os.close(commands)
            os.close(replies)
        self.run.host.loop.add_reader(self._replies, self._on_reply)
        self.resources.callback(self.run.host.loop.remove_reader, self._replies)

    def _on_reply(self) -> None:
        if reply := os.read(self._replies, 64):
            self._replied |= b"ack" in reply
        else:
            self.run.host.loop.remove_reader(self._replies)

    def _obeys(self, command: str) -> bool:
        """Send a control command and wait for its reply. False if perf has exited instead."""
        self._replied = False
        with suppress(BrokenPipeError):
            os.write(self._commands, f"{command}\n".encode())
        if not self.run.host.loop.until(lambda: self._replied or self.exited(), _PATIENCE):
            raise self.failure("perf does not answer")
        return self._replied

    def _tell(self, command: str) -> None:
        if not self._obeys(command):
            raise self.failure(self.how_it_ended())

    def wait_armed(self) -> None:
        if self.stage.scope == "system":
            self._tell("disable")
        elif not self._attach_running():
            self._attach_paused()

    def _attach_running(self) -> bool:
        """Try until perf follows every task of the workload. False if it never does.

        perf fails if a target ends before it has attached, and misses a task that starts in that
        time; one that starts later is inherited. So each further try names only the tasks that
        have lasted, and succeeds once the tasks that it did not name have ended.
        """
        loop = self.run.host.loop
        for tries, short_life in enumerate(_SHORT_LIVES, 1):
            attached = self._obeys("disable")
            present = self._tasks()
            if not attached:
                loop.until(lambda: False, short_life)
            elif end_within(loop, self.workload_tree, present - self._targets, short_life):
                return True
            lasting = present & self._tasks()
            if not attached and tries > 1 and self._targets == lasting:
                raise self.failure(self.how_it_ended())
            self._discard()
            if tries < len(_SHORT_LIVES):
                self._launch(lasting)
        return False

    def _attach_paused(self) -> None:
        """Attach while the workload is paused. A last resort, as its timings may show the pause."""
        started = time.monotonic()
        with paused(self.workload_tree):
            for _ in range(_PAUSED_TRIES):
                self._launch(self._tasks())
                if self._obeys("disable") and self._tasks() <= self._targets:
                    break
                why = self.how_it_ended() if self.exited() else "new tasks keep starting"
                self._discard()
            else:
                raise self.failure(f'perf cannot attach ({why}); try scope = "system"')
        seconds = round(time.monotonic() - started, 3)
        self.run.log("workload_paused", stage=self.stage.name, seconds=seconds)

    def _discard(self) -> None:
        if not self.exited():
            os.kill(self.child.pid, signal.SIGKILL)
        self.close()
        for path in self.folder.iterdir():
            path.unlink()

    def begin(self) -> None:
        self._tell("enable")

    def end(self) -> None:
        if self.stage.is_whole_run:
            # It may have ended with the workload; `finish` checks how.
            self._obeys("disable")
        else:
            self._tell("disable")

    def finish(self) -> None:
        # SIGTERM can leave an empty file.
        if not self.exited():
            os.kill(self.child.pid, signal.SIGINT)
        if not self.run.host.loop.until(self.exited, _PATIENCE):
            raise self.failure("perf does not stop")
        if self.child.returncode not in (0, -signal.SIGINT):
            raise self.failure(self.how_it_ended())
        super().finish()


class PerfStat(_Perf):
    decoder = "perf-stat"

    def options(self) -> list[str]:
        return ["stat", "-x;", "-o", "counters.csv"]

    def target(self, tasks: set[Task]) -> list[str]:
        # Given a process, perf stat lists its threads itself, and fails if one of them ends.
        return ["-t", ",".join(str(task.tid) for task in sorted(tasks))]


class PerfRecord(_Perf):
    decoder = "perf-data"

    def options(self) -> list[str]:
        rate = ["-F", str(self.stage.frequency or _DEFAULT_FREQUENCY)]
        # A table of build ids and BPF events would cost most of a second at the end.
        lean = ["-B", "-N", "--no-bpf-event"]
        stamps = ["-k", "CLOCK_MONOTONIC_RAW", "--sample-cpu"]
        stacks = ["-g"] if self.stage.call_graph else []
        ids = ["--buildid-mmap"] if self.source.build_ids else []
        return ["record", *rate, *lean, *ids, *stamps, *stacks, "-o", "perf.data"]

    def target(self, tasks: set[Task]) -> list[str]:
        # perf record passes over a process's threads that end, and with -t it inherits nothing.
        return ["-p", ",".join(map(str, sorted({task.pid for task in tasks})))]
