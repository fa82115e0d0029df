"""What the webhook is sent. `text` is for a chat's channel, and the rest for programs."""

import hashlib
from collections.abc import Mapping, Sequence

from tracefleet.answers.history.model import Change, History, Series
from tracefleet.answers.history.news import Told
from tracefleet.answers.summary import labels_text
from tracefleet.batches.progress import BatchStatus
from tracefleet_shared.queue.bookmark import Closed
from tracefleet_shared.render.markdown import escaped
from tracefleet_shared.text import counted, shortened

_LINES = 10


def _labelled(batch: str, labels: Mapping[str, str]) -> str:
    return f"{batch} ({labels_text(labels)})" if labels else batch


def of_batch(status: BatchStatus, closed: Closed) -> dict[str, object]:
    text = f"{status.name}: {_labelled(status.batch, status.labels)} finished, "
    text += f"with {status.good:,} of {counted(status.jobs, 'job')} good"
    about = ("batch", "name", "operator", "labels", "jobs", "good", "all_good", "counts", "growth")
    return {
        "event": "batch",
        "id": f"{closed.batch}-{closed.at}",
        "text": escaped(text),
        **{key: getattr(status, key) for key in about},
    }


def _line(series: Series, change: Change) -> str:
    also = ", ".join(dict.fromkeys(mark.what for mark in change.marks))
    return (
        f"{shortened(series.title, 100)}: {change.change_text}, {change.outcome}, since "
        f"{_labelled(change.batch, change.labels)}{f'; also changed: {also}' * bool(also)}"
    )


def of_changes(history: History, news: Sequence[tuple[Series, Change]]) -> dict[str, object]:
    news = sorted(news, key=lambda pair: pair[1].outcome != "worse")
    heading = f"{history.name}: {counted(len(news), 'new change')}"
    lines = [heading + " (simulated)" * history.simulated, *(_line(*n) for n in news[:_LINES])]
    lines += [f"and {len(news) - _LINES:,} more"] * (len(news) > _LINES)
    identity = repr((history.name, [Told.of(*pair) for pair in news]))
    return {
        "event": "change",
        "id": hashlib.sha256(identity.encode()).hexdigest()[:16],
        "text": "\n".join(map(escaped, lines)),
        "name": history.name,
        "simulated": history.simulated,
        "changes": [
            {"metric": series.metric, "unit": series.unit, "params": series.params, **vars(change)}
            for series, change in news
        ],
    }
