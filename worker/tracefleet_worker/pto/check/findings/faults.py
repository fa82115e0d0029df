"""Findings on flags, buffer ids, deadlocks and capacity, and on what was not modelled."""

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.cells import batches
from tracefleet_worker.pto.check.findings import (
    Bytes,
    Findings,
    SyncFinding,
    flag_name,
    locate,
    locate_site,
    setting_of,
)
from tracefleet_worker.pto.check.pairing import NOBODY, Rule
from tracefleet_worker.pto.check.tables import Accesses, Tables
from tracefleet_worker.pto.machine import BUFFER_IDS, CUBE_PIPES, EVENT_IDS, capacity
from tracefleet_worker.pto.trace import GapKind, Manifest, Site, Stream

# Kind, message and fix.
_RULES: dict[Rule, tuple[str, str, str]] = {
    "double_set": (
        "double_set",
        "flag {flag} is set again with no wait since its last set; a flag holds one signal",
        "wait for the flag before setting it again, prime it only once, or use another id",
    ),
    "leftover_set": (
        "leftover_set",
        "flag {flag} is still set when the kernel returns, and leaks into the next kernel",
        "drain it: wait for {flag} once more on this path, usually after the loop",
    ),
    "out_of_range": (
        "event_id",
        f"flag {{flag}} is out of range: ids run from 0 to {EVENT_IDS - 1}",
        "reuse an id whose wait has passed",
    ),
    "wrapped": (
        "event_id",
        f"two Events in flight share flag {{flag}}: a pipe pair's ids wrap after {EVENT_IDS}",
        "reuse an Event instead of constructing another, or fix ids with Event<A, B, false, ID>",
    ),
    "no_buffer_ids": (
        "buffer_id",
        "{op} is used on A2/A3, which has no buffer ids",
        "use set_flag and wait_flag, or check for a5",
    ),
    "buffer_out_of_range": (
        "buffer_id",
        f"buffer id {{id}} is out of range: ids run from 0 to {BUFFER_IDS - 1}",
        "share an id between buffers",
    ),
    "double_get": (
        "buffer_id",
        "buffer id {id} is taken again before it was released",
        "add rls_buf for id {id} between the two",
    ),
    "release_without_get": (
        "buffer_id",
        "buffer id {id} is released while nobody holds it",
        "add get_buf on {pipe} before the op, or remove the release",
    ),
    "release_on_other_pipe": (
        "buffer_id",
        "buffer id {id} is released on {pipe}, and was taken on another pipe",
        "take and release an id on the same pipe",
    ),
    "never_released": (
        "buffer_id",
        "buffer id {id} is still held when the kernel returns",
        "add rls_buf on {pipe} after its last op on the buffer",
    ),
}
_GAPS: dict[GapKind, tuple[str, str]] = {
    "unknown_op": (
        "{name} is not an op that the checker knows, so its pipe and bytes were not checked",
        "check its spelling, or review the sync around it by hand",
    ),
    "cross_core": (
        "{name} syncs with another core, which is not modelled",
        "review the hand-over by hand; the code between such points was checked",
    ),
    "data_branch": (
        "{name} takes a branch, an address or an id from tile data, so not every path was checked",
        "pass the value as a scalar argument, and check the kernel with each value that matters",
    ),
    "unit_flag": (
        "{name} uses a unit flag, which orders M and FIX in a way that is not modelled",
        "review the accumulator's hand-over by hand",
    ),
    "not_reached": (
        "{name} never ran, and neither did any other, so nothing was checked",
        "look at the guards around it, and at --arch, --call, --arg and -D",
    ),
}


def report_gaps(manifest: Manifest, findings: Findings) -> None:
    for gap in manifest.gaps:
        key = manifest.places[gap.place][0], gap.name
        if findings.wants(gap.kind, key):
            message, fix = _GAPS[gap.kind]
            finding = SyncFinding(
                kind=gap.kind,
                severity="incomplete",
                message=message.format(name=gap.name),
                fix=fix,
                locations=[locate(manifest, gap.place, gap.name)],
            )
            findings.add(key, finding)


def _site(manifest: Manifest, stream: Stream, index: int) -> Site:
    return manifest.sites[int(stream.sites[index])]


def report_breaches(manifest: Manifest, analysis: Analysis, findings: Findings) -> None:
    stream = analysis.stream
    for breach in analysis.pairing.breaches.values():
        indices = [index for index in (breach.other, breach.at) if index is not None]
        sites = [_site(manifest, stream, index) for index in indices]
        kind, message, fix = _RULES[breach.rule]
        site, ident = sites[-1], int(stream.ids[breach.at])
        key = breach.rule, site.pipe, site.peer, *(each.place for each in sites)
        if findings.wants(kind, key, breach.count):
            words = {
                "flag": flag_name(site, ident),
                "id": ident,
                "op": site.name,
                "pipe": site.pipe,
            }
            finding = SyncFinding(
                kind=kind,
                severity="fault",
                message=message.format_map(words),
                fix=fix.format_map(words),
                cause=None if breach.rule == kind else breach.rule.removeprefix("buffer_"),
                locations=[locate_site(manifest, each) for each in sites],
                pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
                id=ident,
                count=breach.count,
                **setting_of(stream.execution),
            )
            findings.add(key, finding)


def report_deadlocks(manifest: Manifest, analysis: Analysis, findings: Findings) -> None:
    """Report each wait that is never set; if there is none, the waits block one another."""
    stream, stuck = analysis.stream, analysis.replayed.stuck
    unset = [index for index in stuck if analysis.pairing.partner[index] == NOBODY]
    for index in unset or stuck[:1]:
        site, ident = _site(manifest, stream, index), int(stream.ids[index])
        if not findings.wants("deadlock", site.place):
            continue
        other, cause, why, fix = _blockage(manifest, analysis, index)
        sites = [_site(manifest, stream, each) for each in sorted({index, other} - {NOBODY})]
        waited = f"flag {flag_name(site, ident)}" if site.peer else f"buffer id {ident}"
        finding = SyncFinding(
            kind="deadlock",
            severity="fault",
            message=f"{site.peer or site.pipe} waits for ever for {waited}: {why}",
            fix=fix,
            cause=cause,
            locations=[locate_site(manifest, each) for each in sites],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
            id=ident,
            **setting_of(stream.execution),
        )
        findings.add(site.place, finding)


def _blockage(manifest: Manifest, analysis: Analysis, wait: int) -> tuple[int, str, str, str]:
    """The other instruction to show, the cause, the reason in words, and the fix."""
    stream, site = analysis.stream, _site(manifest, analysis.stream, wait)
    if (partner := analysis.pairing.partner[wait]) != NOBODY:
        why = "its set comes later, and cannot run until this wait has passed"
        fix = "set the flag before the wait; in a loop, prime it before the first trip"
        return partner, "circular_wait", why, fix
    breaches = analysis.pairing.breaches.values()
    leftovers = (breach.at for breach in breaches if breach.rule == "leftover_set")
    for index in sorted(leftovers, key=lambda at: abs(at - wait)):
        spare = _site(manifest, stream, index)
        same_pair = (spare.pipe, spare.peer) == (site.pipe, site.peer)
        related = {spare.pipe, spare.peer} & {site.pipe, site.peer}
        if same_pair or (related and stream.ids[index] == stream.ids[wait]):
            other = flag_name(spare, int(stream.ids[index]))
            why = f"it is never set, while {other} is never awaited"
            fix = "give the set and its wait the same source, destination and id"
            return index, "wrong_id" if same_pair else "wrong_pair", why, fix
    why = "this path has fewer sets of it than waits"
    return NOBODY, "never_set", why, "set the flag on every path that waits, or prime it"


def report_hanging_barriers(tables: Tables, analysis: Analysis, findings: Findings) -> None:
    stream, used = analysis.stream, [tables.manifest.sites[n] for n in analysis.used.tolist()]
    pipes = {site.pipe for site in used if site.kind == "op"}
    core = stream.execution.core
    if core == "cube" or (core == "any" and ("V" not in pipes or pipes & CUBE_PIPES)):
        return
    for site in used:
        if (site.kind, site.pipe) == ("barrier", "FIX") and findings.wants("deadlock", site.place):
            finding = SyncFinding(
                kind="deadlock",
                severity="fault",
                message="a barrier on FIX hangs a vector core, which has no such pipe",
                fix="remove it, or keep it to the cube core",
                cause="missing_pipe",
                locations=[locate_site(tables.manifest, site)],
                pipes=["FIX"],
                **setting_of(stream.execution),
            )
            findings.add(site.place, finding)


def report_capacity(tables: Tables, stream: Stream, accesses: Accesses, findings: Findings) -> None:
    manifest = tables.manifest
    sizes = [capacity(manifest.arch, memory.space) or 0 for memory in tables.memories]
    size = np.array(sizes, np.int64)[tables.operand_memory]
    placed = np.array([memory.placed for memory in tables.memories], np.bool_)[
        tables.operand_memory
    ]
    # The highest address at which each operand of the source still fits.
    highest = size - tables.region_extent[tables.operand_region]
    bounded = (size > 0) & (placed | (highest < 0))
    firsts: dict[int, int] = {}
    for part in batches(len(accesses.operand)):
        operands, addresses = accesses.operand[part], accesses.address[part]
        outside = bounded[operands] & ((addresses < 0) | (addresses > highest[operands]))
        new, where = np.unique(operands[outside], return_index=True)
        firsts = dict(zip(new.tolist(), addresses[outside][where].tolist(), strict=True)) | firsts
    for operand, address in sorted(firsts.items()):
        region = manifest.regions[tables.operand_region[operand]]
        site = manifest.sites[tables.operand_site[operand]]
        start = address if region.placed else 0
        span = Bytes(space=region.space, start=start, end=start + region.extent)
        # How much of a scratch tile the library uses is not known.
        scratch = tables.operand_is_scratch[operand]
        kind = "scratch_capacity" if scratch else "capacity"
        if findings.wants(kind, key := (stream.execution.entry, region.space, region.tile)):
            finding = SyncFinding(
                kind=kind,
                severity="advice" if scratch else "fault",
                message=f"{site.name} {'may touch' if scratch else 'touches'} {span}, and "
                f"{region.space} has {size[operand] // 1024} KiB on {manifest.arch}",
                fix="move the tile or make it smaller",
                locations=[locate_site(manifest, site)],
                pipes=[site.pipe] if site.pipe else [],
                bytes=span,
                **setting_of(stream.execution),
            )
            findings.add(key, finding)
