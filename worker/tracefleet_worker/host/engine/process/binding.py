"""CPU and NUMA binding, set on the launching thread so that a child is born with it."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tracefleet_shared.spec.plan import Command
from tracefleet_worker.host.engine.failure import UnfitError

# libc has no wrapper for set_mempolicy.
_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "loongarch64": 237, "ppc64le": 261}
_MPOL_DEFAULT, _MPOL_BIND = 0, 2


@contextmanager
def bound_as(command: Command) -> Iterator[None]:
    with ExitStack() as undo:
        if command.cpus:
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            _set_cpus(set(command.cpus))
        if command.numa_nodes:
            _set_nodes(command.numa_nodes)
            undo.callback(_set_policy, _MPOL_DEFAULT, [])
        yield


def _set_cpus(cpus: set[int]) -> None:
    try:
        os.sched_setaffinity(0, cpus)
        # The kernel silently leaves out the CPUs that it cannot give.
        lacking = cpus - os.sched_getaffinity(0)
    except OSError:
        lacking = cpus
    if lacking:
        raise UnfitError(f"cpus: this host cannot run a workload on {sorted(lacking)}")


def _set_nodes(nodes: list[int]) -> None:
    if lacking := [n for n in nodes if not os.access(f"/sys/devices/system/node/node{n}", os.F_OK)]:
        raise UnfitError(f"numa_nodes: this host has no node {lacking}")
    _set_policy(_MPOL_BIND, nodes)


def _set_policy(mode: int, nodes: list[int]) -> None:
    if (number := _SET_MEMPOLICY.get(os.uname().machine)) is None:
        raise UnfitError(f"numa_nodes: not supported on {os.uname().machine}; use numactl in argv")
    size = (max(nodes, default=0) // 64 + 2) * 8
    mask = sum(1 << node for node in set(nodes)).to_bytes(size, "little")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(ctypes.c_long(number), ctypes.c_long(mode), mask, ctypes.c_ulong(size * 8)):
        raise UnfitError(f"numa_nodes: cannot bind to {nodes}: {os.strerror(ctypes.get_errno())}")
