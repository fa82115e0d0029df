"""The flock that keeps tracefleet's other work out of a measured window.

A run holds the lease's flock exclusively. Hashing, shipping and parsing hold it shared, so they
wait for a window to close and a window waits for them. flock lets readers starve a writer, so
everyone first takes a second flock, the turnstile, and holds it while waiting for the first.
"""

import fcntl
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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

    def opened(self, wait: Wait) -> AbstractContextManager[int]:
        """Hold the flock exclusively, for a measurement."""
        return self._entered(fcntl.LOCK_EX, wait)

    def closed(self, wait: Wait = fcntl.flock) -> AbstractContextManager[int]:
        """Hold the flock shared, so that no measurement starts during a piece of work."""
        return self._entered(fcntl.LOCK_SH, wait)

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
