"""What both hosts do to keep in step: take their machines, and end a run as one."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from tracefleet_shared.evidence.pair import Step
from tracefleet_shared.evidence.record import LAB_FAULTS, Cause
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.lease import machine
from tracefleet_worker.host.engine.partner import Partner
from tracefleet_worker.host.engine.run_state import Run

# The workload may fail in these ways only because its load did.
_FOLLOWING = (Cause.EARLY_EXIT, Cause.WORKLOAD_FAILED)


def wait_for(run: Run, partner: Partner, step: Step) -> None:
    """It needs no timeout: the other host's programs have theirs, and its silence ends the run."""
    run.host.loop.until(lambda: partner.heard(step))


@contextmanager
def machines(run: Run, partner: Partner) -> Iterator[None]:
    """Hold this machine's flock, once both hosts have done all that needs it shared."""
    partner.say(Step.PREPARED)
    wait_for(run, partner, Step.PREPARED if partner.locks_first else Step.LOCKED)
    # Two hosts on one machine have one flock, which the workload's holds for both.
    with nullcontext() if partner.shares_window and not partner.locks_first else machine(run):
        partner.say(Step.LOCKED)
        yield


@contextmanager
def together(run: Run, partner: Partner) -> Iterator[None]:
    """End the run when the other host ends its own, and tell it when this one ends.

    The workload's host then waits for the load's seal, even after a failure: only that shows
    that the failure is the job's result, and did not follow from the loss of the other host.
    """

    def check() -> None:
        if (partner.heard(Step.OVER) or partner.sealed()) and not _is_done(partner):
            raise RunEnded(Cause.PARTNER_ENDED, f"{partner.host} ended the run")

    failure = None
    try:
        with run.host.loop.watching(check):
            yield
    except RunEnded as ending:
        if ending.outcome.capture != "failed" or ending.outcome.cause in LAB_FAULTS:
            raise
        failure = ending
    finally:
        partner.say(Step.OVER)
    if partner.role == "workload":
        run.end_tree()
        failure = _joint_failure(run, partner, failure)
    if failure:
        raise failure


def _is_done(partner: Partner) -> bool:
    return Step.ENDED in partner.record.said_ns


def _joint_failure(run: Run, partner: Partner, own: RunEnded | None) -> RunEnded | None:
    run.host.loop.until(partner.sealed)
    if not (sealed := partner.sealed()):
        return own
    partner.record.run, partner.record.seal, theirs = sealed.run, sealed.seal, sealed.outcome
    if theirs.cause in (None, Cause.PARTNER_ENDED):
        return own
    reason = f"on {partner.host}, {theirs.reason}"
    if not own or own.outcome.cause == Cause.PARTNER_ENDED:
        cause = next((cause for cause in Cause if cause == theirs.cause), Cause.LOAD_FAILED)
        return RunEnded(cause, reason, theirs.capture)
    if own.outcome.cause in _FOLLOWING:
        return RunEnded(Cause(own.outcome.cause), f"{own.outcome.reason}; {reason}")
    return own
