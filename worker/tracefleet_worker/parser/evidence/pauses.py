"""Finds in a run's event log how long the host paused the workload for perf to attach."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from tracefleet_shared.evidence.record import EVENTS
from tracefleet_worker.parser.files import is_regular

# Collectors attach before the first stage, so a pause is near the start of the log.
_LINES, _LONGEST = 10_000, 4096


class _Pause(BaseModel):
    event: Literal["workload_paused"]
    seconds: float = Field(ge=0, allow_inf_nan=False)


def paused_seconds(run: Path) -> float:
    total = 0.0
    if is_regular(run / EVENTS):
        with (run / EVENTS).open("rb") as file:
            for line in islice(iter(lambda: file.readline(_LONGEST), b""), _LINES):
                with suppress(ValidationError):
                    total += _Pause.model_validate_json(line).seconds
    return total
