"""The page of a batch as one file."""

from tracefleet.answers.snapshot import Snapshot
from tracefleet.report.rendering import render
from tracefleet.report.study import study

_ROWS = 2000


def report(batch: Snapshot, by: str | None, baseline: Snapshot | None) -> str:
    rows = batch.summaries
    if len(rows) > _ROWS:
        rows = sorted(rows, key=lambda summary: summary.good)[:_ROWS]
    return render("report.html", batch=batch, study=study(batch, by, baseline), rows=rows)
