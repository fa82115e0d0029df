"""What a reader gives: figures by the part of the benchmark, and the errors that it reported."""

import math
import re
import statistics
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.syntax.fields import composed
from tracefleet_worker.parser.evidence import Reading
from tracefleet_worker.parser.metrics.quantities.units import (
    COUNT,
    DATA,
    ONE,
    TIME,
    factor,
    unit_of,
)

METRIC_LIMIT, NAME_LIMIT = 20_000, 1_000
TOO_MANY = f"it gives more than the limit of {METRIC_LIMIT:,} metrics"
# For the readers' patterns. These tools print numbers as C does, whatever the locale.
NUMBER = r"-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|inf|nan)"
CUT_SHORT = "it was cut short"

Better = Literal["higher", "lower"] | None

_SPELT = {"kilo": "k", "mega": "M", "giga": "G", "kibi": "Ki", "mebi": "Mi", "gibi": "Gi"}


class Figure(NamedTuple):
    """A kind of metric. Its unit never changes, whatever was printed."""

    name: str
    unit: str
    better: Better = None
    # The format states no direction, so an output's `better` replaces this one.
    open: bool = False


@dataclass
class Results:
    # The tool repeats benchmarks by design, so that taking a median needs no warning.
    repeats: bool = False
    # Why all of the figures are worthless.
    invalid: str | None = None
    # Why some results may be missing.
    incomplete: str | None = None
    # Errors that leave the other figures standing.
    faults: list[str] = field(default_factory=list)
    # Limits on what the figures show.
    caveats: list[str] = field(default_factory=list)
    _values: dict[str, tuple[str, Figure, list[float]]] = field(default_factory=dict)
    _failed: set[str] = field(default_factory=set)

    def add(self, part: str, figure: Figure, value: float | str, printed: str = "") -> None:
        """Add the metric `part.figure`. `printed` is the value's unit, if not the figure's."""
        part = _tidied(part)
        name = ".".join(filter(None, (part, figure.name)))
        if not 0 < len(name) <= NAME_LIMIT:
            raise InputError(f"the name {name[:80]!r} is not of 1 to {NAME_LIMIT:,} characters")
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise InputError(f"the value of {name} is not a number")
        number = converted(value, printed, figure.unit)
        if not math.isfinite(number):
            if figure.better or figure.open:
                self.fail(part, f"{name} is {value}")
            return
        _, known, values = self._values.setdefault(name, (part, figure, []))
        if known.unit != figure.unit:
            raise InputError(f"{name} is given both in {known.unit!r} and in {figure.unit!r}")
        values.append(number)
        if len(self._values) > METRIC_LIMIT:
            raise InputError(TOO_MANY)

    def fail(self, part: str, why: str) -> None:
        """Report that one part failed. It gets no metric, even if it also has results."""
        if (part := _tidied(part)) not in self._failed:
            self._failed.add(part)
            self.faults.append(f"{part}: {why}" if part else why)

    def readings(self, better: Better = None) -> list[Reading]:
        """One for each name, with the median of its values. `better` is for open figures."""
        found = []
        for name, (part, figure, values) in self._values.items():
            if part in self._failed:
                continue
            direction = (better if figure.open else None) or figure.better
            reading = Reading(name, statistics.median(values), figure.unit, direction)
            if len(values) > 1 and not self.repeats:
                reading.doubts["repeated_result"] = f"the median of {len(values):,} with this name"
            found.append(reading)
        if found and self.caveats:
            found[0].doubts["benchmark_caveat"] = "; ".join(dict.fromkeys(self.caveats))
        return found


def converted(value: float | str, printed: str, unit: str) -> float:
    """The value in `unit`. An empty `printed` means that it is in that unit already."""
    number = float(value)
    if printed in ("", unit) or not math.isfinite(number):
        return number
    source, target = unit_of(_abbreviated(printed)), unit_of(unit)
    if not source or not target or source.kind != target.kind:
        raise InputError(f"{value} {printed} cannot be given in {unit}")
    return float(Decimal(repr(number)) * factor(source, target))


def open_figure(name: str, printed: str) -> Figure:
    """The figure for a unit of the user's choice: with no prefix, and with a likely direction."""
    unit = unit_of(_abbreviated(printed))
    if not unit:
        return Figure(name, printed, open=True)
    if unit.kind == TIME:
        # As plain seconds, "ms/kB" and "ms/MB" would pass for the same unit.
        is_plain = unit.per in (None, ONE)
        return Figure(name, "s" if is_plain else printed, "lower", open=True)
    if unit.per and unit.per.kind == TIME and unit.kind in (DATA, COUNT):
        counted, *per = re.split("/| per ", _abbreviated(printed).removeprefix(unit.prefix))
        # "tps" and "Hz" are rates as they stand.
        rate = f"{counted.strip() or '1'}/s" if per else counted
        return Figure(name, "B/s" if unit.kind == DATA else rate, "higher", open=True)
    if unit.kind == DATA and not unit.per:
        return Figure(name, "B", open=True)
    return Figure(name, printed, open=True)


def _tidied(part: str) -> str:
    """The name as it would be in `Printout.text`, so that JSON and text agree."""
    return composed(" ".join(part.split()))


def _abbreviated(unit: str) -> str:
    return _SPELT[unit[:4].lower()] + unit[4:] if unit[:4].lower() in _SPELT else unit
