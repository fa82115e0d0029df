"""The four promises, checked from the workloads' own records and the store; never the ledger."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.seal import SEAL, digest_of, verify
from tracefleet_shared.store import runs

BASELINE = "baseline\n"
# It also writes while it lives, and leaves a child behind that writes again unless it is ended.
WORKLOAD = """
note() { echo "$TRACEFLEET_RUN $1" >> "$0/$TRACEFLEET_HOST.records"; }
note start
for step in 1 2 3 4; do sleep 0.1; note alive; done
(trap '' HUP; sleep 0.3; note alive) &
note stop
"""

ONE_RESULT = "every job ends in a final state with at most one accepted result"
NO_OVERLAP = "no two runs overlap on a host"
NEVER_LOST = "a sealed run is never lost"
RESTORED = "a host's controls end as they began"


def _records(path):
    return [line.split() for line in path.read_text().splitlines() if " " in line]


def recorded_runs(folder):
    return dict.fromkeys(run for path in folder.glob("*.records") for run, *_ in _records(path))


def jobs_started(folder):
    return len({run.rpartition(".")[0] for run in recorded_runs(folder)})


def check(folder, store, hosts, batches, jobs):
    return {
        ONE_RESULT: list(_results(folder, store, batches, jobs)),
        NO_OVERLAP: [text for path in folder.glob("*.records") for text in _overlaps(path)],
        NEVER_LOST: list(_losses(folder, store)),
        RESTORED: list(_controls(folder, hosts)),
    }


def _results(folder, store, batches, jobs):
    keys = [key for batch in batches for key in store.list(f"verdicts/{batch}/")]
    verdicts = [json.loads(data) for data in store.each(store.get, keys)]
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


def _losses(folder, store):
    sealed = {}
    for path in folder.glob("state-*/runs/*/*/*"):
        if (path / SEAL).exists():
            sealed[json.loads((path / "run.json").read_text())["run"]] = digest_of(
                (path / SEAL).read_bytes()
            )
    yield from (
        f"{run} began and was never sealed" for run in recorded_runs(folder).keys() - sealed.keys()
    )

    def loss(run):
        with tempfile.TemporaryDirectory() as copy:
            try:
                runs.download(store, run, Path(copy))
            except InputError as error:
                return str(error)
            return verify(Path(copy), sealed[run]).integrity != "valid" and f"{run} is damaged"

    yield from filter(None, store.each(loss, sealed))


def _controls(folder, hosts):
    for host in hosts:
        if (value := (folder / f"{host}.knob").read_text()) != BASELINE:
            yield f"{host} was left at {value!r}"
    for path in folder.glob("state-*/runs/*/*/*/run.json"):
        for control in json.loads(path.read_text())["controls"]:
            if list(control["before"].values()) != [BASELINE.strip()]:
                yield f"{path.parent.name} found {control['before']}"
