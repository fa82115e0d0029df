"""A vendor's capture tool. It is told how long to capture, and the stage ends when it exits."""

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.spec.host import Tool
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_worker.host.engine.collectors.collector import ProcessCollector
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.system.environment import host_values
from tracefleet_worker.host.engine.system.procfs import now_ns


class ToolCollector(ProcessCollector):
    @property
    def _tool(self) -> Tool:
        return self.run.host.config.tools[self.source.name]

    def begin(self) -> None:
        values = self.source.params | host_values(self.run.host.config)
        values |= {
            "stage.name": self.stage.name,
            "stage.output": str(self.folder),
            "stage.seconds": f"{self.stage.seconds:.15g}",
            "workload.pid": str(self.workload),
        }
        arguments = [placeholders.fill(word, values) for word in self._tool.argv[1:]]
        self.spawn([self.run.cleared.tools[self.source.name].path, *arguments], self._tool.env)

    def start(self) -> None:
        started = now_ns()
        super().start()
        self.record.started_ns = started
        self.deadline = Deadline(self.stage.seconds + self._tool.grace)

    def end(self) -> None:
        if not self.exited():
            late = show_seconds(self._tool.grace)
            raise self.failure(f"{self.source.name} was still running {late} after its time")
        if self.child.returncode == self._tool.busy_exit:
            raise RunEnded(Cause.TOOL_BUSY, f"the hardware is busy: {self.how_it_ended()}")
        if self.child.returncode:
            raise self.failure(self.how_it_ended())
