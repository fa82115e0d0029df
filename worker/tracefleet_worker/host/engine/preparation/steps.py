"""Runs the prepare steps, or takes from the cache the work folder that a step would leave."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from tracefleet_shared.evidence.record import PREPARE_LOG
from tracefleet_shared.spec.plan import PrepareStep
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.text import one_line
from tracefleet_worker.host.engine.preparation import outside
from tracefleet_worker.host.engine.preparation.cache import BuildCache, Content
from tracefleet_worker.host.engine.preparation.outside import Stamp, UncacheableError
from tracefleet_worker.host.engine.program import Program, open_log
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system.procfs import now_ns


class Steps:
    def __init__(self, run: Run) -> None:
        self._run, self._cache = run, BuildCache(run.host)
        self._log = open_log(run, PREPARE_LOG)
        # The work folder's content, while it is known.
        self._content: Content | None = None
        # Why the cache could not be used for the present step.
        self._problem: str | None = None

    def take(self, number: int, step: PrepareStep) -> None:
        run, key, self._problem = self._run, None, None
        run.request.on_progress(f"prepare step {number}")
        program = Program(run, f"prepare step {number}", step, PREPARE_LOG)
        if step.cache:
            with self._noting_problem():
                key, before = self._key(step, program), self._named(step, program)
                if self._restore(key, program, before):
                    return
        self._content = None
        run.record.prepare.append(record := program.start(self._log))
        try:
            with run.host.loop.timer(step.timeout, program.time_out):
                program.wait_exit()
        finally:
            program.abandon()
        if key:
            with self._noting_problem():
                logs = outside.logs_written(before, self._named(step, program))
                self._cache.keep(key, run.work, self._read(), run.request.run, before, logs)
        if self._problem:
            record.not_cached = self._problem
            self._say(f"{program.role} is not cached: {self._problem}")

    @contextmanager
    def _noting_problem(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UncacheableError) as error:
            self._problem = one_line(str(error))[:400]

    def _read(self) -> Content:
        run = self._run
        # A copy would lack the process, which could also change files while they are read.
        if run.host.loop.reap():
            raise UncacheableError("a prepare step has left a process running")
        if not self._content:
            self._content = self._cache.content(run.work, run.cleared.user.uid)
        return self._content

    def _key(self, step: PrepareStep, program: Program) -> str:
        run, process = self._run, program.described(0)
        if run.work != run.host.state.cached_work:
            raise UncacheableError(f"{run.host.state.cached_work} is in the way; remove it")
        env = {name: text for name, text in program.env.items() if name != "TRACEFLEET_RUN"}
        parts = (
            (self._read().digest, str(run.work)),
            (process.argv, sorted(env.items()), step.cpus, step.numa_nodes),
            (process.executable, process.sha256, outside.installed(env["PATH"], run.work)),
            (run.cleared.user, run.record.facts.cpu),
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _named(self, step: PrepareStep, program: Program) -> dict[str, Stamp]:
        host = self._run.host
        variables = (step.env.keys() | host.config.env.keys()) - {"PATH", "HOME", "TMPDIR"}
        # A secret is no path, and a complaint about it would quote a part of it.
        variables -= {name for name, text in step.env.items() if placeholders.secrets([text])}
        texts = [*program.described(0).argv, *(program.env[name] for name in variables)]
        return outside.named(texts, host.state.folder, host.loop.check)

    def _restore(self, key: str, program: Program, named: dict[str, Stamp]) -> bool:
        run, record = self._run, program.described(now_ns())
        if not (found := self._cache.restore(key, run.work, run.cleared.user.uid, named)):
            return False
        record.built_by, self._content = found
        record.ended_ns, record.exit_status = now_ns(), 0
        run.record.prepare.append(record)
        run.log("restored_from_cache", program=program.role, built_by=record.built_by)
        self._say(f"{program.role} is taken from the cache; the run {record.built_by} built it")
        return True

    def _say(self, text: str) -> None:
        self._log.write(f"[tracefleet: {text}]\n".encode(errors="replace"))
