"""A run's log as `tracefleet logs` shows it: the prepare steps' output, then the workload's."""

from contextlib import suppress
from pathlib import Path

from tracefleet_shared.evidence.record import LOGS

TAIL_BYTES = 64 << 10


def _files(run: Path) -> list[Path]:
    return [path for name in LOGS if (path := run / name).is_file() and not path.is_symlink()]


def log_size(run: Path) -> int:
    return sum(path.stat().st_size for path in _files(run))


def read_log(run: Path, offset: int, most: int) -> bytes:
    data = b""
    for path in _files(run):
        # A job that is still running may remove it.
        with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
            file.seek(offset)
            data += file.read(most - len(data))
            offset = max(offset - path.stat().st_size, 0)
    return data
