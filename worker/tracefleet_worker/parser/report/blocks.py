"""What a report is made of. Blocks hold plain text, which each format escapes in one place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Tone = Literal["good", "bad", "warn", "quiet"]


class Toned(NamedTuple):
    text: str
    tone: Tone


Cell = str | Toned


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    label: str
    text: str
    tone: Tone = "quiet"


@dataclass(frozen=True)
class Facts:
    items: Sequence[tuple[str, Toned]]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # The columns that hold numbers.
    numeric: Sequence[int] = ()


class Span(NamedTuple):
    name: str
    kind: Literal["process", "lease", "stage"]
    start: float
    end: float


@dataclass(frozen=True)
class Timeline:
    """In seconds since the run started."""

    spans: Sequence[Span]
    ready: float | None


class Series(NamedTuple):
    """rates[i] holds from the end before it, or from `start`, until ends[i]."""

    name: str
    start: float
    ends: Sequence[float]
    rates: Sequence[float]
    mean: float


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    series: Sequence[Series]


@dataclass(frozen=True)
class Verbatim:
    """From a subject's checker, which has escaped both texts."""

    markdown: str
    html: str


Block = Heading | Note | Facts | Table | Timeline | Chart | Verbatim
