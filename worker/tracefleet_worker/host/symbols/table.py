"""A table of symbols, and the rule by which one of them names an address."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tracefleet_shared.evidence.symbol_file import NAME_LIMIT

# `name` is an offset into the table's names, and `binding` is one of the three below.
ROW = np.dtype([("start", "<u8"), ("end", "<u8"), ("name", "<u4"), ("binding", "u1")])
GLOBAL, LOCAL, WEAK = range(3)
# How many symbols are weighed for one address. Real files come near it only by folding code.
_CANDIDATES = 1024


@dataclass(frozen=True)
class Table:
    # By start, and then in the file's order.
    rows: NDArray[np.void]
    # Each ends with a NUL.
    names: bytes

    @classmethod
    def of(cls, symbols: Iterable[tuple[int, int, bytes]]) -> Self:
        """From each symbol's start, end and name."""
        rows, names = [], bytearray()
        for start, end, name in symbols:
            rows.append((start, end, len(names), GLOBAL))
            names += name + b"\0"
        return cls.sorted(np.array(rows, ROW), bytes(names))

    @classmethod
    def sorted(cls, rows: NDArray[np.void], names: bytes) -> Self:
        return cls(rows[np.argsort(rows["start"], kind="stable")], names)

    def __add__(self, other: Self) -> Self:
        moved = other.rows.copy()
        moved["name"] += len(self.names)
        return self.sorted(np.concatenate([self.rows, moved]), self.names + other.names)

    def look_up(self, addresses: list[int]) -> Iterator[bytes | None]:
        """For each address, the name of the innermost symbol that holds it."""
        wanted = np.array(addresses, np.uint64)
        # Only the rows from `first` to `after` can hold an address.
        firsts = np.searchsorted(np.maximum.accumulate(self.rows["end"]), wanted, "right")
        afters = np.searchsorted(self.rows["start"], wanted, "right")
        for address, first, after in zip(addresses, firsts.tolist(), afters.tolist(), strict=True):
            rows = self.rows[max(first, after - _CANDIDATES) : after].tolist()
            held = [
                (start, binding, self._name(name))
                for start, end, name, binding in rows
                if address < end
            ]
            yield min(held, key=_preference)[2] or None if held else None

    def _name(self, at: int) -> bytes:
        end = self.names.find(b"\0", at, at + NAME_LIMIT)
        return self.names[at : end if end >= 0 else at + NAME_LIMIT]


def _preference(symbol: tuple[int, int, bytes]) -> tuple[int, ...]:
    """Among aliases, as perf has it: by binding, fewest leading underscores, then longest."""
    start, binding, name = symbol
    return -start, binding, len(name) - len(name.lstrip(b"_")), -len(name)
