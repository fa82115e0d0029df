"""`perf stat` and `perf record`, started disabled and switched through their control pipe."""

import os
import signal
from abc import abstractmethod

from tracefleet_worker.host.engine.collectors.collector import ProcessCollector
from tracefleet_worker.host.engine.perf_probe import event_options

_DEFAULT_FREQUENCY = 2000
_PATIENCE = 60.0


class _Perf(ProcessCollector):
    @abstractmethod
    def options(self) -> list[str]: ...

    def arm(self) -> None:
        orders, self._orders = os.pipe()
        self._replies, replies = os.pipe()
        self._replied = False
        for ours in (self._orders, self._replies):
            self.resources.callback(os.close, ours)
        if self.stage.scope == "system":
            target = ["-a"]
        else:
            target = ["-p", ",".join(map(str, self.workload_tree() or [self.workload]))]
        argv = [self.run.cleared.tools["perf"].path, *self.options(), *target]
        argv += [*event_options(self.source.events), "-D", "-1"]
        try:
            self.spawn([*argv, "--control", f"fd:{orders},{replies}"], {}, (orders, replies))
        finally:
            os.close(orders)
            os.close(replies)
        self.run.host.loop.add_reader(self._replies, self._on_reply)
        self.resources.callback(self.run.host.loop.remove_reader, self._replies)

    def _on_reply(self) -> None:
        if reply := os.read(self._replies, 64):
            self._replied = self._replied or b"ack" in reply
        else:
            self.run.host.loop.remove_reader(self._replies)

    def _tell(self, order: str) -> None:
        self._replied = False
        try:
            os.write(self._orders, f"{order}\n".encode())
        except BrokenPipeError:
            self.run.host.loop.until(self.exited, _PATIENCE)
        self.run.host.loop.until(lambda: self._replied or self.exited(), _PATIENCE)
        if not self._replied:
            raise self.failure(self.how_it_ended() if self.exited() else "perf does not answer")

    def wait_armed(self) -> None:
        self._tell("disable")

    def begin(self) -> None:
        self._tell("enable")

    def over(self) -> bool:
        return super().over() or self.exited()

    def end(self) -> None:
        self._tell("disable")

    def finish(self) -> None:
        # SIGTERM can leave an empty file.
        if not self.exited():
            os.kill(self.child.pid, signal.SIGINT)
        if not self.run.host.loop.until(self.exited, _PATIENCE):
            raise self.failure("perf does not stop")
        if self.child.returncode not in (0, -signal.SIGINT):
            raise self.failure(self.how_it_ended())
        super().finish()


class PerfStat(_Perf):
    decoder = "perf-stat"

    def options(self) -> list[str]:
        return ["stat", "-x;", "-o", "counters.csv"]


class PerfRecord(_Perf):
    decoder = "perf-data"

    def options(self) -> list[str]:
        rate = ["-F", str(self.stage.frequency or _DEFAULT_FREQUENCY)]
        # Build ids and BPF events would cost most of a second at the end.
        lean = ["-B", "-N", "--no-bpf-event"]
        stamps = ["-k", "CLOCK_MONOTONIC_RAW", "--sample-cpu"]
        stacks = ["-g"] if self.stage.call_graph else []
        return ["record", *rate, *lean, *stamps, *stacks, "-o", "perf.data"]
