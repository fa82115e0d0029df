"""Makes the line to a job's other host. The heartbeat carries it, so nothing polls."""

import threading
from collections.abc import Callable

from tracefleet_shared.errors import InputError
from tracefleet_shared.queue.host_ledger import Pairing
from tracefleet_shared.queue.rows import Advert
from tracefleet_shared.spec.host import is_address
from tracefleet_worker.host.engine.partner import Partner


def partner_of(pairing: Pairing, own: Advert, beat_soon: Callable[[], None]) -> Partner:
    address = (own if pairing.role == "workload" else pairing.advert).address
    # It becomes a word of a command, and no operator's signature covers it.
    if address is not None and not is_address(address):
        raise InputError(f"{pairing.host} gives {address[:80]!r} as its address, which is none")

    def send() -> None:
        # A Redis that hangs must not keep the engine from reading its program's output.
        threading.Thread(target=beat_soon, daemon=True).start()

    return Partner(pairing.role, pairing.host, address, (own.window, pairing.advert.window), send)
