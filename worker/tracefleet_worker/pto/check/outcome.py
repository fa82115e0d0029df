"""Checks every launch of a trace and gathers the result."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from tracefleet_shared.evidence.verdict import Result
from tracefleet_worker.pto.check.analysis import MAX_RACES, Analysis, Lack, Race, analyse
from tracefleet_worker.pto.check.cells import cover
from tracefleet_worker.pto.check.dependences import Rules
from tracefleet_worker.pto.check.findings import (
    MAX_PER_KIND,
    Findings,
    SyncFinding,
    advice,
    capacity,
    flags,
    gaps,
)
from tracefleet_worker.pto.check.findings.cross_core import CrossCoreReporter
from tracefleet_worker.pto.check.findings.overwrites import Overwrites
from tracefleet_worker.pto.check.findings.races import RaceReporter
from tracefleet_worker.pto.check.findings.revisions import report_old_revision
from tracefleet_worker.pto.check.launches import Run, Runs
from tracefleet_worker.pto.check.tables import Tables, Work
from tracefleet_worker.pto.check.trials import TRIAL_BYTES, Trials
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import REVISION, Site, Trace


@dataclass(frozen=True)
class Outcome:
    result: Result
    # Faults and incompleteness; empty exactly when the result is clean.
    findings: list[SyncFinding]
    advice: list[SyncFinding]
    notes: list[str]
    operations: int
    tables: Tables
    # The run to draw: the longest, of those that race if any do.
    shown: Analysis


class _Pass:
    """Goes through the runs, keeping of each only what later steps need."""

    def __init__(self, trace: Trace, work: Work) -> None:
        runs = Runs(trace, work)
        self.tables, self.findings, self.work = runs.tables, Findings(), work
        self.rules, self.overwrites = Rules(self.tables), Overwrites(self.tables, self.findings)
        self.analyses: list[Analysis] = []
        self.races: dict[tuple[int, int], tuple[Analysis, Race]] = {}
        self.shown: Analysis | None = None
        for run in runs:
            self.add(run)
        rows = (len(each.needs) * len(each.run.cores) for each in self.analyses)
        work.memory.borrow(TRIAL_BYTES * max(rows))
        self.trials = Trials(self.tables, self.analyses)
        RaceReporter(self.trials, self.findings, self.overwrites.pairs).report(self.races.values())
        gaps.report_gaps(trace.manifest, self.findings)
        report_old_revision(trace.manifest, self.findings)
        if not self.findings.of("fault", "incomplete"):
            gaps.report_idleness(self.tables, self.analyses, self.findings)

    def add(self, run: Run) -> None:
        tables, findings, memory = self.tables, self.findings, self.work.memory
        self.work.spend(len(tables.operand_site) + len(tables.steps))
        operands = len(run.addresses)
        with memory.holding(8 * operands):
            memory.borrow(4 * operands + 20 * int(np.count_nonzero(tables.counts[run.sites])))
            accesses = tables.accesses(run.sites, run.addresses)
            run = run._replace(addresses=np.zeros(0, np.int64))
            capacity.report_capacity(tables, run, accesses, findings)
            # First, because it needs the most memory.
            cells = cover(tables, accesses, self.work)
            self.overwrites.report(run, accesses, cells, self.work)
            analysis = analyse(tables, self.rules, run, accesses, cells, self.work)
            memory.free(cells.nbytes)
            del cells
            memory.borrow(12 * operands)
            advice.advise_on_buffering(tables, analysis, accesses, findings)
        between_cores = CrossCoreReporter(tables, analysis, findings)
        flags.report_deadlocks(
            tables.manifest, analysis, between_cores.report_deadlocks(), findings
        )
        between_cores.report_problems()
        flags.report_hanging_barriers(tables, analysis, findings)
        flags.report_breaches(tables.manifest, analysis, findings)
        analysis.pairing.breaches.clear()
        self.analyses.append(lean := replace(analysis, races={}, edges=Counter()))
        for key, race in analysis.races.items():
            known = self.races.get(key)
            if known and (known[1].lack != Lack.DSB or race.lack == Lack.DSB):
                known[1].count += race.count
            elif known or len(self.races) < MAX_RACES:
                self.races[key] = lean, race
        rivals = self.shown or analysis, analysis
        self.shown = max(rivals, key=lambda each: (bool(each.races), len(each.replayed.order)))


def check(trace: Trace, memory: MemoryBudget | None = None) -> Outcome:
    seen = _Pass(trace, Work(memory))
    assert seen.shown
    findings = seen.findings
    found = findings.of("fault", "incomplete")
    # What looks needless in a kernel that is broken, or only partly seen, may well be needed.
    if not found:
        # Older traces do not say whether the inputs reached every op.
        if trace.manifest.revision >= REVISION:
            advice.advise_on_sync(seen.trials, findings)
        for analysis in seen.analyses:
            advice.advise_on_early_sets(seen.tables, analysis, findings)
    return Outcome(
        result="clean" if not found else "faulty" if findings.of("fault") else "incomplete",
        findings=found,
        advice=findings.of("advice"),
        notes=[*trace.manifest.notes, *_notes(findings, seen.trials)],
        operations=len(trace.sites),
        tables=seen.tables,
        shown=seen.shown,
    )


def needless_lines(trace: Trace, among: Container[int]) -> set[int]:
    """Of the lines with these numbers, those of sync that can go together. Empty unless clean."""
    seen, manifest = _Pass(trace, Work()), trace.manifest

    def line(site: Site) -> int:
        return manifest.lines[manifest.places[site.place][0]].line

    if seen.findings.of("fault", "incomplete"):
        return set()
    groups = advice.needless_sync(seen.trials, False, lambda site: line(site) in among)
    return {line(seen.tables.manifest.sites[number]) for group in groups for number in group}


def _notes(findings: Findings, trials: Trials) -> list[str]:
    notes = []
    if findings.cut:
        notes.append(
            f"Only the first {MAX_PER_KIND} are listed of: {', '.join(sorted(findings.cut))}."
        )
    if trials.exhausted:
        notes.append("The search for needless sync met its limit; a smaller size may show more.")
    return notes
