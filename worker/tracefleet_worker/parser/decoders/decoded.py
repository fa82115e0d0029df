"""What decoders give: summaries whose size does not depend on the length of the file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tracefleet_shared.evidence.packets import CLOCK_DEVICE, CLOCK_MONOTONIC_RAW

_CLOCKS = {0: "REALTIME", 1: "MONOTONIC", 4: "MONOTONIC_RAW", 7: "BOOTTIME", 11: "TAI"}


def clock_name(number: int) -> str:
    if number in _CLOCKS:
        return f"CLOCK_{_CLOCKS[number]}"
    return f"{'device clock' if number >= CLOCK_DEVICE else 'clock'} {number}"


RUN_CLOCK = clock_name(CLOCK_MONOTONIC_RAW)
NO_RESULTS = "printed no results"

_GENERIC = {"task-clock", "cpu-clock", "page-faults", "context-switches", "instructions"}
_GENERIC |= {"cycles", "cpu-cycles", "ref-cycles", "branches", "branch-misses"}
_GENERIC |= {"cache-references", "cache-misses"}


def is_generic(event: str) -> bool:
    """Whether it is one of perf's own names, which mean the same on every machine."""
    return event.partition(":")[0] in _GENERIC


@dataclass(slots=True)
class ChannelSummary:
    name: str
    kind: str
    unit: str = ""
    bytes_per_count: float = 0.0
    # It reports from the start of the capture to its end, as a CPU with no work to sample does not.
    continuous: bool = True
    # Its samples were written in the order of their timestamps.
    ordered: bool = True

    samples: int = 0
    first_ns: int = 0
    last_ns: int = 0
    # The sum of the payloads after the first, which covers the time before `first_ns`.
    total: float = 0.0
    backward_steps: int = 0
    # From the sequence numbers: packets that are missing, and packets repeated or out of turn.
    missing: int = 0
    out_of_turn: int = 0
    # rates[i] is the count per second up to ends[i], in seconds after `first_ns`.
    ends: Sequence[float] = ()
    rates: Sequence[float] = ()

    @property
    def rate(self) -> float | None:
        """Counts per second by the channel's own timestamps."""
        span = self.last_ns - self.first_ns
        return self.total / span * 1e9 if span > 0 else None


@dataclass
class Trace:
    format: str
    channels: list[ChannelSummary] = field(default_factory=list)
    clocks: set[str] = field(default_factory=set)
    lost: int = 0
    # Samples with no timestamp, which are in no channel.
    untimed: int = 0
    throttles: int = 0
    # Why the trace ends early, and what in it breaks the format. What came before is counted.
    cut: str | None = None
    damage: str | None = None
    # Data that the file carries and the decoder does not read, such as Intel PT.
    undecoded_bytes: int = 0
    simulated: bool = False
    # Records by type, for formats that have types.
    records: dict[str, int] = field(default_factory=dict)

    @property
    def samples(self) -> int:
        return self.untimed + sum(channel.samples for channel in self.channels)

    @property
    def complete(self) -> bool:
        return not (self.cut or self.damage)


@dataclass(slots=True)
class EventCount:
    """One event over all its rows: intervals, CPUs, cgroups and repeats."""

    # None when no row was counted.
    total: float | None = None
    first: float | None = None
    unit: str = ""
    rows: int = 0
    not_counted: int = 0
    not_supported: int = 0
    # The least share of its time that a counted row was on the hardware.
    running_percent: float = 100.0
    # How many rows share the first one's time and place: it is in several groups, or runs.
    copies: int = 1
    # Rows that read all ones, or nearly, as a counter does when its hardware is absent or off.
    stuck: int = 0


@dataclass
class Counters:
    format: str
    events: dict[str, EventCount] = field(default_factory=dict)
    # The time that the counts cover, if the file tells it.
    seconds: float | None = None
    # How many times the counting was started.
    blocks: int = 1
    # Why the totals may be short: the file is cut, or a row cannot be read.
    problem: str | None = None


@dataclass
class StreamRun:
    version: str | None = None
    # MB/s by kernel; None where STREAM printed inf, NaN or stars.
    rates: dict[str, float | None] = field(default_factory=dict)
    # "vacuous": it says that it validates, but compared arrays of inf or NaN.
    validation: Literal["passed", "failed", "vacuous", "absent"] = "absent"
    passes: int | None = None
    # Why its results are missing, or a row of them cannot be read.
    problem: str | None = NO_RESULTS

    @property
    def validated(self) -> bool:
        return self.validation == "passed"
