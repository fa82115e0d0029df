"""Reads the output of the STREAM benchmark."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import NO_RESULTS, StreamRun
from tracefleet_worker.parser.decoders.prefixes import split_prefix, writer_of

RUN_LIMIT = 10_000

_FORTRAN_SCALAR = 0.5
_MEGABYTES = {"KB": 1e-3, "MB": 1.0, "GB": 1e3, "MiB": 1.048576, "GiB": 1073.741824}
# By size of element, the power of two from which a number is inf.
_OVERFLOW = {8: 1024, 4: 128}
_TABLE = re.compile(r"Function\s+(?:Best\s+)?Rate\s+\(?(?P<unit>\w+)/s\)?(?P<rest>.*)")
_TIMES = re.compile(r"\s+(?:Avg|RMS)\s+time\s+Min\s+time\s+Max\s+time\s*", re.I)
_ROW = re.compile(r"\b(Copy|Scale|Add|Triad|COPY|SCALE|ADD|TRIAD) *:(.*)")
_RATE = re.compile(r"\d{1,3}(?:,\d{3})+\.\d+|\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_NO_RATE = re.compile(r"[+-]?(?:inf(?:inity)?|nan\S*|1\.#\S+)|\*+", re.I)
_BANNER = re.compile(r"STREAM [Vv]ersion \$Revision: ([\d.]+)")
_ELEMENT = re.compile(r"(?:uses|Assuming) +(\d{1,2}) bytes per")
_PASSES = re.compile(r"(executed|is run|each test) +(\d{1,9}) times")
_SCALAR = re.compile(r"SCALAR value used for this run is +(\d{1,9}\.\d{1,20})")
_NOT_FINITE = re.compile(r"(?:Expected|Observed|Rel Errors).{0,200}\b(?:inf|infinity|nan)\b", re.I)
_ANY = re.compile(
    r"Function|STREAM|SCALAR|bytes per|times|Validat|Expected|Observed|Rel Errors|"
    r"Copy|Scale|Add|Triad|COPY|SCALE|ADD|TRIAD"
)


def decode_lines(lines: Iterable[str]) -> list[StreamRun]:
    runs: list[StreamRun] = []
    latest = _Reader(runs)
    # Ranks and hosts that print at once are told apart by the prefix of their banner.
    readers: dict[str, _Reader] = {}
    for line in lines:
        if len(line) < 1000 and _ANY.search(line):
            writer = writer_of(split_prefix(line)[0])
            if writer not in readers and _BANNER.search(line):
                latest = readers[writer] = _Reader(runs)
            readers.get(writer, latest).take(line)
    return runs


@dataclass
class _Setup:
    """A run, and the settings that it printed before its rates."""

    run: StreamRun = field(default_factory=StreamRun)
    listed: bool = False
    element: int = 8
    scalar: float = 3.0
    overflowed: bool = False
    # MB/s in one of the table's units; 0 until the table starts.
    scale: float = 0.0

    def overflows(self) -> bool:
        """Whether every array is inf. The least is 6 after one pass, and grows with each pass."""
        growth = math.log2(max(1, self.scalar * (self.scalar + 2)))
        bits = math.log2(6) + ((self.run.passes or 1) - 1) * growth
        return self.overflowed or bits >= _OVERFLOW.get(self.element, math.inf)


class _Reader:
    def __init__(self, runs: list[StreamRun]) -> None:
        self._runs = runs
        self._now = _Setup()
        # Runs that had no table when the next began: killed, or running beside it.
        self._waiting: list[_Setup] = []

    def _before_table(self) -> _Setup:
        """The run that a line before a table describes: a new one, if this one has its table."""
        if self._now.scale:
            self._now = _Setup()
        return self._now

    def _list(self) -> None:
        if not self._now.listed:
            if len(self._runs) == RUN_LIMIT:
                raise DamagedError(f"it has more than {RUN_LIMIT:,} runs of STREAM")
            self._runs.append(self._now.run)
            self._now.listed = True

    def take(self, line: str) -> None:
        if banner := _BANNER.search(line):
            if self._before_table().listed:
                self._waiting.append(self._now)
                self._now = _Setup()
            self._now.run.version = banner[1]
            self._list()
        elif element := _ELEMENT.search(line):
            self._before_table().element = int(element[1])
        elif passes := _PASSES.search(line):
            self._before_table().run.passes = int(passes[2])
            if passes[1] == "each test":
                self._now.scalar = _FORTRAN_SCALAR
        elif scalar := _SCALAR.search(line):
            self._before_table().scalar = float(scalar[1])
        elif table := _TABLE.search(line):
            if table["unit"] not in _MEGABYTES or not _TIMES.fullmatch(table["rest"]):
                raise DamagedError(
                    "its table is not reference STREAM's "
                    "(a rate, then average, least and most time)"
                )
            self._start_table(_MEGABYTES[table["unit"]])
        elif self._now.scale:
            self._take_result(line)

    def _start_table(self, scale: float) -> None:
        if self._now.scale and self._now.run.problem != NO_RESULTS:
            before, self._now = self._now, self._waiting.pop() if self._waiting else _Setup()
            if self._now.listed and not self._now.run.passes:
                # Two runs printed at once, and this one's settings went to the other.
                self._now = replace(before, run=self._now.run)
                self._now.run.passes = before.run.passes
        self._now.scale = scale
        self._list()

    def _take_result(self, line: str) -> None:
        run = self._now.run
        if "Failed Validation" in line:
            run.validation = "failed"
        elif "Solution Validates" in line and run.validation == "absent":
            run.validation = "passed"
        elif _NOT_FINITE.search(line):
            self._now.overflowed = True
        elif row := _ROW.search(line):
            self._take_row(row[1].title(), row[2].split())
        if self._now.run.validated and self._now.overflows():
            self._now.run.validation = "vacuous"

    def _take_row(self, kernel: str, columns: list[str]) -> None:
        is_rate = bool(columns and (_RATE.fullmatch(columns[0]) or _NO_RATE.fullmatch(columns[0])))
        repeated = kernel in self._now.run.rates
        if not is_rate or len(columns) != 4:
            if not repeated and self._now.run.validation == "absent":
                self._now.run.problem = f"has a row for {kernel} that cannot be read"
            return
        rate = _rate(columns[0], self._now.scale)
        if repeated and rate != self._now.run.rates[kernel]:
            # One heading over the rows of several runs. The same rate again is a script's echo.
            self._start_table(self._now.scale)
        run = self._now.run
        run.rates[kernel] = rate
        if run.problem == NO_RESULTS:
            run.problem = None


def _rate(text: str, scale: float) -> float | None:
    if _NO_RATE.fullmatch(text):
        return None
    rate = float(text.replace(",", "" if "." in text else ".")) * scale
    return round(rate, 6) if math.isfinite(rate) else None
