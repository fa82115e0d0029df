"""The controller's process: the reconciler, and beside it the dashboard."""

import signal
import threading
from contextlib import nullcontext

from tracefleet.links import Links
from tracefleet.reconciler import Reconciler
from tracefleet_shared import logs
from tracefleet_shared.settings import Settings
from tracefleet_shared.store import open_store


def run_controller(
    settings: Settings, listen: str | None, keep: float, create_bucket: bool
) -> None:
    logs.set_up("controller")
    links = Links(settings)
    links.ledger.connection.now()
    if create_bucket:
        open_store(settings.need_store()).make()
    links.store.check()
    reconciler, stop = Reconciler(links, keep), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # From a thread: Event.set would deadlock in a handler that interrupts Event.wait.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    if listen is not None:
        from tracefleet.metrics import LabMetrics
        from tracefleet.web.server import serving

    with (
        serving(links, listen, LabMetrics(links, reconciler).text)
        if listen is not None
        else nullcontext()
    ):
        logs.info("ready", listen=listen)
        reconciler.run(stop)
