"""Reads what `perf stat` prints. The program's own output may be mixed in, and is passed over."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import Counters, is_generic
from tracefleet_worker.parser.decoders.lines import read_lines
from tracefleet_worker.parser.decoders.perf_stat.rows import (
    UNITLESS,
    CsvRows,
    Row,
    further_share,
    json_row,
    resembles_text_row,
    text_row,
)
from tracefleet_worker.parser.decoders.perf_stat.totals import Totals
from tracefleet_worker.parser.decoders.prefixes import split_prefix

_LONGEST_ROW = 4096
_HELD_ROWS, _LONGEST_HELD = 10_000, 1200
_BLOCK = "Performance counter stats for"
_JSON = '"counter-value"'
_SECONDS = re.compile(
    r"(\d{1,9})(?:[.,\u066b](\d{1,12}))?\s+(?:\+-\s+\S+\s+)?seconds\s+(time\s+elapsed|user|sys)"
)
_ROW_START = re.compile(r'[\d{<"]|(?:CPU|S|N)\d')
# A script's echo of its own command, whose options may look like a row's fields.
_COMMAND = re.compile(r'(?i)\bperf[\w.}"-]{0,40} +stat +-[a-z-]')
# Not a comment: the row of a thread whose name starts with #.
_HASH_THREAD = re.compile(r"#.{0,14}-\d{1,9}\D{1,40}(?:\d|not )")
_COUNT = re.compile(r"\d|<not ")


def decode(path: Path) -> Counters:
    reader = _Reader()
    for number, line in _objects_joined(enumerate(read_lines(path), 1)):
        reader.take(number, line.replace("\xa0", " "))
    return reader.finish()


def _objects_joined(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Puts an object that jq has spread over several lines back on one."""
    start, parts = 0, list[str]()
    for number, line in lines:
        if parts and len(parts) < 32 and (part := line.strip()).startswith(('"', "}")):
            parts.append(part)
            continue
        if parts:
            yield start, " ".join(parts).rstrip(",") + "\n"
            parts = []
        if len(line) < 32 and line.strip() == "{":
            start, parts = number, ["{"]
        else:
            yield number, line
    if parts:
        yield start, " ".join(parts)


class _Reader:
    def __init__(self) -> None:
        self._totals = Totals()
        self._csv = CsvRows()
        # More than one block is open where ranks print at once, or where one was cut.
        self._blocks = self._open_blocks = 0
        self._layouts: set[str] = set()
        self._prefixed: set[bool] = set()
        # The event of the text row that the next line may continue.
        self._above: str | None = None
        # Rows that may be the program's own, until a row that is certain shares their layout.
        self._held: deque[Row] = deque(maxlen=_HELD_ROWS)
        self._held_by_layout: Counter[str] = Counter()
        # Lines that came before any layout was known, and may turn out to be damaged rows.
        self._doubtful: deque[tuple[int, str]] = deque(maxlen=100)

    def take(self, number: int, raw: str) -> None:
        line, ended = raw.lstrip().rstrip("\n"), raw.endswith("\n")
        above, self._above = self._above, None
        if len(line) > _LONGEST_ROW:
            self._pass_over(number, line)
        elif _BLOCK in line:
            self._blocks += 1
            self._open_blocks += 1
        elif not self._take_line(line, above, ended=ended):
            prefix, own = split_prefix(line)
            if not (prefix and self._take_line(own.lstrip(), above, ended=ended, prefixed=True)):
                self._pass_over(number, own.lstrip())

    def _take_line(
        self, line: str, above: str | None, *, ended: bool, prefixed: bool = False
    ) -> bool:
        """Take in a line of perf's own. Return False for any other text."""
        if line.startswith("# started on"):
            self._totals.end_run()
        elif above and (share := further_share(line)) is not None:
            event, self._above = self._totals.events[above], above
            event.running_percent = min(event.running_percent, share)
            return True
        if not _COUNT.search(line):
            return _JSON not in line
        if line.startswith("#") and not _HASH_THREAD.match(line):
            return False
        if "stat " in line and _COMMAND.search(line):
            return True
        if "seconds" in line and (seconds := _SECONDS.match(line)):
            if seconds[3].startswith("time"):
                self._open_blocks = max(0, self._open_blocks - 1)
                self._totals.end_run(float(f"{seconds[1]}.{seconds[2] or 0}"))
            return True
        row = self._parse(line)
        if line.startswith("#") and not (row and row.certain):
            return False
        if not ended and self._is_cut(line, row):
            self._totals.note("it is cut short in the middle of a row")
        elif row:
            self._take_row(row)
            if row.certain and row.layout not in ("text", "json"):
                self._prefixed.add(prefixed)
        else:
            return False
        return True

    def _parse(self, line: str) -> Row | None:
        if _JSON in line:
            return json_row(line)
        if self._open_blocks:
            return text_row(line.rstrip(), expected=True) or self._csv.known_row(line)
        csv = self._csv
        return csv.known_row(line) or text_row(line.rstrip(), expected=False) or csv.new_row(line)

    def _is_cut(self, line: str, row: Row | None) -> bool:
        """Whether the file's last line, which has no line end, is only the start of a row."""
        if not row:
            return bool(self._layouts and not self._open_blocks and _ROW_START.match(line))
        if row.layout == "json":
            return not line.rstrip().endswith("}")
        is_new = row.layout in self._layouts and row.event not in self._totals.events
        return is_new and line.endswith(row.event) and not self._open_blocks

    def _take_row(self, row: Row) -> None:
        if row.certain and row.layout not in self._layouts:
            self._accept(row.layout, with_held=row.layout != "text")
        # An uncertain text row may be the program's own, even in a file that has true ones.
        if row.certain or (row.layout in self._layouts and row.layout != "text"):
            self._totals.add(row)
            if row.layout == "text" and not isinstance(row.value, str):
                self._above = row.event
        elif len(row.event + row.unit + row.place) < _LONGEST_HELD:
            self._held.append(row)
            self._held_by_layout[row.layout] += 1

    def _accept(self, layout: str, *, with_held: bool) -> None:
        self._layouts.add(layout)
        self._csv.adopt(layout)
        if with_held:
            held = [row for row in self._held if row.layout == layout]
            if len(held) < self._held_by_layout[layout]:
                self._totals.note(f"it has over {_HELD_ROWS:,} rows that may not be perf's")
            for row in held:
                self._totals.add(row)

    def _pass_over(self, number: int, line: str) -> None:
        """Skip a line, and note a problem if it looks like a row, since a total would be short."""
        in_block = self._open_blocks > 0
        is_comment = line.startswith("#") and not _HASH_THREAD.match(line)
        if is_comment and self._csv.known_row(line.lstrip("# ")):
            return  # Someone has commented the row out.
        if (
            _JSON in line
            or self._csv.resembles(line, self._totals.events)
            or (
                (in_block or "text" in self._layouts)
                and resembles_text_row(line, expected=in_block)
            )
        ):
            self._totals.note(f"line {number} is not a row as perf writes it: {line[:120]}")
        elif not self._layouts and not (is_comment and line.startswith("# ")):
            self._doubtful.append((number, line[:_LONGEST_ROW]))

    def _likeliest_layout(self) -> str | None:
        """Guess the layout when no row is certain, as in an excerpt or an old release's CSV."""
        known = Counter(row.layout for row in self._held if is_generic(row.event))
        distinct = Counter(row.layout for row in self._held if UNITLESS not in row.layout)
        return next((layout for layout, _ in (known or distinct).most_common(1)), None)

    def finish(self) -> Counters:
        totals = self._totals
        if not self._layouts and not self._blocks and (layout := self._likeliest_layout()):
            self._accept(layout, with_held=True)
        if self._layouts:
            for doubtful in self._doubtful:
                self._pass_over(*doubtful)
        if len(self._prefixed) > 1:
            # "result: 42" with no line end, then "7,,cycles", would read as a count of 427.
            totals.note("only some of its rows have other text before them; write it with -o FILE")
        if not totals.events:
            hint = "; --metric-only and --null print none" if self._blocks else ""
            raise DamagedError(totals.problem or f"it holds no counter rows of perf stat{hint}")
        if self._open_blocks and not totals.in_intervals:
            totals.problem = "it is cut short before the elapsed time that ends a block"
        seconds = totals.finish()
        return Counters("perf-stat", totals.events, seconds, self._blocks or 1, totals.problem)
