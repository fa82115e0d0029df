"""Adds sync to a `.pto` kernel, and checks what it wrote."""

from dataclasses import replace
from typing import Literal, NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check.findings import SyncFinding
from tracefleet_worker.pto.check.outcome import Outcome, check, needless_lines
from tracefleet_worker.pto.insert import buffers, conflicts, edges
from tracefleet_worker.pto.insert.edits import Edits, Order
from tracefleet_worker.pto.insert.events import Events, PipePairs, flags_in
from tracefleet_worker.pto.insert.layout import Layout
from tracefleet_worker.pto.record.ir.module import Module
from tracefleet_worker.pto.record.ir.sweep import record_module
from tracefleet_worker.pto.record.ir.syntax import Source
from tracefleet_worker.pto.record.source import read_source
from tracefleet_worker.pto.request import Request

__all__ = ["Inserted", "insert"]

_RACES = ("raw", "war", "waw")
_CACHE_CAUSES = ("missing_dcci", "missing_dsb", "stale_cache", "shared_cache_line")


class Inserted(NamedTuple):
    text: str
    # The number of statements added.
    added: int
    outcome: Outcome


def insert(request: Request, style: Literal["events", "bufid"], name: str) -> Inserted:
    """`name` is what findings call the new text. Sync that the kernel has already is kept."""
    if not request.is_text:
        raise InputError(
            f"{request.kernel.name}: insert takes a .pto file; C++ can only be checked"
        )
    if style == "bufid" and request.arch != "a5":
        raise InputError("--style bufid needs --arch a5; A2/A3 has no buffer ids")
    module = Module(Source(request.kernel.name, read_source(request.kernel)))
    explored = record_module(module, request, "branches")
    unchanged = _checked(Edits(module.source), request, name)
    synced = any(site.kind != "op" and not site.implicit for site in explored.manifest.sites)
    if synced and not _races(unchanged.outcome):
        return unchanged
    layout = Layout(module)
    found = conflicts.find(explored, layout)

    def attempt(
        rotate: bool, reuse: bool = True, flush: bool = False, fenced: PipePairs = frozenset()
    ) -> Edits:
        edits, left = Edits(module.source), found
        if style == "bufid":
            left = buffers.write(found, edits, buffers.free_ids(explored))
        events = Events(layout, edits, flags_in(explored), reuse)
        events.write(edges.choose(left, layout, rotate), fenced)
        has_own = any(site.cache_op for site in explored.manifest.sites)
        if flush or not has_own:
            _write_cache_ops(found, edits)
        _prune(edits, request, name)
        outcome = _checked(edits, request, name).outcome
        if has_own and not flush and any(each.cause in _CACHE_CAUSES for each in outcome.findings):
            return attempt(rotate, reuse, True, fenced)
        # An id is reused only if that cannot raise a flag that is still up.
        early = _early_sets(outcome, edits)
        if early and reuse:
            return attempt(rotate, False, flush, fenced)
        # A pipe that nothing holds back can overtake its own flag, unless one comes back.
        return attempt(rotate, reuse, flush, fenced | early) if early - fenced else edits

    if style == "events" and any(slots > 1 for slots in found.pairs.values()):
        # Rotating ids assumes that slots are used in turn, so check that on longer loops too.
        hopeful = _checked(attempt(rotate=True), request, name)
        longer = record_module(Module(Source(name, hopeful.text)), request, "loops")
        if not _races(hopeful.outcome) and not _races(check(longer)):
            return hopeful
    return _checked(attempt(rotate=False), request, name)


def _early_sets(outcome: Outcome, edits: Edits) -> PipePairs:
    """The pipes of each added flag that may be set again while it is up."""
    added = set(edits.lines())
    return frozenset(
        (each.pipes[0], each.pipes[1])
        for each in outcome.advice
        if each.kind == "possible_double_set" and each.locations[-1].line in added
    )


def _write_cache_ops(found: conflicts.Conflicts, edits: Edits) -> None:
    dcci = "pto.cmo.cacheinvalid all #pto.address_space<gm>"
    for statement in found.invalidated:
        edits.before(statement, Order.INVALIDATE, dcci)
    for statement in found.flushed:
        edits.after(statement, Order.FLUSH, dcci)
        edits.after(statement, Order.FLUSH, "pto.fence.barrier_all #pto.fence_scope<gm>")


def _prune(edits: Edits, request: Request, name: str) -> None:
    """Take back sync whose order the kernel's own sync, or the library's, gives already."""
    # One pass may leave some that the next finds.
    while needless := _needless(edits, request, name):
        edits.drop(needless)


def _needless(edits: Edits, request: Request, name: str) -> set[int]:
    module, needless = Module(Source(name, edits.text())), set(edits.lines())
    # It must be needless for the given arguments and for the sweep, and on longer loops too.
    for each in (request, replace(request, args={}))[: 1 + bool(request.args)]:
        try:
            needless = needless_lines(record_module(module, each, "loops"), needless)
        except InputError:
            return set()
    return needless


def _checked(edits: Edits, request: Request, name: str) -> Inserted:
    text = edits.text()
    return Inserted(text, len(edits), check(record_module(Module(Source(name, text)), request)))


def _races(outcome: Outcome) -> bool:
    """Whether it has a race that sync within one core could cure."""
    return any(
        (each.kind in _RACES or each.cause in _CACHE_CAUSES)
        and (not each.cores or _is_on_pushed_tile(each))
        for each in outcome.findings
    )


def _is_on_pushed_tile(race: SyncFinding) -> bool:
    pushed = any((each.op or "").startswith("tpush") for each in race.locations)
    local = race.bytes is not None and race.bytes.space != "gm"
    return pushed and local and race.cause == "missing_signal"
