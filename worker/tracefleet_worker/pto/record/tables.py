"""The tables of a trace that is being recorded."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from tracefleet_shared.text import shortened
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.request import LimitError
from tracefleet_worker.pto.trace import Gap, GapKind, Line, Region, Site

T = TypeVar("T", bound=Hashable)


class Table(Generic[T]):
    """Numbers distinct rows in the order in which they are added."""

    def __init__(self, what: str) -> None:
        self.rows: list[T] = []
        self._numbers: dict[T, int] = {}
        self._what = what

    def add(self, row: T) -> int:
        number = self._numbers.setdefault(row, len(self.rows))
        if number == len(self.rows):
            if number >= trace.MAX_SITES:
                raise LimitError.of(trace.MAX_SITES, self._what)
            self.rows.append(row)
        return number


class Tables:
    def __init__(self) -> None:
        self.lines: Table[Line] = Table("source lines")
        self.places: Table[tuple[int, ...]] = Table("source positions")
        self.regions: Table[Region] = Table("distinct operand shapes")
        self.sites: Table[Site] = Table("distinct instructions")
        self.gaps: Table[Gap] = Table("source positions")

    def place(self, lines: Iterable[Line]) -> int:
        """Return the index of a place: a line and its callers."""
        kept = list(lines)[: 1 + trace.MAX_CALLERS]
        short = (Line(clip(file), n, column, clip(text)) for file, n, column, text in kept)
        return self.places.add(tuple(map(self.lines.add, short)))

    def gap(self, kind: GapKind, name: str, place: int, why: str = "") -> None:
        self.gaps.add(Gap(kind=kind, name=clip(name), place=place, why=clip(why)))


def clip(text: str) -> str:
    text = text.strip().encode(errors="replace").decode()
    return shortened(text, trace.MAX_TEXT)
