"""Advice on speed, and on flags that are safe only with lucky timing."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.cells import batches, sorted_set
from tracefleet_worker.pto.check.findings import (
    Findings,
    SyncFinding,
    flag_name,
    locate_site,
    setting_of,
)
from tracefleet_worker.pto.check.tables import Accesses, Action, Step, Tables
from tracefleet_worker.pto.check.trials import Change, Group, Trials, without
from tracefleet_worker.pto.machine import EVENT_IDS, PIPES, Arch, Pipe, capacity
from tracefleet_worker.pto.trace import Site

_MAX_LINES = 100


def advise_on_sync(trials: Trials, findings: Findings) -> None:
    """Find needless sync. Each trial includes earlier advice, so all of it holds together."""
    tables, taken = trials.tables, _flags_in_use(trials)
    for group, step in needless_sync(trials, narrow=True).items():
        site = tables.manifest.sites[group[0]]
        if step.action == Action.SKIP:
            _needless(tables, group, findings)
            continue
        source, to = PIPES[step.pipe], PIPES[step.other]
        free = [n for n in range(1, EVENT_IDS) if (source, to, n) not in taken]
        if source == to or free:
            taken.add((source, to, min(free, default=0)))
            _too_wide(tables, site, source, to, min(free, default=0), findings)


def needless_sync(
    trials: Trials, narrow: bool, added: Callable[[Site], bool] | None = None
) -> dict[Group, Step]:
    """Sync that can go, or with `narrow` be made narrower; none where the model is unsure.

    With `added`, only sync that `insert` wrote is tried. The model alone asked for that, so it
    can go even where the author's own would be left alone.
    """
    manifest, found = trials.tables.manifest, dict[Group, Step]()
    if manifest.partial or any(each.uses_cache for each in trials.analyses):
        return found
    sites, working, kept = manifest.sites, _sites_before_an_op(trials), Change()
    # The widest first: where either of two would do, the cheaper one stays.
    groups = sorted(trials.groups, key=lambda g: (sites[g[0]].pipe is not None, -g[0]))
    # Sync after the last op holds nothing up, and may be there for the next kernel.
    groups = [g for g in groups if not working.isdisjoint(g)]
    groups = [g for g in groups if len({sites[n].place for n in g}) <= _MAX_LINES // 2]
    wanted = added or (lambda site: _is_understood(site, manifest.arch))
    groups = [g for g in groups if all(wanted(sites[n]) for n in g)]
    # One change can make way for another: a flag may only keep a second from being set twice.
    while groups:
        before, undecided = len(found), []
        for group in groups:
            step, lost = Step(Action.SKIP), trials.losses(without(group), kept)
            if lost and narrow and sites[group[0]].pipe is None:
                pairs = sorted(lost, key=lambda pair: (pair[0] != pair[1], pair))
                steps = (Step(Action.BARRIER if a == b else Action.EVENT, a, b) for a, b in pairs)
                step = next(
                    (s for s in steps if trials.losses(dict.fromkeys(group, s), kept) == set()),
                    step,
                )
            if lost == set() or step.action != Action.SKIP:
                found[group] = step
                kept |= dict.fromkeys(group, step)
            elif lost is None or (narrow and sites[group[0]].pipe is None):
                undecided.append(group)
        groups = undecided if len(found) > before else []
    return found


def _is_understood(site: Site, arch: Arch) -> bool:
    """Sources disagree on when S has finished, and on the order within M and within V on A5."""
    if site.kind == "barrier":
        return site.pipe not in ("S", "M") and (site.pipe, arch) != ("V", "a5")
    return site.pipe != "S"


def _sites_before_an_op(trials: Trials) -> set[int]:
    """Those that come before an op of their core, or before a signal that may publish one."""
    found: set[int] = set()
    works = np.isin(trials.tables.action, (Action.OP, Action.SEND))
    for analysis in trials.analyses:
        for core in analysis.run.cores:
            backwards = works[analysis.run.sites[core.start : core.end]][::-1]
            last = core.end - 1 - int(backwards.argmax()) if backwards.any() else 0
            found.update(
                analysis.used[(core.start <= analysis.firsts) & (analysis.firsts < last)].tolist()
            )
    return found


def _flags_in_use(trials: Trials) -> set[tuple[Pipe | None, Pipe | None, int]]:
    sites, found = trials.tables.manifest.sites, set()
    for analysis in trials.analyses:
        for part in batches(len(analysis.run.sites)):
            ids = analysis.run.ids[part].astype(np.int64) % EVENT_IDS
            for key in sorted_set(
                analysis.run.sites[part].astype(np.int64) * EVENT_IDS + ids
            ).tolist():
                site = sites[key // EVENT_IDS]
                found.add((site.pipe, site.peer, key % EVENT_IDS))
    return found


def _needless(tables: Tables, group: Group, findings: Findings) -> None:
    sites = list({(s.place, s.kind): s for s in (tables.manifest.sites[n] for n in group)}.values())
    site = sites[0]
    barrier = site.kind == "barrier"
    kind = "redundant_barrier" if barrier else "redundant_wait"
    what = f"the barrier on {site.pipe or 'all pipes'}" if barrier else f"flag {flag_name(site)}"
    if findings.wants(kind, group):
        finding = SyncFinding(
            kind=kind,
            severity="advice",
            message=f"{what} orders nothing that needs it, on the inputs that were tried",
            fix="remove it" if barrier else "remove its sets and waits together",
            locations=[locate_site(tables.manifest, each) for each in sites[:_MAX_LINES]],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
        )
        findings.add(group, finding)


def _too_wide(
    tables: Tables, site: Site, source: Pipe, to: Pipe, ident: int, findings: Findings
) -> None:
    if findings.wants("global_barrier", site.place):
        narrow = f"one flag {source}→{to}" if source != to else f"a barrier on {to} alone"
        finding = SyncFinding(
            kind="global_barrier",
            severity="advice",
            message=f"this barrier stops every pipe, where {narrow} would do",
            fix=f"replace it with set_flag and wait_flag(PIPE_{source}, PIPE_{to}, EVENT_ID{ident})"
            if source != to
            else f"replace it with pipe_barrier(PIPE_{to})",
            locations=[locate_site(tables.manifest, site)],
            pipes=[source, to],
            id=None if source == to else ident,
        )
        findings.add(site.place, finding)


def advise_on_early_sets(tables: Tables, analysis: Analysis, findings: Findings) -> None:
    manifest, run = tables.manifest, analysis.run
    for number, (lowering, index) in analysis.replayed.early_sets.items():
        site, ident = manifest.sites[number], int(run.ids[index])
        if site.implicit or not findings.wants("possible_double_set", site.place):
            continue
        wait = manifest.sites[run.sites[lowering]]
        finding = SyncFinding(
            kind="possible_double_set",
            severity="advice",
            message=f"nothing stops {site.pipe} from setting flag {flag_name(site, ident)} again "
            f"before {site.peer} has consumed the last set",
            fix=f"use another id, or make {site.pipe} wait for {site.peer} in between",
            locations=[locate_site(manifest, each) for each in (wait, site)],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
            id=ident,
            **setting_of(run, index),
        )
        findings.add(site.place, finding)


def advise_on_buffering(
    tables: Tables, analysis: Analysis, accesses: Accesses, findings: Findings
) -> None:
    """Find loads that fill the same bytes on every trip of a loop."""
    manifest = tables.manifest
    loads = np.isin(tables.operand_pipe, (PIPES.index("MTE2"), PIPES.index("MTE1")))
    loads &= (tables.counts == 2)[tables.operand_site]
    loads &= tables.first_operand[tables.operand_site] == np.arange(len(loads))
    chosen = loads[accesses.operand]
    operand, address = accesses.operand[chosen], accesses.address[chosen]
    low, high = np.full(len(loads), 1 << 62), np.full(len(loads), -(1 << 62))
    np.minimum.at(low, operand, address)
    np.maximum.at(high, operand, address)
    counts = np.bincount(operand, minlength=len(loads))
    routes = defaultdict(list)
    for each in np.flatnonzero(counts).tolist():
        routes[tables.operand_memory[each], tables.operand_memory[each + 1]].append(each)
    pipe = tables.operand_pipe
    stalled = {later for earlier, later in analysis.edges if pipe[earlier] != pipe[later]}
    for route in routes.values():
        busiest = max(route, key=lambda each: counts[each])
        if counts[busiest] < 2 or busiest not in stalled or low[route].min() < high[route].max():
            continue
        site = manifest.sites[tables.operand_site[busiest]]
        region = manifest.regions[tables.operand_region[busiest]]
        fits = 2 * region.extent <= (capacity(manifest.arch, region.space) or 0)
        if findings.wants("single_buffer", site.place, 0):
            finding = SyncFinding(
                kind="single_buffer",
                severity="advice",
                message=f"this loop lacks double buffering: {site.name} fills the same "
                f"{region.extent:,} bytes of {region.space} on every trip, so {site.pipe} idles "
                "until the last trip's tile has been used",
                fix=("" if fits else "halve the tile, then ")
                + "alternate between two slots, each with its own event ids",
                locations=[locate_site(manifest, site)],
                pipes=[site.pipe] if site.pipe else [],
                **setting_of(
                    analysis.run, int(accesses.instruction[np.argmax(accesses.operand == busiest)])
                ),
            )
            findings.add(site.place, finding)
