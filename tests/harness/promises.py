"""The five promises, checked from the workloads' own records and the store; never the ledger."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.seal import SEAL, digest_of, verify
from tracefleet_shared.store import runs

BASELINE = "baseline\n"
# Each host has a file, and one more has all hosts' notes in order.
_NOTE = """note() {
    for file in "$TRACEFLEET_HOST.records" order; do echo "$TRACEFLEET_RUN $1" >> "$0/$file"; done
}"""
# It also writes while it lives, and leaves a child behind that writes again unless it is ended.
WORKLOAD = f"""{_NOTE}
note start
for step in 1 2 3 4; do sleep 0.1; note alive; done
(trap '' HUP; sleep 0.3; note alive) &
note stop
"""
# It runs until it is stopped, with WORKLOAD as its load on another host.
SERVER = f"""{_NOTE}
trap 'note stop; exit' TERM
note start
echo ready
while :; do sleep 0.1; note alive; done
"""

ONE_RESULT = "every job ends in a final state with at most one accepted result"
NO_OVERLAP = "no two runs overlap on a host"
NEVER_LOST = "a sealed run is never lost"
RESTORED = "a host's controls end as they began"
AS_ONE = "a result from two hosts is of one attempt, whose load ran while its workload did"


def _records(path):
    return [line.split() for line in path.read_text().splitlines() if " " in line]


def recorded_runs(folder):
    return dict.fromkeys(run for path in folder.glob("*.records") for run, *_ in _records(path))


def is_in_a_run(folder, host):
    """Whether the host's control is set, and its newest workload has begun and not stopped."""
    path = folder / f"{host}.records"
    if not path.exists() or (folder / f"{host}.knob").read_text() in ("", BASELINE):
        return False
    return [event for _, event in _records(path) if event != "alive"][-1:] == ["start"]


class Starts:
    """Counts the jobs that have begun, and reads each note only once."""

    def __init__(self, folder):
        self._path, self._read, self._jobs = folder / "order", 0, set()
        self._path.touch()

    def count(self):
        with self._path.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        self._jobs |= {line.split()[0].rpartition(b".")[0] for line in lines}
        return len(self._jobs)


def check(folder, store, states, batches, jobs):
    """`states` has each host's state folder."""
    keys = [key for batch in batches for key in store.list(f"verdicts/{batch}/")]
    verdicts = [json.loads(data) for data in store.each(store.get, keys)]
    paths = [path for state in states.values() for path in state.glob("runs/*/*/*")]
    return {
        ONE_RESULT: list(_results(folder, store, verdicts, jobs)),
        NO_OVERLAP: [text for path in folder.glob("*.records") for text in _overlaps(path)],
        NEVER_LOST: list(_losses(folder, store, paths)),
        RESTORED: list(_controls(folder, states, paths)),
        AS_ONE: list(_pairs(folder, verdicts)),
    }


def _results(folder, store, verdicts, jobs):
    if len({verdict["job"] for verdict in verdicts}) != jobs or len(verdicts) != jobs:
        yield f"{len(verdicts)} records for {jobs} jobs"
    stopped = {
        run for path in folder.glob("*.records") for run, event in _records(path) if event == "stop"
    }
    for verdict in verdicts:
        if verdict["state"] not in ("done", "abandoned"):
            yield f"{verdict['job']} is {verdict['state']}"
        # This workload never fails, so any other result is a fault of the lab that was accepted.
        if verdict["state"] == "done" and (
            verdict["run"] not in stopped or verdict["analysis"] != "usable"
        ):
            yield f"{verdict['job']} was accepted unfinished: {verdict['reason']}"
    # The pool writes a report for every run that it is given.
    parsed = Counter(
        key.split("/")[-1].rsplit(".", 2)[0]
        for key in store.list("reports/")
        if key.endswith(".html")
    )
    yield from (f"{job} has {count} accepted runs" for job, count in parsed.items() if count > 1)


def _overlaps(path):
    current = None
    for run, event in _records(path):
        if event == "start":
            current = run
        elif run != current:
            yield f"{run} was alive after {current} had started on {path.stem}"


def _pairs(folder, verdicts):
    places = {tuple(words): place for place, words in enumerate(_records(folder / "order"))}
    for verdict in verdicts:
        if verdict["state"] == "done" and verdict["template"] == "pair":
            run, load = verdict["run"], verdict["load_run"]
            steps = (run, "start"), (load, "start"), (load, "stop"), (run, "stop")
            order = [places.get(step, -1) for step in steps]
            if -1 in order or order != sorted(order) or verdict["host"] == verdict["load_host"]:
                yield f"{load} did not run inside {run}, on another host"


def _losses(folder, store, paths):
    sealed = {}
    for path in paths:
        if (path / SEAL).exists():
            sealed[json.loads((path / "run.json").read_text())["run"]] = digest_of(
                (path / SEAL).read_bytes()
            )
    # A host whose disk is full removes runs that the store has.
    for run in recorded_runs(folder).keys() - sealed.keys():
        if runs.is_stored(store, run):
            sealed[run] = runs.read_commit(store, run).seal
        else:
            yield f"{run} began, and is sealed neither on its host nor in the store"

    def loss(run):
        with tempfile.TemporaryDirectory() as copy:
            try:
                runs.download(store, run, Path(copy))
            except InputError as error:
                return str(error)
            return verify(Path(copy), sealed[run]).integrity != "valid" and f"{run} is damaged"

    yield from filter(None, store.each(loss, sealed))


def _controls(folder, hosts, paths):
    for host in hosts:
        if (value := (folder / f"{host}.knob").read_text()) != BASELINE:
            yield f"{host} was left at {value!r}"
    for path in filter(Path.exists, (path / "run.json" for path in paths)):
        for control in json.loads(path.read_text())["controls"]:
            if list(control["before"].values()) != [BASELINE.strip()]:
                yield f"{path.parent.name} found {control['before']}"
