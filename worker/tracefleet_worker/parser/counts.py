"""A stage's counters under the names that the template asked for, whatever perf called them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from tracefleet_shared.evidence.record import CountedEvent
from tracefleet_worker.parser.decoders.decoded import Counters, EventCount

DRAM, DRAM_READ, DRAM_WRITE = "dram", "dram_read", "dram_write"
CLOCKS = ("task-clock", "cpu-clock")

_BYTES = {"B": 1, "Bytes": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_BYTES |= {"KB": 10**3, "MB": 10**6, "GB": 10**9}
_SECONDS = {"msec": 1e-3, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CACHE_LINE = 64.0
_ROUNDING = 0.5
# Memory controllers' own events, each count of which moves one cache line.
_CAS = re.compile(
    r"(?:cas_count|cas_cmd)(?:_sch\d)?[._](?:(?P<read>read|rd)|write|wr)(?:\.\d+)?(?![\w.])", re.I
)
_CORE_PMU = re.compile(r"cpu(?:_core|_atom|_lowpower)?/([\w.:-]+)/(\w*)")
_ALIASES = {"cpu-cycles": "cycles", "faults": "page-faults", "cs": "context-switches"}


@dataclass(frozen=True)
class Count:
    # Times are in seconds.
    value: float
    unit: str
    # None when the event is not traffic.
    bytes: float | None
    running_percent: float


@dataclass
class Counts:
    seconds: float | None
    events: dict[str, Count] = field(default_factory=dict)
    # Events that have no count, and why.
    gaps: dict[str, str] = field(default_factory=dict)


def counts_of(
    files: list[Counters], asked: list[CountedEvent], window: float | None, *, per_process: bool
) -> Counts:
    """The files' own time base comes before the stage's `window`, which includes start-up."""
    rows: dict[str, list[EventCount]] = defaultdict(list)
    for file in files:
        by_core: dict[str, list[EventCount]] = defaultdict(list)
        for name, event in file.events.items():
            (by_core if per_process and _CORE_PMU.match(name) else rows)[_plain(name)].append(event)
        for name, events in by_core.items():
            rows[name] += _across_cores(events)
    rows.pop("duration_time", None)
    counts = Counts(max((file.seconds or 0 for file in files), default=0) or window)
    for wanted in asked or _implied(list(rows)):
        parts = [_rows_of(name, rows) for name in wanted.perf]
        # A hybrid CPU has a row for each kind of core, and a workload need not run on both.
        missing = [part for part in parts if all(event.total is None for event in part)]
        if missing or not parts:
            counts.gaps[wanted.name] = _why_missing(missing[0] if missing else [])
        else:
            counted = [event for part in parts for event in part if event.total is not None]
            counts.events[wanted.name] = _added(counted, wanted)
    return counts


def _across_cores(events: list[EventCount]) -> list[EventCount]:
    """On a hybrid CPU, perf scales each kind of core's count up to the process's whole time.

    Their sum would count that time twice, so each is weighted by its share.
    """
    counted = [event for event in events if event.total is not None]
    share = sum(event.running_percent for event in counted)
    if len(counted) < 2 or not 0 < share <= 100 + _ROUNDING:
        return events
    total = sum((event.total or 0) * event.running_percent for event in counted) / share
    running = 100 if share >= 100 - _ROUNDING else share
    return [EventCount(total, unit=counted[0].unit, running_percent=running)]


def _plain(name: str) -> str:
    """One spelling for an event, without the PMU of a core or of one of several controllers."""
    name = name.partition(" [")[0]
    if core := _CORE_PMU.fullmatch(name):
        name = f"{core[1]}:{core[2]}" if core[2] else core[1]
    event, colon, modifiers = name.partition(":")
    return _ALIASES.get(event, event) + colon + modifiers


def _rows_of(asked: str, rows: dict[str, list[EventCount]]) -> list[EventCount]:
    """Unprivileged perf adds the modifier `u`, and a `name=` term renames an event."""
    renamed = re.search(r"[/,]name='?([^,/']+)", asked)
    name = _plain(renamed[1] if renamed else asked)
    return rows.get(name) or rows.get(f"{name}:u") or rows.get(f"{name}u") or []


def _implied(names: list[str]) -> list[CountedEvent]:
    """For a tool's counters, which no host file describes."""
    groups: dict[str, list[str]] = defaultdict(list)
    present = set(names)
    for name in names:
        if cas := _CAS.search(name):
            groups[DRAM_READ if cas["read"] else DRAM_WRITE].append(name)
        else:
            bare = name.removesuffix(":u")
            groups[name if bare in present else bare].append(name)
    return [CountedEvent(name=name, perf=perf) for name, perf in groups.items()]


def _why_missing(part: list[EventCount]) -> str:
    if not part:
        return "not in the file"
    return "not counted" if any(event.not_counted for event in part) else "not supported"


def _added(events: list[EventCount], wanted: CountedEvent) -> Count:
    total, unit = float(sum(event.total or 0 for event in events)), events[0].unit
    running = min(event.running_percent for event in events)
    if unit in _SECONDS:
        return Count(total * _SECONDS[unit], "s", None, running)
    is_cas = all(_CAS.search(name) for name in wanted.perf)
    # perf has already scaled an event that it gives a unit of bytes, as it does Intel's CAS counts.
    scale = _BYTES.get(unit) or wanted.bytes_per_count or (_CACHE_LINE if is_cas else None)
    return Count(total, unit, total * scale if scale else None, running)
