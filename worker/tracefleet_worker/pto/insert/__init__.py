"""Adds sync to a `.pto` kernel, and checks what it wrote."""

from typing import Literal, NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check.outcome import Outcome, check
from tracefleet_worker.pto.insert import buffers, conflicts, edges
from tracefleet_worker.pto.insert.edits import Edits
from tracefleet_worker.pto.insert.events import Events, flags_in
from tracefleet_worker.pto.insert.layout import Layout
from tracefleet_worker.pto.record.ir.module import Module
from tracefleet_worker.pto.record.ir.sweep import record_module
from tracefleet_worker.pto.record.ir.syntax import Source
from tracefleet_worker.pto.record.source import read_source
from tracefleet_worker.pto.request import Request

__all__ = ["Inserted", "insert"]

_RACES = ("raw", "war", "waw")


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
    if any(site.kind != "op" and not site.implicit for site in explored.manifest.sites):
        unchanged = _checked(Edits(module.source), request, name)
        if not _races(unchanged.outcome):
            return unchanged
    layout = Layout(module)
    found = conflicts.find(explored, layout)

    def attempt(rotate: bool, reuse: bool = True) -> Inserted:
        edits, left = Edits(module.source), found
        if style == "bufid":
            left = buffers.write(found, edits, buffers.free_ids(explored))
        Events(layout, edits, flags_in(explored), reuse).write(edges.choose(left, layout, rotate))
        inserted = _checked(edits, request, name)
        # An id is reused only if that cannot raise a flag that is still up.
        if reuse and any(each.kind == "possible_double_set" for each in inserted.outcome.advice):
            return attempt(rotate, reuse=False)
        return inserted

    if style == "events" and any(slots > 1 for slots in found.pairs.values()):
        # Rotating ids assumes that slots are used in turn, so check that on longer loops too.
        hopeful = attempt(rotate=True)
        longer = record_module(Module(Source(name, hopeful.text)), request, "loops")
        if not _races(hopeful.outcome) and not _races(check(longer)):
            return hopeful
    return attempt(rotate=False)


def _checked(edits: Edits, request: Request, name: str) -> Inserted:
    text = edits.text()
    return Inserted(text, len(edits), check(record_module(Module(Source(name, text)), request)))


def _races(outcome: Outcome) -> bool:
    return any(finding.kind in _RACES for finding in outcome.findings)
