"""Turns a list of commands into a paired batch that compares them."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tracefleet_shared.errors import InputError

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
NO_PERF = (
    "There is no profile, because no living host can trace these commands. Install perf on one "
    "(Debian: linux-perf), set kernel.perf_event_paranoid to 2 or less, and restart its worker; "
    "a host of the first release needs an upgrade too."
)
_TRACE = {"name": "trace", "collector": "trace", "duration": "workload", "call_graph": True}


class Bench(NamedTuple):
    # What `Lab.submit` takes, and what `Lab.compare` takes as `by`.
    batch: dict[str, Any]
    by: str


def bench_of(
    commands: Sequence[str],
    files: Iterable[str | os.PathLike[str]],
    tags: Iterable[str],
    repeats: int,
    *,
    shell: bool,
    profile: bool = False,
) -> Bench:
    if len(commands) < 2:
        raise InputError(
            "give two or more commands, each in quotes; "
            "`experiment run command --set command=...` times a single one"
        )
    texts = [command if shell else shlex.join(_words(command)) for command in commands]
    matrix: dict[str, list[Any]] = {"command": [*dict.fromkeys(texts)]}
    if len(matrix["command"]) == 1:
        # A command against itself shows how much the host's noise allows.
        matrix["copy"] = [*range(1, len(texts) + 1)]
    sent = [*map(Path, files), *(Path(path) for text in texts for path in named_files(text))]
    template: dict[str, Any] = {
        "name": "bench",
        "params": {"command": {"type": "str" if shell else "argv"}}
        | ({"copy": {"type": "int"}} if "copy" in matrix else {}),
        "files": _outermost(sent),
        "workload": {"argv": ["sh", "-c", "{{ command }}"] if shell else ["{{ command }}"]},
    }
    if profile:
        template["stages"] = [_TRACE]
    batch = {"name": "bench", "template": template, "matrix": matrix, "hosts": {"tags": [*tags]}}
    by = "copy=1" if "copy" in matrix else f"command={texts[0]}"
    return Bench(batch | {"repeats": repeats, "paired": True}, by)


def _words(command: str) -> list[str]:
    """Split as a shell would. What only a shell could do is refused, not passed on as a word."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"{command!r} cannot be split into words: {error}") from None
    if not words:
        raise InputError("a command is empty")
    if found := re.search(r"[|&;<>`]+|\$[({\w]", _QUOTED.sub("", command)):
        raise InputError(f"{command!r} needs a shell for its {found[0]}; add --shell")
    return words


def named_files(command: str) -> list[str]:
    """The files and folders below the current one that a command's words name."""
    try:
        words = shlex.split(command)
    except ValueError:
        return []
    # A bare first word is looked up on PATH, even if a file here has its name.
    words = words if words and "/" in words[0] else words[1:]
    paths = (Path(os.path.normpath(word.rpartition("=")[2].lstrip("<"))) for word in words)
    inner = (path for path in paths if path.parts and not path.is_absolute())
    return [str(path) for path in inner if ".." not in path.parts and os.path.exists(path)]  # noqa: PTH110 (never raises)


def _outermost(paths: Iterable[Path]) -> list[str]:
    known = dict.fromkeys(Path(os.path.normpath(path)) for path in paths)
    return [str(path) for path in known if known.keys().isdisjoint(path.parents[:-1])]
