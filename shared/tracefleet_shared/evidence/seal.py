"""`SHA256SUMS`: seals a run, and checks a run against its seal."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.chunks import CHUNK
from tracefleet_shared.durable import sync, write_file
from tracefleet_shared.evidence.record import ANALYSIS
from tracefleet_shared.evidence.verdict import FileCheck, Integrity
from tracefleet_shared.text import one_line

SEAL = "SHA256SUMS"
FILE_LIMIT = 100_000
SEAL_LIMIT = 64 << 20

# Below this size, handing a file to a thread costs more than hashing it.
_THREADED = 1 << 20
_NAMED = 1000
_PLAIN = re.compile(r"(?P<hex>[0-9a-fA-F]{64}) [ *](?P<name>.+)", re.DOTALL)
_TAGGED = re.compile(r"SHA256 ?\((?P<name>.+)\) ?= ?(?P<hex>[0-9a-fA-F]{64})", re.DOTALL)
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}


@dataclass(frozen=True)
class Verification:
    integrity: Integrity
    files: FileCheck
    # The digest of SHA256SUMS itself.
    seal: str | None


def entries(run: Path) -> Iterator[tuple[str, os.stat_result]]:
    """All but the folders below `run`, less `analysis/` and the seal; no link is followed."""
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
                    yield name, entry.stat(follow_symlinks=False)


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def hash_file(path: str | Path, *, flush: bool = False) -> str:
    digest = hashlib.sha256()
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while chunk := os.read(descriptor, CHUNK // 4):
            digest.update(chunk)
        if flush:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _hash_all(sizes: dict[str, int], hash_one: Callable[[str], str]) -> dict[str, str]:
    large = sorted((n for n in sizes if sizes[n] >= _THREADED), key=lambda name: -sizes[name])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        pending = pool.map(hash_one, large)
        small = {name: hash_one(name) for name, size in sizes.items() if size < _THREADED}
        return small | dict(zip(large, pending, strict=True))


def seal(run: Path) -> str:
    """Put every file on disk, then list them; gives the seal's digest. `run` holds no link."""
    sizes = {name: status.st_size for name, status in entries(run)}
    # One sync of the file system beats thousands of single ones.
    singly = len(sizes) <= 64
    digests = _hash_all(sizes, lambda name: hash_file(f"{run}/{name}", flush=singly))
    if singly:
        for folder in {parent for name in sizes for parent in Path(name).parents[:-1]}:
            sync(run / folder)
    else:
        sync(run, whole_file_system=True)
    listing = os.fsencode("".join(_line(name, digests[name]) for name in sorted(digests)))
    write_file(run / SEAL, [listing])
    return digest_of(listing)


def _line(name: str, digest: str) -> str:
    escaped = name.translate(str.maketrans(_ESCAPES))
    return ("" if escaped == name else "\\") + f"{digest}  {escaped}\n"


def parse(listing: bytes) -> dict[str, str]:
    """Names and their digests, or a ValueError. Stricter than `sha256sum`, which passes `../`."""
    digests: dict[str, str] = {}
    for number, raw in enumerate(os.fsdecode(listing).removeprefix("\ufeff").split("\n"), 1):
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
    sizes = {
        name: status.st_size
        for name, status in present.items()
        if name in listed and stat.S_ISREG(status.st_mode)
    }
    digests = _hash_all(sizes, lambda name: hash_file(f"{run}/{name}"))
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
