"""Requests to a host, such as a cancel. It waits for them in a blocking read, and never polls."""

import secrets

from tracefleet_shared.queue.connection import Connection

_REPLY_SECONDS = 10


def _key(host: str) -> str:
    return f"tf:host:{host}:signals"


def receive(connection: Connection, host: str, timeout: float) -> list[str]:
    """The words of `cancel`, `ship`, `poke` or `log RUN OFFSET REPLY`; none at the timeout."""
    answer = connection.one("BLPOP", _key(host), round(timeout, 3))
    return answer[1].split() if answer else []


def poke(connection: Connection, host: str) -> None:
    connection.one("RPUSH", _key(host), "poke")


def ask_for_log(connection: Connection, host: str, run: str, offset: int) -> bytes:
    """What a running job has logged from `offset` on; nothing if the host does not answer."""
    reply = secrets.token_hex(8)
    asking = ("RPUSH", _key(host), f"log {run} {offset} {reply}")
    connection.read(asking, ("EXPIRE", _key(host), _REPLY_SECONDS))
    answer = connection.one("BLPOP", f"tf:reply:{reply}", 2)
    return bytes.fromhex(answer[1]) if answer else b""


def answer_with_log(connection: Connection, reply: str, data: bytes) -> None:
    key = f"tf:reply:{reply}"
    connection.read(("RPUSH", key, data.hex()), ("EXPIRE", key, _REPLY_SECONDS))
