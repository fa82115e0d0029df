"""Estimates the memory that judging a trace needs, and refuses it before allocating too much."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from tracefleet_shared.errors import InputError

# A parser has 300 MB, of which its own code takes 90 and batches of bounded size up to 30.
PARSER_BYTES = 175 << 20


class MemoryBudget:
    """Bytes left to allocate. benchmarks/pto_check.py tests the sizes that callers pass."""

    def __init__(self, size: float = inf) -> None:
        self._left = size

    def borrow(self, size: int) -> None:
        """Check that a temporary array fits, without reserving its size."""
        if size > self._left:
            raise InputError(
                "the trace needs more than a parser's limit of 300 MB; "
                "submit the kernel with a smaller size, or use pto-sync check"
            )

    def keep(self, size: int) -> None:
        self.borrow(size)
        self._left -= size

    def free(self, size: int) -> None:
        self._left += size

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.keep(size)
        yield
        self.free(size)
