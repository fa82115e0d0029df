"""Finds the workload's pid in a run's event log."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from tracefleet_shared.evidence.record import EVENTS
from tracefleet_worker.parser.files import is_regular

# Only prepare steps and controls are logged before the launch.
_BYTES = 1 << 20


class _Launch(BaseModel):
    event: Literal["launched"]
    program: Literal["workload"]
    pid: int = Field(gt=0, lt=1 << 32)


def workload_pid(run: Path) -> int | None:
    if is_regular(run / EVENTS):
        with (run / EVENTS).open("rb") as file:
            for line in file.read(_BYTES).splitlines():
                with suppress(ValidationError):
                    return _Launch.model_validate_json(line).pid
    return None
