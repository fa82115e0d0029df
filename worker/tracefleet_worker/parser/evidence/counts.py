"""A stage's counters under the names that the template asked for, whatever perf called them."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from tracefleet_shared.evidence.record import CountedEvent
from tracefleet_worker.parser.decoders.decoded import Counters, EventCount
from tracefleet_worker.parser.evidence.counter_checks import (
    CAS,
    USER_SPACE_ONLY,
    faults_in,
    groups_in,
    is_kernels,
)

Rows = dict[str, list[EventCount]]

DRAM, DRAM_READ, DRAM_WRITE = "dram", "dram_read", "dram_write"
CLOCKS = ("task-clock", "cpu-clock")

_BYTES = {"B": 1, "Bytes": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_BYTES |= {"KB": 10**3, "MB": 10**6, "GB": 10**9}
_SECONDS = {"msec": 1e-3, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CACHE_LINE = 64.0
_ASKED_LIMIT = 20_000
_ROUNDING = 0.5
_CORE_PMU = re.compile(r"cpu(?:_core|_atom|_lowpower)?/([\w.:-]+)/(\w*)")
_DURATION = "duration_time"
_MEMBER = re.compile(r"(?:/[^/]{0,1000}/|[^,{}\s])+")
_GROUP_END = re.compile(r"\}((?::\w+)?)")
_UNCLEAR = "the rows of {} may be of several groups or of several PMUs; give each a name of its own"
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
    # Events of which perf, for lack of rights, counted only the part in user space.
    user_only: list[str] = field(default_factory=list)


def collected_counts(
    files: list[Counters], asked: list[CountedEvent], seconds: float | None, *, per_process: bool
) -> Counts:
    """Counts from the `pmu` collector's files, where an event has a row for each of its groups."""
    rows: Rows = defaultdict(list)
    faults: dict[str, str] = {}
    for file in files:
        faults |= faults_in(file, seconds)
        events = {name: _divided(event, event.copies) for name, event in file.events.items()}
        _gather(rows, events, per_process=per_process)
    return _counts(rows, _separated(asked, rows) or _implied(list(rows)), seconds, faults)


def tool_counts(files: list[Counters], named: list[CountedEvent], seconds: float | None) -> Counts:
    """Counts of every event in a tool's files, under the host's names where `named` has them."""
    rows: Rows = defaultdict(list)
    faults: dict[str, str] = {}
    for file in files:
        # Runs that were appended repeat every event.
        runs = min((e.copies for e in file.events.values() if e.total is not None), default=1)
        groups = groups_in(file, runs)
        faults |= {name: _UNCLEAR.format(name) for name in groups if groups[name] is None}
        faults |= faults_in(file, seconds)
        events = {name: _divided(event, groups[name] or 1) for name, event in file.events.items()}
        # perf counts task-clock for a process, and cpu-clock for CPUs.
        _gather(rows, events, per_process=any(name.startswith("task-clock") for name in events))
    known = [event for event in named if any(_name_of(perf, rows) for perf in event.perf)]
    taken = {_name_of(perf, rows) for event in known for perf in event.perf}
    others = _implied([name for name in rows if name not in taken])
    names = {event.name for event in known}
    return _counts(rows, [*known, *(e for e in others if e.name not in names)], seconds, faults)


def _divided(event: EventCount, copies: float) -> EventCount:
    return replace(event, total=event.total / copies) if event.total and copies != 1 else event


def _gather(rows: Rows, events: dict[str, EventCount], *, per_process: bool) -> None:
    by_core: Rows = defaultdict(list)
    for name, event in events.items():
        if not name.startswith(_DURATION):
            (by_core if per_process and _CORE_PMU.match(name) else rows)[_plain(name)].append(event)
    for name, parts in by_core.items():
        rows[name] += _across_cores(parts)


def _counts(
    rows: Rows, asked: list[CountedEvent], seconds: float | None, faults: dict[str, str]
) -> Counts:
    counts = Counts(seconds)
    faults = {_plain(name): why for name, why in faults.items()}
    for wanted in asked:
        members = (member for perf in wanted.perf for member in _members(perf, rows))
        names = {_name_of(member, rows): member for member in members}
        narrowed = [m for name, m in names.items() if name and name != _printed_as(m)]
        parts = [rows[name] if name else [] for name in names]
        # A hybrid CPU has a row for each kind of core, and a workload need not run on both.
        missing = [part for part in parts if all(event.total is None for event in part)]
        if fault := next((faults[name] for name in names if name in faults), None):
            counts.gaps[wanted.name] = fault
        elif missing or not parts:
            counts.gaps[wanted.name] = _why_missing(missing[0] if missing else [])
        else:
            counted = [event for part in parts for event in part if event.total is not None]
            count = _added(counted, wanted)
            # After a `name=` term, only the requested name tells that it is a kernel event.
            if not count.value and any(is_kernels(f"{m}u", user_only=True) for m in narrowed):
                counts.gaps[wanted.name] = USER_SPACE_ONLY
                continue
            counts.events[wanted.name] = count
            # perf's clocks run in the kernel too, whatever their modifier.
            if narrowed and count.unit != "s":
                counts.user_only.append(wanted.name)
    return counts


def _separated(asked: list[CountedEvent], rows: Rows) -> list[CountedEvent]:
    """Split a template's groups into events. Events under one of the host's names stay a sum."""
    events: dict[str, CountedEvent] = {}
    for event in asked:
        if event.perf != [event.name] or event.bytes_per_count is not None:
            events[event.name] = event
            continue
        for name in islice(_members(event.name, rows), max(0, _ASKED_LIMIT - len(events))):
            if name not in events and not name.startswith(_DURATION):
                events[name] = CountedEvent(name=name, perf=[name])
    return list(events.values())


def _members(asked: str, rows: Rows) -> Iterable[str]:
    """The events in a list or a `{group}`, or the tracepoints that a pattern matches."""
    if _name_of(asked, rows):
        return [asked]
    members = _MEMBER.findall(_GROUP_END.sub(",", asked))
    if modifiers := _GROUP_END.search(asked):
        # Some releases print a group's modifiers on its events.
        members = [f"{m}{modifiers[1]}" if f"{m}{modifiers[1]}" in rows else m for m in members]
    return (name for member in members for name in _matching(member, rows))


def _matching(member: str, rows: Rows) -> list[str]:
    is_pattern = ":" in member and ("*" in member or "?" in member)
    return (fnmatch.filter(rows, member) if is_pattern else []) or [member]


def _across_cores(events: list[EventCount]) -> list[EventCount]:
    """Join a hybrid CPU's counts, each of which perf scaled up to the process's whole time.

    Their sum would count that time twice, so each is weighted by its share. Counts with several
    rows are left alone, since only their least share is known.
    """
    counted = [event for event in events if event.total is not None]
    share = sum(event.running_percent for event in counted)
    if len(counted) < 2 or any(event.rows > event.copies for event in counted):
        return events
    if not 0 < share <= 100 + _ROUNDING:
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


def _printed_as(asked: str) -> str:
    """The name that perf prints for an event, which a `name=` term changes."""
    renamed = re.search(r"[/,]name='?([^,/']+)", asked)
    return _plain(renamed[1] if renamed else asked)


def _name_of(asked: str, rows: Rows) -> str | None:
    """The event's key in `rows`, with the modifier `u` if unprivileged perf added it."""
    name = _printed_as(asked)
    return next((found for found in (name, f"{name}:u", f"{name}u") if found in rows), None)


def _implied(names: list[str]) -> list[CountedEvent]:
    """Name the counters that no host file describes: CAS events become DRAM reads and writes."""
    groups: dict[str, list[str]] = defaultdict(list)
    present = set(names)
    for name in names:
        if cas := CAS.search(name):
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
    is_cas = all(CAS.search(name) for name in wanted.perf)
    # perf has already scaled an event that it gives a unit of bytes, as it does Intel's CAS counts.
    scale = _BYTES.get(unit) or wanted.bytes_per_count or (_CACHE_LINE if is_cas else None)
    return Count(total, unit, total * scale if scale else None, running)
