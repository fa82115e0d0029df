"""What every kind of control can do."""

from typing import Protocol

from tracefleet_shared.evidence.record import ControlRecord
from tracefleet_shared.spec.host import ControlSpec
from tracefleet_shared.stored import Part
from tracefleet_shared.text import printable


class ControlError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Baseline(Part):
    """All that restoring a control needs, since the host's file may change before a replay."""

    spec: ControlSpec
    env: dict[str, str]
    record: ControlRecord


class Control(Protocol):
    def check(self) -> None:
        """Raise ControlError if this process could not set it. Changes nothing."""

    def read(self) -> dict[str, str]:
        """The value of each target, in a form that `write` takes."""

    def write(self, target: str, value: str) -> None: ...
