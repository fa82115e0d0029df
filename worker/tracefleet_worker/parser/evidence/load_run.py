"""The run that a job's load made on another host, which the workload's run names by its seal."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.pair import PairRecord
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.seal import verify
from tracefleet_shared.text import listed
from tracefleet_worker.parser.files import read_record
from tracefleet_worker.parser.wording import file_faults

# Gives the folder of a run, by its id and its host, or raises InputError.
Fetch = Callable[[str, str], Path]


@dataclass(frozen=True)
class LoadRun:
    path: Path
    record: RunRecord
    # The least that, added to a time on its clock, can give that time on the workload's.
    # None if it heard nothing from there.
    least_shift: int | None


def linked(record: RunRecord) -> PairRecord | None:
    """What a workload's run says of its load's run, if it waited for that one's seal."""
    pair = record.pair
    is_linked = pair and pair.role == "workload" and pair.seal and ids.is_run(pair.run or "")
    return pair if is_linked else None


def read_load_run(run: Path, record: RunRecord, fetch: Fetch | None) -> LoadRun | None:
    """The load's run, by default from beside `run`. An InputError says why it does not hold."""
    if not (pair := linked(record)):
        return None
    what = f"the load's run {pair.run} on {pair.host}"
    try:
        name = pair.run or ""
        path = fetch(name, pair.host) if fetch else run.resolve().with_name(name)
    except InputError as error:
        raise InputError(f"{what}: {error}") from error
    if not path.is_dir():
        raise InputError(f"{what} is not beside this one; `tracefleet fetch` gets both")
    if (checked := verify(path, pair.seal)).integrity != "valid":
        raise InputError(f"{what}: {listed(file_faults(checked.files))}")
    theirs = read_record(path)
    back = theirs.pair
    found = theirs.run, theirs.host, theirs.plan_digest, back and (back.role, back.host, back.run)
    if found != (pair.run, pair.host, record.plan_digest, ("load", record.host, record.run)):
        raise InputError(f"{what} was made for another run than this one")
    # A step is heard after it is said, which relates two clocks that are otherwise unrelated.
    heard = back.heard_ns if back else {}
    shifts = [said - heard[step] for step, said in pair.said_ns.items() if step in heard]
    return LoadRun(path, theirs, max(shifts, default=None))
