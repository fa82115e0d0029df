"""Reads a kernel's source file."""

import re
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.text import read_text

MAX_SOURCE_BYTES = 8 << 20


def read_source(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a file; name the kernel's source file")
    text = read_text(path, MAX_SOURCE_BYTES, errors="replace")
    if "\ufffd" in text:
        # Only comments and strings hold such bytes. But a GBK character can end in the byte of a
        # backslash, which would join the next line to its comment.
        text = re.sub(r"(?<=[^\0-\x7f])\\", "", text)
    if "\0" in text:
        raise InputError(f"{path}: not a text file; name the kernel's source")
    # Code pasted from a web page or typed with a Chinese input method has such spaces.
    return re.sub("[\u00a0\u3000]", " ", text).rstrip("\x1a")
