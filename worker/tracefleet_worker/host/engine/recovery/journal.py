"""The journal: what must be undone if a run's engine dies. One JSON document a line.

It exists exactly while a run has something to clean up, and only its writer's user can read it.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from tracefleet_shared.durable import sync
from tracefleet_shared.evidence.record import ControlRecord
from tracefleet_shared.stored import Document, Part
from tracefleet_worker.host.engine.controls.control import Baseline


class Opening(Part):
    boot_id: str
    mark: int | None
    run_dir: Path
    work_dir: Path
    cgroup: Path | None = None


class Entry(Document):
    opening: Opening | None = None
    # Pid to start time.
    started: dict[int, int] = {}
    baselines: list[Baseline] = []
    # Every control is back; these are the readings.
    restored: list[ControlRecord] | None = None


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def begin(self, opening: Opening) -> None:
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        try:
            self.add(Entry(opening=opening))
        except OSError:
            self.path.unlink()
            raise

    def add(self, entry: Entry) -> None:
        """Append an entry. Those about processes are not synced: none outlives a power cut."""
        durable = bool(entry.opening or entry.baselines or entry.restored)
        with os.fdopen(os.open(self.path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            # Over the torn end of a line, if a full disk left one.
            file.seek(file.read().rfind(b"\n") + 1)
            file.write(entry.encode())
            file.truncate()
            if durable:
                os.fsync(file.fileno())
        if durable:
            sync(self.path.parent)

    def end(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass
class Undo:
    """A journal's entries, added up."""

    opening: Opening | None = None
    started: dict[int, int] = field(default_factory=dict)
    baselines: list[Baseline] = field(default_factory=list)
    restored: list[ControlRecord] | None = None


def read(path: Path) -> Undo:
    undo = Undo()
    # What follows the last newline was cut short, so the step that it records never began.
    for line in path.read_bytes().split(b"\n")[:-1]:
        entry = Entry.decode(line, f"the journal {path}")
        undo.opening = undo.opening or entry.opening
        undo.started |= entry.started
        undo.baselines += entry.baselines
        undo.restored = entry.restored or undo.restored
    return undo
