"""Tells the ledger how each attempt ended. A report is repeated until Redis has taken it."""

from collections.abc import Callable
from pathlib import Path

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import LAB_FAULTS, RECORD, Cause, Outcome, RunRecord
from tracefleet_shared.queue import pairing, policy
from tracefleet_shared.queue.host_ledger import HostLedger, Release
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.queue.rows import Lane
from tracefleet_worker.host.agent.shipping.shipper import Parcel, Shipper
from tracefleet_worker.host.engine.failure import MissingProgramError, PreflightError, UnfitError
from tracefleet_worker.host.engine.partner import Sealed
from tracefleet_worker.host.engine.recovery.replay import BOTH_DIED

# Faults of the lab, by cause. Any other outcome is the job's result, a failed workload too.
_FREE = (Cause.SIGNAL, Cause.LEASE_LOST, Cause.TOOL_BUSY, Cause.STORE_UNREACHABLE)
RETRIED: dict[str | None, Release] = {c: "free" if c in _FREE else "counted" for c in LAB_FAULTS}


def refusal(error: InputError) -> Release:
    """What a failed preflight says of the host."""
    if isinstance(error, MissingProgramError):
        return "lacking"
    broken = isinstance(error, PreflightError) and not isinstance(error, UnfitError)
    return "broken" if broken else "unfit"


class Reporter:
    def __init__(self, ledger: HostLedger, messages: Messages, shipper: Shipper) -> None:
        self._ledger, self._messages, self._shipper = ledger, messages, shipper
        self._owed: list[Callable[[], None]] = []

    def flush(self) -> None:
        while self._owed:
            self._owed[0]()
            del self._owed[0]

    def sealed(self, parcel: Parcel, outcome: Outcome) -> None:
        if kind := RETRIED.get(outcome.cause):
            self.gave_up(parcel.run, kind, outcome.reason or outcome.capture)
        else:
            self._owed.append(lambda: self._accept(parcel, outcome))
        self._owed.append(lambda: self._shipper.add(parcel))

    def found_sealed(self, run: str, path: Path) -> None:
        """Report and ship a run that an earlier engine left in the outbox."""
        try:
            outcome = RunRecord.decode((path / RECORD).read_bytes(), RECORD).outcome
        except (OSError, InputError):
            outcome = BOTH_DIED
        self.sealed(Parcel.at(run, path), outcome)

    def gave_up(self, run: str, kind: Release, reason: str) -> None:
        self._owed.append(lambda: self._release(run, kind, reason))

    def _accept(self, parcel: Parcel, outcome: Outcome) -> None:
        last_word = Sealed(run=parcel.run, seal=parcel.seal, outcome=outcome).model_dump_json()
        accepted = self._ledger.accept(parcel.run, parcel.seal, outcome.capture, last_word)
        logs.info("sealed", run=parcel.run, capture=outcome.capture, accepted=accepted)

    def _release(self, run: str, kind: Release, reason: str) -> None:
        ledger = self._ledger
        if kind in ("unfit", "lacking") and not self._others_remain(run):
            kind, reason = "hopeless", f"no host can run it; on {ledger.host}: {reason}"
        if ledger.release(run, kind, reason):
            logs.warning("gave the job back", run=run, kind=kind, reason=reason)
        idle = (host.name for host in ledger.hosts() if host.state == "idle")
        self._messages.wake(name for name in idle if name != ledger.host)

    def _others_remain(self, run: str) -> bool:
        batch, number = ids.job_of(run)
        me = self._ledger.host
        for _, row in self._ledger.jobs(batch, [number]):
            if not row.lane:
                break
            lane = Lane.parse(row.lane).refused_by(
                me, "load" if row.load_host == me else "workload"
            )
            manifest = self._ledger.manifest(batch)
            hosts = [host for host in self._ledger.hosts() if host.may_return]
            if lane.is_pair:
                return any(pairing.pairs(lane, manifest, hosts))
            return any(policy.suits(lane, manifest, host.name, host.advert) for host in hosts)
        return False
