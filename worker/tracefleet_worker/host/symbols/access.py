"""Opens a job's files with no more rights than the job had."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from tracefleet_shared.evidence.symbol_file import Gap
from tracefleet_worker.host.symbols.request import Rights, open_regular


class NoNamesError(Exception):
    """A module's addresses cannot be named."""

    def __init__(self, gap: Gap) -> None:
        self.gap = gap


def open_as(rights: Rights | None, path: Path, *, follow: bool = False) -> BinaryIO:
    try:
        with _acting_as(rights):
            return os.fdopen(open_regular(path, follow=follow), "rb")
    except PermissionError as error:
        raise NoNamesError(Gap.FORBIDDEN) from error
    except (OSError, ValueError) as error:
        raise NoNamesError(Gap.MISSING) from error


@contextmanager
def _acting_as(rights: Rights | None) -> Iterator[None]:
    """Root loses its capabilities for as long as its effective user is another."""
    with ExitStack() as undo:
        if rights:
            undo.callback(os.setgroups, os.getgroups())
            os.setgroups(rights.groups)
            undo.callback(os.setegid, os.getegid())
            os.setegid(rights.gid)
            undo.callback(os.seteuid, os.geteuid())
            os.seteuid(rights.uid)
        yield


def fingerprint(file: BinaryIO) -> tuple[int, ...]:
    """What changes with a file's content. No user can set the time of a change."""
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
