"""Findings on the flags and buffer ids within one core, and on the deadlocks that they cause."""

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import (
    Findings,
    SyncFinding,
    flag_name,
    locate_instruction,
    setting_of,
    site_at,
)
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.pairing import NOBODY, Rule
from tracefleet_worker.pto.check.tables import Tables
from tracefleet_worker.pto.machine import BUFFER_IDS, CUBE_PIPES, EVENT_IDS
from tracefleet_worker.pto.trace import Manifest

# Kind, message and fix.
_RULES: dict[Rule, tuple[str, str, str]] = {
    "double_set": (
        "double_set",
        "flag {flag} is set again with no wait since its last set; a flag holds one signal",
        "wait for the flag before setting it again, prime it only once, or use another id",
    ),
    "library_id": (
        "double_set",
        "{op} sets and waits on flag {flag} itself, while the kernel's own use of it is in flight",
        "give the kernel's flag another id, or finish its set and wait before {op}",
    ),
    "self_flag": (
        "deadlock",
        "flag {flag} goes from a pipe to itself, which has hung a device",
        "remove its set and wait; where {pipe} needs order with itself, use "
        "pipe_barrier(PIPE_{pipe})",
    ),
    "early_notify": (
        "raw",
        "{op} may signal another device before {other_op} on {other_pipe} has written its data",
        "add set_flag(PIPE_{other_pipe}, PIPE_S, id) after {other_op} and its wait_flag "
        "before {op}",
    ),
    "missing_dcci": (
        "raw",
        "{op} may signal another device while what {other_op} wrote is still in the data cache",
        "after {other_op}, add dcci on its line, then dsb(DSB_DDR)",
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
# Message and fix.
_UNBALANCED = {
    "leftover_set": (
        "flag {flags}: still set when the kernel returns, so it leaks into the next kernel",
        "drain it: wait once more for {flags} on this path, usually after the loop",
    ),
    "deadlock": (
        "{to} waits for ever for flag {flags}: nothing sets it before its first wait",
        "prime it: set {flags} once before the first wait, usually before the loop",
    ),
}


def report_breaches(manifest: Manifest, analysis: Analysis, findings: Findings) -> None:
    run = analysis.run
    for breach in analysis.pairing.breaches.values():
        indices = [index for index in (breach.other, breach.at) if index is not None]
        if breach.rule == "leftover_set":
            _report_ids(
                "leftover_set", manifest, run, breach.at, breach.ids, findings, breach.count
            )
            continue
        sites = [site_at(manifest, run, index) for index in indices]
        kind, message, fix = _RULES[breach.rule]
        site, ident = sites[-1], int(run.ids[breach.at])
        key = breach.rule, site.pipe, site.peer, *(each.place for each in sites)
        if findings.wants(kind, key, breach.count):
            words = {
                "flag": flag_name(site, ident),
                "id": ident,
                "op": site.name,
                "pipe": site.pipe,
                "other_op": sites[0].name,
                "other_pipe": sites[0].pipe,
            }
            finding = SyncFinding(
                kind=kind,
                severity="fault",
                message=message.format_map(words),
                fix=fix.format_map(words),
                cause=None if breach.rule == kind else breach.rule.removeprefix("buffer_"),
                locations=[locate_instruction(manifest, run, index) for index in indices],
                pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
                id=None if site.kind == "op" else ident,
                count=breach.count,
                **setting_of(run, breach.at),
            )
            findings.add(key, finding)


def _report_ids(
    kind: str,
    manifest: Manifest,
    run: Run,
    index: int,
    ids: set[int],
    findings: Findings,
    count: int = 1,
) -> SyncFinding | None:
    """Add ids to the one finding that a pair of pipes has for a missing prime or drain."""
    site, location = site_at(manifest, run, index), locate_instruction(manifest, run, index)
    key = run.launch.entry, run.cores[run.core_at(index)].kind, site.pipe, site.peer
    if findings.wants(kind, key, count):
        finding = SyncFinding(
            kind=kind,
            severity="fault",
            message="",
            cause="never_set" if kind == "deadlock" else None,
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
            id=int(run.ids[index]),
            count=count,
            **setting_of(run, index),
        )
        findings.add(key, finding)
    if not (kept := findings.get(kind, key)):
        return None
    if not ids <= set(kept.ids) and str(location) not in map(str, kept.locations):
        kept.locations.append(location)
    kept.ids = sorted({*kept.ids, *ids})
    *others, last = map(str, kept.ids)
    flags = f"{flag_name(site)} " + (
        f"ids {', '.join(others)} and {last}" if others else f"id {last}"
    )
    message, fix = _UNBALANCED[kind]
    kept.message, kept.fix = message.format(flags=flags, to=site.peer), fix.format(flags=flags)
    return kept


def report_deadlocks(
    manifest: Manifest, analysis: Analysis, waits: list[int], findings: Findings
) -> None:
    """Report waits within one core that are the cause of a deadlock."""
    run, pairing = analysis.run, analysis.pairing
    for index in waits:
        site, ident = site_at(manifest, run, index), int(run.ids[index])
        other, cause, why, fix = _blockage(manifest, analysis, index)
        if index in pairing.unprimed and not cause.startswith("wrong"):
            _report_primes(manifest, analysis, index, findings)
            continue
        if not findings.wants("deadlock", site.place):
            continue
        waited = f"flag {flag_name(site, ident)}" if site.peer else f"buffer id {ident}"
        finding = SyncFinding(
            kind="deadlock",
            severity="fault",
            message=f"{site.peer or site.pipe} waits for ever for {waited}: {why}",
            fix=fix,
            cause=cause,
            locations=[
                locate_instruction(manifest, run, n) for n in sorted({index, other} - {NOBODY})
            ],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
            id=ident,
            **setting_of(run, index),
        )
        findings.add(site.place, finding)


def _report_primes(manifest: Manifest, analysis: Analysis, stuck: int, findings: Findings) -> None:
    """The replay stops at the first flag that lacks a prime, so name those behind it too."""
    run, pairing = analysis.run, analysis.pairing
    behind = (n for n in pairing.unprimed if n > stuck and run.core_at(n) == run.core_at(stuck))
    for index in (stuck, *behind):
        finding = _report_ids("deadlock", manifest, run, index, {int(run.ids[index])}, findings)
        is_new = finding and index == stuck and len(finding.locations) == finding.count == 1
        if finding and is_new and (partner := pairing.partner[index]) != NOBODY:
            finding.cause = "circular_wait"
            finding.locations.append(locate_instruction(manifest, run, partner))


def _blockage(manifest: Manifest, analysis: Analysis, wait: int) -> tuple[int, str, str, str]:
    """The other instruction to show, the cause, the reason in words, and the fix."""
    run, site = analysis.run, site_at(manifest, analysis.run, wait)
    if (partner := analysis.pairing.partner[wait]) != NOBODY:
        why = "its set comes later, and cannot run until this wait has passed"
        fix = "set the flag before the wait; in a loop, prime it before the first trip"
        return partner, "circular_wait", why, fix
    breaches = analysis.pairing.breaches.values()
    leftovers = (
        breach.at
        for breach in breaches
        if breach.rule == "leftover_set" and run.core_at(breach.at) == run.core_at(wait)
    )
    for index in sorted(leftovers, key=lambda at: abs(at - wait)):
        spare = site_at(manifest, run, index)
        same_pair = (spare.pipe, spare.peer) == (site.pipe, site.peer)
        related = {spare.pipe, spare.peer} & {site.pipe, site.peer}
        if same_pair or (related and run.ids[index] == run.ids[wait]):
            other = flag_name(spare, int(run.ids[index]))
            why = f"it is never set, while {other} is never awaited"
            fix = "give the set and its wait the same source, destination and id"
            return index, "wrong_id" if same_pair else "wrong_pair", why, fix
    why = "this path has fewer sets of it than waits"
    return NOBODY, "never_set", why, "set the flag on every path that waits, or prime it"


def report_hanging_barriers(tables: Tables, analysis: Analysis, findings: Findings) -> None:
    run, sites = analysis.run, tables.manifest.sites
    for core in run.cores:
        own = (core.start <= analysis.firsts) & (analysis.firsts < core.end)
        used = dict(zip(analysis.firsts[own].tolist(), analysis.used[own].tolist(), strict=True))
        pipes = {sites[number].pipe for number in used.values() if sites[number].kind == "op"}
        kind = core.execution.core
        if kind == "cube" or (kind == "any" and ("V" not in pipes or pipes & CUBE_PIPES)):
            continue
        for index, site in ((index, sites[number]) for index, number in used.items()):
            hangs = (site.kind, site.pipe, site.implicit) == ("barrier", "FIX", False)
            if hangs and findings.wants("deadlock", site.place):
                finding = SyncFinding(
                    kind="deadlock",
                    severity="fault",
                    message="a barrier on FIX hangs a vector core, which has no such pipe",
                    fix="remove it, or keep it to the cube core",
                    cause="missing_pipe",
                    locations=[locate_instruction(tables.manifest, run, index)],
                    pipes=["FIX"],
                    **setting_of(run, index),
                )
                findings.add(site.place, finding)
