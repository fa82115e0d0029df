"""Finds a run's files and reads its record, within limits, since they are untrusted."""

import os
import stat
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import RECORD, RunRecord
from tracefleet_shared.evidence.seal import SEAL
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError

RECORD_LIMIT = 8 << 20
# These bound memory: validation keeps an error for each wrong value and each missing field.
VALUE_LIMIT, OBJECT_LIMIT = 100_000, 5_000


def is_regular(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.lstat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def check_is_run(path: Path) -> None:
    """Refuse a path that is not a run's directory. A damaged run passes, and gets a verdict."""
    if path.is_file():
        raise InputError(f"{path}: a run is a directory; decode a file with pattern-trace inspect")
    if not path.is_dir():
        raise InputError(f"{path}: no such directory")
    if not {RECORD, SEAL} & {entry.name for entry in path.iterdir()}:
        raise InputError(f"{path}: not a run; it has neither {RECORD} nor {SEAL}")


def files_below(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def read_record(run: Path) -> RunRecord:
    """The run's record, or an InputError that says why there is none."""
    path = run / RECORD
    if not is_regular(path):
        raise DamagedError(f"there is no {RECORD}")
    if path.stat().st_size > RECORD_LIMIT:
        raise DamagedError(f"{RECORD} is larger than the limit of {RECORD_LIMIT >> 20} MiB")
    if _has_too_many_values(data := path.read_bytes()):
        raise DamagedError(f"{RECORD} has over {VALUE_LIMIT:,} values or {OBJECT_LIMIT:,} objects")
    try:
        # Checking a plan compiles its patterns.
        with CpuBudget().spend():
            return RunRecord.decode(data, RECORD)
    except OverBudgetError as error:
        raise DamagedError(f"{RECORD} cannot be read: {error}") from error


def _has_too_many_values(json: bytes) -> bool:
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * VALUE_LIMIT:
        return True
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return outside_strings.count(b",") > VALUE_LIMIT or outside_strings.count(b"{") > OBJECT_LIMIT
