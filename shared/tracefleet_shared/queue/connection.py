"""The connection to Redis: timeouts, failover, the ledger's script, and its errors."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis
from redis import exceptions

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import TracefleetError, UnreachableError
from tracefleet_shared.queue.address import Address
from tracefleet_shared.settings import without_password
from tracefleet_shared.stored import NewerFormatError

LEDGER_VERSION = 1
TIMEOUT = 4.0

# A client that only reads asks this often whether its server has become a replica.
_ROLE_SECONDS = 1.0
# redis-py has a class for some error replies; the rest are told by their first words.
_START = r"(?:^|caused error: \(?['\"]?)"
_DEMOTED = re.compile(_START + r"(?:UNBLOCKED|NOREPLICAS)\b")
_REFUSAL = re.compile(
    _START + r"(?:BUSY|MISCONF|DENIED|ACL failure|The user executing the script|Script killed"
    r"|unknown command|DB index is out of range|SELECT is not allowed)\b"
)
_REFUSALS = (
    exceptions.AskError,
    exceptions.AuthenticationError,
    exceptions.AuthenticationWrongNumberOfArgsError,
    exceptions.ClusterError,
    exceptions.NoPermissionError,
    exceptions.NoScriptError,
    exceptions.TryAgainError,
)

_LUA = Path(__file__).with_name("lua")
# An operation that writes nothing would be answered from a replica's stale data, say with "no
# such job". On one line, so that errors keep the script's line numbers.
_PRIMARY_ONLY = (
    "do local info = ARGV[1] ~= 'now' and redis.pcall('INFO', 'replication') "
    "if type(info) == 'string' and string.find(info, 'role:slave', 1, true) then "
    "return redis.error_reply('READONLY it is a read only replica') end end "
)


class LedgerError(TracefleetError):
    """Redis answered, but the operation failed on what the ledger holds. Waiting will not help."""


class FullError(UnreachableError):
    """Redis is at its `maxmemory`, and refuses what would take more."""


def is_demotion(error: BaseException) -> bool:
    """Whether the server's reply says that it may no longer be the primary."""
    known = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
    return known or bool(_DEMOTED.search(str(error)))


def _script() -> str:
    return _PRIMARY_ONLY + "".join(path.read_text() for path in sorted(_LUA.glob("*.lua")))


class Connection:
    """Safe to share between threads. A command that timed out may still have run."""

    def __init__(self, url: str, timeout: float = TIMEOUT) -> None:
        self.url, self.address = url, without_password(url)
        options: dict[str, Any] = {"socket_connect_timeout": TIMEOUT} | Address.parse(url).options
        options |= {
            "protocol": 2,
            "decode_responses": True,
            # A shorter one would cut blocking reads off.
            "socket_timeout": max(timeout, options.get("socket_timeout", 0)),
        }
        # The stubs make every reply "a value or an awaitable".
        self.redis: Any = redis.Redis.from_pool(redis.ConnectionPool(**options))
        self._script = self.redis.register_script(_script())
        self._role_known = Deadline(_ROLE_SECONDS)

    def close(self) -> None:
        self.redis.close()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise self.explain(error) from error

    def explain(self, error: BaseException) -> TracefleetError:
        """Our error for one of redis-py's."""
        # A server that does not know AUTH or HELLO repeats the password.
        said = str(error).partition(", with args beginning with")[0]
        if newer := re.search(r"NEWER (\d+)", said):
            return NewerFormatError(f"the ledger at {self.address}", int(newer[1]), LEDGER_VERSION)
        if isinstance(error, exceptions.OutOfMemoryError):
            return FullError(
                f"Redis at {self.address} is full: it has reached its maxmemory; raise that, "
                "cancel batches, or give the controller a shorter --keep"
            )
        if isinstance(error, _REFUSALS) or _REFUSAL.search(said) or is_demotion(error):
            return UnreachableError(f"Redis at {self.address} refused us: {said}")
        if isinstance(error, redis.ResponseError):
            return LedgerError(
                f"an operation on the ledger at {self.address} failed: {said}; Redis is up, so "
                "either something else wrote to its tf:* keys or this is a bug in tracefleet"
            )
        return UnreachableError(f"Redis at {self.address} is unreachable: {said}")

    def _send(self, request: Callable[[], Any]) -> Any:
        """A demoted server ran nothing, so ask again whichever server the address names now."""
        with self.reaching():
            try:
                return request()
            except redis.ResponseError as error:
                if not is_demotion(error):
                    raise
            self._reconnect()
            return request()

    def _reconnect(self) -> None:
        self.redis.connection_pool.disconnect(inuse_connections=False)

    def _leave_a_replica(self) -> None:
        """A replica refuses no read, and one that has lost its primary gives stale answers."""
        if self._role_known.passed():
            self._role_known = Deadline(_ROLE_SECONDS)
            if (self.optional("INFO", "replication") or {}).get("role") == "slave":
                self._reconnect()

    def run(self, operation: str, *arguments: str | bytes | float) -> Any:
        """One operation of the ledger's script."""
        return self._send(lambda: self._script(args=[operation, *arguments]))

    def read(self, *commands: tuple[object, ...]) -> list[Any]:
        """Several commands in one round trip."""

        def request() -> Any:
            pipeline = self.redis.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()

        self._leave_a_replica()
        return list(self._send(request))

    def one(self, *command: str | bytes | float) -> Any:
        # A replica refuses BLPOP anyway, and a host in a measured window should send no more.
        if command[0] != "BLPOP":
            self._leave_a_replica()
        return self._send(lambda: self.redis.execute_command(*command))

    def optional(self, *command: str) -> Any:
        """None where a server or an ACL does not offer the command."""
        with self.reaching(), suppress(redis.ResponseError):
            return self.redis.execute_command(*command)

    def check_writable(self) -> None:
        """Raise what a write would raise. It changes nothing, since the key never exists."""
        self.one("SET", "tf:never", "", "XX")

    def server_id(self) -> str:
        """Changes when Redis restarts."""
        return str((self.optional("INFO", "server") or {}).get("run_id", ""))

    def now(self) -> int:
        """Redis's clock in milliseconds. It also refuses a ledger of a newer format."""
        return int(self.run("now"))
