"""The value of a metric's match: the whole number, in the metric's unit."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from itertools import islice, pairwise, product

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_worker.parser.metrics.quantities.extent import Found, extent, value_group
from tracefleet_worker.parser.metrics.quantities.numbers import Mark, readings
from tracefleet_worker.parser.metrics.quantities.units import (
    COUNT,
    DATA,
    NUMBER_WORDS,
    PREFIXES,
    SECOND,
    TIME,
    Unit,
    factor,
    splits,
    unit_of,
)

Search = Callable[[str], Iterable[re.Match[str]]]

# How many matches are looked at to learn the decimal mark.
_WITNESSES = 1000
# A plain number after a label skips the checks, since a median may read a million of them.
_LABELLED = r"(?m)(?:^|(?<==)|(?<=[:=] )|(?<=[a-zA-Z]{4} ))\d{1,15}(?:\.\d{1,15})?"
_WORD = r"[^\W\d_]+"
_UNIT = re.compile(
    # Before it may stand an error, a bracket or, if nothing follows on the line, wide padding.
    r"(?P<gap>(?: *(?:\xb1|\+/?-) *\d[\d.,]*)?(?:[ \t\xa0\u202f]{0,3}\[?|[ \t]+(?=\S+\s*$)))"
    rf"(?P<name>(?:[kKMG] (?={_WORD}/))?{_WORD}"
    rf"(?:(?:/| per ){_WORD})?)(?![^\W\d]|=|[-.]{_WORD})"
)
# These also head the next column: "avg 5 min 3".
_LABEL = re.compile(r"\s+(?:min|[mhdBbWJ])\b(?::|\s+[\d.]+(?![\d.]| ?s)|\s+(?:max|avg|mean)\b)")
_TERM = (
    r"(\d+(?:[.,]\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|ms|m|seconds?|secs?|s)(?![^\W\d])"
)
_TERMS = re.compile(rf"(?<![\w.,])(?:{_TERM},? ?(?:and )?){{2,5}}")
_CLOCK = re.compile(r"(?<![\w.:])\d+(?::[0-5]\d){1,2}(?P<fraction>[.,]\d+)?(?![\d:])")
# A number with a unit after it, whose notation is not that of a list such as "0,1".
_MEASURE = r"(?<![\w.,])(\d+(?:[.,]\d+)+) ?(?:%|[mun\xb5]?s(?:ec\w*)?\b|[kKMG]i?(?:B|Hz)\b)"
_SETTLE = 'set decimal = "," on the metric if it marks decimals, or decimal = "." if thousands'


class MatchReader:
    """Reads one metric's matches in one log. `search` finds other numbers in that log."""

    def __init__(self, spec: MetricSpec, search: Search) -> None:
        self._spec, self._search = spec, search
        self._unit = unit_of(spec.unit)
        self._time_unit = self._unit if self._unit and self._unit.kind == TIME else None
        self._plain = re.compile(rf"{_LABELLED}(?= ?(?:{re.escape(spec.unit)})?\n)")
        # The first unit that was printed for a metric that declares none.
        self._printed: tuple[str, Unit] | None = None
        # What had to be assumed, by the code of its warning.
        self.doubts: dict[str, str] = {}

    def value(self, match: re.Match[str]) -> float:
        group = value_group(match)
        named = (match["unit"] or "").strip().rstrip(".,;") if match.re.groups > 1 else ""
        plain = self._plain.match(match.string, match.start(group))
        is_plain = plain and plain.end() == match.end(group) and named in ("", self._spec.unit)
        if plain and is_plain and self._needs_no_choice(plain[0]):
            return float(plain[0])
        found = Found(match)
        start, end = extent(found)
        amount = self._duration(found, start, end)
        if amount is None:
            amount = self._number(found, start, end, named)
            amount *= self._named_scale(found, named) if named else self._scale(found, end)
        if not math.isfinite(value := float(amount)):
            raise _no_number(match)
        return value

    def _needs_no_choice(self, plain: str) -> bool:
        """Whether a point in the number, if it has one, is surely a decimal point."""
        if self._spec.decimal or plain[-4:-3] != ".":
            return self._spec.decimal != ","
        return "," not in self._own_marks | self._other_marks

    def _number(self, found: Found, start: int, end: int, named: str) -> Decimal:
        text = found.match.string[start:end]
        if not (values := readings(text)):
            raise _no_number(found.match)
        if mark := self._spec.decimal:
            if mark not in values:
                raise InputError(f'{text} is not a number with decimal = "{mark}"')
            return values[mark]
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        if len(self._own_marks) == 1:
            return values[next(iter(self._own_marks))]
        if "," in text and self._other_marks != {"."}:
            unit = unit_of(named) or self._unit_after(found, end)[1] or self._unit
            # Few programs count seconds in thousands, and many print three decimals of them.
            is_seconds = unit and unit.kind == TIME and unit.size >= 1
            if is_seconds or self._other_marks or found.after(end).lstrip().startswith("%"):
                raise InputError(f"the comma in {text} is ambiguous; {_SETTLE}")
            self.doubts["metric_comma_assumed"] = f"{text} was read as {values['.']}; {_SETTLE}"
        elif "." in text and self._other_marks == {","}:
            raise InputError(
                f"the point in {text} is ambiguous, since the output has decimal commas; "
                'set decimal = "." on the metric if it marks decimals, or decimal = "," if not'
            )
        return values["."]

    @cached_property
    def _own_marks(self) -> set[Mark]:
        return self._marks(self._spec.pattern) if self._spec.pattern else set()

    @cached_property
    def _other_marks(self) -> set[Mark]:
        return self._marks(_MEASURE)

    def _marks(self, pattern: str) -> set[Mark]:
        """The decimal marks of those matches that can be read in one way only."""
        texts = (m[value_group(m)] or "" for m in islice(self._search(pattern), _WITNESSES))
        found = (readings(text.strip().rstrip(".,")) for text in texts)
        return {mark for values in found if len(values) == 1 for mark in values}

    def _duration(self, found: Found, start: int, end: int) -> Decimal | None:
        """The whole of a time such as 1m2.5s or 1:02.50, if the number is a field of one."""
        terms = found.run_over(_TERMS, start, end)
        if terms and end < terms.end() and (parts := _terms(terms)):
            own = next((size for at, _, size in parts if at == start), None)
            is_last = parts[-1][0] == start
            # A pattern that spells out the seconds and takes the minutes wants the minutes.
            if own is None or (not is_last and found.match.end() > parts[-1][0]):
                return None
            seconds = sum((amount * size for _, amount, size in parts), Decimal(0))
            if self._time_unit:
                return seconds / self._time_unit.size
            if is_last:
                return seconds / own
            raise InputError(f'the group holds part of {terms[0].strip()}; set unit = "s"')
        return self._clock_time(found, start, end)

    def _clock_time(self, found: Found, start: int, end: int) -> Decimal | None:
        if not (clock := found.run_over(_CLOCK, start, end)):
            return None
        unit = self._time_unit
        fields = [Decimal(field.replace(",", ".")) for field in clock[0].split(":")]
        is_last = end == clock.end()
        if not (unit or clock["fraction"] or len(fields) == 3):
            return None  # Such as 4:16, which may be a thread and its count.
        if not is_last and found.match.end() > end + 1:
            return None
        if not unit and not (is_last and clock["fraction"]) and self._spec.unit:
            return None
        if clock["fraction"] or len(fields) == 3 or (is_last and not fields[0]):
            seconds = sum((f * 60**power for power, f in enumerate(fields[::-1])), Decimal(0))
            return seconds / (unit or SECOND).size
        raise InputError(
            f"the group holds {found.match.string[start:end]!r}, which is part of {clock[0]}, and "
            "that may be hours or minutes; print the time in seconds"
        )

    def _unit_after(self, found: Found, end: int) -> tuple[re.Match[str] | None, Unit | None]:
        after = found.after(end)
        if not (printed := _UNIT.match(after)) or _LABEL.match(after):
            return None, None
        if printed["name"] in ("m", "d") and not self._time_unit:
            return None, None
        return printed, unit_of(printed["name"])

    def _scale(self, found: Found, end: int) -> Decimal:
        """The factor from the unit that is printed after the number to the metric's."""
        printed, unit = self._unit_after(found, end)
        if not printed:
            return Decimal(1)
        name, declared, at = printed["name"], self._spec.unit, end + len(printed["gap"])
        if name == declared:
            return Decimal(1)
        if (
            "/" in name
            and name.split("/")[::-1] == declared.split("/")
            and not (unit and self._unit)
        ):
            raise InputError(f"the unit beside {found.text} is {name}, the inverse of the metric's")
        if (word := name.split()[0].lower()) in NUMBER_WORDS:
            return self._multiplied(found, at, word, NUMBER_WORDS[word])
        if not unit or (declared and not self._unit and _prefixed(name, declared)):
            return _prefixed(name, declared) or Decimal(1)
        is_multiplier = unit.kind == COUNT and name.partition("/")[0] == unit.prefix
        if is_multiplier and (declared or not printed["gap"]) and not (unit.per and self._unit):
            return self._multiplied(found, at, unit.prefix, unit.size)
        if self._unit:
            return self._converted(found, at, name, unit, self._unit)
        if not declared:
            self._note_undeclared(found, at, name, unit)
        return Decimal(1)

    def _named_scale(self, found: Found, name: str) -> Decimal:
        """The factor from the unit group to the metric's unit. An unknown unit is an error."""
        at, declared, target = found.match.start("unit"), self._spec.unit, self._unit
        # A group such as \w+ takes only the start of "MB/min".
        if (whole := _UNIT.match(found.after(at))) and whole["name"].startswith(name):
            name = whole["name"]
        if name == declared:
            return Decimal(1)
        unit = unit_of(name)
        if size := NUMBER_WORDS.get(name.lower()):
            unit = Unit(COUNT, size, prefix=name)
        if unit and name == unit.prefix:
            if target and target.kind == DATA:
                return self._multiplied(found, at, name, unit.size)
            if declared and not target and not re.match(r"[kKMGTP]", declared):
                return unit.size
        if not (unit and target) and (ratio := _prefixed(name, declared)):
            return ratio
        try:
            if not (unit and target):
                raise InputError("no factor between them is known")
            return _factor(name, unit, declared, target)
        except InputError as error:
            wanted = f"the metric's {declared}" if declared else "a plain number"
            raise InputError(
                f"{found.text} {name[:40]} cannot be converted to {wanted}: {error}; "
                "correct the metric's unit"
            ) from error

    def _multiplied(self, found: Found, at: int, suffix: str, size: Decimal) -> Decimal:
        """The factor for a suffix that multiplies, as in 31.2k or 3 million."""
        declared, unit = self._spec.unit, self._unit
        if suffix in declared.lower().split() or (unit and unit.prefix == suffix):
            return Decimal(1)
        if not unit and declared.startswith(suffix):
            self.doubts["metric_unit_undeclared"] = (
                f"the {suffix} after {found.text} was taken for the first letter of {declared}; "
                'if that is no prefix, set unit to one such as "ops/s"'
            )
            return Decimal(1)
        if unit and unit.kind == DATA and unit.prefix and suffix not in NUMBER_WORDS:
            # In "1.5G", the letter is of the same system as the metric's MiB or MB.
            binary = "i" * (unit.prefix.endswith("i") and not suffix.endswith("i"))
            return PREFIXES[suffix[0].upper() + suffix[1:] + binary] / PREFIXES[unit.prefix]
        if unit and unit.kind != DATA:
            return size / unit.size if unit.kind != TIME else Decimal(1)
        if not unit and _is_spelled_out(found, at, suffix):
            return Decimal(1)
        is_thousands = suffix not in ("K", "M", "G", "T", "P")
        if (is_thousands or (declared and not unit)) and not re.match(r"[kKMGT]", declared):
            return size
        raise InputError(
            f"the group holds part of the number {found.text}{suffix}, whose {suffix} may be a "
            'power of 1000 or of 1024; set unit to one such as "ops/s", "MB" or "MiB"'
        )

    def _converted(self, found: Found, at: int, name: str, unit: Unit, target: Unit) -> Decimal:
        declared = self._spec.unit
        # Many programs write MB for MiB. If the pattern spells out the unit, trust the metric's.
        same_letter = unit.kind == target.kind == DATA and unit.prefix[:1] == target.prefix[:1]
        misnamed = same_letter and unit.per == target.per and "i" not in unit.prefix
        same_base = len({u.size / PREFIXES.get(u.prefix, 1) for u in (unit, target)}) == 1
        if misnamed and same_base and _is_spelled_out(found, at, unit.prefix):
            return Decimal(1)
        # A count beside a time or a size is most often the next column's label.
        if unit.kind == COUNT != target.kind and not unit.per:
            return Decimal(1)
        try:
            return _factor(name, unit, declared, target)
        except InputError as error:
            raise InputError(
                f"the unit beside {found.text} is {name}, not the metric's {declared}, and "
                f"{error}; correct the metric's unit or its pattern"
            ) from error

    def _note_undeclared(self, found: Found, at: int, name: str, unit: Unit) -> None:
        if not self._printed:
            self._printed = (name, unit)
            prefix = name[0] if unit.kind == TIME and unit.size < 1 else unit.prefix
            is_fixed = _is_spelled_out(found, at, prefix)
            if (unit.kind != COUNT or unit.prefix) and not is_fixed:
                self.doubts["metric_unit_undeclared"] = (
                    f"it is in {name} here, and another run may print another unit; "
                    f'set unit = "{name}" to have it converted'
                )
        elif (unit.kind, unit.size) != (self._printed[1].kind, self._printed[1].size):
            raise InputError(
                f"it is printed in both {self._printed[0]} and {name}; set its unit to one of them"
            )


def _factor(printed: str, unit: Unit, declared: str, target: Unit) -> Decimal:
    if printed.lower() == declared.lower() and unit != target:
        raise InputError("they differ only in case, as bits and bytes do")
    return factor(unit, target)


def _is_spelled_out(found: Found, at: int, prefix: str) -> bool:
    """Whether the pattern would not match if the unit at `at` had another prefix, or none."""
    others = {"", "m", "u", "\xb5", "n", *PREFIXES} - {prefix}
    return not any(found.still_matches(at, len(prefix), other) for other in others)


def _no_number(match: re.Match[str]) -> InputError:
    text = match[value_group(match)][:80]
    return InputError(f"the pattern matched {text!r}, which is not a finite number")


def _terms(terms: re.Match[str]) -> list[tuple[int, Decimal, Decimal]]:
    """Each term's place, number and seconds; none for columns such as "5 s 7 s"."""
    parts = [
        (term.start(), Decimal(term[1].replace(",", ".")), (unit_of(term[2]) or SECOND).size)
        for term in re.compile(_TERM).finditer(terms.string, terms.start(), terms.end())
    ]
    # After seconds, a comma more likely starts another figure.
    least = 60 if "," in terms[0].rstrip(", ") else 1
    in_order = all(
        amount == int(amount) and size >= least and size > lesser and rest * lesser < size
        for (_, amount, size), (_, rest, lesser) in pairwise(parts)
    )
    return parts if in_order else []


def _prefixed(printed: str, declared: str) -> Decimal | None:
    """The factor between units of an unknown noun, such as Mcells/s and cells/min."""
    (printed, _, per), (declared, _, wanted) = printed.partition("/"), declared.partition("/")
    times = [unit.size for unit in map(unit_of, (per, wanted)) if unit and unit.kind == TIME]
    for (_, one, first), (_, other, second) in product(splits(printed), splits(declared)):
        if first == second and len(first) > 1 and (per == wanted or len(times) == 2):
            return one / other * (times[1] / times[0] if times else 1)
    return None
