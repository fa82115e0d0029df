"""The page of a batch as one file."""

from markupsafe import Markup

from tracefleet.answers.snapshot import Snapshot
from tracefleet.report.rendering import STATIC, render
from tracefleet.report.study import study

_ROWS = 2000


def report(batch: Snapshot, by: str | None, baseline: Snapshot | None) -> str:
    rows = batch.summaries
    if len(rows) > _ROWS:
        rows = sorted(rows, key=lambda summary: summary.good)[:_ROWS]
    return render(
        "report.html",
        style=Markup((STATIC / "style.css").read_text(encoding="utf-8")),
        batch=batch,
        study=study(batch, by, baseline),
        rows=rows,
    )
