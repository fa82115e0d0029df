"""The state of a running `.pto` kernel, and the names that are in scope for a statement."""

from collections import ChainMap, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import Core
from tracefleet_worker.pto.record.ir.module import Module
from tracefleet_worker.pto.record.ir.syntax import Group, Item, Source, Statement, split, values
from tracefleet_worker.pto.record.ir.values import Frame
from tracefleet_worker.pto.record.launches import Seat
from tracefleet_worker.pto.record.recorder import Recorder
from tracefleet_worker.pto.request import LimitError
from tracefleet_worker.pto.trace import Line

# A statement, translated once and run as often as control reaches it.
Step = Callable[[], None]
# Ways to run a kernel past what its inputs reach. Both repeat every loop whose bounds are not
# constants. "branches" also takes both sides of each branch, which shows conflicts but not order.
Probe = Literal["loops", "branches"]


class UndefinedError(InputError):
    """These inputs make the kernel meaningless, as a step or a divisor of zero does."""


@dataclass
class Machine:
    """The state that the steps of one entry share."""

    source: Source
    recorder: Recorder
    time_limit: float
    deadline: Deadline
    frame: Frame = field(default_factory=list)
    # The side whose sections and functions run, or "any" if the source has none.
    core: Core = "any"
    seat: Seat = field(default_factory=lambda: Seat("vector"))
    # The fields of the seat that the current execution has read.
    asked: set[str] = field(default_factory=set)
    # What the queues between cores have to do when the entry returns.
    on_return: list[Step] = field(default_factory=list)
    # The queues that the current execution has set up, by their number in the source.
    queues: dict[int, Any] = field(default_factory=dict)
    # The way that a branch on tile data goes, and whether one was met.
    guess: bool = True
    guessed: bool = False
    probe: Probe | None = None
    tiles: int = 0
    # The tile ops that have run, and the most trips that each loop has made.
    reached: set[Statement] = field(default_factory=set)
    trips: dict[Statement, int] = field(default_factory=dict)
    # Every loop of the entry, and whether its bounds are constants.
    loops: dict[Statement, bool] = field(default_factory=dict)
    # The ways that each branch has gone, and the trips that each loop has made, up to 3.
    ways: defaultdict[Statement, set[int]] = field(default_factory=lambda: defaultdict(set))
    # How many more statements loops may run, while larger arguments are tried.
    fuel: float = inf

    def note_trips(self, loop: Statement, trips: int) -> None:
        if not self.probe:
            self.trips[loop] = max(trips, self.trips.get(loop, 0))
            self.ways[loop].add(min(max(trips, 0), 3))

    def on_cube(self) -> bool:
        self.asked.add("core")
        return self.seat.core == "cube"

    def ask(self, name: str) -> int:
        """Read a number of the seat."""
        self.asked.add(name)
        return int(getattr(self.seat, name))

    def watch(self, statements: int = 1) -> None:
        self.fuel -= statements
        if self.fuel < 0:
            raise UndefinedError("these arguments are too large")
        self.recorder.check_limits()
        if self.deadline.passed():
            raise LimitError.of_time(self.time_limit)


@dataclass
class Scope:
    machine: Machine
    module: Module
    names: ChainMap[str, int] = field(default_factory=ChainMap)
    calls: tuple[Statement, ...] = ()

    def inner(self) -> "Scope":
        return Scope(self.machine, self.module, self.names.new_child(), self.calls)

    def constant(self, value: object) -> int:
        self.machine.frame.append(value)
        return len(self.machine.frame) - 1

    def define(self, name: str, value: object = None) -> int:
        slot = self.names[name] = self.constant(value)
        if name.endswith("#0"):
            self.names[name[:-2]] = slot
        return slot

    def result(self, statement: Statement, value: object = None) -> int:
        if len(statement.results) != 1:
            raise InputError(f"{statement.op} gives one result")
        return self.define(statement.results[0], value)

    def slot(self, item: Item | None) -> int:
        """The slot of a value or of an integer literal."""
        if not isinstance(item, str):
            raise InputError("an operand is missing")
        if item in self.names:
            return self.names[item]
        if item.lstrip("-").isdecimal():
            return self.constant(int(item[:40]))
        if item[0] == "%":
            raise InputError(f"{item} is not defined")
        raise InputError(f"expected a value, found {item!r}")

    def operands(self, statement: Statement, count: int | None = None) -> list[int]:
        slots = [self.slot(name) for name in values(statement.items)]
        if count is not None and len(slots) != count:
            raise InputError(f"{statement.op} takes {count} operands, not {len(slots)}")
        return slots

    def listed(self, item: Item | None, what: str) -> list[int]:
        if not isinstance(item, Group):
            raise InputError(f"expected {what} in [...]")
        return [self.slot(part[0]) for part in split(item.items)]

    def place(self, statement: Statement) -> int:
        source = self.machine.source
        positions = (source.position(each.start) for each in (statement, *self.calls))
        return self.machine.recorder.tables.place(
            Line(source.name, line, column, source.line(line)[column - 1 : column + 400])
            for line, column in positions
        )

    def on_data(self, statement: Statement) -> Step:
        """A step to take when a statement turns out to depend on tile data."""
        machine, name = self.machine, statement.op
        noted = False

        def note() -> None:
            nonlocal noted
            if not noted:
                machine.recorder.tables.gap("data_branch", name, self.place(statement))
            noted = machine.guessed = machine.recorder.unsure = True

        return note


def result_type(statement: Statement) -> str:
    """The last type that a statement names."""
    typed = False
    found = ""
    for item in statement.items:
        if item in (":", "->"):
            typed = True
        elif typed and isinstance(item, str):
            found = item
    if not found:
        raise InputError(f"{statement.op} lacks its type")
    if found[0] == "!" and "." not in found:
        raise InputError(f"the type {found} is not defined")
    return found
