"""The line to Redis: timeouts, the ledger's script, and errors that name no password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis
from redis import exceptions

from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError
from tracefleet_shared.settings import without_password
from tracefleet_shared.stored import NewerFormatError

LEDGER_VERSION = 1
TIMEOUT = 4.0

# How Redis begins the reply when it cannot serve us now, whatever the ledger holds. redis-py
# drops the first word of those that it has a class for.
_REFUSAL = re.compile(
    r"(?:^|caused error: )(?:(?:BUSY|MISCONF|NOREPLICAS|UNBLOCKED)\b"
    r"|ACL failure|The user executing the script|Script killed|max number of clients"
    r"|unknown command|DB index is out of range|SELECT is not allowed)"
)
_REFUSALS = (
    exceptions.AuthenticationError,
    exceptions.AuthenticationWrongNumberOfArgsError,
    exceptions.ClusterError,
    exceptions.NoPermissionError,
    exceptions.NoScriptError,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.TryAgainError,
)

_LUA = Path(__file__).with_name("lua")


class LedgerError(TracefleetError):
    """Redis answered, but the operation failed on what the ledger holds. Waiting will not help."""


class FullError(UnreachableError):
    """Redis is at its `maxmemory`, and refuses what would take more."""


def _script() -> str:
    return "".join(path.read_text() for path in sorted(_LUA.glob("*.lua")))


class Connection:
    """Safe to share between threads. A command that timed out may still have run."""

    def __init__(self, url: str, timeout: float = TIMEOUT) -> None:
        self.url, self.address = url, without_password(url)
        try:
            # The stubs make every reply "a value or an awaitable".
            self.redis: Any = redis.Redis.from_url(
                url,
                protocol=2,
                decode_responses=True,
                socket_timeout=timeout,
                socket_connect_timeout=TIMEOUT,
            )
            # An unknown option in the address shows only when a connection is made from it.
            pool = self.redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(
                f"{self.address!r} is not a Redis address; write redis://[user:password@]host:port/0"
                " (rediss:// for TLS), with any / # ? @ in the password percent-encoded"
            ) from None
        self._script = self.redis.register_script(_script())

    def close(self) -> None:
        self.redis.close()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> TracefleetError:
        if newer := re.search(r"NEWER (\d+)", str(error)):
            return NewerFormatError(f"the ledger at {self.address}", int(newer[1]), LEDGER_VERSION)
        if isinstance(error, exceptions.OutOfMemoryError):
            return FullError(
                f"Redis at {self.address} is full: it has reached its maxmemory; raise that, "
                "cancel batches, or give the controller a shorter --keep"
            )
        if isinstance(error, _REFUSALS) or _REFUSAL.search(str(error)):
            return UnreachableError(f"Redis at {self.address} refused us: {error}")
        if isinstance(error, redis.ResponseError):
            return LedgerError(
                f"an operation on the ledger at {self.address} failed: {error}; Redis is up, so "
                "either something else wrote to its tf:* keys or this is a bug in tracefleet"
            )
        return UnreachableError(f"Redis at {self.address} is unreachable: {error}")

    def run(self, operation: str, *arguments: str | bytes | float) -> Any:
        """One operation of the ledger's script."""
        with self.reaching():
            return self._script(args=[operation, *arguments])

    def read(self, *commands: tuple[object, ...]) -> list[Any]:
        """Several commands in one round trip."""
        with self.reaching():
            pipeline = self.redis.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def one(self, *command: str | bytes | float) -> Any:
        with self.reaching():
            return self.redis.execute_command(*command)

    def optional(self, *command: str) -> Any:
        """None where a server or an ACL does not offer the command."""
        with self.reaching(), suppress(redis.ResponseError):
            return self.redis.execute_command(*command)

    def server_id(self) -> str:
        """Changes when Redis restarts."""
        return str((self.optional("INFO", "server") or {}).get("run_id", ""))

    def now(self) -> int:
        """Redis's clock in milliseconds. It also refuses a ledger of a newer format."""
        return int(self.run("now"))
