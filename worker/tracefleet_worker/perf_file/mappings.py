"""What each process had mapped, from moment to moment."""

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import Literal, NamedTuple

from tracefleet_shared.stored import DamagedError

# Both bound the time and memory that a trace can cost.
MAPPING_LIMIT = 1 << 17
COPY_LIMIT = 8 << 20


class Module(NamedTuple):
    """Something that holds code. Nothing can name the addresses of the kind "other"."""

    kind: Literal["file", "kernel", "vdso", "jit", "other"]
    path: str
    # In hexadecimal. This and the next two are empty or 0 where the trace does not have them.
    build_id: str = ""
    # As `st_dev` has it.
    device: int = 0
    inode: int = 0
    # For "jit" only: the process that mapped it, whose perf map names it.
    pid: int = 0


KERNEL = Module("kernel", "[kernel.kallsyms]")
UNMAPPED = Module("other", "[unknown]")


class Mapping(NamedTuple):
    start: int
    end: int
    # An address less this is its offset in the module.
    base: int
    module: Module


class Fork(NamedTuple):
    # None if the child starts with nothing mapped.
    parent: int | None


class Exec(NamedTuple):
    pass


class Change(NamedTuple):
    time: int
    pid: int
    what: Mapping | Fork | Exec


_START, _END = attrgetter("start"), attrgetter("end")


class AddressSpaces:
    """The mappings of every process. Apply changes in the order of their times."""

    def __init__(self) -> None:
        self._mappings: dict[int, list[Mapping]] = {}
        # The processes whose list is theirs alone. After a fork it is copied at the first change.
        self._owners: set[int] = set()
        self._copied = 0

    def apply(self, change: Change) -> None:
        _, pid, what = change
        if isinstance(what, Mapping):
            self._map(pid, what)
            return
        self._owners.discard(pid)
        if isinstance(what, Fork) and what.parent is not None:
            self._owners.discard(what.parent)
            self._mappings[pid] = self._mappings.get(what.parent, [])
        else:
            self._mappings.pop(pid, None)

    def _map(self, pid: int, new: Mapping) -> None:
        if pid not in self._owners:
            self._mappings[pid] = list(self._mappings.get(pid, ()))
            self._owners.add(pid)
            self._copied += len(self._mappings[pid])
        mappings = self._mappings[pid]
        if len(mappings) >= MAPPING_LIMIT or self._copied > COPY_LIMIT:
            raise DamagedError(
                f"a process has over {MAPPING_LIMIT:,} mappings, "
                f"or children inherit over {COPY_LIMIT:,}"
            )
        first = bisect_right(mappings, new.start, key=_END)
        after = bisect_left(mappings, new.end, key=_START)
        pieces = [new]
        if first < after and mappings[first].start < new.start:
            pieces.insert(0, mappings[first]._replace(end=new.start))
        if first < after and mappings[after - 1].end > new.end:
            pieces.append(mappings[after - 1]._replace(start=new.end))
        mappings[first:after] = pieces

    def locate(self, pid: int, address: int) -> tuple[Module, int]:
        """The module that holds a user-space address, and the offset in it."""
        mappings = self._mappings.get(pid, ())
        place = bisect_right(mappings, address, key=_END)
        if place < len(mappings) and (found := mappings[place]).start <= address:
            return found.module, address - found.base
        return UNMAPPED, 0
