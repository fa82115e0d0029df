"""`SHA256SUMS`: seals a run, and checks a run against its seal."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.durable import sync, write_file
from tracefleet_shared.evidence.record import ANALYSIS
from tracefleet_shared.evidence.verdict import FileCheck, Integrity
from tracefleet_shared.text import one_line

SEAL = "SHA256SUMS"
FILE_LIMIT = 100_000
SEAL_LIMIT = 16 << 20

# Files up to this size are always hashed, even past a deadline, and on the calling thread.
_SMALL = 64 << 10
_STEP = 256 << 10
_SYNCED_SINGLY = 64
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NAMED = 1000
_PLAIN = re.compile(r"(?P<hex>[0-9a-fA-F]{64}) [ *](?P<name>.+)", re.DOTALL)
_TAGGED = re.compile(r"SHA256 ?\((?P<name>.+)\) ?= ?(?P<hex>[0-9a-fA-F]{64})", re.DOTALL)
_UNESCAPES = {"\\\\": "\\", "\\n": "\n", "\\r": "\r"}


@dataclass(frozen=True)
class Verification:
    integrity: Integrity
    files: FileCheck
    # The digest of SHA256SUMS itself.
    seal: str | None


def entries(run: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Each file, link or device below `run`, except `analysis/` and the seal. Follows no link."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with os.scandir(run / folder) as listing:
            for entry in listing:
                name = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if name != ANALYSIS:
                        folders.append(name + "/")
                elif name != SEAL:
                    yield name, entry.stat(follow_symlinks=False)


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def hash_file(path: Path) -> str:
    with os.fdopen(os.open(path, _READING), "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_while(path: Path | str, go_on: Callable[[], bool]) -> str | None:
    """A file's digest, or None if `go_on`, which is called before each read, returns False."""
    digest = hashlib.sha256()
    with os.fdopen(os.open(path, _READING), "rb", buffering=0) as file:
        while go_on():
            if not (chunk := file.read(_STEP)):
                return digest.hexdigest()
            digest.update(chunk)
    return None


def hash_files(
    run: Path, names: Iterable[str], go_on: Callable[[], bool] = lambda: True
) -> dict[str, str]:
    """Digests by name. Large files are hashed on threads, and left out if `go_on` stops them."""
    digests, large = {}, {}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for name in names:
            if (path := run / name).stat().st_size > _SMALL:
                large[name] = pool.submit(hash_while, path, go_on)
            else:
                digests[name] = hash_file(path)
    return digests | {name: found for name, future in large.items() if (found := future.result())}


def seal(run: Path, known: Mapping[str, str] | None = None) -> str:
    """Sync every file to disk, write the seal and return its digest.

    `run` holds no symbolic link. `known` has the digests of files that are already hashed.
    """
    names = sorted(name for name, _ in entries(run))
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
    present = dict(entries(run))
    plain = (name for name in listed if name in present and stat.S_ISREG(present[name].st_mode))
    digests = hash_files(run, plain)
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
