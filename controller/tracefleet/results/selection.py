"""Filters on a batch's jobs. Different filters all apply; the values of one are alternatives."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict, Unpack, get_args

from tracefleet.answers.summary import Summary, is_spelled
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.evidence import verdict
from tracefleet_shared.spec.manifest import Job
from tracefleet_shared.spec.syntax.fields import Scalar

_FACTS = (verdict.State, verdict.Capture, verdict.Integrity, verdict.Analysis, verdict.Result)
STATES = [*dict.fromkeys(["good", "not_good", *(w for fact in _FACTS for w in get_args(fact))])]


class Filters(TypedDict, total=False):
    host: str | Collection[str]
    params: Mapping[str, Scalar | Collection[Scalar]]
    # Any word of a state, capture, integrity, analysis or result; or `good` or `not_good`.
    state: str | Collection[str]
    # A warning's code, or `any`.
    warning: str | Collection[str]
    # Hide the jobs that a retry replaced.
    latest: bool


def _words(given: str | Collection[str]) -> set[str]:
    return {given} if isinstance(given, str) else set(given)


def parameter_filter(assignments: Sequence[str]) -> dict[str, list[str]]:
    """From texts such as `threads=4`."""
    params: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"the filter {assignment!r} has no value; write it as NAME=VALUE")
        params.setdefault(name.strip(), []).append(value)
    return params


class Selection:
    states: Sequence[str] = STATES

    def __init__(self, batch: str, jobs: Sequence[Job], **filters: Unpack[Filters]) -> None:
        for name in filters.keys() - Filters.__optional_keys__:
            raise TypeError(f"{name!r} is no filter; {suggest(name, Filters.__optional_keys__)}")
        self._hosts = _words(filters.get("host", ()))
        self._warnings = _words(filters.get("warning", ()))
        self._states = _words(filters.get("state", ()))
        self._params = {
            name: [given] if isinstance(given, Scalar) else list(given)
            for name, given in filters.get("params", {}).items()
        }
        retries = jobs if filters.get("latest") else ()
        self._replaced = {ids.job(batch, job.retry_of) for job in retries if job.retry_of}
        for state in self._states - set(self.states):
            raise InputError(f"{state!r} is not a state; {suggest(state, self.states)}")
        known = jobs[0].params if jobs else {}
        for name in self._params.keys() - known.keys():
            raise InputError(f"the batch has no parameter {name!r}; {suggest(name, known)}")
        self.narrows = any((self._hosts, self._warnings, self._states, self._params, retries))

    def matches(self, summary: Summary) -> bool:
        if summary.job in self._replaced or (self._hosts and summary.host not in self._hosts):
            return False
        if self._states and self._states.isdisjoint(_states_of(summary)):
            return False
        codes = summary.warnings and ("any", *summary.warnings)
        if self._warnings and self._warnings.isdisjoint(codes):
            return False
        return not self._params or all(
            any(is_spelled(summary.params.get(name), value) for value in values)
            for name, values in self._params.items()
        )


def _states_of(s: Summary) -> tuple[str | None, ...]:
    good = "good" if s.good else "not_good"
    return s.state, s.now, s.capture, s.integrity, s.analysis, s.result, good
