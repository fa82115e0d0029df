"""Advice on speed, and on flags that are safe only with lucky timing."""

from collections import defaultdict

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import (
    Findings,
    SyncFinding,
    flag_name,
    locate_site,
    setting_of,
)
from tracefleet_worker.pto.check.tables import Accesses, Action, Step, Tables
from tracefleet_worker.pto.check.trials import Change, Group, Trials, without
from tracefleet_worker.pto.machine import PIPES, Pipe, capacity
from tracefleet_worker.pto.trace import Site


def advise_on_sync(trials: Trials, findings: Findings) -> None:
    """Find needless sync. Each trial includes earlier advice, so all of it holds together."""
    sites, kept = trials.tables.manifest.sites, Change()
    working = _sites_before_an_op(trials)
    # The widest first: where either of two would do, the cheaper one stays.
    for group in sorted(trials.groups, key=lambda g: (sites[g[0]].pipe is not None, -g[0])):
        site = sites[group[0]]
        # Sync after the last op holds nothing up, and may be there for the next kernel.
        if working.isdisjoint(group):
            continue
        if (lost := trials.losses(without(group), kept)) == set():
            kept |= without(group)
            _needless(trials.tables, group, findings)
        elif lost and site.pipe is None:
            for source, to in sorted(lost, key=lambda pair: (pair[0] != pair[1], pair)):
                step = Step(Action.BARRIER if source == to else Action.EVENT, source, to)
                if trials.losses(change := dict.fromkeys(group, step), kept) == set():
                    kept |= change
                    _too_wide(trials.tables, site, PIPES[source], PIPES[to], findings)
                    break


def _sites_before_an_op(trials: Trials) -> set[int]:
    found: set[int] = set()
    for analysis in trials.analyses:
        last = int(analysis.replayed.order.max(initial=0))
        found.update(analysis.used[analysis.firsts < last].tolist())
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
            locations=[locate_site(tables.manifest, each) for each in sites[:8]],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
        )
        findings.add(group, finding)


def _too_wide(tables: Tables, site: Site, source: Pipe, to: Pipe, findings: Findings) -> None:
    if findings.wants("global_barrier", site.place):
        narrow = f"one flag {source}→{to}" if source != to else f"a barrier on {to} alone"
        finding = SyncFinding(
            kind="global_barrier",
            severity="advice",
            message=f"this barrier stops every pipe, where {narrow} would do",
            fix=f"replace it with set_flag and wait_flag(PIPE_{source}, PIPE_{to}, id)"
            if source != to
            else f"replace it with pipe_barrier(PIPE_{to})",
            locations=[locate_site(tables.manifest, site)],
            pipes=[source, to],
        )
        findings.add(site.place, finding)


def advise_on_early_sets(tables: Tables, analysis: Analysis, findings: Findings) -> None:
    manifest, stream = tables.manifest, analysis.stream
    for number, (lowering, index) in analysis.replayed.early_sets.items():
        site, ident = manifest.sites[number], int(stream.ids[index])
        if site.implicit or not findings.wants("possible_double_set", site.place):
            continue
        wait = manifest.sites[stream.sites[lowering]]
        finding = SyncFinding(
            kind="possible_double_set",
            severity="advice",
            message=f"nothing stops {site.pipe} from setting flag {flag_name(site, ident)} again "
            f"before {site.peer} has consumed the last set",
            fix=f"use another id, or make {site.pipe} wait for {site.peer} in between",
            locations=[locate_site(manifest, each) for each in (wait, site)],
            pipes=[pipe for pipe in (site.pipe, site.peer) if pipe],
            id=ident,
            **setting_of(stream.execution),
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
                **setting_of(analysis.stream.execution),
            )
            findings.add(site.place, finding)
