"""What every kind of control can do."""

from typing import Protocol

from tracefleet_shared.text import printable


class ControlError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Control(Protocol):
    def check(self) -> None:
        """Raise ControlError if this process could not set it. Changes nothing."""

    def read(self) -> dict[str, str]:
        """The value of each target, in a form that `write` takes."""

    def write(self, target: str, value: str) -> None: ...
