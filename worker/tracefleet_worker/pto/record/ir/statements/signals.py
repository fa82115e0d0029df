"""Statements that signal other cores or wait for them, and SYNCALL."""

from collections.abc import Callable
from functools import cache

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import LaunchKind
from tracefleet_worker.pto.record import cross_core
from tracefleet_worker.pto.record.cross_core import Doubt, Sync
from tracefleet_worker.pto.record.ir.scope import Scope, Step
from tracefleet_worker.pto.record.ir.statements.instructions import pipe_named
from tracefleet_worker.pto.record.ir.syntax import Statement, split, words
from tracefleet_worker.pto.record.ir.values import Ref

_SYNC_CORES: dict[str, LaunchKind] = {"aiv_only": "vector", "aic_only": "cube", "mix": "mixed"}
_VERSIONS = Doubt("is an intra-block flag on A5 in one version of ptoas and FFTS in another")
_FLAGS = [f"pto.{verb}_{reach}_block" for verb in ("set", "wait") for reach in ("cross", "intra")]


def _flag(statement: Statement, scope: Scope) -> Step:
    machine, name, place = scope.machine, statement.op[4:], scope.place(statement)
    arguments = [part[0] for part in split(statement.group("[") or statement.items)]
    if len(arguments) < 2:
        raise InputError(f"{statement.op} takes a pipe and an id")
    pipe, slot = pipe_named(str(arguments[0])), scope.slot(arguments[1])
    mode = statement.number("ffts_mode", 0 if "cross_block" in name else 2)
    on_a5, on_data = machine.recorder.arch == "a5", scope.on_data(statement)

    def steps(ident: int) -> list[Sync] | Doubt:
        if "intra" in name:
            return [Sync("await" if "wait" in name else "signal", "intra", pipe, ident)]
        if on_a5 and name.startswith("sync.") and "ffts_mode" not in machine.source.text:
            return _VERSIONS
        if "wait" in name:
            return [Sync("await", "ffts", pipe if on_a5 else "S", ident)]
        return cross_core.ffts_signal(pipe, mode, ident)

    plan = cache(lambda ident: machine.recorder.plan.cross_core(name, place, steps(ident)))

    def step() -> None:
        if machine.frame[slot] is None:
            on_data()
        machine.recorder.op(plan(machine.frame[slot] or 0))

    return step


def _sync_all(statement: Statement, scope: Scope) -> Step:
    machine, place, slots = scope.machine, scope.place(statement), scope.operands(statement)
    text, on_data = " ".join(words(statement.items)), scope.on_data(statement)
    cores: LaunchKind = next(
        (kind for word, kind in _SYNC_CORES.items() if f"<{word}>" in text), "vector"
    )

    def step() -> None:
        numbers = [
            machine.frame[slot] for slot in slots if not isinstance(machine.frame[slot], Ref)
        ]
        if None in numbers:
            on_data()
        if "<soft>" in text:
            steps = cross_core.soft_sync_all(cores, [0, *numbers][-1] or 0, machine.on_cube())
        else:
            steps = cross_core.sync_all(cores, machine.recorder.arch, machine.on_cube())
        machine.recorder.op(machine.recorder.plan.cross_core("syncall", place, steps))

    return step


TRANSLATORS: dict[str, Callable[[Statement, Scope], Step]] = {
    **dict.fromkeys([*_FLAGS, "pto.sync.set", "pto.sync.wait"], _flag),
    "pto.syncall": _sync_all,
}
