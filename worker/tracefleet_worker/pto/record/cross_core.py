"""The signals and waits that the library's queues and barriers between cores are made of.

Read from TPush.hpp, SyncAll.hpp and syncall_soft.hpp of hw-native-sys/pto-isa at 3186c381.
"""

from enum import IntEnum
from typing import Literal, NamedTuple

from tracefleet_worker.pto.machine import COUNTER_IDS, Arch, LaunchKind, Pipe
from tracefleet_worker.pto.trace import Channel


class Sync(NamedTuple):
    kind: Literal["signal", "await", "barrier"]
    channel: Channel | None = None
    pipe: Pipe | None = None
    id: int = 0


class Doubt(NamedTuple):
    """Sync whose effect is not known. The reason continues a sentence that starts with its name."""

    why: str


class Direction(IntEnum):
    """Numbered as the library does."""

    TO_VECTOR = 1
    TO_CUBE = 2
    BOTH = 3
    CONTROL = 4
    TO_VECTOR_GM = 5
    TO_CUBE_GM = 6
    BOTH_GM = 7


QueueStep = Literal["allocate", "record", "wait", "free"]
QUEUE_STEPS: tuple[QueueStep, ...] = ("allocate", "record", "wait", "free")
SPARE_CREDITS = (
    "reuses a slot on A5, where the library's source grants more credits than there are slots; "
    "it was checked as if it did not"
)
_DRAIN = Sync("barrier")
_FFTS_MODES: tuple[Channel, ...] = ("ffts0", "ffts1", "ffts2")
_SOFT: dict[LaunchKind, Channel] = {
    "vector": "soft_vector",
    "cube": "soft_cube",
    "mixed": "soft_mixed",
}


def ffts_signal(pipe: Pipe | None, mode: int, ident: int, count: int = 1) -> list[Sync] | Doubt:
    if pipe in (None, "S"):
        return Doubt(f"names PIPE_{pipe or 'ALL'}, which the vendor's manual does not allow")
    if count != 1 or not 0 <= mode < len(_FFTS_MODES):
        return Doubt(f"has mode {mode} and count {count}; only modes 0 to 2 with count 1 are known")
    return [Sync("signal", _FFTS_MODES[mode], pipe, ident % COUNTER_IDS)]


def _both(sync: Sync) -> list[Sync]:
    """From the cube core, the second vector core's counters follow the first one's."""
    return [sync, sync._replace(id=sync.id + COUNTER_IDS)]


def sync_all(cores: LaunchKind, arch: Arch, on_cube: bool) -> list[Sync]:
    ident = 11 if on_cube else 14
    barrier = [
        Sync("signal", "ffts0", "FIX" if on_cube else "MTE3", ident),
        Sync("await", "ffts", "S", ident),
    ]
    if cores != "mixed":
        return [_DRAIN, *barrier * (on_cube == (cores == "cube"))]
    if arch == "a2a3":
        arrive, leave = Sync("await", "ffts", "S", 12), Sync("signal", "ffts2", "MTE3", 13)
        cube = [arrive, *barrier, leave]
        vector = [leave._replace(id=12), arrive._replace(id=13)]
    else:
        arrive, leave = Sync("await", "intra", "S", 12), Sync("signal", "intra", "S", 13)
        cube = [*_both(arrive), *barrier, *_both(leave)]
        vector = [Sync("signal", "intra", "MTE3", 12), arrive._replace(id=13)]
    return [_DRAIN, *(cube if on_cube else vector)]


def soft_sync_all(cores: LaunchKind, used: int, on_cube: bool) -> list[Sync]:
    if cores != "mixed" and on_cube != (cores == "cube"):
        return [_DRAIN]
    channel = _SOFT[cores]
    return [_DRAIN, Sync("signal", channel, "S", used), Sync("await", channel, "S", used), _DRAIN]


def queue_step(
    step: QueueStep, direction: int, flag: int, split: bool, arch: Arch, on_cube: bool
) -> list[Sync] | Doubt:
    """One step of a TPipe's protocol. `flag` is the queue's first id."""
    if direction == Direction.BOTH_GM:
        return Doubt("has DIR_BOTH_GM, for which the library sets one id and waits on another")
    known = Direction.TO_CUBE_GM if arch == "a5" else Direction.BOTH
    if direction == Direction.CONTROL or not 0 < direction <= known:
        return Doubt(f"has direction {direction}, which is not modelled")
    producing = step in ("allocate", "record")
    to_vector = producing == on_cube
    if direction != Direction.BOTH and to_vector != (direction % 4 == Direction.TO_VECTOR):
        credit = step in ("allocate", "free")
        return [] if credit else Doubt("runs on the core at the wrong end of its queue")
    ident = flag + (step in ("allocate", "free"))
    ident += 2 * (direction == Direction.BOTH and not to_vector)
    waits = step in ("allocate", "wait")
    pipe: Pipe = ("FIX" if on_cube else "MTE3") if producing else "MTE2"
    if arch == "a2a3":
        return [Sync("await", "ffts", "S", ident)] if waits else ffts_signal(pipe, 2, ident)
    if not producing and (direction <= Direction.BOTH or (on_cube and step == "free")):
        pipe = "MTE1" if on_cube else "V"
    sync = Sync("await" if waits else "signal", "intra", pipe, ident)
    return _both(sync) if split and on_cube else [sync]


def credit_period(slots: int) -> int:
    """A consumer gives one credit for so many pops."""
    return slots if slots <= 2 else slots // 2


def needs_credit(index: int, slots: int) -> bool:
    return index >= slots and index % credit_period(slots) == 0


def credits_owed(pushes: int, slots: int) -> int:
    """The credits that a queue still waits for when it is destroyed."""
    taken = sum(needs_credit(index, slots) for index in range(pushes))
    return max(0, pushes // credit_period(slots) - taken)
