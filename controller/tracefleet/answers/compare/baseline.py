"""Chooses the value of a parameter that the others are compared with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import is_spelled, spelled
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec.batch import written_cases
from tracefleet_shared.spec.syntax.fields import Scalar


def named_value(name: str, values: Sequence[Scalar], given: str) -> Scalar:
    for value in values:
        if is_spelled(value, given):
            return value
    hint = suggest(given, map(spelled, values[:20]))
    raise InputError(f"no job of the batch has {name}={given}; {hint}")


def usual_value(
    batch: Snapshot, name: str, values: Sequence[Scalar], others: Sequence[str]
) -> tuple[Scalar, bool]:
    """The template's default or first choice, else the text written first or the lowest number.

    `values` are sorted, and `others` name what else varies. Also returns False for a guess.
    """
    template = batch.manifest.template
    if declared := template.params.get(name) if template else None:
        for liked in (declared.default, *(declared.choices or ())):
            # A command may be declared as a list, and jobs hold it as one text.
            value = declared.accept(liked) if declared.type == "argv" and liked else liked
            if value in values:
                return value, True
    if not isinstance(values[0], str):
        return values[0], True
    # Filters may have hidden some of the values.
    cases = [c for c in written_cases(batch.manifest, batch.jobs) or () if c.get(name) in values]
    if not cases or {case.get(name) for case in cases} != set(values):
        return values[0], False
    return _written_first(cases, name, others)


def _written_first(
    cases: Sequence[Mapping[str, Scalar]], name: str, others: Sequence[str]
) -> tuple[Scalar, bool]:
    """The value that follows no other at any setting, or failing that the first case's.

    The first case alone would mislead when `exclude` has removed the one before it.
    """
    settings: dict[tuple[Scalar | None, ...], dict[Scalar, None]] = defaultdict(dict)
    for case in cases:
        settings[tuple(map(case.get, others))][case[name]] = None
    first, *_ = seen = dict.fromkeys(case[name] for case in cases)
    steps = {step for order in settings.values() for step in pairwise(order)}
    followers = {later for _, later in steps}
    leaders = [value for value in seen if value not in followers]
    return (leaders[0], leaders == [first]) if leaders else (first, True)
