"""Chooses the next two values to compare, or ends the search. Pure.

Only the last step names a value, and from runs of its own. So a wrong turn before it costs the
answer, and hardly ever gives a wrong one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from tracefleet.answers.bisect.bisection import Bisection, Question, Step
from tracefleet.answers.bisect.steps import shares
from tracefleet.answers.compare.comparison import Change
from tracefleet.answers.summary import spelled
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import counted

_MORE_RUNS = "raise `max` in `repeats`, or use a quieter host"
_LISTED = 8


@dataclass
class _Range:
    """The places of the last unchanged value and the first changed one."""

    low: int
    high: int
    # These follow what was measured. With a fixed threshold, the values between two changes of
    # one size would fall on either side by chance.
    levels: tuple[float, float] = (0, 1)
    skipped: set[int] = field(default_factory=set)


def advance(
    values: Sequence[Scalar], steps: Sequence[Step], spell: Callable[[Scalar], str] = spelled
) -> Question | Bisection:
    """What follows `steps`, each of which answers what this asked. The values all differ."""
    if not steps:
        return Question("ends", values[0], values[-1])
    ends, last = steps[0], steps[-1]
    nothing = Bisection([*steps], simulated=any(step.simulated for step in steps))
    if last.outcome == "stopped":
        return replace(nothing, reason=f"cannot tell: {last.problem}")
    assert ends.change
    if ends.outcome == "unchanged":
        return replace(nothing, reason=f"the ends do not differ: {ends.change.size_text}")
    if ends.outcome == "unclear":
        reason = (
            f"the ends do not differ clearly in {ends.repeats} repeats: {ends.change.size_text}"
        )
        return replace(nothing, reason=f"{reason}; {_MORE_RUNS}")
    left = _narrowed(values, steps, ends.change)
    low, high = left.low, left.high
    if last.purpose == "confirm":
        return _concluded(nothing, ends.change, values[low + 1 : high + 1], spell)
    # Values that do not build come in runs, so go to where the least is known.
    known = sorted({low, high, *(place for place in left.skipped if low < place < high)})
    start, end = max(pairwise(known), key=lambda gap: gap[1] - gap[0])
    if end - start > 1:
        return Question("middle", values[0], values[(start + end) // 2], ends.change, left.levels)
    return Question("confirm", values[low], values[high], ends.change)


def _narrowed(values: Sequence[Scalar], steps: Sequence[Step], whole: Change) -> _Range:
    found = _Range(0, len(values) - 1)
    for step in (step for step in steps if step.purpose == "middle"):
        place, (lower, upper) = values.index(step.after), found.levels
        if not step.change:
            found.skipped.add(place)
        # A step that stayed unclear goes by the nearer level too.
        elif (share := shares(step.change, whole)[1]) >= (lower + upper) / 2:
            found.high, found.levels = place, (lower, min(share, 1))
        else:
            found.low, found.levels = place, (max(share, 0), upper)
    return found


def _concluded(
    nothing: Bisection, whole: Change, suspects: Sequence[Scalar], spell: Callable[[Scalar], str]
) -> Bisection:
    last = nothing.steps[-1]
    change = last.change
    assert change
    pair = f"from {spell(last.before)} to {spell(last.after)}"
    if last.outcome != "changed":
        cause = (
            "the change is spread over several values, or noise misled a step"
            if last.outcome == "unchanged"
            else _MORE_RUNS
        )
        reason = (
            f"cannot tell: the ends differ by {whole.change_text}, but the search led to the step "
            f"{pair}, where fresh runs show {change.size_text}; {cause}"
        )
        return replace(nothing, reason=reason)
    notes = [*last.warnings]
    least, _, most = shares(change, whole)
    whole_least, _, whole_most = shares(whole, whole)
    if most < whole_least or least > whole_most:
        notes.append(f"the ends differ by {whole.size_text}, so other values changed it too")
    if len(suspects) > 1:
        listed = ", ".join(map(spell, suspects[:-1][:_LISTED])) + ", ..." * (
            len(suspects) > _LISTED + 1
        )
        reason = (
            f"cannot tell which of {len(suspects):,} values it is: the change {pair} is "
            f"{change.size_text}, but {counted(len(suspects) - 1, 'value')} between them could not "
            f"be measured ({listed})"
        )
        return replace(nothing, reason=reason, suspects=[*suspects], notes=notes)
    return replace(
        nothing,
        first_changed=last.after,
        last_unchanged=last.before,
        change=change.change,
        low=change.low,
        high=change.high,
        relative=change.relative,
        outcome=change.outcome,
        notes=notes,
    )
