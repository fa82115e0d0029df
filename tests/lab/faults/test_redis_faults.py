"""What the lab makes of a Redis that fails over, refuses, or holds something wrong."""

import threading
from contextlib import closing, suppress

import pytest

from tests.harness.fleet import Fleet
from tests.harness.machine import free_port, wait_for
from tests.harness.servers import MovingAddress, RedisServer
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.queue.connection import Connection, FullError, LedgerError
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.stored import NewerFormatError


@pytest.fixture
def pair(real_redis):
    """A primary, its replica, and the address that names the primary."""
    old = real_redis
    old.command("CONFIG", "SET", "repl-diskless-sync-delay", 0, "masterauth", old.password)
    with RedisServer(f"masterauth {old.password}") as new, closing(MovingAddress(old.port)) as at:
        new.command("ACL", "SETUSER", "default", f">{old.password}")
        new.command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        new.command("REPLICAOF", "127.0.0.1", old.port)
        wait_for(lambda: new.command("INFO", "replication")["master_link_status"] == "up")
        at.url = old.url.replace(f":{old.port}/", f":{at.port}/")
        yield old, new, at


def fail_over(old, new, address, follows=True):
    """With `follows` false, the old primary never hears of the new one and its data goes stale."""
    old.command("CLIENT", "PAUSE", 10_000, "WRITE")
    offset = old.command("INFO", "replication")["master_repl_offset"]
    wait_for(lambda: new.command("INFO", "replication")["master_repl_offset"] >= offset)
    new.command("REPLICAOF", "NO", "ONE")
    old.command("REPLICAOF", "127.0.0.1", new.port if follows else free_port())
    old.command("CLIENT", "UNPAUSE")
    address.move(new.port)


def held_until(path):
    return ["sh", "-c", f"until [ -e {path} ]; do sleep 0.05; done"]


@pytest.mark.parametrize("follows", [True, False])
def test_the_whole_lab_follows_a_failover(pair, follows, tmp_path):
    old, new, address = pair
    with Fleet(tmp_path, address.url) as fleet:
        fleet.host("busy"), fleet.host("idle", lease_ttl="1h"), fleet.parser()
        fleet.controller()
        fleet.ready()
        assert fleet.verdicts(fleet.submit(hosts={"names": ["idle"]}))[0].good
        held = fleet.submit(held_until(tmp_path / "go"), hosts={"names": ["busy"]})
        waiting = fleet.start("tracefleet", "wait", held, "--redis", f"{address.url}?client_name=w")
        wait_for(lambda: any(client["name"] == "w" for client in old.command("CLIENT LIST")))
        wait_for(lambda: fleet.state_of("busy") != "idle")

        fail_over(old, new, address, follows)
        # This client's own connections are old too, and only a message wakes the idle host.
        assert fleet.verdicts(fleet.submit(hosts={"names": ["idle"]}), 30)[0].good
        (tmp_path / "go").touch()
        assert waiting.wait(30) == 0, waiting.log.read_text()
        assert [(v.good, v.attempt) for v in fleet.verdicts(held)] == [(True, 1)]

        # Only the controller ends a batch that nobody waits for.
        late = fleet.submit(hosts={"names": ["idle"]})
        wait_for(lambda: new.command("ZSCORE", "tf:closed", late), "the controller")
        assert all(process.poll() is None for process in fleet.started[:4])


def test_a_sender_of_messages_follows_a_failover(pair):
    old, new, address = pair
    with closing(Connection(address.url)) as line, closing(Messages(line)) as messages:
        messages.parse("a.1")
        fail_over(old, new, address)
        messages.parse("a.2")
    assert new.command("LLEN", "tf:celery:parsers") == 2


def test_no_operation_is_answered_from_a_stale_replica(pair):
    old, new, address = pair
    with closing(Connection(address.url)) as line:
        line.now()
        fail_over(old, new, address, follows=False)
        new.command("SET", "tf:version", 99)
        # On the old server this would find nothing to do, and so write nothing to be refused.
        with pytest.raises(NewerFormatError):
            line.run("overdue_parses", 5)


def test_no_host_is_failed_over_for_the_time_that_redis_was_read_only(real_redis, fleet):
    host = fleet.host(lease_ttl="3s")
    controller = fleet.controller()
    fleet.ready().submit(held_until(fleet.folder / "go"))
    wait_for(lambda: fleet.api.hosts()[0].run)
    real_redis.command("REPLICAOF", "127.0.0.1", free_port())
    wait_for(lambda: fleet.state_of("h1") == "silent")
    assert "reaching Redis is held up" in controller.log.read_text()
    checks = {c["name"]: c["status"] for c in fleet.json("tracefleet", "doctor", status=1)}
    assert checks["redis writes"] == "fail"
    real_redis.command("REPLICAOF", "NO", "ONE")
    wait_for(lambda: fleet.state_of("h1") != "silent")
    assert "failed over" not in controller.log.read_text()
    assert host.poll() is None


def writes(connection):
    """A write by each way that there is to Redis."""
    return [
        lambda: connection.run("parser_seen", "p", "1", 5),
        lambda: connection.one("EVAL", "redis.call('ZADD', 'tf:parsers', 1, 'p')", 0),
        lambda: connection.one("ZADD", "tf:parsers", 1, "p"),
        lambda: connection.read(("ZADD", "tf:parsers", 1, "p")),
        lambda: Messages(connection).parse("a.1"),
    ]


def test_a_key_of_the_wrong_type_is_no_outage(real_redis):
    real_redis.command("MSET", "tf:parsers", "x", "tf:celery:parsers", "x")
    for write in writes(Connection(real_redis.url)):
        with pytest.raises(LedgerError, match="WRONGTYPE") as caught:
            write()
        assert not isinstance(caught.value, UnreachableError)
        assert "unreachable" not in str(caught.value)


def test_an_error_in_the_script_is_no_outage(redis_server):
    with pytest.raises(LedgerError, match="nil value"):
        Connection(redis_server.url).run("BUSY")


def fail_to_save(server):
    (server.folder / "dump.rdb").mkdir()
    server.command("CONFIG", "SET", "save", "3600 1")
    server.command("BGSAVE")
    wait_for(lambda: server.command("INFO", "persistence")["rdb_last_bgsave_status"] == "err")


def run_for_ever(server):
    def spin():
        with suppress(Exception):
            server.command("EVAL", "while true do end", 0)

    server.command("CONFIG", "SET", "busy-reply-threshold", 1)
    threading.Thread(target=spin, daemon=True).start()
    wait_for(lambda: not server.answers())


def load_slowly(server):
    server.command("EVAL", "for i = 1, 2000 do redis.call('SET', i, string.rep('x', 2000)) end", 0)
    server.command("CONFIG", "SET", "rdbcompression", "no")
    server.command("SAVE")
    server.kill()
    with (server.folder / "redis.conf").open("a") as config:
        config.write("appendonly no\nkey-load-delay 20000\n")
        config.write("loading-process-events-interval-bytes 1024\n")
    server.answers = lambda: (server.folder / "log").read_text().count("Loading RDB")
    server.start()


def cut_off(server):
    server.command("CONFIG", "SET", "replica-serve-stale-data", "no")
    server.command("REPLICAOF", "127.0.0.1", free_port())


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (lambda s: s.command("REPLICAOF", "127.0.0.1", free_port()), "read only replica"),
        (lambda s: s.command("CONFIG", "SET", "min-replicas-to-write", 1), "NOREPLICAS"),
        (lambda s: s.command("ACL", "SETUSER", "default", "-@write"), "permissions|can't run|ACL"),
        (lambda s: s.command("ACL", "SETUSER", "default", "resetkeys"), "permissions|access|ACL"),
        (lambda s: s.command("CONFIG", "SET", "requirepass", "other"), "invalid username-password"),
        (fail_to_save, "MISCONF"),
        (run_for_ever, "BUSY"),
        (load_slowly, "loading"),
        (cut_off, "MASTER is down|read only replica"),
    ],
)
def test_a_refusal_is_an_outage_even_inside_a_script(real_redis, cause, words):
    cause(real_redis)
    for write in writes(Connection(real_redis.url)):
        with pytest.raises(UnreachableError, match=words):
            write()


def test_a_missing_password_is_a_refusal(real_redis):
    for write in writes(Connection(f"redis://127.0.0.1:{real_redis.port}")):
        with pytest.raises(UnreachableError, match="refused us"):
            write()


def test_a_full_redis_says_so_with_a_remedy(real_redis):
    real_redis.command("CONFIG", "SET", "maxmemory", 1)
    # Redis lets a script go on once it has removed something, as the first of these does.
    for write in writes(Connection(real_redis.url))[1:]:
        with pytest.raises(FullError, match="maxmemory; raise that"):
            write()


def test_one_damaged_batch_holds_up_no_other(real_redis, fleet):
    batches = [fleet.submit(name=name, deadline="1s") for name in "abc"]
    damaged = batches.pop(1)
    real_redis.command("SET", f"tf:batch:{damaged}:lanes", "x")
    controller = fleet.controller()
    wait_for(lambda: all(real_redis.command("ZSCORE", "tf:closed", b) for b in batches), timeout=20)
    wait_for(lambda: "WRONGTYPE" in controller.log.read_text())
    assert damaged in controller.log.read_text()
    assert "held up" not in controller.log.read_text()
    assert "WRONGTYPE" in fleet.run("tracefleet", "status", damaged, status=1).stderr
