"""Reads what `perf stat` prints. The program's own output may be mixed in, and is passed over."""

import re
from collections import deque
from pathlib import Path

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import Counters, EventCount
from tracefleet_worker.parser.decoders.lines import read_lines
from tracefleet_worker.parser.decoders.perf_stat_rows import (
    NOT_COUNTED,
    CsvRows,
    Row,
    json_row,
    text_row,
)

EVENT_LIMIT = 10_000

_LONGEST_ROW = 4096
_BLOCK = "Performance counter stats for"
_ELAPSED = re.compile(r"(\d{1,9})[.,\u066b](\d{1,12})(?: \+- \S+)? +seconds time elapsed")
# The rows of --table also start with a number.
_TEXT_COUNT = re.compile(r"<not |\d\S* +[^\s(#%]")
_CLOCK = re.compile(r"(?:task|cpu)-clock(?::\w+)?")


def decode(path: Path) -> Counters:
    reader = _Reader()
    for number, line in enumerate(read_lines(path), 1):
        reader.take(number, line.replace("\xa0", " "))
    return reader.finish()


class _Reader:
    def __init__(self) -> None:
        self._counters = Counters("perf-stat", blocks=0)
        self._csv = CsvRows()
        self._layout: str | None = None
        self._in_block = self._had_block = False
        self._seconds = 0.0
        # Of the interval run being read: its latest time, and its events.
        self._time = 0.0
        self._timed: set[str] = set()
        # Lines that came before the layout was known, and may turn out to be damaged rows.
        self._doubtful: deque[tuple[int, str]] = deque(maxlen=100)

    def take(self, number: int, raw: str) -> None:
        line = raw.lstrip().rstrip("\n")
        if line.startswith("# started on"):
            self._end_intervals()
        elif not line or line.startswith("#"):
            return
        elif len(line) > _LONGEST_ROW:
            self._pass_over(number, line)
        elif _BLOCK in line:
            self._start_block()
        elif elapsed := _ELAPSED.match(line):
            self._in_block = False
            self._seconds += 0 if self._timed else float(f"{elapsed[1]}.{elapsed[2]}")
            self._end_intervals()
        else:
            self._take_row(number, line, ended=raw.endswith("\n"))

    def _start_block(self) -> None:
        if not self._had_block and not self._timed:
            # What looked like rows before the first block was the program's output.
            self._counters.events.clear()
        self._counters.blocks += 1
        self._in_block = self._had_block = True
        self._layout = "text"

    def _end_intervals(self) -> None:
        self._seconds += self._time
        self._time, self._timed = 0.0, set()

    def _take_row(self, number: int, line: str, *, ended: bool) -> None:
        row, whole = self._parse(line)
        if not ended and not whole and self._layout != "text" and line[0] in '0123456789{<"CSN':
            self._counters.problem = "it is cut short in the middle of a row"
        elif not row:
            self._pass_over(number, line)
        elif row.time is not None:
            if row.time < self._time:
                self._end_intervals()
            self._time = row.time
            self._timed.add(row.event)
            self._count(row)
        elif row.event not in self._timed:  # Else it is --summary, repeating the intervals.
            self._count(row)

    def _pass_over(self, number: int, line: str) -> None:
        """Other text is no fault, but a row that is left out would make a total wrong."""
        if '"counter-value"' in line or (self._in_block and _TEXT_COUNT.match(line)):
            is_row = True
        elif self._layout is None:
            self._doubtful.append((number, line[:_LONGEST_ROW]))
            return
        else:
            is_row = self._layout == "csv" and self._csv.resembles(line, self._counters.events)
        if is_row and not self._counters.problem:
            self._counters.problem = f"line {number} is not a row as perf writes it: {line[:120]}"

    def _parse(self, line: str) -> tuple[Row | None, bool]:
        """The line's row, and whether it has all the fields that a row ends with."""
        if '"counter-value"' in line:
            self._layout = "json"
            return json_row(line), line.rstrip().endswith("}")
        if self._layout == "json":
            return None, False
        if self._layout != "text" and (row := self._csv.row(line)):
            self._layout = "csv"
            return row, not line.endswith(row.event)
        if self._layout == "csv":
            return None, False
        row = text_row(line.rstrip(), expected=self._in_block)
        if row and self._had_block and not self._in_block and row.time is None:
            row = None
        return row, row is not None

    def _count(self, row: Row) -> None:
        events = self._counters.events
        if row.event not in events:
            if len(events) == EVENT_LIMIT:
                raise DamagedError(f"it has more than {EVENT_LIMIT:,} events")
            events[row.event] = EventCount(unit=row.unit)
        event = events[row.event]
        event.rows += 1
        if isinstance(row.value, str):
            event.not_counted += row.value == NOT_COUNTED
            event.not_supported += row.value != NOT_COUNTED
            return
        if event.total is None:
            event.total, event.first, event.unit = 0, row.value, _unit(row)
        event.total += row.value
        event.running_percent = min(event.running_percent, row.running_percent)

    def finish(self) -> Counters:
        counters = self._counters
        if self._layout == "csv":
            for doubtful in self._doubtful:
                self._pass_over(*doubtful)
        if not counters.events:
            raise DamagedError(counters.problem or "it holds no counter rows of perf stat")
        if self._in_block and not self._timed:
            counters.problem = "it is cut short before the elapsed time that ends a block"
        self._end_intervals()
        for event in counters.events.values():
            if isinstance(event.total, float):
                event.total = round(event.total, 9)
        duration = counters.events.get("duration_time", EventCount()).total
        counters.seconds = self._seconds or (duration / 1e9 if duration else None)
        counters.blocks = counters.blocks or 1
        return counters


def _unit(row: Row) -> str:
    """With no unit, a clock is in whole nanoseconds (perf 6.17) or in msec (old releases)."""
    if row.unit or not _CLOCK.fullmatch(row.event):
        return row.unit
    return "ns" if isinstance(row.value, int) else "msec"
