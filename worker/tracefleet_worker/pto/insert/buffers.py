"""A5's style: ops that share bytes take and release one buffer id, so they run in program order."""

from collections import defaultdict

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.insert.conflicts import Conflicts, Op
from tracefleet_worker.pto.insert.edits import Edits, Order
from tracefleet_worker.pto.machine import BUFFER_IDS, Pipe
from tracefleet_worker.pto.record.ir.syntax import Statement
from tracefleet_worker.pto.trace import Trace

# No op type names the scalar unit, so its conflicts are left to flags.
_OP_TYPES: dict[Pipe, str] = {
    "MTE2": "TLOAD",
    "MTE1": "TMOV_M2L",
    "M": "TMATMUL",
    "FIX": "TSTORE_ACC",
    "V": "TVEC",
    "MTE3": "TSTORE_VEC",
}


def free_ids(trace: Trace) -> list[int]:
    sites = [n for n, site in enumerate(trace.manifest.sites) if site.kind.endswith("_buf")]
    used = trace.ids[np.isin(trace.sites, sites)]
    if free := sorted(set(range(BUFFER_IDS)) - set(used.tolist())):
        return free
    raise InputError("the kernel's own sync leaves no buffer id")


def write(conflicts: Conflicts, edits: Edits, ids: list[int]) -> Conflicts:
    """Wrap ops in get_buf and rls_buf; return the conflicts that those cannot order."""
    pipes: defaultdict[Statement, set[Pipe]] = defaultdict(set)
    for op in {op for pair in conflicts.pairs for op in pair if op.pipe != "S"}:
        pipes[op.path[-1]].add(op.pipe)

    def can_hold(op: Op) -> bool:
        """An op that works on two pipes would have to take an id twice."""
        return op.pipe != "S" and len(pipes[op.path[-1]]) == 1

    groups: list[set[Op]] = []
    for members in sorted(conflicts.groups, key=len, reverse=True):
        group = set(filter(can_hold, members))
        alone = len(group) == 1 and (*group, *group) not in conflicts.pairs
        if group and not alone and not any(group <= other for other in groups):
            groups.append(group)
    groups.sort(key=lambda group: sorted(op.path[-1].start for op in group))
    # Groups that share an id are ordered more than they need be, and no less.
    held: defaultdict[tuple[Statement, Pipe], set[int]] = defaultdict(set)
    for number, group in enumerate(groups):
        for op in group:
            held[op.path[-1], op.pipe].add(ids[number % len(ids)])
    for (statement, pipe), own in held.items():
        for ident in sorted(own):
            operands = f"[#pto.pipe_event_type<{_OP_TYPES[pipe]}>, {ident}]"
            edits.before(statement, Order.WAIT, f"pto.get_buf{operands}")
            edits.after(statement, Order.SIGNAL, f"pto.rls_buf{operands}")
    return Conflicts(
        {pair: n for pair, n in conflicts.pairs.items() if not all(map(can_hold, pair))}
    )
