"""Findings on what was not modelled, or never ran."""

from collections.abc import Sequence

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import (
    Findings,
    SyncFinding,
    locate,
)
from tracefleet_worker.pto.check.tables import Tables
from tracefleet_worker.pto.trace import GapKind, Manifest

_GAPS: dict[GapKind, tuple[str, str]] = {
    "unknown_op": (
        "{name} is not an op that the checker knows, so its pipe and bytes were not checked",
        "check its spelling, or review the sync around it by hand",
    ),
    "cross_core": (
        "{name} syncs with another core, which is not modelled",
        "review the hand-over by hand; the order within each core was checked",
    ),
    "data_branch": (
        "{name} takes a branch, an address or an id from tile data, so not every path was checked",
        "pass the value as a scalar argument, and check the kernel with each value that matters",
    ),
    "unit_flag": (
        "{name} uses a unit flag, which orders M and FIX in a way that is not modelled",
        "review the accumulator's hand-over by hand",
    ),
    "not_reached": (
        "{name} never ran, and neither did any other, so nothing was checked",
        "look at the guards around it, and at --arch, --call, --arg and -D",
    ),
}


def report_gaps(manifest: Manifest, findings: Findings) -> None:
    faulty = {finding.entry for finding in findings.of("fault")}
    for gap in manifest.gaps:
        if gap.kind == "not_reached" and gap.name.removeprefix("@") in faulty:
            continue
        key = manifest.places[gap.place][0], gap.name
        if findings.wants(gap.kind, key):
            message, fix = _GAPS[gap.kind]
            finding = SyncFinding(
                kind=gap.kind,
                severity="incomplete",
                message=f"{gap.name} {gap.why}" if gap.why else message.format(name=gap.name),
                fix="review the sync around it by hand"
                if gap.why and gap.kind == "unknown_op"
                else fix,
                locations=[locate(manifest, gap.place, gap.name)],
            )
            findings.add(key, finding)


def report_idleness(tables: Tables, analyses: Sequence[Analysis], findings: Findings) -> None:
    """A trace in which no op ran shows nothing about the kernel."""
    manifest = tables.manifest
    used = {number for analysis in analyses for number in analysis.used.tolist()}
    if not any(manifest.sites[number].does_work for number in used):
        finding = SyncFinding(
            kind="not_reached",
            severity="incomplete",
            message=f"{manifest.kernel} ran no op with these inputs, so nothing was checked",
            fix=_GAPS["not_reached"][1],
        )
        findings.add(None, finding)
