"""The interface of both stores. A store that fails or refuses raises UnreachableError."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tracefleet_shared.errors import InputError, UnreachableError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_DOCUMENT_LIMIT = 1 << 30


class MissingError(InputError):
    """No such object."""


class RefusedError(UnreachableError):
    """The store turned this request down, and waiting is unlikely to help."""


class Store(ABC):
    url: str
    # How many requests are worth having under way at once.
    parallel: int

    @abstractmethod
    def check(self) -> None:
        """Fail within seconds if the store cannot be used."""

    def is_made(self) -> bool:
        """False for a folder that is not there. `check` allows that, as first use makes it."""
        return True

    @abstractmethod
    def make(self) -> None:
        """Make the bucket or the folder, unless it is there."""

    def close(self) -> None:  # noqa: B027 (a folder has nothing to close)
        """Drop idle connections."""

    @abstractmethod
    def create(self, key: str, chunks: Iterable[bytes]) -> bool:
        """Write a new object, whole or not at all; False if the key is taken."""

    @abstractmethod
    def replace(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def stream(self, key: str) -> Iterator[bytes]:
        """An object's content, or MissingError."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def list(self, prefix: str) -> dict[str, str]:
        """The keys that start with `prefix`, each with a tag that changes when its object does."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def get(self, key: str, limit: int = _DOCUMENT_LIMIT) -> bytes | None:
        data = bytearray()
        try:
            for chunk in self.stream(key):
                data += chunk
                if len(data) > limit:
                    raise InputError(f"{self.url}/{key} is larger than {limit:,} bytes")
        except MissingError:
            return None
        return bytes(data)

    def each(self, request: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """`map`, with several requests under way."""
        if self.parallel == 1:
            yield from map(request, items)
            return
        remaining = iter(items)
        with ThreadPoolExecutor(self.parallel) as pool:
            while some := [*islice(remaining, 32 * self.parallel)]:
                yield from pool.map(request, some)
