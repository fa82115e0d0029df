"""Checks that Redis, the store and the hosts are what the promises assume."""

import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Literal

from tracefleet.connections import Connections
from tracefleet_shared import __version__
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.queue.connection import Connection, LedgerError
from tracefleet_shared.queue.rows import HostRow
from tracefleet_shared.spec.plan import CGROUP, CGROUP_MEMORY
from tracefleet_shared.store import Store

if TYPE_CHECKING:
    from tracefleet_shared.store.s3 import S3Store

Status = Literal["ok", "warn", "fail", "unreachable"]

_OLDEST_REDIS = (7, 0)
_SKEW_MS = 2000
_RACES, _RACERS = 6, 4


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str


def _check(name: str, holds: bool, good: str, bad: str, failing: Status = "fail") -> Check:
    return Check(name, "ok" if holds else failing, good if holds else bad)


def examine(connections: Connections) -> list[Check]:
    checks: list[Check] = []
    examinations: dict[str, Callable[[Connections], Iterator[Check]]] = {
        "redis": _queue,
        "store": _store,
    }
    for name, examination in examinations.items():
        try:
            for check in examination(connections):
                checks.append(check)
        except UnreachableError as error:
            checks.append(Check(name, "unreachable", str(error)))
        except LedgerError as error:
            checks.append(Check("ledger", "fail", str(error)))
    return checks


def _queue(connections: Connections) -> Iterator[Check]:
    yield from _redis(connections.ledger.connection)
    yield from _workers(connections)


def _redis(connection: Connection) -> Iterator[Check]:
    server = connection.optional("INFO", "server") or {}
    if version := str(server.get("redis_version", "")):
        recent = tuple(map(int, version.split(".")[:2])) >= _OLDEST_REDIS
        yield _check("redis version", recent, version, f"{version}; 7.0 or later is needed")
    else:
        yield Check("redis version", "warn", "this server or user does not answer INFO")
    try:
        connection.check_writable()
    except UnreachableError as error:
        yield Check("redis writes", "fail", str(error))
    else:
        yield Check("redis writes", "ok", "accepted")
    for name, key, wanted, risk in (
        ("redis persistence", "appendonly", "yes", "a restart loses the queue"),
        ("redis fsync", "appendfsync", "always", "a crash can undo an accepted result"),
        ("redis eviction", "maxmemory-policy", "noeviction", "jobs can be evicted"),
    ):
        answer = connection.optional("CONFIG", "GET", key) or []
        if not answer:
            yield Check(name, "warn", f"{key} cannot be read here; see that it is {wanted}")
        else:
            fix = f"{key} is {answer[1]}, so {risk}; set it to {wanted}"
            yield _check(name, answer[1] == wanted, f"{key} {wanted}", fix)


def _workers(connections: Connections) -> Iterator[Check]:
    hosts, parsers = connections.ledger.hosts(), connections.ledger.parsers()
    living = [host for host in hosts if host.alive]
    yield _check("hosts", bool(living), f"{len(living)} alive", "no host is alive", "warn")
    yield _check("parsers", bool(parsers), f"{len(parsers)} alive", "no parser is running", "warn")
    releases = {host.name: host.advert.versions.get("release", "?") for host in living} | parsers
    other = [f"{name} has {found}" for name, found in releases.items() if found != __version__]
    mixed = f"this is {__version__}, but {', '.join(other)}"
    yield _check("version skew", not other, f"all {__version__}", mixed, "warn")
    off = [f"{h.name} is {h.skew / 1000:+.1f}s" for h in living if abs(h.skew) > _SKEW_MS]
    within = f"all within {_SKEW_MS // 1000}s of Redis"
    yield _check("clock skew", not off, within, f"{', '.join(off)} from Redis; run NTP", "warn")
    if exposed := [host.name for host in living if not host.advert.separate_user]:
        risk = f"on {', '.join(exposed)} jobs run as the worker's user, and can read the lab's keys"
        yield Check("run_as", "warn", f"{risk}; only a separate run_as user hides them")
    yield from _signatures(connections, living)
    if living:
        yield _containment(living)
    for host in hosts:
        if host.state in ("silent", "blocked", "drained"):
            yield Check(f"host {host.name}", "warn", host.detail)


def _signatures(connections: Connections, hosts: list[HostRow]) -> Iterator[Check]:
    """A lab that uses no signatures gets no check of them."""
    if any(host.advert.checks_operators for host in hosts):
        lax = ", ".join(host.name for host in hosts if not host.advert.checks_operators)
        risk = f"unsigned jobs run on {lax}; set operators there"
        yield _check("operators", not lax, "every host runs only signed jobs", risk, "warn")
    if connections.settings.signers or any(host.advert.signs for host in hosts):
        lax = ", ".join(host.name for host in hosts if not host.advert.signs)
        risk = f"runs are not signed on {lax}; set signing_key there"
        yield _check("signed runs", not lax, "every host signs its runs", risk, "warn")


def _containment(hosts: list[HostRow]) -> Check:
    """How each host holds a run's processes together. Either way is sound."""
    ways: dict[tuple[str, str], list[str]] = {}
    for host in hosts:
        offers, why = host.advert.offers, f" ({host.advert.cgroup_problem or 'an older release'})"
        if CGROUP_MEMORY in offers:
            way = "a cgroup for each run", ""
        else:
            way = f"{'a cgroup but' if CGROUP in offers else 'no cgroup and'} no `memory`", why
        ways.setdefault(way, []).append(host.name)
    said = (f"{way} on {', '.join(names)}{why}" for (way, why), names in sorted(ways.items()))
    return Check("containment", "ok", "; ".join(said))


def _store(connections: Connections) -> Iterator[Check]:
    store = connections.store
    small, large = (f"doctor/{secrets.token_hex(8)}" for _ in range(2))
    try:
        store.create(small, [b"first"])
        kept = not store.create(small, [b"second"]) and store.get(small) == b"first"
        lost = "the store overwrites an object that exists; it must honour If-None-Match"
        yield _check("store conditional create", kept, "an existing object is kept", lost)
        yield _racing_creates(store)
        if store.url.startswith("s3:"):
            from tracefleet_shared.store.s3 import S3Store

            assert isinstance(store, S3Store)
            yield from _s3(store, small, large)
    finally:
        for key in (small, large):
            store.delete(key)


def _racing_creates(store: Store) -> Check:
    """A store may look for the key and then write it, with no lock around the two."""
    # Side by side, since a store may keep each loser waiting for a second or more.
    with ThreadPoolExecutor(_RACES) as pool:
        fault = next(filter(None, [*pool.map(_race, [store] * _RACES)]), None)
    fair = f"one of {_RACERS} writers won each of {_RACES} races"
    risk = "so a record can be overwritten; If-None-Match must be atomic (SeaweedFS: from 4.18)"
    return _check("store racing creates", not fault, fair, f"{fault}, {risk}")


def _race(store: Store) -> str | None:
    """Create one key from several threads at once, and say what went wrong."""
    key, start = f"doctor/{secrets.token_hex(8)}", threading.Barrier(_RACERS)
    # All different: a writer that finds its own content there has won too.
    contents = [f"racer {number}".encode() for number in range(_RACERS)]

    def create(content: bytes) -> bool:
        start.wait()
        return store.create(key, [content])

    try:
        with ThreadPoolExecutor(_RACERS) as pool:
            winners = [*compress(contents, pool.map(create, contents))]
        if len(winners) != 1:
            return f"{len(winners)} of {_RACERS} writers that raced for one key were told they won"
        return None if store.get(key) == winners[0] else "a writer that lost a race was stored"
    finally:
        store.delete(key)


def _s3(store: "S3Store", small: str, large: str) -> Iterator[Check]:
    from botocore.exceptions import ClientError

    from tracefleet_shared.store.s3 import PART, content_md5, error_code

    refused = False
    with store.reaching():
        try:
            store.client.put_object(
                Bucket=store.bucket,
                Key=store.prefix + small,
                Body=b"a",
                ContentMD5=content_md5(b"b"),
            )
        except ClientError as error:
            refused = "Digest" in error_code(error)
    taken = "an upload with a wrong Content-MD5 was not refused; damage in transit would be stored"
    yield _check("store digest check", refused, "a damaged upload is refused", taken)
    data = secrets.token_bytes(PART + 1)
    whole = store.create(large, [data]) and store.get(large) == data
    yield _check(
        "store multipart", whole, "read back whole", "an upload in parts came back changed"
    )
