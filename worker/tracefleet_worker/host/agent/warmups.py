"""Remembers which cases this host has warmed up, until it leaves their batch for a while."""

from tracefleet_shared.deadline import Deadline

# A batch's next round follows within seconds; an `extend` next morning finds the host cold.
_WARM_SECONDS = 600.0


class Warmups:
    def __init__(self, seconds: float = _WARM_SECONDS) -> None:
        self._seconds = seconds
        self._batches: dict[str, tuple[Deadline, dict[str, list[str]]]] = {}

    def of(self, batch: str) -> dict[str, list[str]]:
        """The batch's warm-up runs that still count, by plan."""
        self._batches = {b: kept for b, kept in self._batches.items() if not kept[0].passed()}
        return self._batches[batch][1] if batch in self._batches else {}

    def keep(self, batch: str, runs: dict[str, list[str]]) -> None:
        """Note that the host has just ended a job of the batch."""
        self._batches[batch] = Deadline(self._seconds), runs
