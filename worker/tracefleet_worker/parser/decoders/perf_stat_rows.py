"""One line of `perf stat`, in each of its three layouts and in any locale."""

import re
from collections.abc import Container
from itertools import pairwise
from typing import NamedTuple

NOT_COUNTED, NOT_SUPPORTED = "<not counted>", "<not supported>"


class Row(NamedTuple):
    event: str
    # A number, NOT_COUNTED or NOT_SUPPORTED.
    value: float | str
    unit: str
    running_percent: float
    # Seconds since the start, in interval mode.
    time: float | None


_GAP = "<not (?:counted|supported)>"
_MARKS = ".,'\u2019\u066b\u066c\xa0\u2009\u202f\ufffd"
_GROUP = r"S\d{1,5}(?:-[A-Z]{1,3}\d{1,5}){0,4}|N\d{1,5}"
_ONE = r"CPU\d{1,5}|.{1,32}?-\d{1,9}"
_DECIMAL = r"\d{1,30}(?:[.,\u066b]\d{1,20})?"
_EXPONENT = r"(?:[eE][+-]?\d{1,2})?"
_UNITS = {"msec", "ns", "us", "ms", "Joules", "MiB", "MB", "Bytes", "bytes", "C", "mWatts"}

_NUMBER_PARTS = re.compile(r"\d+")
_JSON_FIELD = re.compile(rf'"([\w-]{{1,40}})" *: *(?:"([^"]*)"|({_DECIMAL}{_EXPONENT}))')
_JSON_NUMBER = re.compile(_DECIMAL + _EXPONENT)
_JSON_VALUE = re.compile(f"{_GAP}|{_DECIMAL}{_EXPONENT}")
_TEXT_ROW = re.compile(
    rf"(?:(?P<time>\d{{1,9}}\.\d{{9}})\s+)?(?:(?:(?:{_GROUP})(?:\s+\d{{1,5}}(?=\s))?|{_ONE})\s+)??"
    rf"(?P<value>{_GAP}|\d{{1,30}}(?:[{_MARKS}]{{1,3}}\d{{1,9}}| \d{{3}}(?!\d)){{0,12}})"
    r"(?P<gap>\s+)(?P<rest>[^\s#].*)"
)
_RUNNING = re.compile(rf"[(\[](?:scaled from)? *({_DECIMAL})%[)\]]")
_TEXT_END = re.compile(r"\s(?:#|\( *\+-|[(\[] *\d|\(scaled)")
# What stands between the running time and the running percentage.
_SEPARATOR = re.compile(r"(?<=\d)(?=(\D{1,8})\d{1,3}(?:[.,\u066b]\d\d?)?(?:\1|$))")
_PERCENT = re.compile(r"\d{1,3}[.,]\d\d|100")
_SEPARATOR_LIMIT = 64


def _decimal(text: str) -> float:
    digits, _, exponent = text.lower().partition("e")
    whole, *fraction = _NUMBER_PARTS.findall(digits)
    if exponent:
        return float(f"{whole}.{''.join(fraction)}e{exponent}")
    return float(f"{whole}.{fraction[0]}") if fraction and int(fraction[0]) else int(whole)


def _count(text: str) -> float | str:
    """perf prints 0, 2 or 6 decimals and locales group 3 or 4 digits, so none is ambiguous."""
    if text.startswith("<"):
        return text
    *groups, last = _NUMBER_PARTS.findall(text)
    if not groups or (len(last) in (3, 4) and groups != ["0"]):
        return int("".join([*groups, last]))
    return _decimal(f"{''.join(groups)}.{last}")


def json_row(line: str) -> Row | None:
    """Not by a JSON parser: in a decimal-comma locale, and in some releases, it is not JSON."""
    fields = {key: text or number for key, text, number in _JSON_FIELD.findall(line)}
    value, event = fields.get("counter-value", ""), fields.get("event")
    if not event or not _JSON_VALUE.fullmatch(value) or line.count('"counter-value"') > 1:
        return None
    running, time = (
        _decimal(text) if _JSON_NUMBER.fullmatch(text) else None
        for text in (fields.get("pcnt-running", ""), fields.get("interval", ""))
    )
    count = value if value.startswith("<") else _decimal(value)
    return Row(event, count, fields.get("unit", ""), 100 if running is None else running, time)


def text_row(line: str, *, expected: bool) -> Row | None:
    """Outside a block, where no row is `expected`, only one that cannot be prose is taken."""
    if not (match := _TEXT_ROW.fullmatch(line)):
        return None
    rest = match["rest"]
    words = _TEXT_END.split(rest, 1)[0].split()
    unit = ""
    if words[1:] == ["(msec)"]:
        unit = "msec"
    elif words[1:] and words[1][0] != "[" and (words[0] in _UNITS or len(match["gap"]) == 1):
        unit = words.pop(0)
    name, *after = words
    if after and after[0].startswith("["):
        name += f" {after.pop(0)}"
    aligned = not after and (unit in _UNITS or len(match["gap"]) > 4)
    if (
        len(after) > 1
        or not re.match(r"\d*[^\W\d]", name)
        or not (expected or match["time"] or aligned)
    ):
        return None
    running = _RUNNING.search(rest)
    time = float(match["time"]) if match["time"] else None
    return Row(name, _count(match["value"]), unit, _decimal(running[1]) if running else 100, time)


class CsvRows:
    """Finds the separator in the first row, and keeps to it."""

    def __init__(self) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}
        self._separator: str | None = None

    def row(self, line: str) -> Row | None:
        line = line.replace('"', "").lstrip()
        candidates = [self._separator] if self._separator else [*_SEPARATOR.findall(line), ",", ";"]
        for separator in dict.fromkeys(candidates):
            if separator not in self._patterns and len(self._patterns) < _SEPARATOR_LIMIT:
                self._patterns[separator] = _csv_pattern(separator)
            if separator in self._patterns and (match := self._patterns[separator].match(line)):
                self._separator = separator
                row = _csv_row(match, separator)
                return None if row.event in _UNITS else row
        return None

    def resembles(self, line: str, events: Container[str]) -> bool:
        """Whether a line that is no row has a row's event, or its running time and percentage."""
        fields = line.replace('"', "").split(self._separator)
        timed = any(a and _PERCENT.fullmatch(b) for a, b in pairwise(fields[3:]))
        return len(fields) > 4 and (timed or any(field.strip() in events for field in fields))


def _csv_pattern(separator: str) -> re.Pattern[str]:
    """No field is quoted, and a comma may also be a decimal mark or part of an event's name."""
    s = re.escape(separator)
    return re.compile(
        rf"(?:(?:(?P<time>\d{{1,9}}[.,]\d{{3,9}})|summary){s})?"
        rf"(?:(?:(?:{_GROUP})(?:{s}\d{{1,5}})?|{_ONE}){s})??"
        rf"(?P<value>{_GAP}|{_DECIMAL}){s}"
        rf"(?P<unit>(?!\d+{s})(?:(?!{s})[\w/%]){{0,20}}){s}"
        # Before Linux 4.1 a row ended with its event.
        rf"(?:(?P<event>[^\W\d].{{0,1000}}?)(?:{s}[\d.,]{{1,8}}%)?"
        rf"{s}\d{{1,30}}{s}(?P<running>\d{{1,3}}(?:[.,\u066b]\d\d?)?)(?:{s}|$)"
        rf"|(?<={s}{s})(?P<bare>[A-Za-z][\w.:/=-]{{1,200}})$)"
    )


def _csv_row(match: re.Match[str], separator: str) -> Row:
    event = match["event"] or match["bare"]
    # A cgroup may follow the event, unless the separator is one that names hold too.
    if separator not in ":./-_=":
        event, *pieces = event.split(separator)
        while pieces and (event.count("/") % 2 or pieces[0].startswith("[")):
            event += separator + pieces.pop(0)
    time = _decimal(match["time"]) if match["time"] else None
    running = _decimal(match["running"]) if match["running"] else 100
    return Row(event, _count(match["value"]), match["unit"], running, time)
