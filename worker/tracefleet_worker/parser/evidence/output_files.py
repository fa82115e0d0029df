"""Opens the files that a workload left in `run.output`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import OUTPUT
from tracefleet_shared.spec.syntax.fields import composed
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_shared.text import listed
from tracefleet_worker.parser.decoders.lines import pieces
from tracefleet_worker.parser.decoders.terminal import shown
from tracefleet_worker.parser.files import files_below

# For a file that is read whole. One that is searched line by line may be given a higher limit.
FILE_LIMIT = 64 << 20


def holder(runs: Sequence[Path], name: str) -> Path:
    """Which of a job's runs has the output file `name`; the first, if none has."""
    found = [run for run in runs[1:] if _lookup(_files(run), name)]
    if found and _lookup(_files(runs[0]), name):
        raise InputError(f"both hosts wrote {name} to run.output; have each use a name of its own")
    return (found or runs)[0]


def _files(run: Path) -> dict[str, Path]:
    folder = run / OUTPUT
    return {str(path.relative_to(folder)): path for path in files_below(folder)}


def _lookup(files: dict[str, Path], name: str) -> Path | None:
    """Chosen among the files that exist, so that no name leads out of the folder."""
    spellings = (path for known, path in files.items() if composed(known) == composed(name))
    return files.get(name) or next(spellings, None)


def find(run: Path, name: str, limit: int = FILE_LIMIT) -> Path:
    """The path of the output file `name`, or an InputError that says what is there instead."""
    if not (path := _lookup(files := _files(run), name)):
        raise InputError(_missing(name, list(files)))
    if (size := path.stat().st_size) > limit:
        raise InputError(f"{name} is {show_size(size)}, past the limit of {show_size(limit)}")
    if not size:
        raise InputError(f"{name} is empty")
    return path


def _missing(name: str, present: list[str]) -> str:
    if inside := [known for known in present if known.startswith(f"{name}/")]:
        return f"{name} is a folder, not a file; it holds {listed(inside, 5, ', ')}"
    if present:
        return f"there is no {name} in run.output, which holds {listed(present, 5, ', ')}"
    return (
        f"there is no {name} in run.output, which is empty; "
        f"have the workload write {{{{ run.output }}}}/{name}"
    )


def read_bytes(run: Path, name: str, limit: int = FILE_LIMIT) -> bytes:
    return find(run, name, limit).read_bytes()


def read_text(run: Path, name: str, limit: int = FILE_LIMIT) -> str:
    """The file as text, with "\\n" for any line end. Escape codes stay."""
    return "".join(pieces(find(run, name, limit), limit)).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(run: Path, name: str, limit: int = FILE_LIMIT) -> Iterator[str]:
    """The file's lines as a terminal would have shown them, like those of a log."""
    return shown(pieces(find(run, name, limit), limit))
