"""Reads a kernel's source file."""

import re
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.text import read_text

MAX_SOURCE_BYTES = 8 << 20


def read_source(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a file; name the kernel's source file")
    try:
        text = read_text(path, MAX_SOURCE_BYTES)
    except InputError as error:
        if not isinstance(error.__cause__, UnicodeDecodeError):
            raise
        text = re.sub(r"\r\n?", "\n", _legacy(path.read_bytes()))
    if "\0" in text:
        raise InputError(f"{path}: not a text file; name the kernel's source")
    # Code pasted from a web page or typed with a Chinese input method has such spaces.
    return re.sub("[\u00a0\u3000]", " ", text).rstrip("\x1a")


def _legacy(data: bytes) -> str:
    """Only comments and strings hold such bytes, so a wrong guess changes no instruction."""
    try:
        # Byte by byte, GBK would leave stray backslashes that join a comment to the next line.
        return data.decode("gb18030")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
