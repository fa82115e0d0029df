"""The work behind `experiment run`, `experiment recover` and `trace-run`."""

import os
import shlex
import signal
from collections.abc import Sequence
from contextlib import ExitStack

from tracefleet_shared.console import note
from tracefleet_shared.errors import BusyError
from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.text import printable
from tracefleet_worker.host.engine.failure import RunEnded, UnrecoveredError
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.locks.session import session, turn
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.recovery import quarantine
from tracefleet_worker.host.engine.recovery.replay import ensure_recovered, recover
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.engine.run import execute
from tracefleet_worker.host.engine.run_state import Run

# A run inside trace-run needs this long to restore and seal, should its controls be slow.
_NESTED_GRACE = 30.0
_GRACE = 1.0


def run_experiment(host: Host, request: Request, wait: bool) -> Run:
    who = Holder.now(request.operator, f"experiment run {request.plan.template}")
    with session(host, who, wait=wait), turn(host, wait=wait):
        ensure_recovered(host.state, host.loop.check)
        return execute(host, request, who)


def lift_quarantine(host: Host, operator: str, force: bool) -> bool:
    """Recover the host and lift its quarantine. Return whether there was anything to do."""
    state = host.state
    with session(host, Holder.now(operator, "experiment recover")), turn(host):
        held, journalled = quarantine.current(state), state.journal.exists()
        if held and os.geteuid() not in (0, state.quarantine.lstat().st_uid):
            raise UnrecoveredError(f"this host is {held}")
        recover(state, force=force, check=host.loop.check)
        state.quarantine.unlink(missing_ok=True)
    return bool(held) or journalled


def hold_session(host: Host, operator: str, command: Sequence[str], wait: bool) -> int:
    who = Holder.now(operator, printable(f"trace-run {shlex.join(command)}"))
    with session(host, who, wait=wait):
        _recover_if_idle(host)
        try:
            return _wait_for(host, command)
        finally:
            tree.end_tree(host.loop, _NESTED_GRACE if host.state.journal.exists() else _GRACE)
            _recover_if_idle(host)


def _recover_if_idle(host: Host) -> None:
    with ExitStack() as stack:
        try:
            stack.enter_context(turn(host))
        except (BusyError, RunEnded):  # Nested in a run, which owns the journal.
            return
        if held := quarantine.current(host.state):
            # Only a warning, since people use trace-run to mend the host.
            note(f"warning: this host is {held}")
        else:
            recover(host.state, check=host.loop.check)


def _wait_for(host: Host, command: Sequence[str]) -> int:
    """The command's exit status, as a shell would give it."""
    try:
        child = host.loop.spawn(list(command), close_fds=False)
    except OSError as error:
        note(f"error: {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    try:
        host.loop.until(lambda: child.returncode is not None)
    except RunEnded as ending:
        number = host.signals.received if ending.outcome.cause == Cause.SIGNAL else None
        tree.send([child.pid] if child.returncode is None else [], number or signal.SIGTERM)
        host.loop.settle(lambda: child.returncode is not None, _GRACE if number else 0)
        return 128 + (number or signal.SIGTERM)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode
