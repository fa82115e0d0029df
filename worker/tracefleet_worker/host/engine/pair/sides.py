"""The measured part of a run on the load's host, and the load as the workload's host sees it."""

from tracefleet_shared.evidence.pair import Step
from tracefleet_shared.evidence.record import LOAD_LOG, Cause
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.pair.together import wait_for
from tracefleet_worker.host.engine.partner import Partner
from tracefleet_worker.host.engine.program import Program, open_log
from tracefleet_worker.host.engine.run_state import Run


def drive_load(run: Run, partner: Partner, load: Program, timeout: float) -> None:
    """Run the load when the other host asks, and stay quiet until its window has closed."""
    loop, spec = run.host.loop, run.plan.workload
    log = open_log(run, LOAD_LOG)
    partner.say(Step.LEASED)
    wait_for(run, partner, Step.READY)
    run.record.load = load.start(log)
    try:
        with loop.timer(timeout, load.time_out), loop.watching(load.check_status):
            load.wait_ready()
            partner.say(Step.STARTED)
            loop.until(lambda: load.ended() or partner.heard(Step.STOP))
            load.stop(spec.stop_timeout)
        partner.say(Step.ENDED)
        wait_for(run, partner, Step.OVER)
    finally:
        load.abandon()
        run.end_tree()
        load.ended()


class RemoteLoad:
    """A load that fails on its host ends this run through `together`."""

    def __init__(self, run: Run, partner: Partner) -> None:
        self._run, self._partner = run, partner

    def wait_quiet(self) -> None:
        wait_for(self._run, self._partner, Step.LEASED)

    def start(self) -> None:
        self._partner.say(Step.READY)
        wait_for(self._run, self._partner, Step.STARTED)

    def ended(self) -> bool:
        return self._partner.heard(Step.ENDED)

    def check_alive(self) -> None:
        """For the time of the timed stages, which a load that ends the run must outlast."""
        spec = self._run.plan.workload
        if spec.until == "load" and self.ended():
            hint = spec.early_exit_hint or "make it run longer, or the stages shorter"
            what = f"the load on {self._partner.host} exited before the last stage had ended"
            raise RunEnded(Cause.EARLY_EXIT, f"{what}; {hint}")

    def stop(self, _: float) -> None:
        """Its own host gives it the workload's `stop_timeout`."""
        if not self.ended():
            self._partner.say(Step.STOP)
            wait_for(self._run, self._partner, Step.ENDED)
