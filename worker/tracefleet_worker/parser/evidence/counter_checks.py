"""Finds counts of perf stat that mislead: repeated rows, dead counters, unseen kernel events."""

import re
from collections import defaultdict

from tracefleet_worker.parser.decoders.decoded import Counters, EventCount, is_generic

# Memory controllers' own events, each count of which moves one cache line.
CAS = re.compile(
    r"(?:cas_count|cas_cmd)(?:_sch\d)?[._](?:(?P<read>read|rd)|write|wr)(?:\.\d+)?(?![\w.])", re.I
)
USER_SPACE_ONLY = (
    "it happens in the kernel, and perf counted user space only; "
    "set perf_event_paranoid to 1 or give the worker CAP_PERFMON"
)

# Several times what a thousand cores can count, or their memory move, in a second.
_FASTEST = 1e14
# Several times the bytes that one memory channel moves in a second, and all of a host's.
_CHANNEL_BYTES, _MEMORY_BYTES = 1e12, 2e13
_PMU = re.compile(r"^\w+_\d+(?=/)|(?<=\[)\w+(?=\]$)")
_NAMES_ITS_PMU = re.compile(r"^(?:cpu\w*|software|msr|power|\w+_\d+)/|\[|(?i:^unc_.*\.\d+$)")
_UNCORE = re.compile(r"(?i)unc_([a-z0-9]+)_")
_CORE = re.compile(
    r"(?:(?:L1-[di]cache|LLC|[di]TLB|branch|node|stalled|topdown)-.*|r[\da-f]+|cs|faults)"
)
_VENDORS = re.compile(r"[A-Z][A-Z\d]*_[A-Z\d_]+\.[A-Z][A-Z\d_.]*")
_KERNELS = re.compile(
    r"(?:context-switches|cs|(?:cpu-)?migrations|cgroup-switches):[^k]*u[^k]*"
    r"|software/config=(?:3|4|11|0x[34b])\b.*/[^k]*u[^k]*|[^:]+:[pP]*k[pP]*u"
)
_TRACEPOINT = re.compile(r"(?!syscalls:)\w+:\w{4,}:?u")


def groups_in(file: Counters, runs: int) -> dict[str, float | None]:
    """In how many groups a tool counted each event, or None where the file does not tell.

    Rows with one name are estimates of one count if they come from several groups on one PMU, but
    parts of it if they come from several PMUs, such as memory channels.
    """
    groups: dict[str, float | None] = {}
    boxes: dict[str, dict[str, EventCount]] = defaultdict(dict)
    for name, event in file.events.items():
        bare = name.partition(":")[0]
        if event.total is None or name.startswith("duration_time"):
            groups[name] = 1
        elif is_generic(name) or _NAMES_ITS_PMU.search(name) or _CORE.fullmatch(bare):
            groups[name] = event.copies / runs
        elif (box := _UNCORE.match(name)) or CAS.search(name):
            boxes[box[1].lower() if box else "m"][name] = event
        elif _VENDORS.fullmatch(bare) or ("." in name and event.running_percent < 100):
            groups[name] = event.copies / runs
        else:
            groups[name] = None if _take_turns(event, event.copies / runs) else 1
    for events in boxes.values():
        # Without a duration, repeated rows are no proof of repeated runs.
        groups |= _groups_in_box(events, 1 if file.seconds is None and file.blocks <= 1 else runs)
    return groups


def _groups_in_box(events: dict[str, EventCount], runs: int) -> dict[str, float | None]:
    """As `groups_in`, for one kind of uncore PMU. Its rarest event has one row for each PMU."""
    groups: dict[str, float | None] = dict.fromkeys(events, 1)
    if all(event.running_percent == 100 for event in events.values()):
        # A clock may be counted on one PMU alone, but reads and writes are counted on the same.
        events = {name: event for name, event in events.items() if CAS.search(name)}
    pmus = min((event.copies for event in events.values()), default=1)
    all_alike = all(event.copies == pmus for event in events.values())
    for name, event in events.items():
        times, rest = divmod(event.copies, pmus)
        # Too many rows to be groups that share a PMU's few counters.
        too_many = times * event.running_percent > 200
        is_unclear = rest or too_many or (all_alike and _take_turns(event, pmus / runs))
        groups[name] = None if is_unclear else times
    return groups


def _take_turns(event: EventCount, rows: float) -> bool:
    """Whether the rows' shares of the time add up to all of it, as those of groups do."""
    return rows > 1 and 90 <= rows * event.running_percent <= 101


def faults_in(file: Counters, seconds: float | None) -> dict[str, str]:
    """The events whose totals cannot be trusted, each with the reason."""
    faults: dict[str, str] = {}
    dead: dict[str, str] = {}
    user_only = any(name.endswith(":u") for name in file.events)
    for name, event in file.events.items():
        if event.total is None or name.startswith("duration_time"):
            continue
        if event.stuck or _is_too_fast(name, event, seconds):
            faults[name] = f"{name} reads {event.total:,.0f}, which only a dead counter does"
            if pmu := _PMU.search(name):
                dead[pmu[0]] = faults[name]
        elif event.not_counted and CAS.search(name):
            faults[name] = f"{name} was not counted in {event.not_counted} of its {event.rows} rows"
        elif not event.total and is_kernels(name, user_only=user_only):
            faults[name] = USER_SPACE_ONLY
    # The other counters of a dead channel read 0 or rubbish.
    for name in file.events:
        if (pmu := _PMU.search(name)) and pmu[0] in dead:
            faults.setdefault(name, dead[pmu[0]])
    return faults


def _is_too_fast(name: str, event: EventCount, seconds: float | None) -> bool:
    size = 1 << 20 if event.unit == "MiB" else 64 if CAS.search(name) else 1
    amount = (event.total or 0) / event.copies * size
    most = (
        (_CHANNEL_BYTES if _PMU.search(name) else _MEMORY_BYTES) if CAS.search(name) else _FASTEST
    )
    return bool(seconds and amount / max(seconds, 0.001) > most)


def is_kernels(name: str, *, user_only: bool) -> bool:
    """Whether it is the name of an event of the kernel that was counted in user space only."""
    is_tracepoint = _TRACEPOINT.fullmatch(name) and (user_only or name.endswith(":u"))
    return bool(_KERNELS.fullmatch(name) or is_tracepoint)
