"""Runs the stages: whole-run ones from exec to exit, timed ones each after those it waits for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from graphlib import TopologicalSorter
from typing import Literal

from tracefleet_shared.evidence.record import Cause, Identity
from tracefleet_shared.spec.plan import Stage, timed_seconds, waits_for
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_worker.host.engine.collectors import kind_of
from tracefleet_worker.host.engine.collectors.collector import Collector
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.pair.sides import RemoteLoad
from tracefleet_worker.host.engine.program import Program
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system import procfs

_WHOLE_RUN = 'duration = "workload" measures all of it, however short'


class Stages:
    """Call `before_exec`, `run_timed` and `finish`, in that order, inside `opened`."""

    def __init__(self, run: Run, workload: Program, load: Program | RemoteLoad | None) -> None:
        self._run, self._workload, self._load = run, workload, load
        self._collectors: dict[str, Collector] = {}
        self._timed = [stage for stage in run.plan.stages if not stage.is_whole_run]
        # The whole-run collectors that are still recording.
        self._recording: list[Collector] = []
        # When the timed stages could have begun, and when their collectors were armed.
        self._due_ns = 0
        self._armed_ns: int | None = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as self._open, self._run.host.loop.watching(self._follow_workload):
            yield

    def before_exec(self) -> None:
        """While the workload is held, arm what can be armed, and start the whole-run stages."""
        run = self._run
        early = self._arm([s for s in run.plan.stages if kind_of(run, s).arms_before_exec(s)])
        whole = [collector for collector in early if collector.stage.is_whole_run]
        for collector in whole:
            run.log("stage_started", stage=collector.stage.name)
            run.request.on_progress(f"stage {collector.stage.name}")
        # One that sees the whole system would record the others' start.
        for collector in sorted(whole, key=lambda each: each.stage.scope == "system"):
            collector.start()
        self._recording = whole

    def _arm(self, stages: list[Stage]) -> list[Collector]:
        run, made = self._run, self._collectors
        # Side by side, since perf takes far longer to start than to be switched on.
        for stage in stages:
            made[stage.name] = collector = kind_of(run, stage)(run, stage, self._workload)
            run.record.stages = [made[s.name].record for s in run.plan.stages if s.name in made]
            self._open.callback(collector.close)
            collector.arm()
        for stage in stages:
            made[stage.name].wait_armed()
        return [made[stage.name] for stage in stages]

    def _follow_workload(self) -> None:
        """Stop the whole-run stages as soon as the workload has ended."""
        if not (self._recording and self._workload.started):
            return
        if not self._workload.ended():
            for collector in self._recording:
                collector.check_recording()
            return
        ending, self._recording = self._recording, []
        for collector in sorted(ending, key=lambda each: each.stage.scope != "system"):
            collector.stop()
        for collector in ending:
            self._run.log("stage_ended", stage=collector.stage.name)

    def run_timed(self) -> None:
        if not self._timed:
            return
        loop, self._due_ns = self._run.host.loop, procfs.now_ns()
        self._identify("before")
        with ExitStack() as stack:
            # On failure too, no collector may outlive a lease that covers only the stages.
            stack.callback(self._close_timed)
            with loop.watching(self._check_alive):
                loop.check()
                for collector in self._timed_collectors():
                    collector.stay_armed()
                self._arm([stage for stage in self._timed if stage.name not in self._collectors])
                self._armed_ns = procfs.now_ns()
                self._schedule()
            self._identify("after")
            for collector in self._timed_collectors():
                collector.finish()

    def _timed_collectors(self) -> list[Collector]:
        return [each for each in self._collectors.values() if not each.stage.is_whole_run]

    def _close_timed(self) -> None:
        for collector in self._timed_collectors():
            collector.close()

    def _schedule(self) -> None:
        run, order = self._run, TopologicalSorter(waits_for(self._timed))
        order.prepare()
        running: list[Collector] = []
        while order.is_active():
            for name in order.get_ready():
                self._collectors[name].start()
                running.append(self._collectors[name])
                run.log("stage_started", stage=name)
                run.request.on_progress(f"stage {name}")
            self._identify("during")
            soonest = min(collector.deadline.left for collector in running)
            run.host.loop.until(lambda: any(collector.over() for collector in running), soonest)
            for collector in [collector for collector in running if collector.over()]:
                collector.stop()
                running.remove(collector)
                order.done(collector.record.name)
                run.log("stage_ended", stage=collector.record.name)

    def finish(self) -> None:
        """Write out the whole-run stages, once the workload has ended or was told to."""
        if self._recording:
            self._workload.kill()
        for collector in self._collectors.values():
            if collector.stage.is_whole_run:
                collector.finish()

    def _check_alive(self) -> None:
        spec = self._run.plan.workload
        for program in (self._workload, self._load if spec.until == "load" else None):
            if isinstance(program, RemoteLoad):
                program.check_alive()
            elif program and program.ended():
                hint = spec.early_exit_hint or (
                    f"make it run longer, or the stages shorter; {_WHOLE_RUN}"
                )
                ended = f"{program.how_it_ended()} before the last stage had ended"
                raise self._late_start(program) or program.failure(
                    Cause.EARLY_EXIT, f"{ended}; {hint}"
                )

    def _late_start(self, program: Program) -> RunEnded | None:
        """The failure, if the program ran long enough and arming the collectors used its time."""
        ended = program.record.ended_ns or 0
        lived = (ended - self._due_ns) / 1e9
        late = ((self._armed_ns or ended) - self._due_ns) / 1e9
        needed = timed_seconds(self._timed)
        if program.record.exit_status or not lived - late < needed <= lived:
            return None
        return RunEnded(
            Cause.STAGE_FAILED,
            f"the stages started too late: the {program.role} ran for {show_seconds(lived)} once "
            f"ready, enough for their {show_seconds(needed)}, but arming the collectors took "
            f"{show_seconds(late)} of that; {_WHOLE_RUN}",
        )

    def _identify(self, when: Literal["before", "during", "after"]) -> None:
        workload = self._workload
        self._run.record.identity.append(
            Identity(
                when=when,
                at_ns=procfs.now_ns(),
                pid=workload.pid,
                boot_id=procfs.boot_id(),
                start_time=None if workload.ended() else procfs.start_time(workload.pid),
            )
        )
