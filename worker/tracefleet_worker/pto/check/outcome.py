"""Checks every execution of a trace and gathers the result."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tracefleet_shared.evidence.verdict import Result
from tracefleet_worker.pto.check.analysis import MAX_RACES, Analysis, Race, analyse
from tracefleet_worker.pto.check.dependences import Rules
from tracefleet_worker.pto.check.findings import MAX_PER_KIND, Findings, SyncFinding, advice, faults
from tracefleet_worker.pto.check.races import RaceReporter
from tracefleet_worker.pto.check.tables import Tables, Work
from tracefleet_worker.pto.check.trials import TRIAL_BYTES, Trials
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import Stream, Trace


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


class _Pass:
    """Goes through the executions, keeping of each only what later steps need."""

    def __init__(self, tables: Tables, findings: Findings, work: Work) -> None:
        self.tables, self.findings = tables, findings
        self.rules, self.work = Rules(tables), work
        self.analyses: list[Analysis] = []
        self.races: dict[tuple[int, int], tuple[Analysis, Race]] = {}
        self.shown: Analysis | None = None

    def add(self, stream: Stream) -> None:
        tables, findings = self.tables, self.findings
        self.work.spend(len(tables.operand_site) + len(tables.steps))
        operands, memory = len(stream.addresses), self.work.memory
        with memory.holding(8 * operands):
            memory.borrow(4 * operands + 20 * int(np.count_nonzero(tables.counts[stream.sites])))
            accesses = tables.accesses(stream)
            faults.report_capacity(tables, stream, accesses, findings)
            analysis = analyse(tables, self.rules, stream, accesses, self.work)
            memory.borrow(12 * operands)
            advice.advise_on_buffering(tables, analysis, accesses, findings)
        faults.report_deadlocks(tables.manifest, analysis, findings)
        faults.report_hanging_barriers(tables, analysis, findings)
        faults.report_breaches(tables.manifest, analysis, findings)
        analysis.pairing.breaches.clear()
        self.analyses.append(lean := replace(analysis, races={}, edges=Counter()))
        for key, race in analysis.races.items():
            if key in self.races:
                self.races[key][1].count += race.count
            elif len(self.races) < MAX_RACES:
                self.races[key] = lean, race
        rivals = self.shown or analysis, analysis
        self.shown = max(rivals, key=lambda each: (bool(each.races), len(each.replayed.order)))


def check(trace: Trace, memory: MemoryBudget | None = None) -> Outcome:
    manifest, tables, findings = trace.manifest, Tables(trace.manifest), Findings()
    seen = _Pass(tables, findings, Work(memory))
    for stream in trace.streams():
        seen.add(stream)
    assert seen.shown
    seen.work.memory.borrow(TRIAL_BYTES * max(len(each.needs) for each in seen.analyses))
    trials = Trials(tables, seen.analyses)
    reporter = RaceReporter(trials, findings)
    for analysis, race in seen.races.values():
        reporter.report(analysis, race)
    faults.report_gaps(manifest, findings)
    found = findings.of("fault", "incomplete")
    # What looks needless in a kernel that is broken, or only partly seen, may well be needed.
    if not found:
        advice.advise_on_sync(trials, findings)
        for analysis in seen.analyses:
            advice.advise_on_early_sets(tables, analysis, findings)
    return Outcome(
        result="clean" if not found else "faulty" if findings.of("fault") else "incomplete",
        findings=found,
        advice=findings.of("advice"),
        notes=[*manifest.notes, *_notes(trace, findings, trials)],
        operations=len(trace.sites),
        tables=tables,
        shown=seen.shown,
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
