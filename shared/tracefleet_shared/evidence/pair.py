"""What the two runs of a job on two hosts record of each other."""

from enum import StrEnum
from typing import Literal

from tracefleet_shared.stored import Part

Role = Literal["workload", "load"]


class Step(StrEnum):
    """What one host tells the other, in order. The values are stored, so they never change."""

    # The workload's host starts a run: a warm-up, or the one that counts.
    BEGUN = "begun"
    PREPARED = "prepared"
    # It holds its machine's flock.
    LOCKED = "locked"
    # The load's host is in its measured window.
    LEASED = "leased"
    # The workload is ready.
    READY = "ready"
    # The load has started, and is ready if it has a marker.
    STARTED = "started"
    # The load is to be stopped.
    STOP = "stop"
    # The load has ended well.
    ENDED = "ended"
    # It has left its window, for whatever reason.
    OVER = "over"
    SEALED = "sealed"


class PairRecord(Part):
    # This run's role.
    role: Role
    # The other host and its run. Only the workload's run names the other's seal.
    host: str
    run: str | None = None
    seal: str | None = None
    # When this host told and learnt of each step, on its own clock.
    said_ns: dict[str, int] = {}
    heard_ns: dict[str, int] = {}
