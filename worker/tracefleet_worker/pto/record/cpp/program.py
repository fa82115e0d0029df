"""Runs a built kernel in one seat, and hands its log to the recorder."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import cast

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.machine import CACHE_LINE, PIPES, Core, LaunchKind
from tracefleet_worker.pto.record import cross_core
from tracefleet_worker.pto.record.cpp import log
from tracefleet_worker.pto.record.cpp.build import COMPILE_SECONDS, run_tool
from tracefleet_worker.pto.record.cpp.log import Log, Setting, Shape, Stack
from tracefleet_worker.pto.record.cpp.sources import Sources
from tracefleet_worker.pto.record.cross_core import Doubt, Sync
from tracefleet_worker.pto.record.launches import Seat
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile
from tracefleet_worker.pto.record.plans import Call, Plan
from tracefleet_worker.pto.record.recorder import Recorder
from tracefleet_worker.pto.request import LimitError, Request
from tracefleet_worker.pto.trace import Channel, Kind, Line

_SYNC = ("set", "wait", "barrier", "get_buf", "rls_buf")
_CROSS_CORE = (
    *("ffts_cross_core_sync", "wait_flag_dev", "set_intra_block", "wait_intra_block"),
    *("SYNCALL", "TPipe"),
)
# In the order of SyncCoreType.
_SYNC_CORES: tuple[LaunchKind, ...] = ("vector", "cube", "mixed")
# The name to show, and the role of every operand if the table of ops does not give it.
_RENAMED = {
    "tgetval": ("GetValue", ""),
    "tsetval": ("SetValue", ""),
    "vector_loads": ("vector_scope", "r"),
    "vector_stores": ("vector_scope", "w"),
}
_DOUBTS = {
    "TPipe.manual": "has its credits handled by hand on A5, where the library's source grants "
    "more of them than there are slots",
    "st_dev.ffts": "stores to the FFTS base address, which seems to signal and is not documented",
}
# Other stand-ins for tile data may send a loop anywhere, so their runs are kept short.
_VARIANT_SECONDS = 2.0
_VARIANTS = (1, 2, 3)

Emit = Callable[[Sequence[int]], None]


class Program:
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

    def run(self, setting: Setting) -> Log:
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
                self.recorder.tables.gap("data_branch", "the kernel", place)
                if not returned and other.ending[0] != "returned":
                    self.recorder.note("A run was left out: it needs real data to reach its end.")
                return replace(first if returned else other, diverges=True)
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

    def replay(self, logged: Log, seat: Seat) -> Iterator[None]:
        """Hand a log to the recorder, pausing at the end of each launch."""
        stacks = [each.stack for each in logged.shapes] + [s for _, s in logged.tiles.values()]
        self._look_up(pc for stack in stacks for pc in stack)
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
                    emitters[number] = self._emitter(logged, logged.shapes[number], seat)
                emitters[number](words)
            except InputError as error:
                raise self._error(logged.shapes[number].stack, str(error)) from None
        if pending or not launches:
            yield

    def _emitter(self, logged: Log, shape: Shape, seat: Seat) -> Emit:
        recorder, place = self.recorder, self._place(shape.stack)
        if shape.name in _SYNC:
            return self._sync_emitter(shape, place)
        if shape.name in _CROSS_CORE:
            plan_for = cache(lambda ident: self._cross_core(shape, place, ident))
            return lambda words: recorder.op(plan_for(words[0]))
        operands = tuple(self._named(operand, logged) for operand in logged.operands_of(shape))
        if shape.name in ("dcci", "dsb"):
            return self._cache_emitter(shape.name, place, operands)
        if shape.name == "TPipe.reuse":
            recorder.tables.gap("cross_core", "TPipe", place, cross_core.SPARE_CREDITS)
            return lambda _: None
        if shape.name in _DOUBTS:
            name = shape.name.partition(".")[0]
            plan = recorder.plan.opaque_sync("cross_core", name, place, _DOUBTS[shape.name])
            return lambda _: recorder.op(plan)
        name, role = _RENAMED.get(shape.name, (shape.name, ""))
        core = seat.core if self.core != "any" or name == "TPUSH" else "any"
        call = Call(name, place, operands, None, shape.options, core, role * len(operands))
        plan = recorder.plan.call(call)
        return lambda words: recorder.op(plan, words, words[len(operands) :])

    def _named(self, operand: Operand, logged: Log) -> Operand:
        if not isinstance(operand, Tile) or operand.identity not in logged.tiles:
            return operand
        name, stack = logged.tiles[operand.identity]
        return operand._replace(name=name, assigned=self._place(stack))

    def _cache_emitter(self, name: str, place: int, operands: Sequence[Operand]) -> Emit:
        recorder, line = self.recorder, next(iter(operands), None)
        if not isinstance(line, Tensor):
            site = recorder.plan.cache_site(name, place, "all" if name == "dcci" else "sync")
            return lambda _: recorder.sync(site)
        site = recorder.plan.cache_site(name, place, "line", line.buffer)
        return lambda words: recorder.sync(site, words[0] // CACHE_LINE)

    def _cross_core(self, shape: Shape, place: int, ident: int) -> Plan:
        name, (first, second), arch = shape.name, shape.rest, self.request.arch
        pipe = PIPES[first] if 0 <= first < len(PIPES) else None
        steps: list[Sync] | Doubt
        if name == "ffts_cross_core_sync":
            steps = cross_core.ffts_signal(pipe, second >> 4, ident, second & 0xF)
        elif name == "SYNCALL" and ident < 0:
            steps = cross_core.sync_all(_SYNC_CORES[first], arch, bool(second))
        elif name == "SYNCALL":
            steps = cross_core.soft_sync_all(_SYNC_CORES[first], ident, bool(second))
        elif name == "TPipe":
            step, direction, split = cross_core.QUEUE_STEPS[first & 3], first >> 2 & 7, first >> 5
            name = f"TPipe.{step}"
            steps = cross_core.queue_step(step, direction, ident, bool(split), arch, bool(second))
        else:
            channel: Channel = "ffts" if name == "wait_flag_dev" else "intra"
            steps = [Sync("await" if name.startswith("wait") else "signal", channel, pipe, ident)]
        return self.recorder.plan.cross_core(name, place, steps)

    def _sync_emitter(self, shape: Shape, place: int) -> Emit:
        recorder, kind = self.recorder, cast("Kind", shape.name)
        first, second = shape.rest
        if kind in ("get_buf", "rls_buf") and second:
            plan = recorder.plan.opaque_sync("unknown_op", f"{kind} with mode {second}", place)
            return lambda _: recorder.op(plan)
        pipe, peer = (PIPES[n] if 0 <= n < len(PIPES) else None for n in shape.rest)
        if (pipe is None or peer is None) and (kind, first) != ("barrier", len(PIPES)):
            raise InputError("only a barrier can name PIPE_ALL")
        peer = peer if kind in ("set", "wait") else None
        site = recorder.sync_site(kind, place, pipe, peer, "wrapped" in shape.options)
        return lambda words: recorder.sync(site, words[0])

    def _place(self, stack: Stack) -> int:
        lines = self._resolve(stack)
        return self.recorder.tables.place(lines or [Line(self.request.kernel.name, 0, 0, "")])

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
