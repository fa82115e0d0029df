"""Decides which cores a launch has and which of its blocks to run, and records it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

from tracefleet_worker.pto import trace
from tracefleet_worker.pto.machine import CUBE_PIPES, Core, LaunchKind
from tracefleet_worker.pto.record.recorder import Recorded, Recorder, clipped
from tracefleet_worker.pto.record.tables import clip
from tracefleet_worker.pto.trace import Launch, Member, Site

T = TypeVar("T")
Side = Literal["cube", "vector"]
SIDES: tuple[Side, ...] = ("cube", "vector")

# Checking takes memory for each instruction times each core, and for each site on each core.
_MAX_CLOCK_ROWS = 1_000_000
_MAX_SITE_COPIES = 10_000
IDLE = "ran no op with these inputs, so nothing was checked"
_HALF = (
    "syncs with the other kind of core, which runs nothing here; give both halves one entry, or "
    "set --launch mixed if this is the whole kernel"
)
_NO_FFTS = "uses FFTS flags in a launch of cube cores alone, which is reported to hang on A2/A3"


class Seat(NamedTuple):
    """A core's position in a launch: all that a kernel can ask about where it runs."""

    core: Side
    block: int = 0
    blocks: int = 1
    subblock: int = 0
    subblocks: int = 1

    def inputs(self, asked: frozenset[str]) -> dict[str, str]:
        shown = {"block index": self.block, "blocks": self.blocks} if "block" in asked else {}
        shown |= {"subblock": self.subblock} if "subblock" in asked else {}
        return {name: str(value) for name, value in shown.items()}


class Runs(Generic[T]):
    """Runs a kernel in a seat, unless it ran in one that it cannot tell from that seat."""

    def __init__(self, run: Callable[[Seat], tuple[T, frozenset[str]]]) -> None:
        """`run` also returns the fields of the seat that the kernel read."""
        self._run = run
        self._done: list[tuple[Seat, frozenset[str], T]] = []

    def __call__(self, seat: Seat) -> T:
        for other, asked, result in self._done:
            if all(getattr(seat, field) == getattr(other, field) for field in asked):
                return result
        result, asked = self._run(seat)
        self._done.append((seat, asked, result))
        return result


def does_work(sites: Iterable[Site]) -> bool:
    return any(site.does_work for site in sites)


class _Use(NamedTuple):
    """What the cores of one side do."""

    cube: bool = False
    vector: bool = False
    channels: frozenset[str] = frozenset()

    def suits(self, side: Side) -> bool:
        return bool(self.channels) or (self.cube if side == "cube" else self.vector)

    def is_foreign(self, side: Side) -> bool:
        """Whether it is only the other side's work, which no guard kept from this one."""
        return not self.suits(side) and (self.cube or self.vector)


@dataclass
class Launcher:
    """Records the launches of one entry with one choice of inputs."""

    recorder: Recorder
    entry: str
    inputs: dict[str, str]
    # The sides that have code, and whether the source keeps their code apart.
    sides: Sequence[Side]
    guarded: bool
    # False if the entry may be one core's half of a kernel.
    whole: bool
    wanted: LaunchKind | None
    run: Callable[[Seat], Recorded]
    # Whether any run so far read a field of its seat.
    asked: Callable[[str], bool]
    max_cores: int = trace.MAX_CORES

    def record(self, blocks: int) -> list[Recorded]:
        """Record a launch of `blocks`; with 0, one of 1 block, and of 2 if the kernel asks."""
        ran = self._launch(blocks or 1)
        if not blocks and (self.asked("block") or self.asked("blocks")):
            ran += self._launch(2)
        return ran

    def _launch(self, blocks: int) -> list[Recorded]:
        kind, sides = (
            self.wanted or "mixed",
            [s for s in self.sides if self.wanted in (None, "mixed", s)],
        )
        ran = self._run_all(kind, sides or self.sides, blocks)
        if not self.guarded or not self.wanted:
            inferred, sides = self._infer(ran)
            kind = self.wanted or inferred
            ran = self._run_all(kind, sides, blocks)
        unsure = self._doubts(kind, ran) or any(each.unsure for each in ran.values())
        if kind != "mixed":
            busy = {
                seat: each for seat, each in ran.items() if seat.core == kind or _acts(seat, each)
            }
            ran = busy or ran
        launch = Launch(
            entry=clip(self.entry),
            inputs=clipped(self.inputs),
            kind=kind,
            blocks=blocks,
            members=[self._member(seat, each) for seat, each in ran.items()],
            unsure=unsure,
        )
        self.recorder.add_launch(launch)
        if len(tried := {seat.block for seat in ran}) < blocks and self.asked("block"):
            self.recorder.note(
                f"Of {blocks:,} blocks, the first {len(tried) - 1} and the last were checked."
            )
        return list(ran.values())

    def _run_all(
        self, kind: LaunchKind, sides: Sequence[Side], blocks: int
    ) -> dict[Seat, Recorded]:
        pair = 2 if kind == "mixed" else 1
        seats = [
            Seat(side, 0, blocks, subblock, count)
            for side, count in zip(SIDES, (1, pair), strict=True)
            if side in sides
            for subblock in range(count)
        ]
        first = [self.run(seat) for seat in seats]
        rows = len(seats) * sum(each.instructions for each in first)
        count = min(
            self.max_cores // len(seats) if self.asked("block") else 2,
            int((_MAX_CLOCK_ROWS / max(rows, 1)) ** 0.5),
            _MAX_SITE_COPIES // max(1, sum(len(each.sites) for each in first)),
        )
        chosen = sorted({*range(min(blocks, max(count, 2)) - 1), blocks - 1})
        every = (seat._replace(block=block) for block in chosen for seat in seats)
        return {seat: self.run(seat) for seat in every}

    def _use(self, ran: Iterable[Recorded]) -> _Use:
        sites, regions = {site for each in ran for site in each.sites}, self.recorder.tables.regions
        pipes = {site.pipe for site in sites if site.kind == "op"}
        # A move between two cores' memories says nothing by its spaces.
        own = (site for site in sites if site.pipe in ("S", "MTE2", "MTE3"))
        spaces = [{regions.rows[region].space for region, _ in site.operands} for site in own]
        return _Use(
            cube=bool(pipes & CUBE_PIPES) or any("mat" in s and "vec" not in s for s in spaces),
            vector="V" in pipes or any("vec" in each for each in spaces),
            channels=frozenset(site.channel for site in sites if site.channel),
        )

    def _infer(self, ran: dict[Seat, Recorded]) -> tuple[LaunchKind, list[Side]]:
        of = {side: [each for seat, each in ran.items() if seat.core == side] for side in SIDES}
        use = {side: self._use(of[side]) for side in SIDES}
        sides = [side for side in SIDES if of[side]]
        alike = {s for each in of["cube"] for s in each.sites} == {
            s for each in of["vector"] for s in each.sites
        }
        # Unguarded code may still ask which kind of core it is on.
        parted = use["cube"][:2] == (True, False) and use["vector"][:2] == (False, True)
        if len(sides) == 2 and (alike or not (self.guarded or parted)):
            cube, vector = use["cube"], use["vector"]
            on_cube = not cube.vector and (cube.cube or bool(cube.channels and not vector.channels))
            sides = ["cube" if on_cube else "vector"]
        elif len(sides) == 2:
            sides = [side for side in sides if not use[side].is_foreign(side)] or sides
        active = [side for side in sides if use[side].suits(side)]
        active = (
            active or [s for s in sides if any(does_work(e.sites) for e in of[s])] or sides[-1:]
        )
        channels = {channel for side in sides for channel in use[side].channels}
        paired = "vector" in sides and self.asked("subblock") and active != ["cube"]
        if len(active) == 2 or paired or channels & {"ffts1", "ffts2", "intra", "soft_mixed"}:
            return "mixed", sides
        # A wait with no signal of mode 0 on its own side can only be for the other side.
        return "mixed" if channels == {"ffts"} else active[0], sides

    def _doubts(self, kind: LaunchKind, ran: dict[Seat, Recorded]) -> bool:
        """Record a gap if the launch cannot be what the kernel's signals are meant for."""
        signals = [site for each in ran.values() for site in each.sites if site.channel]
        why = ""
        if self.wanted == "cube" and self.recorder.arch == "a2a3":
            signals, why = [site for site in signals if site.channel == "ffts0"], _NO_FFTS
        elif kind == "mixed" and not (self.guarded and (self.whole or self.wanted)):
            present = {seat.core for seat, each in ran.items() if _acts(seat, each, barriers=False)}
            own = {"ffts"} if any(s.channel in ("ffts0", "ffts1") for s in signals) else set()
            crossing = {"ffts", "ffts2", "intra", "soft_mixed"} - own
            signals = [site for site in signals if site.channel in crossing]
            why = _HALF if len(present) < 2 else ""
        if why and signals:
            self.recorder.tables.gap("cross_core", signals[0].name, signals[0].place, why)
        return bool(why and signals)

    def _member(self, seat: Seat, recorded: Recorded) -> Member:
        use = self._use([recorded]) if not self.guarded else _Use()
        core: Core = "any" if use.cube and use.vector else seat.core
        return Member(recorded.number, core, seat.block, 1 if seat.subblock else 0)


def _acts(seat: Seat, recorded: Recorded, barriers: bool = True) -> bool:
    """Whether a core does anything. A barrier counts on a vector core, where one on FIX hangs."""
    counts = barriers and seat.core == "vector"
    return any(site.kind != "barrier" or (counts and site.pipe == "FIX") for site in recorded.sites)
