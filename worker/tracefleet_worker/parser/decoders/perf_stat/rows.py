"""One line of `perf stat`, in each of its three layouts and in any locale."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tracefleet_worker.parser.decoders.decoded import is_generic

NOT_COUNTED, NOT_SUPPORTED = "<not counted>", "<not supported>"
# Marks the layout of a CSV that has no column for units.
UNITLESS = " without units"


class Row(NamedTuple):
    event: str
    # A number, NOT_COUNTED or NOT_SUPPORTED.
    value: float | str
    unit: str
    running_percent: float
    # Seconds since the start, in interval mode.
    time: float | None
    # What tells it from the event's other rows: its time, CPU, cgroup and the like.
    place: str
    # "text", "json", or a CSV's separator.
    layout: str
    # Whether it has a mark that only perf would write. If not, it may be the program's output.
    certain: bool


_GAP = "<not (?:counted|supported)>"
_MARKS = ".,'\u2019\u066b\u066c\xa0\u2009\u202f\ufffd"
# An id that the kernel does not tell is -1.
_GROUP = r"S-?\d{1,5}(?:-[A-Z]{1,3}-?\d{1,5}){0,4}|N\d{1,5}"
_ONE = r"CPU\d{1,5}|.{1,32}?-\d{1,9}|-\d{1,9}"
_DECIMAL = r"\d{1,30}(?:[.,\u066b]\d{1,20})?"
_EXPONENT = r"(?:[eE][+-]?\d{1,2})?"
_UNITS = {"msec", "ns", "us", "ms", "Joules", "MiB", "MB", "Bytes", "bytes", "C", "mWatts"}
_TIME = r"\d{1,9}\.\d{9}"

_NUMBER_PARTS = re.compile(r"\d+")
_JSON_FIELD = re.compile(rf'"([\w-]{{1,40}})" *: *(?:"([^"]*)"|({_DECIMAL}{_EXPONENT}))')
_JSON_NUMBER = re.compile(_DECIMAL + _EXPONENT)
_JSON_VALUE = re.compile(f"{_GAP}|{_DECIMAL}{_EXPONENT}")
# The look-ahead keeps an interval's time from being read as the count.
_TEXT_TIME = rf"(?:(?P<time>{_TIME})\s+|(?!{_TIME}\s))"
_TEXT_ROW = re.compile(
    rf"{_TEXT_TIME}(?:(?:(?P<group>{_GROUP})(?P<cpus>\s+\d{{1,5}}(?=\s))?|{_ONE})\s+)??"
    rf"(?P<value>{_GAP}|\d{{1,30}}(?:[{_MARKS}]{{1,3}}\d{{1,9}}| \d{{3}}(?!\d)){{0,12}})"
    r"(?P<gap>\s+)(?P<rest>[^\s#].*)"
)
# The rows of --table also start with a number.
_TEXT_COUNT = re.compile(
    rf"{_TEXT_TIME}(?:(?:(?:{_GROUP})\s+\d{{1,5}}|CPU\d{{1,5}})\s+)?(?:<not |\d\S*\s+[^\s(#%])"
)
_TEXT_METRIC = re.compile(rf"{_TEXT_TIME}(?:(?:(?:{_GROUP})\s+\d{{1,5}}|{_ONE})\s+)?#")
# A thread's name is any 15 characters, so it may look like a count or a comment.
_THREAD_ROW = re.compile(
    rf"(?P<time>{_TIME}\s+)?(?P<thread>.{{0,15}}-\d{{1,9}})(?P<rest>\s{{2,}}(?:<not |\d).*)"
)
_HEADING = re.compile(r"[A-Z][a-z]\w*")
_RUNNING = re.compile(rf"[(\[](?:scaled from)? *({_DECIMAL})%[)\]]")
_TEXT_END = re.compile(r"\s(?:#|<[-=]|\( *\+-|[(\[] *\d|\(scaled)")
# What stands between the running time and the running percentage.
_SEPARATOR = re.compile(r"(?<=\d)(?=(\D{1,8})\d{1,3}(?:[.,\u066b]\d\d?)?(?:\1|$))")
_USUAL_SEPARATORS = ",;\t|"
_PERCENT = re.compile(r"\d{1,3}[.,\u066b]\d\d|100(?:\.0)?")
_SEPARATOR_LIMIT = 64


def _decimal(text: str) -> float:
    digits, _, exponent = text.lower().partition("e")
    whole, *fraction = _NUMBER_PARTS.findall(digits)
    if exponent:
        return float(f"{whole}.{''.join(fraction)}e{exponent}")
    return float(f"{whole}.{fraction[0]}") if fraction and int(fraction[0]) else int(whole)


def _count(text: str) -> float | str:
    """A count in any locale: perf prints 0, 2 or 6 decimals, and locales group 3 or 4 digits."""
    if text.startswith("<"):
        return text
    *groups, last = _NUMBER_PARTS.findall(text)
    if not groups or (len(last) in (3, 4) and groups != ["0"]):
        return int("".join([*groups, last]))
    return _decimal(f"{''.join(groups)}.{last}")


def json_row(line: str) -> Row | None:
    """Read with patterns, since decimal commas and some releases make it invalid JSON."""
    fields = {key: text or number for key, text, number in _JSON_FIELD.findall(line)}
    value, event = fields.get("counter-value", ""), fields.get("event", "").replace("\\/", "/")
    if not event or not _JSON_VALUE.fullmatch(value) or line.count('"counter-value"') > 1:
        return None
    running, time = (
        _decimal(text) if _JSON_NUMBER.fullmatch(text) else None
        for text in (fields.get("pcnt-running", ""), fields.get("interval", ""))
    )
    count = value if value.startswith("<") else _decimal(value)
    share = 100 if running is None else running
    place = line.partition('"counter-value"')[0] + fields.get("cgroup", "")
    return Row(event, count, fields.get("unit", ""), share, time, place, "json", certain=True)


def text_row(line: str, *, expected: bool) -> Row | None:
    """A text row. Unless `expected` (inside a block), it must not look like prose."""
    if (thread := _THREAD_ROW.fullmatch(line)) and not re.fullmatch(_GROUP, thread["thread"]):
        row = _text_row(f"{thread['time'] or ''}thread-0{thread['rest']}", expected=expected)
        if row:
            return row._replace(place=row.place + thread["thread"])
    return None if line.startswith("#") else _text_row(line, expected=expected)


def _text_row(line: str, *, expected: bool) -> Row | None:
    if not (match := _TEXT_ROW.fullmatch(line)):
        return None
    rest = match["rest"]
    unit, name, after = _text_words(_TEXT_END.split(rest, 1)[0].split(), len(match["gap"]))
    # The number before a heading, such as TopdownL1, is that of the CPUs in the socket.
    heading = match["group"] and not match["cpus"] and (unit or _HEADING.fullmatch(name))
    if len(after) > 1 or not re.match(r"\d*[^\W\d]", name) or (heading and unit not in _UNITS):
        return None
    certain = expected or bool(match["time"])
    commented = "#" in rest and is_generic(name)
    aligned = not after and (unit in _UNITS or len(match["gap"]) > 4 or commented)
    if not (certain or aligned):
        return None
    running = _RUNNING.search(rest)
    share = _decimal(running[1]) if running else 100
    time = float(match["time"]) if match["time"] else None
    place = line[: match.start("value")].rstrip() + "".join(after)
    return Row(name, _count(match["value"]), unit, share, time, place, "text", certain)


def _text_words(words: list[str], gap: int) -> tuple[str, str, list[str]]:
    """The unit, the event, and what follows it, which can only be a cgroup."""
    unit = ""
    if words[1:2] == ["(msec)"]:
        unit = words.pop(1).strip("()")
    elif words[1:] and words[0] == "raw" and words[1].startswith("0x"):
        words[:2] = [" ".join(words[:2])]
    elif words[1:] and words[1][0] != "[" and (words[0] in _UNITS or gap == 1):
        unit = "" if is_generic(words[0]) else words.pop(0)
    name, *after = words
    if after and after[0].startswith("["):
        name += f" {after.pop(0)}"
    return unit, name, after


def further_share(line: str) -> float | None:
    """The running percentage, if the line continues the row above with a further metric."""
    if "#" not in line or not _TEXT_METRIC.match(line) or _THREAD_ROW.match(line):
        return None
    running = _RUNNING.search(line)
    return _decimal(running[1]) if running else 100


def resembles_text_row(line: str, *, expected: bool) -> bool:
    match = _TEXT_COUNT.match(line)
    return bool(match and (expected or match["time"]))


class _Patterns(NamedTuple):
    row: re.Pattern[str]
    # Before Linux 4.1 a row ended with its event, and before 3.14 it had no unit.
    old_row: re.Pattern[str]
    # A further metric, or a heading of metrics: its count is empty.
    metric: re.Pattern[str]


class CsvRows:
    """Finds the separator of each row, trying first those that the file has shown."""

    def __init__(self) -> None:
        # Each separator costs a compilation, so a file may try only so many.
        self._tried: set[str] = set()
        self._separators: list[str] = []

    def adopt(self, layout: str) -> None:
        separator = layout.removesuffix(UNITLESS)
        if separator in self._tried and separator not in self._separators:
            self._separators.append(separator)

    def known_row(self, line: str) -> Row | None:
        for separator in self._separators:
            if row := self._row(_unquoted(line), separator):
                return row
        return None

    def new_row(self, line: str) -> Row | None:
        line = _unquoted(line)
        usual = (separator for separator in _USUAL_SEPARATORS if separator in line)
        for separator in dict.fromkeys([*usual, *_SEPARATOR.findall(line)]):
            if separator not in self._separators and (row := self._row(line, separator)):
                return row
        return None

    def _row(self, line: str, separator: str) -> Row | None:
        is_known = separator in self._tried or separator in _USUAL_SEPARATORS
        if not is_known and len(self._tried) >= _SEPARATOR_LIMIT:
            return None
        self._tried.add(separator)
        patterns = _csv_patterns(separator)
        if match := patterns.row.match(line):
            row = _csv_row(match, separator)
        elif separator in _USUAL_SEPARATORS and (match := patterns.old_row.fullmatch(line)):
            row = _old_csv_row(match, separator)
        else:
            return None
        return None if row.event in _UNITS else row

    def resembles(self, line: str, events: Container[str]) -> bool:
        """Whether an unreadable line looks like a damaged row, by its event or its percentage."""
        line = _unquoted(line)
        for separator in self._separators:
            fields = line.split(separator)
            if len(fields) > 4 and not _csv_patterns(separator).metric.match(line):
                timed = any(a and _PERCENT.fullmatch(b) for a, b in pairwise(fields[3:]))
                if timed or _has_counted_event(fields, events):
                    return True
        return False


def _has_counted_event(fields: list[str], events: Container[str]) -> bool:
    """Whether an event stands where a row has it, and not in a list of events."""
    return any(
        field in events and (before in _UNITS or not re.search("[A-Za-z]", before))
        for before, field in pairwise(field.strip() for field in fields)
    )


def _unquoted(line: str) -> str:
    return line.replace('"', "").lstrip(" ")


@lru_cache(maxsize=2 * _SEPARATOR_LIMIT)
def _csv_patterns(separator: str) -> _Patterns:
    """Patterns for a row. perf quotes no field, even where it holds the separator."""
    s = re.escape(separator)
    start = (
        rf"(?:(?:(?P<time>\d{{1,9}}[.,]\d{{3,9}})|summary){s})?"
        rf"(?:(?:(?:{_GROUP})(?:{s}\d{{1,5}})?|{_ONE}){s})??"
    )
    # With commas for both, only as many decimals as perf prints can be told from the next field.
    number = r"\d{1,30}(?:[.\u066b]\d{1,20}|,\d\d(?:\d{4})?)?" if separator == "," else _DECIMAL
    value = rf"(?P<value>{_GAP}|{number}){s}"
    spread = rf"(?:{s}[\d.,]{{1,8}}%)?"
    row = (
        rf"{start}{value}(?P<unit>(?!\d+{s})(?:(?!{s})[\w/%']){{0,20}}){s}"
        rf"(?P<event>(?:\d{{1,3}}(?=[A-Za-z]))?[^\W\d].{{0,1000}}?){spread}"
        rf"{s}\d{{1,30}}(?:\.0)?{s}(?P<running>\d{{1,3}}(?:[.,\u066b]\d\d?)?)(?:{s}|$)"
    )
    old_row = (
        rf"{start}{value}(?:(?P<unit>{'|'.join(sorted(_UNITS))}|){s})?"
        rf"(?P<event>[A-Za-z][\w.:-]{{1,200}}(?:/[^/ ]{{1,800}}/\w{{0,9}})?){spread}"
    )
    return _Patterns(re.compile(row), re.compile(old_row), re.compile(rf"{start}{s}{s}"))


def _csv_row(match: re.Match[str], separator: str) -> Row:
    event, cgroup = match["event"], list[str]()
    # A cgroup may follow the event, unless the separator is one that names hold too.
    if separator not in ":./-_=":
        event, *cgroup = event.split(separator)
        while cgroup and (event.count("/") % 2 or cgroup[0].startswith("[")):
            event += separator + cgroup.pop(0)
    value, running = _count(match["value"]), _decimal(match["running"])
    time = _decimal(match["time"]) if match["time"] else None
    place = match.string[: match.start("value")] + "".join(cgroup)
    certain = bool(_PERCENT.fullmatch(match["running"]))
    return Row(event, value, match["unit"], running, time, place, separator, certain)


def _old_csv_row(match: re.Match[str], separator: str) -> Row:
    value, place = _count(match["value"]), match.string[: match.start("value")]
    time = _decimal(match["time"]) if match["time"] else None
    certain = bool(re.fullmatch(_TIME, match["time"] or ""))
    # Without the unit's column it looks like any table, so it does not pass for the other layout.
    layout = separator if match["unit"] is not None else separator + UNITLESS
    return Row(match["event"], value, match["unit"] or "", 100, time, place, layout, certain)
