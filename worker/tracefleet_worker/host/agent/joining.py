"""Takes a host's name in the lab, unless another worker has it or shares its state."""

import os
from contextlib import suppress

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import RECORD, RunRecord
from tracefleet_shared.queue import signals
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.rows import Advert
from tracefleet_worker.host.agent.shipping.outbox import Outbox
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.locks import holder


def name_taken(name: str) -> InputError:
    return InputError(
        f"a worker with another state_dir is in the lab as {name!r}; "
        "give this host a name of its own in its file"
    )


def _copied(host: Host, original: str) -> InputError:
    return InputError(
        f"the state_dir {host.state.folder} is a copy of the one that {original} is using; "
        "start this host with an empty state_dir and a name of its own"
    )


def refuse_copied_journal(host: Host) -> None:
    """Replaying a copy of a living run's journal would end that run. Needs the run lock."""
    if (owner := holder.recorded(host.state.run_holder)) and owner.pid != os.getppid():
        raise _copied(host, str(owner))


def register(host: Host, outbox: Outbox, ledger: HostLedger, advert: Advert) -> None:
    """Register the host, or refuse to. Returns early on a signal.

    A worker with this state may be on record from before a reboot, or be the original of which
    this is a copy. Only the original answers; the other is waited out.
    """
    _refuse_copied_runs(host, outbox, ledger)
    name, first_seen = host.config.name, None
    while not host.signals.received and not ledger.register(advert, host.config.lease_ttl):
        if not (rival := next((row for row in ledger.hosts() if row.name == name), None)):
            continue
        if not outbox.shares_origin(rival.identity):
            raise name_taken(name)
        if first_seen is None:
            first_seen = rival.seen
            signals.poke(ledger.connection, name)
        elif rival.seen > first_seen:
            raise _copied(host, f"the living worker {name!r}")
        host.loop.settle(lambda: host.signals.received, 0.2)


def _refuse_copied_runs(host: Host, outbox: Outbox, ledger: HostLedger) -> None:
    """Under a name of its own, a copy would still report and ship the original's runs."""
    others = {row.name for row in ledger.hosts() if row.alive} - {host.config.name}
    for path in outbox.waiting().values():
        maker = None
        with suppress(OSError, InputError):
            maker = RunRecord.decode((path / RECORD).read_bytes(), RECORD).host
        if maker in others:
            raise _copied(host, f"the living worker {maker!r}")
