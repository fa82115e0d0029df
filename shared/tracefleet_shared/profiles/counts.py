"""Self and total counts by function, and their table."""

from collections.abc import Iterable
from dataclasses import dataclass

from tracefleet_shared.evidence.profile import CUT, Profile
from tracefleet_shared.render.flame import amount, share, short_name
from tracefleet_shared.text import counted


@dataclass(slots=True)
class FunctionCount:
    name: str
    module: str
    # Samples in the function itself, and in it or anything that it called.
    self: int = 0
    total: int = 0
    # The same samples' periods, summed, in the profile's unit.
    self_weight: int = 0
    total_weight: int = 0


def function_counts(profile: Profile) -> list[FunctionCount]:
    """Every sampled function, heaviest first. A recursive one counts once in a sample's total."""
    counts = [FunctionCount(*function) for function in profile.functions]
    for frames, samples, weight in profile.stacks:
        leaf = counts[frames[-1]]
        leaf.self += samples
        leaf.self_weight += weight
        for frame in set(frames):
            counts[frame].total += samples
            counts[frame].total_weight += weight
    for frame, samples, weight in profile.cut_callers:
        counts[frame].total += samples
        counts[frame].total_weight += weight
    sampled = (c for c in counts if c.total and (c.self or (c.name, c.module) != CUT))
    return sorted(sampled, key=lambda c: (-c.self_weight, -c.total_weight, c.name, c.module))


def table_head(profile: Profile) -> tuple[str, ...]:
    weight = "self time" if profile.unit == "ns" else "self events"
    return "self", "total", weight, "samples", "module", "function"


def table_rows(
    profile: Profile, counts: Iterable[FunctionCount] | None = None
) -> list[tuple[str, ...]]:
    """A row under `table_head` for each of `counts`, or for every function."""
    whole = sum(stack.weight for stack in profile.stacks)
    return [
        (
            share(count.self_weight, whole),
            # Without callers a total would only repeat the self count, and be too low.
            share(count.total_weight, whole) if profile.call_graph else "-",
            amount(count.self_weight, profile.unit),
            f"{count.self:,}",
            short_name(count.module),
            short_name(count.name),
        )
        for count in (function_counts(profile) if counts is None else counts)
    ]


def caption(profile: Profile) -> str:
    """Says what was sampled, and how much."""
    samples = counted(sum(stack.samples for stack in profile.stacks), "sample")
    weight = amount(sum(stack.weight for stack in profile.stacks), profile.unit)
    weight += "" if profile.unit == "ns" else " events"
    span = "from exec to exit" if profile.whole_run else "while the trace stage ran"
    flat = "" if profile.call_graph else "; callers need call_graph = true in the trace stage"
    return f"{samples} of {short_name(profile.event)} ({weight}), {span}{flat}"
