"""The blocks of a report. They hold plain text, which each format escapes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tracefleet_shared.evidence.verdict import Judgement
from tracefleet_shared.profiles.view import View
from tracefleet_shared.render.pages import Tone


class Toned(NamedTuple):
    text: str
    tone: Tone


Cell = str | Toned


class Heading(NamedTuple):
    text: str


class Note(NamedTuple):
    label: str
    text: str
    tone: Tone = "quiet"


class Facts(NamedTuple):
    items: Sequence[tuple[str, str, Tone]]


class Table(NamedTuple):
    head: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    # The columns that hold numbers.
    numeric: Sequence[int] = ()


class Span(NamedTuple):
    name: str
    kind: Literal["process", "lease", "stage"]
    start: float
    end: float


class Timeline(NamedTuple):
    """When each part of the run took place, in seconds since it started."""

    spans: Sequence[Span]
    ready: float | None


class Series(NamedTuple):
    """rates[i] holds from the end before it, or from `start`, until ends[i]."""

    name: str
    start: float
    ends: Sequence[float]
    rates: Sequence[float]
    mean: float


class Chart(NamedTuple):
    title: str
    unit: str
    series: Sequence[Series]


# A Judgement brings its own section, already escaped in both formats.
Block = Heading | Note | Facts | Table | Timeline | Chart | View | Judgement
