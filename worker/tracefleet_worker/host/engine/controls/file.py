"""A control in sysfs or procfs."""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from tracefleet_shared.spec.host import FileControl
from tracefleet_worker.host.engine.controls.control import ControlError


class File:
    def __init__(self, spec: FileControl) -> None:
        self._path = spec.path

    def _targets(self) -> list[str]:
        if self._path.exists():
            return [str(self._path)]
        if not (found := sorted(glob.glob(str(self._path)))):  # noqa: PTH207 (an absolute pattern)
            raise ControlError(f"{self._path} does not exist")
        return found

    def check(self) -> None:
        for target in self._targets():
            if not os.access(target, os.R_OK | os.W_OK, effective_ids=True):
                raise ControlError(f"this user lacks the rights to write {target}; run as root")

    def read(self) -> dict[str, str]:
        return {target: _selected(_text(target).strip()) for target in self._targets()}

    def write(self, target: str, value: str) -> None:
        data = (value + ("\n" if _text(target).endswith("\n") else "")).encode()
        try:
            # No O_TRUNC: a kill right after it would leave an ordinary file with no value.
            with os.fdopen(os.open(target, os.O_WRONLY), "wb", buffering=0) as file:
                file.write(data)
                with suppress(OSError):
                    file.truncate(len(data))
        except OSError as error:
            raise ControlError(f"{target} refused {value!r}: {error.strerror}") from error


def _text(target: str) -> str:
    try:
        with Path(target).open("rb") as file:
            return file.read(65536).decode()
    except (OSError, UnicodeDecodeError) as error:
        raise ControlError(f"cannot read {target}: {getattr(error, 'strerror', error)}") from error


def _selected(text: str) -> str:
    """`always [madvise] never` is written as `madvise`."""
    choice = re.fullmatch(r"[^\[\]\n]*\[([^\[\]\s]+)\][^\[\]\n]*", text)
    return choice[1] if choice else text
