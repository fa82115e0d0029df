"""Files that appear whole or not at all, and survive a power cut."""

import ctypes
import os
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path


def sync(path: Path, *, whole_file_system: bool = False) -> None:
    if sys.platform == "win32":  # It cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not whole_file_system:
            os.fsync(descriptor)
        elif ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def write_file(path: Path, chunks: Iterable[bytes], *, replace: bool = True) -> None:
    """Write a file atomically. Without `replace`, an existing one raises FileExistsError."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            partial.replace(path)
        else:
            path.hardlink_to(partial)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)
