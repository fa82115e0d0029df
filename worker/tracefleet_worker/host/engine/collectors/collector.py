"""The base of collectors. Each is armed, started, stopped and finished, and always closed."""

import os
import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.record import STAGES, Cause, StageRecord
from tracefleet_shared.spec.plan import Stage
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.child import Child
from tracefleet_worker.host.engine.program import Program, describe_exit, open_log
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.environment import tool_environment

_GRACE = 0.3


class Collector(ABC):
    decoder: str

    def __init__(self, run: Run, stage: Stage, program: Program) -> None:
        self.run, self.stage, self.program, self.workload = run, stage, program, program.pid
        # A whole-run stage leaves out what prepare steps left running.
        self._strangers = set(tree.processes()) - {program.pid} if stage.is_whole_run else set()
        self.source = run.cleared.sources[stage.name]
        self.folder = run.path / STAGES / stage.name
        self.folder.mkdir(parents=True)
        self.record = StageRecord(
            name=stage.name,
            source=self.source.name,
            decoder=run.host.config.tools[stage.tool].decoder if stage.tool else self.decoder,
            events=self.source.events,
        )
        self.deadline = Deadline()
        self.resources = ExitStack()

    @classmethod
    def arms_before_exec(cls, stage: Stage) -> bool:
        """Whether it is armed while the workload is held, or else once that is ready."""
        return stage.is_whole_run

    def arm(self) -> None:  # noqa: B027 (most have nothing to arm)
        """Begin any slow set-up, before the first stage starts."""

    def wait_armed(self) -> None:  # noqa: B027
        """Wait until `start` would take no time."""

    def stay_armed(self) -> None:  # noqa: B027
        """Once the workload is ready, arm again if what was done before exec no longer holds."""

    def check_recording(self) -> None:  # noqa: B027
        """Raise if a whole-run stage has stopped recording while the workload runs."""

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    def start(self) -> None:
        self.begin()
        self.record.started_ns = procfs.now_ns()
        self.deadline = Deadline(self.stage.seconds)

    def over(self) -> bool:
        return self.deadline.passed()

    def stop(self) -> None:
        self.record.ended_ns = procfs.now_ns()
        self.end()

    def finish(self) -> None:
        """Write the data out, once no stage is running."""
        self.record.completed = True

    def close(self) -> None:
        self.resources.close()

    def failure(self, what: str) -> RunEnded:
        return RunEnded(Cause.STAGE_FAILED, f"the stage {self.stage.name} failed: {what}")

    def workload_tree(self) -> list[int]:
        """The workload's processes, with the orphans that the engine has adopted."""
        others = self.run.host.loop.children.keys() - {self.workload}
        return tree.processes(without=others | self._strangers)


class ProcessCollector(Collector):
    """A collector that is a program, run with the worker's rights."""

    child: Child

    def spawn(self, argv: list[str], env: dict[str, str], keep: tuple[int, ...] = ()) -> None:
        run, loop = self.run, self.run.host.loop
        self.record.argv = argv
        self._log = open_log(run, f"{STAGES}/{self.stage.name}.log")
        self._messages, theirs = os.pipe()
        os.set_blocking(self._messages, False)
        self.resources.callback(os.close, self._messages)
        try:
            self.child = loop.spawn(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                cwd=self.folder,
                env=tool_environment(run.host.config) | env,
                pass_fds=keep,
                start_new_session=True,
            )
        except OSError as error:
            raise self.failure(f"cannot start {argv[0]}: {error.strerror}") from error
        finally:
            os.close(theirs)
        loop.add_reader(self._messages, self._read)
        self.resources.callback(loop.remove_reader, self._messages)
        self.resources.callback(self._end_process)
        run.note_process(self.child.pid)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._messages, 1 << 20):
                self._log.write(data)
            else:
                self.run.host.loop.remove_reader(self._messages)

    def exited(self) -> bool:
        return self.child.returncode is not None

    def over(self) -> bool:
        return super().over() or self.exited()

    def how_it_ended(self) -> str:
        self._read()
        said = self._log.last_words()
        return f"{self.source.name} {describe_exit(self.child.returncode)}" + (said and f": {said}")

    def _end_process(self) -> None:
        """Stop the program before the controls are restored and the lease is released."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            if not self.exited():
                tree.send([-self.child.pid], number)
                self.run.host.loop.settle(self.exited, _GRACE)
        self._read()
