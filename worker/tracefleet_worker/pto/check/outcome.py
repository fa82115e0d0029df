"""Checks every execution of a trace and gathers the result."""

from dataclasses import dataclass

from tracefleet_shared.evidence.verdict import Result
from tracefleet_worker.pto.check import advice, faults
from tracefleet_worker.pto.check.analysis import Analysis, analyse
from tracefleet_worker.pto.check.dependences import Rules
from tracefleet_worker.pto.check.findings import MAX_PER_KIND, Findings, SyncFinding
from tracefleet_worker.pto.check.races import RaceReporter
from tracefleet_worker.pto.check.tables import Budget, Tables
from tracefleet_worker.pto.check.trials import Trials
from tracefleet_worker.pto.trace import Trace

MAX_OVERLAPS = 100_000_000


@dataclass(frozen=True)
class Outcome:
    result: Result
    # Faults and incompleteness; empty exactly when the result is clean.
    findings: list[SyncFinding]
    advice: list[SyncFinding]
    notes: list[str]
    operations: int
    tables: Tables
    # The execution to draw: the longest, of those that race if any do.
    shown: Analysis


def overlap_budget() -> Budget:
    return Budget(MAX_OVERLAPS, "overlaps between operands")


def check(trace: Trace) -> Outcome:
    manifest, tables = trace.manifest, Tables(trace.manifest)
    rules, findings, work = Rules(tables), Findings(), overlap_budget()
    analyses = []
    for stream in trace.streams():
        work.spend(len(tables.operand_site) + len(tables.steps))
        accesses = tables.accesses(stream)
        faults.report_capacity(tables, stream, accesses, findings)
        analyses.append(analysis := analyse(tables, rules, stream, accesses, work))
        faults.report_deadlocks(manifest, analysis, findings)
        faults.report_hanging_barriers(tables, stream, findings)
        faults.report_breaches(manifest, analysis, findings)
        advice.advise_on_buffering(tables, analysis, accesses, findings)
        del accesses
    trials = Trials(tables, analyses)
    races = RaceReporter(trials, findings)
    for analysis in analyses:
        races.report(analysis)
    faults.report_gaps(manifest, findings)
    found = findings.of("fault", "incomplete")
    # What looks needless in a kernel that is broken, or only partly seen, may well be needed.
    if not found:
        advice.advise_on_sync(trials, findings)
        for analysis in analyses:
            advice.advise_on_early_sets(tables, analysis, findings)
    return Outcome(
        result="clean" if not found else "faulty" if findings.of("fault") else "incomplete",
        findings=found,
        advice=findings.of("advice"),
        notes=[*manifest.notes, *_notes(trace, findings, trials)],
        operations=len(trace.instructions),
        tables=tables,
        shown=max(analyses, key=lambda each: (bool(each.races), len(each.replayed.order))),
    )


def _notes(trace: Trace, findings: Findings, trials: Trials) -> list[str]:
    notes = []
    if not len(trace.addresses):
        notes.append("No tile op ran with these inputs.")
    if findings.cut:
        notes.append(
            f"Only the first {MAX_PER_KIND} are listed of: {', '.join(sorted(findings.cut))}."
        )
    if trials.exhausted:
        notes.append("The search for needless sync met its limit; a smaller size may show more.")
    return notes
