"""The measured window, as the rest of the machine sees it.

A run holds the lease's flock exclusively. Hashing, shipping and parsing hold it shared, so they
wait for a window to close and a window waits for them. flock lets readers starve a writer, so
everyone first passes a turnstile, which the next in line keeps while it waits.
"""

import fcntl
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tracefleet_worker.flock import lock_file, try_lock

Wait = Callable[[int, int], object]


class Window:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._turnstile = path.with_name(f"{path.name}.next")

    @contextmanager
    def _entered(self, mode: int, wait: Wait) -> Iterator[int]:
        with lock_file(self.path) as lock:
            with lock_file(self._turnstile) as turnstile:
                wait(turnstile, fcntl.LOCK_EX)
                wait(lock, mode)
            yield lock

    @contextmanager
    def opened(self, wait: Wait) -> Iterator[int]:
        with self._entered(fcntl.LOCK_EX, wait) as lock:
            yield lock

    @contextmanager
    def closed(self, wait: Wait = fcntl.flock) -> Iterator[None]:
        """Keep the window shut for a piece of work."""
        with self._entered(fcntl.LOCK_SH, wait):
            yield

    @contextmanager
    def yielding(self) -> Iterator[Callable[[], None]]:
        """Like `closed`, for long work, which calls the given function between two steps."""
        with ExitStack() as held:
            held.enter_context(self.closed())

            def give_way() -> None:
                with lock_file(self._turnstile) as turnstile:
                    wanted = not try_lock(turnstile, fcntl.LOCK_SH)
                if wanted:
                    held.close()
                    held.enter_context(self.closed())

            yield give_way


def paced(chunks: Iterable[bytes], give_way: Callable[[], None]) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk
        give_way()
