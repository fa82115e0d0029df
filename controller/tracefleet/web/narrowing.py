"""Applies a page's filters to a batch, whose unfinished jobs show where they are now."""

from collections.abc import Mapping
from dataclasses import replace

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary
from tracefleet.results.selection import STATES, Filters, Selection
from tracefleet_shared.queue.rows import JobRow

# What Redis can tell of a job that the store has as `pending`.
PLACES = ("queued", "running", "uploading", "parsing")


class LiveSelection(Selection):
    states = (*STATES, *PLACES)


def placed(summary: Summary, rows: Mapping[int, JobRow]) -> Summary:
    row = rows.get(summary.number) if summary.state == "pending" else None
    if not (row and row.state in PLACES):
        return summary
    return replace(summary, now=row.state, host=row.host, run=row.run, reason=None)


def chosen(batch: Snapshot, filters: Filters, rows: Mapping[int, JobRow]) -> list[Summary]:
    selection = LiveSelection(batch.manifest.batch, batch.jobs, **filters)
    every = [placed(summary, rows) for summary in batch.summaries]
    return [*filter(selection.matches, every)] if selection.narrows else every


def narrowed(batch: Snapshot, filters: Filters) -> Snapshot:
    """For a comparison. All `jobs` stay, since they tell the batch's looks and written order."""
    kept = chosen(batch, filters, {})
    return batch if len(kept) == len(batch.summaries) else replace(batch, summaries=kept)
