"""`SHA256SUMS`: seals a run, and checks a run against its seal."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.durable import sync, write_file
from tracefleet_shared.evidence.record import ANALYSIS
from tracefleet_shared.evidence.verdict import FileCheck, Integrity
from tracefleet_shared.text import one_line

SEAL = "SHA256SUMS"
FILE_LIMIT = 100_000
SEAL_LIMIT = 16 << 20

# Below this size, handing a file to a thread costs more than hashing it.
_SMALL = 64 << 10
_STEP = 256 << 10
_SYNCED_SINGLY = 64
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NAMED = 1000
_PLAIN = re.compile(r"(?P<hex>[0-9a-fA-F]{64}) [ *](?P<name>.+)", re.DOTALL)
_TAGGED = re.compile(r"SHA256 ?\((?P<name>.+)\) ?= ?(?P<hex>[0-9a-fA-F]{64})", re.DOTALL)
_UNESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}
# A line as `seal` writes it, for a name that cannot leave the run.
_OURS = re.compile(r"^([0-9a-f]{64})  ((?:[\w-][\w.-]*/)*[\w-][\w.-]*)$", re.MULTILINE | re.ASCII)


@dataclass(frozen=True)
class Verification:
    integrity: Integrity
    files: FileCheck
    # The digest of SHA256SUMS itself.
    seal: str | None


def _walk(run: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(f"{run}/{folder}") as listing:
            for entry in listing:
                name = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if name != ANALYSIS:
                        folders.append(name + "/")
                elif name != SEAL:
                    yield name, entry


def entries(run: Path) -> Iterator[tuple[str, os.stat_result]]:
    """All but the folders below `run`, less `analysis/` and the seal; no link is followed."""
    return ((name, entry.stat(follow_symlinks=False)) for name, entry in _walk(run))


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def hash_file(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_while(path: str | Path, go_on: Callable[[], bool]) -> str | None:
    """A file's digest, or None once `go_on`, which is asked before each read, says no."""
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_STEP))
    with os.fdopen(os.open(path, _READING), "rb", buffering=0) as file:
        while go_on():
            if not (size := file.readinto(buffer)):
                return digest.hexdigest()
            digest.update(buffer[:size])
    return None


def hash_files(
    run: Path, names: Iterable[str], go_on: Callable[[], bool] = lambda: True
) -> dict[str, str]:
    """Digests by name. Large files that `go_on` cut short are left out.

    Small files are hashed here, with the fewest system calls, and large ones on every core.
    """
    digests, large = {}, {}
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(min(8, os.cpu_count() or 1)))
        folder = _open_folder(run, stack)
        for name in names:
            descriptor = os.open(run / name if folder is None else name, _READING, dir_fd=folder)
            try:
                head = os.read(descriptor, _SMALL)
                more = os.read(descriptor, 1)
            finally:
                os.close(descriptor)
            if more:
                large[name] = pool.submit(hash_while, run / name, go_on)
            else:
                digests[name] = hashlib.sha256(head).hexdigest()
    return digests | {name: found for name, future in large.items() if (found := future.result())}


def _open_folder(run: Path, stack: ExitStack) -> int | None:
    """Saves looking the whole path up for each file, where the system allows."""
    if os.open not in os.supports_dir_fd:
        return None
    folder = os.open(run, os.O_RDONLY)
    stack.callback(os.close, folder)
    return folder


def seal(run: Path, known: Mapping[str, str] | None = None) -> str:
    """Put every file on disk, then list them; gives the seal's digest.

    `run` holds no symbolic link. `known` has the digests of files that are already hashed.
    """
    names = sorted(name for name, _ in _walk(run))
    digests = dict(known or {})
    digests |= hash_files(run, [name for name in names if name not in digests])
    # One sync of the file system beats thousands of single ones.
    if len(names) > _SYNCED_SINGLY:
        sync(run, whole_file_system=True)
    else:
        files = [*map(Path, names)]
        for path in {*files, *(folder for file in files for folder in file.parents[:-1])}:
            sync(run / path)
    listing = os.fsencode("".join([_line(name, digests[name]) for name in names]))
    write_file(run / SEAL, [listing])
    return digest_of(listing)


def _line(name: str, digest: str) -> str:
    escaped = name.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    return f"{digest}  {name}\n" if escaped == name else f"\\{digest}  {escaped}\n"


def room_for(name: str) -> int:
    """The bytes that a file's line takes in the seal."""
    return len(os.fsencode(_line(name, "0" * 64)))


def parse(listing: bytes) -> dict[str, str]:
    """Names and their digests, or a ValueError. Stricter than `sha256sum`, which passes `../`."""
    if listing.count(b"\n") > 2 * FILE_LIMIT:
        raise ValueError(f"it lists more than {FILE_LIMIT:,} files")
    text = os.fsdecode(listing).removeprefix("\ufeff")
    digests = {name: digest for digest, name in _OURS.findall(text)}
    if text.endswith("\n") and len(digests) == text.count("\n"):
        return digests
    digests = {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.removesuffix("\r")
        if not line.strip() or line.startswith("#"):
            continue
        body = line.removeprefix("\\")
        if not (match := _PLAIN.fullmatch(body) or _TAGGED.fullmatch(body)):
            raise ValueError(f"line {number} is not a digest and a name")
        name = match["name"].removeprefix("./")
        if body != line:
            name = re.sub(r"\\.?", lambda escape: _UNESCAPES.get(escape[0], "\0"), name)
        if "\0" in name or {"", ".", ".."} & set(name.split("/")):
            raise ValueError(f"line {number} names no file inside the run")
        if name in digests:
            raise ValueError(f"line {number} repeats a name")
        digests[name] = match["hex"].lower()
    if not digests:
        raise ValueError("it lists no file")
    return digests


def read_seal(run: Path) -> bytes | None:
    """The content of the run's SHA256SUMS, None if it has none, or a ValueError."""
    try:
        status = (run / SEAL).lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size > SEAL_LIMIT:
        raise ValueError(f"it is not a regular file of at most {SEAL_LIMIT >> 20} MiB")
    return (run / SEAL).read_bytes()


def verify(run: Path, expected: str | None = None) -> Verification:
    """Check every file. `expected` is the seal's digest as the ledger or the store recorded it."""
    digest = None
    try:
        if (listing := read_seal(run)) is None:
            missing = FileCheck(problem=f"there is no {SEAL}")
            return Verification("invalid" if expected else "unsealed", missing, None)
        digest = digest_of(listing)
        check = _compare(run, parse(listing))
    except ValueError as error:
        return Verification("invalid", FileCheck(problem=f"{SEAL} is damaged: {error}"), digest)
    if expected and digest != expected:
        check.problem = f"{SEAL} is not the one that the host sealed the run with"
    intact = not (check.problem or check.changed or check.missing or check.added)
    return Verification("valid" if intact else "invalid", check, digest)


def _compare(run: Path, listed: dict[str, str]) -> FileCheck:
    present = dict(_walk(run))
    plain = (
        n for n, entry in present.items() if n in listed and entry.is_file(follow_symlinks=False)
    )
    digests = hash_files(run, plain)
    if digests == listed and len(present) == len(listed):
        return FileCheck(listed=len(listed), verified=len(listed))
    verified = {name for name, digest in digests.items() if digest == listed[name]}

    def named(names: set[str]) -> list[str]:
        return [one_line(name) for name in sorted(names)[:_NAMED]]

    return FileCheck(
        listed=len(listed),
        verified=len(verified),
        changed=named((listed.keys() & present.keys()) - verified),
        missing=named(listed.keys() - present.keys()),
        added=named(present.keys() - listed.keys()),
    )
