"""Reads users' text files, and makes their text safe to print."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from pathlib import Path

from tracefleet_shared.errors import InputError

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def read_text(path: Path, limit: int, errors: str = "strict") -> str:
    """A text file of at most `limit` bytes, with any Unicode encoding and line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}: line {line} is not UTF-8 (byte 0x{error.object[error.start]:02x}); "
            "save the file as UTF-8"
        ) from error
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out; keeps tabs and newlines."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`text` made safe for a table cell or a log line."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(number: int, noun: str) -> str:
    """'1 job', '2 jobs'."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(items: Sequence[str], most: int = 5, separator: str = "; ") -> str:
    """The first items, and how many more there are."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def told_apart(texts: Iterable[str], most: int) -> dict[str, str]:
    """A label for each text, cut to `most` characters unless two would then be the same."""
    ordered, labels, head = sorted(set(texts)), dict[str, str](), most // 3
    for place, text in enumerate(ordered):
        others = (o for o in ordered[max(place - 1, 0) : place + 2] if o != text)
        shared = max((len(commonprefix([text, o])) for o in others), default=0)  # noqa: RUF071 (no paths)
        if len(text) <= most or shared < most - 1:
            labels[text] = shortened(text, most)
        else:
            room = most - head - 1
            start = min(shared - room // 2, len(text) - room)
            labels[text] = f"{text[:head]}…{shortened(text[start:], room)}"
    uses = Counter(labels.values())
    return {text: label if uses[label] == 1 else text for text, label in labels.items()}
