"""Tells the webhook of finished batches and new changes, in order and at least once.

It runs beside the reconciler, which never waits for it. Bookmarks in Redis say how far it has come.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile

from pydantic import TypeAdapter

from tracefleet.answers.history.news import Told, untold
from tracefleet.batches.status import status
from tracefleet.connections import Connections
from tracefleet.results import history
from tracefleet.service import messages
from tracefleet.service.webhook import Webhook
from tracefleet_shared import logs
from tracefleet_shared.errors import InputError
from tracefleet_shared.queue.bookmark import Bookmark, Closed, closed_after
from tracefleet_shared.queue.connection import LedgerError

# A receiver that was away for long is not flooded with batches older than this.
_STALE_MS = 24 * 3600 * 1000
_TOLD = TypeAdapter(list[Told])

# Deals with the first of the batches that wait, or with more, and returns the last of those.
Tell = Callable[[Bookmark, list[Closed]], Closed]


@contextmanager
def _or_skipped(batch: str) -> Iterator[None]:
    """A batch that is deleted or damaged must not hold up those after it."""
    try:
        yield
    except (InputError, LedgerError) as error:
        logs.warning("the webhook is not told", batch=batch, error=str(error))


class Announcer:
    def __init__(self, connections: Connections, webhook: Webhook, events: str) -> None:
        self._connections, self._webhook = connections, webhook
        # By activity. Each is to be called again and again, and returns True if more may wait.
        self.steps: dict[str, Callable[[], bool]] = {}
        for event, tell in (("batch", self._tell_batch), ("change", self._tell_changes)):
            if events in (event, "all"):
                bookmark = Bookmark(connections.ledger.connection, event)
                # Now, so that no batch finishes between the controller's start and its bookmark.
                bookmark.place()
                self.steps[f"posting each {event}"] = partial(self._step, bookmark, tell)

    def _step(self, bookmark: Bookmark, tell: Tell) -> bool:
        connection = self._connections.ledger.connection
        if not closed_after(connection, bookmark.place()):
            return False
        with bookmark.held() as ours:
            # Again, since another controller may have moved it meanwhile.
            if not (ours and (waiting := closed_after(connection, bookmark.place()))):
                return False
            oldest = connection.now() - _STALE_MS
            if stale := [closed for closed in waiting if closed.at < oldest]:
                logs.warning("the webhook is not told of batches over a day old", count=len(stale))
            bookmark.move(stale[-1] if stale else tell(bookmark, waiting))
            return True

    def _tell_batch(self, _: Bookmark, waiting: list[Closed]) -> Closed:
        with _or_skipped(waiting[0].batch):
            if (found := status(self._connections, waiting[0].batch)).finished:
                self._webhook.post(messages.of_batch(found, waiting[0]))
        return waiting[0]

    def _tell_changes(self, bookmark: Bookmark, waiting: list[Closed]) -> Closed:
        with _or_skipped(waiting[0].batch):
            rows = self._connections.ledger.batches([closed.batch for closed in waiting])
            if not rows:
                return waiting[-1]
            name = rows[0].name
            self._tell_of(name, bookmark, {row.batch for row in rows})
            # One reading of the history serves all the next batches of its name.
            other = next((row.batch for row in rows if row.name != name), None)
            return [*takewhile(lambda closed: closed.batch != other, waiting)][-1]
        return waiting[0]

    def _tell_of(self, name: str, bookmark: Bookmark, recent: Collection[str]) -> None:
        store = self._connections.store
        history.refresh(store, name)
        found = history.read(store, name)
        if not any(series.changes for series in found.series):
            return
        if (note := bookmark.note(name)) is not None:
            told = _TOLD.validate_json(note)
        else:
            # What showed before the recent batches is no news.
            earlier = history.read(store, name, without=recent)
            told = [Told.of(s, change) for s in earlier.series for change in s.changes]
            bookmark.write_note(name, _TOLD.dump_json(told).decode())
        if news := untold(found, told):
            self._webhook.post(messages.of_changes(found, news))
        bookmark.write_note(name, _TOLD.dump_json(told + [Told.of(*n) for n in news]).decode())
