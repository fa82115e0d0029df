"""The page of a batch as one file."""

from tracefleet.answers.snapshot import Snapshot
from tracefleet.report.functions import functions_of
from tracefleet.report.rendering import render
from tracefleet.report.study import study
from tracefleet_shared.store import Store

_ROWS, _PANELS = 2000, 4


def report(store: Store, batch: Snapshot, by: str | None, baseline: Snapshot | None) -> str:
    rows = batch.summaries
    if len(rows) > _ROWS:
        rows = sorted(rows, key=lambda summary: summary.good)[:_ROWS]
    studied = study(batch, by, baseline)
    functions = functions_of(store, batch, by, baseline, panels=_PANELS)
    return render("report.html", batch=batch, study=studied, functions=functions, rows=rows)
