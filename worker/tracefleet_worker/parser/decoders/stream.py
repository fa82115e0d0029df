"""Reads the output of the STREAM benchmark."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tracefleet_shared.stored import DamagedError

RUN_LIMIT = 10_000

_MEGABYTES = {"KB": 1e-3, "MB": 1.0, "GB": 1e3, "MiB": 1.048576, "GiB": 1073.741824}
# Each pass multiplies the arrays by 15. From this pass on, by size of element, all hold inf.
_OVERFLOWS = {8: 263, 4: 34}
_TABLE = re.compile(r"Function\s+(?:Best\s+)?Rate\s+\(?(?P<unit>\w+)/s\)?(?P<rest>.*)")
_TIMES = re.compile(r"\s+(?:Avg|RMS)\s+time\s+Min\s+time\s+Max\s+time\s*")
_ROW = re.compile(r"\b(Copy|Scale|Add|Triad) *:(.*)")
_BANNER = re.compile(r"STREAM [Vv]ersion \$Revision: ([\d.]+)")
_ELEMENT = re.compile(r"(?:uses|Assuming) +(\d{1,2}) bytes per")
_PASSES = re.compile(r"(?:executed|is run|each test) +(\d{1,9}) times")
_NOT_FINITE = re.compile(r"(?:Expected|Observed|Rel Errors).{0,200}\b(?:inf|infinity|nan)\b", re.I)
_ANY = re.compile(r"Function|:|STREAM|bytes per|times|Validat")


@dataclass
class StreamRun:
    version: str | None = None
    # MB/s by kernel; None where STREAM printed inf, NaN or stars.
    rates: dict[str, float | None] = field(default_factory=dict)
    # "vacuous": it says that it validates, but compared arrays of inf or NaN.
    validation: Literal["passed", "failed", "vacuous", "absent"] = "absent"
    passes: int | None = None

    @property
    def validated(self) -> bool:
        return self.validation == "passed"


def decode_lines(lines: Iterable[str]) -> list[StreamRun]:
    reader = _Reader()
    for line in lines:
        if len(line) < 1000 and _ANY.search(line):
            reader.take(line)
    return reader.runs


class _Reader:
    def __init__(self) -> None:
        self.runs: list[StreamRun] = []
        self._reset()

    def _reset(self) -> None:
        self._run = StreamRun()
        self._scale: float | None = None
        self._element = 8
        self._overflowed = False

    def _before_table(self) -> StreamRun:
        """What precedes a table belongs to a new run, if the present one has had its table."""
        if self._scale:
            self._reset()
        return self._run

    def _listed(self) -> None:
        if not self.runs or self.runs[-1] is not self._run:
            if len(self.runs) == RUN_LIMIT:
                raise DamagedError(f"it has more than {RUN_LIMIT:,} runs of STREAM")
            self.runs.append(self._run)

    def take(self, line: str) -> None:
        if banner := _BANNER.search(line):
            if self._scale or self._run.version:
                self._reset()
            self._run.version = banner[1]
            self._listed()
        elif element := _ELEMENT.search(line):
            self._before_table()
            self._element = int(element[1])
        elif passes := _PASSES.search(line):
            self._before_table().passes = int(passes[1])
        elif table := _TABLE.search(line):
            self._start_table(table)
        elif self._scale:
            self._take_result(line, self._scale)

    def _start_table(self, table: re.Match[str]) -> None:
        if table["unit"] not in _MEGABYTES or not _TIMES.fullmatch(table["rest"]):
            raise DamagedError(
                "its table is not reference STREAM's (a rate, then average, least and most time)"
            )
        self._before_table()
        self._scale = _MEGABYTES[table["unit"]]
        self._listed()

    def _take_result(self, line: str, scale: float) -> None:
        run = self._run
        if "Failed Validation" in line:
            run.validation = "failed"
        elif "Solution Validates" in line and run.validation == "absent":
            run.validation = "passed"
        elif _NOT_FINITE.search(line):
            self._overflowed = True
        elif (row := _ROW.search(line)) and len(columns := row[2].split()) == 4:
            run.rates.setdefault(row[1], _rate(columns[0], scale))
        too_many = (run.passes or 0) >= _OVERFLOWS.get(self._element, math.inf)
        if run.validated and (self._overflowed or too_many):
            run.validation = "vacuous"


def _rate(text: str, scale: float) -> float | None:
    try:
        rate = float(text.replace(",", ".")) * scale
    except ValueError:
        return None
    return round(rate, 6) if math.isfinite(rate) else None
