"""Records a C++ kernel: every entry, on each kind of core, for the first and the last block."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.machine import PIPES, Core
from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.cpp import log
from tracefleet_worker.pto.record.cpp.build import COMPILE_SECONDS, Builder, run_tool
from tracefleet_worker.pto.record.cpp.entries import Entry
from tracefleet_worker.pto.record.cpp.log import Log, Setting, Shape, Stack
from tracefleet_worker.pto.record.cpp.sources import Sources
from tracefleet_worker.pto.record.recorder import Call, Recorder
from tracefleet_worker.pto.request import LimitError, Request
from tracefleet_worker.pto.trace import Kind, Line, Trace

_SYNC = ("set", "wait", "barrier", "get_buf", "rls_buf")
# Other stand-ins for tile data may send a loop anywhere, so their runs are kept short.
_VARIANT_SECONDS = 2.0
_VARIANTS = (1, 2, 3)

Emit = Callable[[Sequence[int]], None]


def record_cpp(request: Request) -> Trace:
    recorder = Recorder(request.kernel.name, request.arch)
    with TemporaryDirectory(prefix="pto-sync-") as name:
        scratch = Path(name).resolve()
        sources = Sources(request, scratch)
        builder = Builder(request, sources, scratch)
        found = {core: entries for core in builder.cores() if (entries := builder.entries(core))}
        if not found:
            # A syntax error may be what hides the entry.
            builder.compile(builder.cores()[-1], [])
            wanted = f" {request.call.strip()}".rstrip()
            raise InputError(
                f"{request.kernel.name}: no entry{wanted} to run for {request.arch}; "
                "name one, with any template arguments, as in --call 'kernel<float>(PTR, PTR)'"
            )
        programs = {core: builder.build(core, entries) for core, entries in found.items()}
        deadline = Deadline(request.time_limit)
        for core, entries in found.items():
            program = _Program(programs[core], core, request, sources, recorder, deadline)
            for number, entry in enumerate(entries):
                elsewhere = any(entry in found[other] for other in found if other != core)
                program.record(number, entry, elsewhere)
        named = {word for word in sources.words if word.isupper() and ops.key_of(word) in ops.OPS}
        if named and recorder.is_idle() and not any(map(builder.has_ops, programs.values())):
            line = sources.first_use(named)
            recorder.gap("not_reached", "this op", recorder.place([line]))
    return recorder.trace()


class _Program:
    def __init__(
        self,
        path: Path,
        core: Core,
        request: Request,
        sources: Sources,
        recorder: Recorder,
        deadline: Deadline,
    ) -> None:
        self.path, self.core, self.request = path, core, request
        self.sources, self.recorder, self.deadline = sources, recorder, deadline
        self._lines: dict[int, list[Line]] = {}

    def record(self, number: int, entry: Entry, elsewhere: bool) -> None:
        for logged, inputs in self._runs(number):
            for _ in self._replay(logged):
                if elsewhere and not self.recorder.belongs_on(self.core):
                    self.recorder.abandon()
                self.recorder.finish(entry.name, self.core, self.request.args | inputs)

    def _runs(self, entry: int) -> Iterator[tuple[Log, dict[str, str]]]:
        """Run an entry; run it for other blocks too if the kernel reads its block index."""
        pending = [Setting(entry, *self.request.block_choices()[0])]
        for setting in pending:
            logged = self._run(setting)
            inputs: dict[str, str] = {}
            more = []
            if "block" in logged.asked:
                index, blocks = logged.launch or (setting.block, setting.blocks)
                inputs |= {"block index": str(index), "blocks": str(blocks)}
                choices = [(1, 0)] * (blocks > 1) if logged.launch else self.request.block_choices()
                more += [setting._replace(block=i, blocks=n) for i, n in choices]
            if "subblock" in logged.asked:
                inputs["subblock"] = str(setting.subblock)
                more.append(setting._replace(subblock=1))
            pending += (each for each in more if each not in pending)
            yield logged, inputs

    def _run(self, setting: Setting) -> Log:
        left = self.deadline.left
        first = log.run(self.path, setting, trace.MAX_INSTRUCTIONS, left)
        if first.data is None:
            return self._ended_well(first)
        seconds = _VARIANT_SECONDS + 3 * (left - self.deadline.left)
        returned = first.ending[0] == "returned"
        limit = len(first.calls) + 10_000 if returned else trace.MAX_INSTRUCTIONS
        # If small stand-in values do not let the kernel finish, large ones will not either.
        for variant in _VARIANTS if returned else _VARIANTS[:1]:
            other = log.run(self.path, setting._replace(variant=variant), limit, seconds)
            if (stack := _divergence(first, other)) is not None:
                place = self._place(stack if self._resolve(stack) else first.data)
                self.recorder.gap("data_branch", "the kernel", place)
                if not returned and other.ending[0] != "returned":
                    self.recorder.note("A run was left out: it needs real data to reach its end.")
                return first if returned else other
        return self._ended_well(first)

    def _ended_well(self, logged: Log) -> Log:
        why, stack = logged.ending
        if why == "returned":
            return logged
        problems = {
            "time": LimitError.of_time(self.request.time_limit),
            "operations": LimitError.of(trace.MAX_INSTRUCTIONS, "operations (tile ops and sync)"),
            "shapes": LimitError.of(trace.MAX_SITES, "distinct instructions"),
            "tiles": LimitError.of(30_000, "tile objects"),
            "buffers": LimitError.of(112, "pointer arguments"),
            "division": "the kernel divides by zero with these arguments",
        }
        crash = "the kernel crashed: a failed assertion, a bad pointer or endless recursion"
        raise self._error(stack, str(problems.get(why, crash)))

    def _error(self, stack: Stack, problem: str) -> InputError:
        if lines := self._resolve(stack):
            file, line, _, text = lines[0]
            return InputError(f"{file}:{line}: {problem}\n    {text.strip()[:160]}")
        return InputError(f"{self.request.kernel.name}: {problem}")

    def _replay(self, logged: Log) -> Iterator[None]:
        """Hand a log to the recorder, pausing at the end of each launch."""
        self._look_up(pc for shape in logged.shapes for pc in shape.stack)
        emitters: dict[int, Emit] = {}
        launches = pending = 0
        for number, words in logged.walk():
            if number < 0:
                launches, pending = launches + 1, 0
                yield
                continue
            pending += 1
            try:
                if number not in emitters:
                    emitters[number] = self._emitter(logged, logged.shapes[number])
                emitters[number](words)
            except InputError as error:
                raise self._error(logged.shapes[number].stack, str(error)) from None
        if pending or not launches:
            yield

    def _emitter(self, logged: Log, shape: Shape) -> Emit:
        recorder, place = self.recorder, self._place(shape.stack)
        if shape.name in _SYNC:
            return self._sync_emitter(shape, place)
        operands = logged.operands_of(shape)
        atomic, unit_flag = bool(shape.flags & log.ATOMIC), bool(shape.flags & log.UNIT_FLAG)
        name = {"tgetval": "GetValue", "tsetval": "SetValue"}.get(shape.name, shape.name)
        plan = recorder.plan(Call(name, place, operands, None, atomic, unit_flag, self.core))
        return lambda words: recorder.op(plan, words, words[len(operands) :])

    def _sync_emitter(self, shape: Shape, place: int) -> Emit:
        recorder, kind = self.recorder, cast("Kind", shape.name)
        first, second = shape.rest
        if kind in ("get_buf", "rls_buf") and second:
            plan = recorder.plan_opaque_sync("unknown_op", f"{kind} with mode {second}", place)
            return lambda _: recorder.op(plan, ())
        pipe, peer = (PIPES[n] if 0 <= n < len(PIPES) else None for n in shape.rest)
        if (pipe is None or peer is None) and (kind, first) != ("barrier", len(PIPES)):
            raise InputError("only a barrier can name PIPE_ALL")
        peer = peer if kind in ("set", "wait") else None
        site = recorder.sync_site(kind, place, pipe, peer, bool(shape.flags & log.WRAPPED))
        return lambda words: recorder.sync(site, words[0])

    def _place(self, stack: Stack) -> int:
        lines = self._resolve(stack)
        return self.recorder.place(lines or [Line(self.request.kernel.name, 0, 0, "")])

    def _resolve(self, stack: Stack) -> list[Line]:
        self._look_up(stack)
        return [line for pc in stack for line in self._lines[pc]]

    def _look_up(self, addresses: Iterable[int]) -> None:
        wanted = sorted(set(addresses) - self._lines.keys())
        if not wanted:
            return
        # A return address lies just past its call.
        feed = "".join(f"{max(pc - 1, 0):#x}\n" for pc in wanted)
        argv = ["addr2line", "-a", "-i", "-e", str(self.path)]
        _, output, errors = run_tool(argv, self.path.parent, COMPILE_SECONDS, feed)
        answers = re.split(r"^0x\w+\n", output, flags=re.MULTILINE)[1:]
        if len(answers) != len(wanted):
            raise InputError(f"addr2line cannot read the compiled kernel: {errors[:500]}")
        for pc, answer in zip(wanted, answers, strict=True):
            self._lines[pc] = [
                Line(shown[0], int(number), 0, shown[1])
                for path, number in re.findall(r"^(.*):(\d+)", answer, re.MULTILINE)
                if (shown := self.sources.line(path, int(number)))
            ]


def _divergence(first: Log, other: Log) -> Stack | None:
    """The first place where two runs with different tile data differ, if any."""
    if first.ending[0] == other.ending[0] == "time":
        return None
    for ours, theirs in zip_longest(first.comparisons, other.comparisons):
        if ours != theirs:
            return cast("Stack", (ours or theirs)[1])
    if first.ending[0] != other.ending[0]:
        return other.ending[1] or first.ending[1] or first.data
    if first.calls == other.calls and first.shapes == other.shapes:
        return None
    for (a, ours), (b, theirs) in zip(first.walk(), other.walk(), strict=False):
        if min(a, b) >= 0 and (first.shapes[a], ours) != (other.shapes[b], theirs):
            return first.shapes[a].stack
    return first.data
