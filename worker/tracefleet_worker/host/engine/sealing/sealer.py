"""Turns a run's directory into evidence, once its process tree is dead."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.durable import sync, write_file
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.bundle import Allowance
from tracefleet_shared.evidence.record import (
    ANALYSIS,
    EVENTS,
    INPUTS,
    OUTPUT,
    RECORD,
    STAGES,
    Cause,
    RunRecord,
)
from tracefleet_shared.text import one_line
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.sealing.deadline import SealingDeadline
from tracefleet_worker.host.engine.sealing.removal import discard, is_file, remove_tree
from tracefleet_worker.host.engine.sealing.sieve import DROPPED, OWN_FILES, Sieve
from tracefleet_worker.host.engine.secrets.masking import Mask
from tracefleet_worker.host.engine.system.procfs import now_ns

# Room kept for the record and the seal, in case the run fills the disk.
RESERVE = ".reserve"
# The most that the record or one of the engine's logs takes, with default settings.
OWN_BYTES = 64 << 20
_NAMED = 100


def log_event(run: Path, event: str, /, **details: object) -> None:
    line = {"event": event, "monotonic_ns": now_ns(), "wall": datetime.now(UTC).isoformat()}
    # A job that runs as the worker's user can put a pipe or a link in the file's place.
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK | os.O_NOFOLLOW
    with os.fdopen(os.open(run / EVENTS, flags, 0o666), "ab", buffering=0) as file:
        file.write(json.dumps(line | details).encode() + b"\n")


def write_record(run: Path, record: RunRecord) -> None:
    """It is synced, or a power cut would leave an empty record to be sealed."""
    write_file(run / RECORD, [record.model_dump_json(indent=1).encode(), b"\n"])


def seal_run(run: Path, record: RunRecord | None, deadline: SealingDeadline | None = None) -> str:
    """Sift and seal a run, and return the seal's digest."""
    sealer = Sealer(run, record, deadline or SealingDeadline())
    sealer.sift()
    return sealer.seal()


class Sealer:
    """Sifts a run, then seals it. A run that loses files to a limit is marked as failed."""

    def __init__(
        self,
        run: Path,
        record: RunRecord | None,
        deadline: SealingDeadline,
        mask: Mask | None = None,
    ) -> None:
        self._run, self._record, self._deadline, self._mask = run, record, deadline, mask
        self._files: dict[str, int] = {}
        self._earlier = record.dropped if record else []
        self._dropped: list[str] = []

    def sift(self) -> Sieve:
        """Remove whatever a bundle cannot hold."""
        allowance = Allowance()
        allowance.take(RECORD, OWN_BYTES)
        allowance.take(seal.SEAL, seal.SEAL_LIMIT)
        sieve = self._sift(allowance)
        if sieve.lost:
            name, limit = sieve.lost
            reason = f"files were left out, from {one_line(name)[:200]} on, at a limit: {limit}"
            self._fail(RunEnded(Cause.OUTPUT_TOO_LARGE, reason))
        return sieve

    def shrink(self, size: int, members: int) -> None:
        """Cut the run down to `size` bytes and `members` entries. A long log keeps its start."""
        longest = size // (2 * len(OWN_FILES))
        for name in OWN_FILES:
            if self._files.get(name, 0) > longest:
                os.truncate(self._run / name, longest)
                self._dropped.append(f"the end of {name}")
        self._sift(Allowance(size, members))

    def seal(self) -> str:
        """Hash the files, write the seal and return its digest."""
        if (record := self._record) and record.plan.secrets() and record.masked is None:
            mask = self._mask
            record.masked = self._drop_unmasked() if mask is None else self._hide_secrets(mask)
        # The outcome goes to disk first, in case the engine dies while it hashes.
        self._write_record()
        names = [n for n, size in self._files.items() if n not in OWN_FILES or size > OWN_BYTES]
        digests = seal.hash_files(self._run, names, self._deadline.ahead)
        if late := [name for name in names if name not in digests]:
            self._drop_late(late)
            self._write_record()
        digest = seal.seal(self._run, digests)
        sync(self._run.parent)
        return digest

    def _drop(self, names: list[str]) -> None:
        for name in names:
            (self._run / name).unlink()
            del self._files[name]
        self._dropped += names

    def _drop_late(self, names: list[str]) -> None:
        self._drop(names)
        ending = self._deadline.ending.outcome
        reason = f"{ending.reason}, so files that were not yet hashed were left out"
        self._fail(RunEnded(Cause(ending.cause or Cause.TIMEOUT), reason, ending.capture))

    def _unmasked(self) -> list[str]:
        """The files that the job or a collector wrote. Logs are masked as they are written."""
        return [n for n in self._files if n not in OWN_FILES and not n.startswith(f"{INPUTS}/")]

    def _hide_secrets(self, mask: Mask) -> list[str]:
        """Mask the files, and return those that held a secret. What is named after one goes."""
        output = self._run / OUTPUT
        for folder, folders, files in os.walk(output, topdown=False):
            for path in (Path(folder, name) for name in (*files, *folders)):
                if mask.text(inner := str(path.relative_to(output))) != inner:
                    remove_tree(path)
                    self._files.pop(f"{OUTPUT}/{inner}", None)
                    self._dropped.append(f"{OUTPUT}/{inner}")
        held = {
            name: mask.file(self._run / name, self._deadline.ahead) for name in self._unmasked()
        }
        if late := [name for name, found in held.items() if found is None]:
            self._drop_late(late)
        return [one_line(name) for name, found in held.items() if found][:_NAMED]

    def _drop_unmasked(self) -> list[str]:
        """Whoever seals a dead engine's run does not know its secrets, so its files must go."""
        for name in (OUTPUT, STAGES):
            self._discard(name)
        if self._unmasked():
            self._dropped.append("all files but the logs, as they could hold a secret")
            reason = "the engine died before it had masked the run's secrets"
            self._fail(RunEnded(Cause.KILLED, reason, "interrupted"))
        self._files = {n: size for n, size in self._files.items() if (self._run / n).exists()}
        self._drop(self._unmasked())
        return []

    def _sift(self, allowance: Allowance) -> Sieve:
        record = self._run / RECORD
        if not is_file(record) or record.stat().st_size > OWN_BYTES:
            self._discard(RECORD)
        for name in [path.name for path in self._run.iterdir()]:
            if name.startswith(".") or name in (seal.SEAL, ANALYSIS):
                self._discard(name)
        sieve = Sieve(self._run, allowance)
        sieve.sift()
        self._discard(DROPPED)
        self._files = sieve.files
        self._dropped += sorted(sieve.dropped)
        return sieve

    def _discard(self, name: str) -> None:
        # A run is <operator>/<template>/<name> in the folder of all runs.
        discard(self._run / name, self._run.parent.parent.parent, self._deadline)

    def _fail(self, ending: RunEnded) -> None:
        if not (record := self._record):
            return
        if record.outcome.capture == "succeeded":
            record.outcome = ending.outcome
        else:
            # A cancel that ended the run and then its sealing is named once.
            first, then = record.outcome.reason or "", ending.outcome.reason or ""
            reason = then if then.startswith(first) else f"{first}; {then}"
            record.outcome = record.outcome.model_copy(update={"reason": reason})

    def _write_record(self) -> None:
        if record := self._record:
            named, rest = self._dropped[:_NAMED], len(self._dropped) - _NAMED
            more = [f"and {rest:,} more"] if rest > 0 else []
            if mask := self._mask:
                named = [*map(mask.text, named)]
                record.outcome.reason = record.outcome.reason and mask.text(record.outcome.reason)
            record.dropped = [*self._earlier, *map(one_line, named), *more]
            write_record(self._run, record)
