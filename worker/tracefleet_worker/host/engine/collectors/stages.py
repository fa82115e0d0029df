"""Runs the stages, each as soon as those that it waits for have ended."""

from contextlib import ExitStack
from graphlib import TopologicalSorter
from typing import Literal

from tracefleet_shared.evidence.record import Cause, Identity
from tracefleet_shared.spec.plan import waits_for
from tracefleet_worker.host.engine.collectors import collector_for
from tracefleet_worker.host.engine.collectors.collector import Collector
from tracefleet_worker.host.engine.program import Program
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system import procfs


def run_stages(run: Run, workload: Program, load: Program | None) -> None:
    if not run.plan.stages:
        return
    loop = run.host.loop
    _identify(run, workload, "before")
    with ExitStack() as stack:
        collectors = {s.name: collector_for(run, s, workload.pid) for s in run.plan.stages}
        run.record.stages = [collector.record for collector in collectors.values()]
        with loop.watching(lambda: _check_alive(run, workload, load)):
            loop.check()
            # All are armed first, since perf takes far longer to start than to be switched on.
            for collector in collectors.values():
                stack.callback(collector.close)
                collector.arm()
            for collector in collectors.values():
                collector.wait_armed()
            _schedule(run, workload, collectors)
        _identify(run, workload, "after")
        for collector in collectors.values():
            collector.finish()


def _schedule(run: Run, workload: Program, collectors: dict[str, Collector]) -> None:
    order = TopologicalSorter(waits_for(run.plan.stages))
    order.prepare()
    running: list[Collector] = []
    while order.is_active():
        for name in order.get_ready():
            collectors[name].start()
            running.append(collectors[name])
            run.log("stage_started", stage=name)
            run.request.on_progress(f"stage {name}")
        _identify(run, workload, "during")
        soonest = min(collector.deadline.left for collector in running)
        run.host.loop.until(lambda: any(collector.over() for collector in running), soonest)
        for collector in [collector for collector in running if collector.over()]:
            collector.stop()
            running.remove(collector)
            order.done(collector.record.name)
            run.log("stage_ended", stage=collector.record.name)


def _check_alive(run: Run, workload: Program, load: Program | None) -> None:
    spec = run.plan.workload
    for program in (workload, load if spec.until == "load" else None):
        if program and program.ended():
            hint = spec.early_exit_hint or "make it run longer, or the stages shorter"
            ended = program.how_it_ended()
            raise program.failure(
                Cause.EARLY_EXIT, f"{ended} before the last stage had ended; {hint}"
            )


def _identify(run: Run, workload: Program, when: Literal["before", "during", "after"]) -> None:
    run.record.identity.append(
        Identity(
            when=when,
            at_ns=procfs.now_ns(),
            pid=workload.pid,
            boot_id=procfs.boot_id(),
            start_time=None if workload.ended() else procfs.start_time(workload.pid),
        )
    )
