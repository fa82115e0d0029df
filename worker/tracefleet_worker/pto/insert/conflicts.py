"""Which ops of the source can touch the same bytes, on any path and any trip."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.cells import cover
from tracefleet_worker.pto.check.dependences import Rules
from tracefleet_worker.pto.check.tables import READ, SCALAR, WRITE, Accesses, Budget, Tables, Work
from tracefleet_worker.pto.insert.layout import Layout, Path
from tracefleet_worker.pto.machine import PIPES, Pipe
from tracefleet_worker.pto.record.ir.syntax import Statement
from tracefleet_worker.pto.trace import Trace

MAX_SLOTS = 4
_MAX_PAIRS = 3_000_000


class Op(NamedTuple):
    path: Path
    pipe: Pipe


@dataclass
class Conflicts:
    # (earlier, later) need sync whenever they run in that order. The number is of the slots that
    # they take turns in, or 0 if they meet only in global memory.
    pairs: dict[tuple[Op, Op], int] = field(default_factory=dict)
    # The ops that need sync with one another over the same bytes.
    groups: list[list[Op]] = field(default_factory=list)
    # Scalar stores to bytes that a pipe uses, and scalar accesses to bytes that a pipe writes.
    flushed: dict[Statement, None] = field(default_factory=dict)
    invalidated: dict[Statement, None] = field(default_factory=dict)


def find(trace: Trace, layout: Layout) -> Conflicts:
    tables, manifest = Tables(trace.manifest), trace.manifest
    rules, work, conflicts = Rules(tables), Work(), Conflicts()
    sharers: dict[tuple[tuple[int, bool], ...], None] = {}
    addresses: defaultdict[int, set[int]] = defaultdict(set)
    for stream in trace.streams():
        accesses = tables.accesses(stream.sites, stream.addresses)
        sharers |= dict.fromkeys(_sharers(tables, accesses, work))
        for operand, address in np.unique(np.stack(accesses[1:]), axis=1).T.tolist():
            if len(addresses[operand]) <= MAX_SLOTS:
                addresses[operand].add(address)

    paths = [
        layout.path([manifest.lines[line][1:3] for line in place]) for place in manifest.places
    ]
    ops = [
        Op(paths[manifest.sites[site].place], PIPES[tables.pipe[site]])
        for site in tables.operand_site.tolist()
    ]
    pairs = Budget(_MAX_PAIRS, "pairs of ops that share bytes")
    for group in sharers:
        pairs.spend(len(group) ** 2)
        involved: dict[Op, None] = {}
        for earlier, later in _clashes(tables, rules, group):
            in_gm = tables.memories[tables.operand_memory[earlier]].space == "gm"
            slots = min(len(addresses[earlier]), len(addresses[later]))
            slots = 0 if in_gm else slots if slots <= MAX_SLOTS else 1
            pair = ops[earlier], ops[later]
            conflicts.pairs[pair] = fewer_slots(slots, conflicts.pairs.get(pair, 0))
            involved |= dict.fromkeys(pair)
            cached = tables.cached[tables.operand_site[[earlier, later]]] & in_gm
            if cached[0] and tables.operand_entry[earlier] != SCALAR:
                conflicts.flushed[pair[0].path[-1]] = None
            if cached[1] and tables.operand_mode[earlier] != READ:
                conflicts.invalidated[pair[1].path[-1]] = None
        if involved:
            conflicts.groups.append(list(involved))
    _order_notifies(trace, tables, paths, conflicts)
    _order_popped_tiles(trace, tables, paths, conflicts)
    return conflicts


def _order_notifies(trace: Trace, tables: Tables, paths: list[Path], conflicts: Conflicts) -> None:
    """A signal to another device publishes every store of its core."""
    sites = trace.manifest.sites
    stores = tables.operand_site[tables.operand_in_gm & (tables.operand_mode != READ)]
    for stream in trace.streams() if any(site.notifies for site in sites) else ():
        signals = [sites[n] for n in np.unique(stream.sites).tolist() if sites[n].notifies]
        for signal, number in product(signals, np.intersect1d(stores, stream.sites).tolist()):
            store = Op(paths[sites[number].place], PIPES[tables.pipe[number]])
            if store.pipe != "S":
                conflicts.pairs.setdefault((store, Op(paths[signal.place], "S")), 0)
            elif sites[number].cached:
                conflicts.flushed[store.path[-1]] = None


def _order_popped_tiles(
    trace: Trace, tables: Tables, paths: list[Path], conflicts: Conflicts
) -> None:
    """On A5 a pop and a free are on one pipe, so a use of the tile on another needs flags."""
    sites, regions = trace.manifest.sites, trace.manifest.regions
    for stream in trace.streams() if any(site.channel == "intra" for site in sites) else ():
        ran = {number: sites[number] for number in np.unique(stream.sites).tolist()}
        op = {n: Op(paths[site.place], PIPES[tables.pipe[n]]) for n, site in ran.items()}
        signals = {n: site for n, site in ran.items() if site.channel == "intra"}
        # A pop that loads its tile is an op like any other.
        loads = {site.place for site in ran.values() if site.kind == "op"}
        waits = ((n, site) for n, site in signals.items() if site.place not in loads)
        pops = {site.place: op[n] for n, site in waits if site.name.startswith("tpop")}
        frees = [op[n] for n, site in signals.items() if site.name.startswith("tfree")]
        for number, site in ran.items():
            places = {regions[region].assigned for region, _ in site.operands}
            for place, pop in pops.items():
                if place in places and pop.pipe != op[number].pipe:
                    conflicts.pairs.setdefault((pop, op[number]), 0)
                    for free in frees if op[number].pipe != "S" else ():
                        conflicts.pairs.setdefault((op[number], free), 0)


def fewer_slots(a: int, b: int) -> int:
    return min(a, b) if a and b else a or b


def _sharers(tables: Tables, accesses: Accesses, work: Work) -> list[tuple[tuple[int, bool], ...]]:
    """For each cell: the operands that touch it, and whether each does so more than once."""
    found: dict[tuple[tuple[int, bool], ...], None] = {}
    cells, memories = cover(tables, accesses, work), tables.operand_memory[accesses.operand]
    for memory in cells.totals:
        own = np.flatnonzero(memories == memory)
        Budget(10 * _MAX_PAIRS, "overlaps between operands").spend(int(cells.sizes(own).sum()))
        access, cell = cells.of(own)
        keys = cell.astype(np.int64) << 32 | accesses.operand[own[access]]
        keys, counts = np.unique(keys, return_counts=True)
        members: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)
        for key, again in zip(keys.tolist(), (counts > 1).tolist(), strict=True):
            members[key >> 32].append((key & 0xFFFFFFFF, again))
        found |= dict.fromkeys(map(tuple, members.values()))
    return list(found)


def _clashes(
    tables: Tables, rules: Rules, group: tuple[tuple[int, bool], ...]
) -> list[tuple[int, int]]:
    site, mode = tables.operand_site, tables.operand_mode
    pairs = [
        pair
        for (a, a_again), (b, b_again) in combinations_with_replacement(group, 2)
        if (mode[a] != mode[b] or mode[a] == WRITE) and (site[a] != site[b] or a_again or b_again)
        for pair in ((a, b), (b, a))
    ]
    if not pairs:
        return []
    earlier, later = np.array(pairs, np.int64).T
    # The scalar unit has its value before it issues the next op.
    needed = rules.need_sync(earlier, later) & (tables.operand_entry[earlier] != SCALAR)
    return [pair for pair, need in zip(pairs, needed.tolist(), strict=True) if need]
