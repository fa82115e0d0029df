"""Adds the rows of `perf stat` up by event, and finds the time that they cover."""

import re

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import EventCount
from tracefleet_worker.parser.decoders.perf_stat.rows import NOT_COUNTED, Row

EVENT_LIMIT = 10_000

_NAMES_LIMIT = 2 << 20
_USUAL_WIDTH = 1 << 48
_ALL_ONES = {(1 << bits) - 1 for bits in (32, 36, 40, 44, 47)}
_NARROWEST = min(_ALL_ONES)
_CLOCK = re.compile(r"(?:task|cpu)-clock(?:-msecs|:\w+)?")


class Totals:
    def __init__(self) -> None:
        self.events: dict[str, EventCount] = {}
        self.problem: str | None = None
        self._first_places: dict[str, int] = {}
        self._names = 0
        self._seconds = 0.0
        # Of the interval run being read: its latest time, and its events.
        self._time = 0.0
        self._timed: set[str] = set()
        self._durations = self._duration = 0.0

    @property
    def in_intervals(self) -> bool:
        return bool(self._timed)

    def note(self, problem: str) -> None:
        self.problem = self.problem or problem

    def end_run(self, elapsed: float = 0.0) -> None:
        self._seconds += self._time if self._timed else elapsed
        self._time, self._timed = 0.0, set()

    def add(self, row: Row) -> None:
        if row.time is not None:
            if row.time < self._time:
                self.end_run()
            self._time = row.time
            self._timed.add(row.event)
            self._count(row)
        elif row.event not in self._timed:  # Else it is --summary, repeating the intervals.
            self._count(row)

    def _count(self, row: Row) -> None:
        if not (event := self.events.get(row.event)):
            self._names += len(row.event) + len(row.unit)
            if len(self.events) == EVENT_LIMIT or self._names > _NAMES_LIMIT:
                raise DamagedError(
                    f"it has over {EVENT_LIMIT:,} events, or their names are too long"
                )
            event = self.events[row.event] = EventCount(unit=row.unit)
        event.rows += 1
        if isinstance(row.value, str):
            event.not_counted += row.value == NOT_COUNTED
            event.not_supported += row.value != NOT_COUNTED
            return
        if event.total is None:
            event.total, event.first, event.unit = 0, row.value, _unit(row)
            self._first_places[row.event] = hash(row.place)
        elif row.unit != event.unit and (row.unit or _unit(row) != event.unit) and row.value:
            units = f"{event.unit or 'no unit'} and {_unit(row) or 'no unit'}"
            self.note(f"it counts {row.event} in both {units}")
            return
        elif hash(row.place) == self._first_places[row.event]:
            event.copies += 1
        event.total += row.value
        event.stuck += _is_stuck(row.value, row.unit, row.running_percent)
        event.running_percent = min(event.running_percent, row.running_percent)
        # One run's duration is printed again for each CPU, cgroup or metric that uses it.
        if row.event.startswith("duration_time") and row.value not in (0, self._duration):
            self._durations += row.value
            self._duration = row.value

    def finish(self) -> float | None:
        """The seconds that the counts cover, if the file tells."""
        self.end_run()
        for event in self.events.values():
            if isinstance(event.total, float):
                event.total = round(event.total, 9)
        return round(self._seconds or self._durations / 1e9, 9) or None


def _is_stuck(value: float, unit: str, running_percent: float) -> bool:
    """Whether a count is a counter's all ones, or a small count added to or taken from them."""
    # perf gives memory controllers' counts, of 64 bytes each, in MiB.
    count = value * (1 << 14) if unit == "MiB" else value
    if count < _NARROWEST / 2 or unit not in ("", "MiB"):
        return False
    # Scaled to MiB, it has two decimals; scaled up from a share of the time, so has that share.
    counted, slack = count, 0.005 * (1 << 14) if unit == "MiB" else 0
    if 0 < running_percent < 100 and count > 1 << 40:
        counted, slack = count * running_percent / 100, count * 0.005 / 100
    if count >= 1 << 62 or any(abs(counted - ones) <= slack for ones in _ALL_ONES):
        return True
    nearest = round(count / _USUAL_WIDTH) * _USUAL_WIDTH
    return nearest > 0 and abs(count - nearest) < 1 << 32


def _unit(row: Row) -> str:
    """With no unit, a clock is in whole nanoseconds (perf 6.17) or in msec (old releases)."""
    if row.unit or not _CLOCK.fullmatch(row.event):
        return row.unit
    return "ns" if isinstance(row.value, int) else "msec"
