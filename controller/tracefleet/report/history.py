"""A history in words, for a terminal, a page and Markdown alike."""

from collections.abc import Sequence

from tracefleet.answers.history.model import Change, History, Series
from tracefleet.answers.summary import labels_text, number_text
from tracefleet_shared.render.markdown import escaped, table
from tracefleet_shared.text import counted, shortened

STEP_HEAD = ("series", "batch", "date", "labels", "before", "after", "change", "outcome", "also")
SERIES_HEAD = ("series", "batches", "first", "latest", "changes")
# Longer lists are cut to their newest or first entries.
_MOST_ROWS, _MOST_REMARKS = 100, 10


def steps_of(history: History) -> list[tuple[Series, Change]]:
    """The changes and undecided steps that a table lists, newest first."""
    every = [(series, step) for series in history.series for step in series.steps]
    return sorted(every, key=lambda pair: pair[1].submitted, reverse=True)[:_MOST_ROWS]


def step_row(series: Series, step: Change) -> list[str]:
    return [
        series.title,
        step.batch,
        f"{step.submitted:%Y-%m-%d}",
        labels_text(step.labels),
        number_text(step.before),
        number_text(step.after),
        step.change_text,
        step.outcome,
        shortened(", ".join(dict.fromkeys(mark.what for mark in step.marks)), 60),
    ]


def series_rows(history: History) -> list[list[str]]:
    return [
        [
            s.title,
            f"{len(s.points):,}",
            number_text(s.points[0].value),
            number_text(s.points[-1].value),
            str(len(s.changes)) if s.searched else "too few batches",
        ]
        for s in sorted(history.series, key=lambda s: not s.steps)[:_MOST_ROWS]
    ]


def heading(history: History) -> str:
    changes = sum(len(series.changes) for series in history.series)
    found = counted(changes, "change") if changes else "no change"
    if not any(series.searched for series in history.series):
        found = "too few to find a change" if history.series else "nothing was measured"
    batches = f"{history.batches:,} batch{'es' * (history.batches != 1)}"
    return f"{batches}{' (simulated)' * history.simulated}, {found}"


def _newest(texts: Sequence[str], what: str) -> list[str]:
    rest = len(texts) - _MOST_REMARKS
    return [*texts[-_MOST_REMARKS:], *[f"{rest:,} earlier {what}; the JSON lists all"] * (rest > 0)]


def remarks(history: History) -> list[str]:
    found = _newest([f"from {mark.batch}, {mark.text}" for mark in history.marks], "marks")
    if any(series.undecided for series in history.series):
        found.append(
            "hosts replaced: no host ran often enough on both sides, so the step may be the "
            "hosts'; run an earlier build on the new hosts to tell"
        )
    if max(len(history.series), sum(len(s.steps) for s in history.series)) > _MOST_ROWS:
        found.append(f"a table shows at most {_MOST_ROWS} rows; the JSON lists all")
    found += _newest([entry.text for entry in history.left_out], "reasons")
    return found + _newest([f"warning: {warning}" for warning in history.warnings], "warnings")


def commands(history: History) -> list[str]:
    """What compares the two nights of each of the newest steps."""
    return [*dict.fromkeys(step.command for _, step in steps_of(history))][:_MOST_REMARKS]


def as_markdown(history: History) -> str:
    parts = [f"### History of {escaped(history.name)}", heading(history) + "."]
    if steps := steps_of(history):
        parts.append(table(STEP_HEAD, (map(escaped, step_row(*s)) for s in steps), (4, 5, 6)))
        parts.append("\n".join(["```sh", *commands(history), "```"]))
    if rows := series_rows(history):
        parts.append(table(SERIES_HEAD, (map(escaped, row) for row in rows), (1, 2, 3, 4)))
    parts.append("\n".join(f"- {escaped(remark)}" for remark in remarks(history)))
    return "\n\n".join(filter(None, parts)) + "\n"
