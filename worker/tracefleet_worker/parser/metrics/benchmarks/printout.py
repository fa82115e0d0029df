"""What a benchmark wrote, split into its JSON documents and the text around them."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.decoders.terminal import LINE_LIMIT, shown
from tracefleet_worker.parser.evidence.output_files import FILE_LIMIT

# These bound memory, which a line or an empty object takes far more of than its bytes.
LINES_LIMIT, CONTAINER_LIMIT = 2_000_000, 1_000_000
# Placing an error takes a pass over the text.
_DAMAGE_LIMIT = 100
GZIP = b"\x1f\x8b"

# fio may leave a message unfinished before its report.
_JSON_START = re.compile(
    r'^[ \t]*(?=(?:\[\s{0,200})?\{\s{0,200}(?:"|\Z))|(?=\{\s{0,9}"fio version")', re.MULTILINE
)


@dataclass
class Printout:
    # Without the documents or empty lines. Lines are stripped, and one space parts their words.
    text: str
    documents: list[Any] = field(default_factory=list)
    # The last line of `text`, if no line end follows it: it may have been cut.
    open_line: str = ""
    # What is wrong with the first JSON document that could not be decoded.
    damage: str | None = None
    # A document is still open where the file ends.
    ends_in_json: bool = False

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def objects(self, *keys: str) -> list[dict[str, Any]]:
        """The documents that are objects with all of these keys."""
        return [document for document in self.documents if has(document, *keys)]

    def rows(self, *keys: str) -> list[dict[str, Any]]:
        """The items of the documents that are arrays whose first item has all of these keys."""
        arrays = (document for document in self.documents if isinstance(document, list))
        return [row for array in arrays if has(array[0], *keys) for row in array]

    def sections(self, heading: str) -> list[str]:
        """The text from each line that starts with the pattern to the next such line."""
        starts = [match.start() for match in every(f"^(?:{heading})", self.text)]
        return [self.text[start:end] for start, end in pairwise([*starts, len(self.text)])]


def has(node: object, *keys: str) -> bool:
    return isinstance(node, dict) and all(key in node for key in keys)


def first(pattern: str, text: str) -> re.Match[str] | None:
    """The first match, where ^ and $ stand for the ends of a line."""
    return re.search(pattern, text, re.MULTILINE)


def every(pattern: str, text: str) -> list[re.Match[str]]:
    """All matches, where ^ and $ stand for the ends of a line."""
    return list(re.finditer(pattern, text, re.MULTILINE))


def load(path: Path) -> Printout:
    """The file, which may be gzipped, or an InputError if it is past a limit."""
    data = _content(path)
    text = data.decode(json.detect_encoding(data), "replace")
    if max(text.count("\n"), text.count("\r")) > LINES_LIMIT:
        raise InputError(f"it has more than the limit of {LINES_LIMIT:,} lines")
    if text.count("{") + text.count("[") > CONTAINER_LIMIT:
        raise InputError(f"it has more than the limit of {CONTAINER_LIMIT:,} opening brackets")
    stream = io.StringIO(text, newline="")
    printout = _split("".join(shown(iter(lambda: stream.readline(LINE_LIMIT), ""))))
    if not text.endswith("\n"):
        printout.open_line = printout.text.rpartition("\n")[2]
    return printout


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        is_packed = file.peek(2).startswith(GZIP)
        try:
            data = (gzip.GzipFile(fileobj=file) if is_packed else file).read(FILE_LIMIT + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"it is compressed, and cut short or damaged ({error})") from error
    if len(data) > FILE_LIMIT:
        what = "it is compressed, and unpacks to more" if is_packed else "it is larger"
        raise InputError(f"{what} than the limit of {FILE_LIMIT >> 20} MiB")
    return data


def _split(text: str) -> Printout:
    printout, decoder, around = Printout(""), json.JSONDecoder(strict=False), []
    kept = searched = damaged = 0
    while start := _JSON_START.search(text, searched):
        try:
            document, searched = decoder.raw_decode(text, start.end())
        except json.JSONDecodeError as error:
            damage = f"its JSON is cut short or damaged at line {error.lineno:,}"
            printout.damage = printout.damage or damage
            if (damaged := damaged + 1) > _DAMAGE_LIMIT:
                raise InputError(printout.damage) from error
            printout.ends_in_json |= text.find("\n", error.pos, len(text) - 1) < 0
            printout.ends_in_json |= error.msg.startswith("Unterminated")
            searched = max(error.pos, start.end() + 1)
            continue
        except (RecursionError, ValueError) as error:
            raise InputError("its JSON is nested too deeply, or has a number too long") from error
        printout.documents.append(document)
        around.append(text[kept : start.start()])
        kept = searched
    printout.text = _tidied([*around, text[kept:]])
    return printout


def _tidied(texts: Iterable[str]) -> str:
    lines = (" ".join(line.split()) for text in texts for line in text.split("\n"))
    return "\n".join(filter(None, lines))
