"""The cores that a kernel runs on: their pipes, local memories, ids and counters."""

from typing import Literal, get_args

Arch = Literal["a2a3", "a5"]
Core = Literal["any", "cube", "vector"]
# A block of a mixed launch is a cube core and two vector cores; of the others, one core.
LaunchKind = Literal["mixed", "vector", "cube"]
Pipe = Literal["S", "MTE2", "MTE1", "M", "FIX", "V", "MTE3"]
Space = Literal[
    "gm", "vec", "mat", "left", "right", "acc", "bias", "scaling", "scale_left", "scale_right"
]

ARCHS: tuple[Arch, ...] = get_args(Arch)
LAUNCH_KINDS: tuple[LaunchKind, ...] = get_args(LaunchKind)
PIPES: tuple[Pipe, ...] = get_args(Pipe)
SPACES: tuple[Space, ...] = get_args(Space)
CUBE_PIPES: frozenset[Pipe] = frozenset({"MTE1", "M", "FIX"})

EVENT_IDS = 8
BUFFER_IDS = 32
# Each core has so many counters of each family for sync with other cores.
COUNTER_IDS = 16
MAX_COUNT = 15
CACHE_LINE = 64

# A space that is not listed has no known size, and is not checked against one.
_KIB: dict[Arch, dict[Space, int]] = {
    "a2a3": {"vec": 192, "mat": 512, "left": 64, "right": 64, "acc": 128, "bias": 1, "scaling": 2},
    "a5": {"vec": 256, "mat": 512, "left": 64, "right": 64, "acc": 256, "bias": 4, "scaling": 4},
}


def capacity(arch: Arch, space: Space) -> int | None:
    """The size of a local memory in bytes."""
    kib = _KIB[arch].get(space)
    return None if kib is None else kib * 1024
