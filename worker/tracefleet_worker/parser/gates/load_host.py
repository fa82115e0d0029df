"""The gate on a load that ran on another host."""

from collections.abc import Iterator

from tracefleet_shared.evidence.pair import PairRecord, Step
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.evidence.load_run import LoadRun
from tracefleet_worker.parser.gates.check import Check, decided, not_applicable
from tracefleet_worker.parser.wording import milliseconds


def load_in_step(evidence: Evidence) -> Check:
    plan, pair, theirs = evidence.record.plan, evidence.record.pair, evidence.load_run
    if not (plan.load and plan.load.hosts):
        return not_applicable("the plan has no load on another host")
    if not (pair and theirs):
        return Check("fail", "the record names no sealed run of the load")
    if (outcome := theirs.record.outcome).capture != "succeeded":
        return Check("fail", f"on {pair.host}, {outcome.reason or outcome.capture}")
    return decided(
        _faults(evidence, pair, theirs),
        f"{pair.host} held its lease throughout, and began the load once the workload was ready",
    )


def _faults(evidence: Evidence, ours: PairRecord, theirs: LoadRun) -> Iterator[str]:
    """Each comparison is of two times on one clock, or else errs towards a fault."""
    workload, load = evidence.record.workload, theirs.record.load
    lease, steps = theirs.record.lease, theirs.record.pair
    if not (workload and load and lease and steps and lease.held_throughout):
        yield f"the record of {ours.host} shows no load, or no lease that was held throughout"
        return
    orders = {
        f"{ours.host} held its lease before the workload started": (
            (lease.acquired_ns, steps.said_ns.get(Step.LEASED)),
            (ours.heard_ns.get(Step.LEASED), workload.started_ns),
        ),
        "the load started after the workload was ready": (
            (workload.ready_ns, ours.said_ns.get(Step.READY)),
            (steps.heard_ns.get(Step.READY), load.started_ns),
        ),
        f"{ours.host} held its lease until both programs had ended": (
            (workload.ended_ns, ours.said_ns.get(Step.OVER)),
            (steps.heard_ns.get(Step.OVER), lease.released_ns),
            (load.ended_ns, lease.released_ns),
        ),
    }
    for claim, times in orders.items():
        if any(first is None or then is None or first > then for first, then in times):
            yield f"the records do not show that {claim}"
    if evidence.record.plan.workload.until == "load":
        yield from _unloaded_stages(evidence, (load.ended_ns or 0) + (theirs.least_shift or 0))


def _unloaded_stages(evidence: Evidence, load_ended: int) -> Iterator[str]:
    """The news of a load's end can come too late to stop the stages."""
    for stage in evidence.stages:
        if not stage.spec.is_whole_run and stage.window and stage.window[1] > load_ended:
            late = milliseconds(stage.window[1] - load_ended)
            yield f"{stage.name} ended up to {late} after the load; make the load run longer"
