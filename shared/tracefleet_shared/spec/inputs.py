"""Files and folders that travel with a job, each as a tar archive named by its digest.

The archive holds no time, owner or outer name, so the same content has the same digest anywhere.
"""

import hashlib
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tracefleet_shared.chunks import CHUNK, TAR_END, tar_member
from tracefleet_shared.errors import InputError

_ROOT = "input"
SIZE_LIMIT = 8 << 30
COUNT_LIMIT = 100_000
# Python walks folders by recursion.
_DEPTH_LIMIT = 500


def measure(path: Path) -> tuple[str, int]:
    """The digest and size of the archive of `path`, or a ValueError that says what is wrong."""
    digest, size = hashlib.sha256(), 0
    try:
        for chunk in archive(path):
            digest.update(chunk)
            size += len(chunk)
    except OSError as error:
        raise ValueError(f"{error.filename or path}: {error.strerror}") from error
    return f"sha256:{digest.hexdigest()}", size


def checked(chunks: Iterable[bytes], digest: str, size: int) -> Iterator[bytes]:
    """Pass an archive on, and fail before its end if it is not the one that a plan names."""
    found = hashlib.sha256()
    for chunk in chunks:
        found.update(chunk)
        if (size := size - len(chunk)) < 0:
            break
        yield chunk
    if size or f"sha256:{found.hexdigest()}" != digest:
        raise InputError("its content is not what the plan names; did it change just now?")


def archive(path: Path) -> Iterator[bytes]:
    members, total = [], 0
    for member in _members(path, _ROOT, ()):
        members.append(member)
        total += member[0].size
        if total > SIZE_LIMIT or len(members) > COUNT_LIMIT:
            raise ValueError(
                f"{path} is past the limit of {SIZE_LIMIT >> 30} GiB and {COUNT_LIMIT:,} files; "
                "install data of that size on the hosts"
            )
    for header, source in members:
        yield from tar_member(header, source)
    yield TAR_END


def _members(
    path: Path, name: str, above: tuple[Path, ...]
) -> Iterator[tuple[tarfile.TarInfo, Path]]:
    status = path.stat()
    header = tarfile.TarInfo(name)
    header.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
    if stat.S_ISREG(status.st_mode):
        header.size = status.st_size
        yield header, path
    elif stat.S_ISDIR(status.st_mode):
        if (real := path.resolve()) in above:
            raise ValueError(f"{path} links back to a folder that holds it")
        header.type = tarfile.DIRTYPE
        yield header, path
        for child in sorted(path.iterdir()):
            yield from _members(child, f"{name}/{child.name}", (*above, real))
    else:
        raise ValueError(f"{path} is neither a file nor a folder")


def unpack(
    archive_path: Path, destination: Path, check: Callable[[], object] = lambda: None
) -> None:
    """Lay an input out at `destination`. Whoever queued the job made it, so it is not trusted.

    `check` is called between two steps, and stops the work by raising.
    """
    with tarfile.open(archive_path, "r:") as tar:
        for count, member in enumerate(tar, 1):
            check()
            root, *parts = member.name.split("/")
            if root != _ROOT or {"", ".", ".."} & set(parts):
                raise ValueError(f"the input holds the path {member.name!r}")
            target = destination.joinpath(*parts)
            if count > COUNT_LIMIT or len(target.parts) > _DEPTH_LIMIT:
                limits = f"{COUNT_LIMIT:,} files or {_DEPTH_LIMIT} levels"
                raise ValueError(f"the input has more than {limits}")
            if member.issparse():
                raise ValueError(f"the input's {member.name!r} is sparse")
            if member.isdir():
                target.mkdir(parents=True, exist_ok=True)
            elif member.isreg() and (content := tar.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    while chunk := content.read(CHUNK):
                        file.write(chunk)
                        check()
                target.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
            else:
                raise ValueError(f"the input's {member.name!r} is neither a file nor a folder")


def file_name(digest: str) -> str:
    return f"{digest.removeprefix('sha256:')}.tar"
