"""The report's profile: its top functions and flame graph, or why there is none."""

from collections.abc import Iterator

from tracefleet_shared.evidence.profile import NO_PROFILE
from tracefleet_shared.profiles.view import view_of
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.report.blocks import Block, Heading, Note

_ROWS = 20
_BY_CHOICE = 'there is no profile, because procfs names no function; trace with source = "perf"'


def profile(evidence: Evidence) -> Iterator[Block]:
    if evidence.profile:
        yield Heading("Profile")
        yield view_of(evidence.profile, _ROWS)
        return
    # A profile that could not be made has a warning of its own.
    traced = [
        (s.spec, s.record) for s in evidence.stages if s.spec.collector == "trace" and s.record
    ]
    if traced and all(record.source == "procfs" for _, record in traced):
        is_chosen = all(spec.source == "procfs" for spec, _ in traced)
        yield Heading("Profile")
        yield Note("Functions", _BY_CHOICE if is_chosen else NO_PROFILE)
