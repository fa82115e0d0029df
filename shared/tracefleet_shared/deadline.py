"""A timeout as a point in time, on the monotonic clock."""

import math
import time


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._due = time.monotonic() + seconds

    @property
    def left(self) -> float:
        """Seconds until it passes; 0 once it has."""
        return max(self._due - time.monotonic(), 0)

    def passed(self) -> bool:
        return time.monotonic() >= self._due
