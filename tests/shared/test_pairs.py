"""Jobs on two hosts, in the ledger and the policy."""

import random
from collections import Counter
from contextlib import closing

import pytest

from tests.harness.ledgers import PaperHost, queue_batch
from tests.harness.releases import first_release
from tracefleet_shared import ids
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.parser_ledger import ParserLedger
from tracefleet_shared.spec.manifest import HostChoice
from tracefleet_shared.spec.plan import LoadHosts


@pytest.fixture
def ledger(redis_server):
    with closing(Connection(redis_server.url)) as connection:
        yield ParserLedger(connection)


def hosts(ledger, *names):
    """Each has its first letter as its tag: s for a server, c for a client."""
    return [PaperHost(ledger.connection, name, tags=[name[0]]) for name in names]


def queue_pairs(ledger, jobs, on="s", load="c", **keys):
    needs = tuple(sorted(LoadHosts(tags=[load] if load else []).needs))
    choice = HostChoice(tags=[on] if on else [])
    return queue_batch(ledger, jobs, needs=lambda _: needs, hosts=choice, **keys)


def start(first, second):
    assert first.take() is None
    theirs = second.take()
    return first.take(), theirs


def finish(server, client, claims):
    assert client.accept(claims[1].run, "load's seal", "succeeded", "{}")
    assert server.accept(claims[0].run, "seal", "succeeded")


def row_of(ledger, run):
    batch, number = ids.job_of(run)
    return ledger.jobs(batch, [number])[0][1]


def test_both_hosts_are_taken_or_neither(ledger):
    s, c = hosts(ledger, "s", "c")
    batch = queue_pairs(ledger, 1)
    assert c.take() is None
    assert ledger.batch(batch).queued == 1
    assert [host.run for host in ledger.hosts()] == [None, None]
    ours = s.take()
    assert all(host.run for host in ledger.hosts())
    theirs = c.take()
    assert (ours.pairing.role, ours.pairing.host) == ("workload", "c")
    assert (theirs.pairing.role, theirs.pairing.host, theirs.job) == ("load", "s", ours.job)


def test_single_jobs_do_not_starve_a_pair_and_only_one_host_waits_for_it(ledger):
    s1, s2, c = hosts(ledger, "s1", "s2", "c")
    singles = queue_batch(ledger, 100, operator="bo")
    busy = c.take()
    pair = queue_pairs(ledger, 1)
    assert s1.take() is None
    assert s2.work().run.startswith(singles)
    assert s1.take() is None
    c.accept(busy.run, "seal", "succeeded")
    assert c.take().run.startswith(pair)


def test_a_waiting_host_is_released_for_a_higher_priority_or_when_no_partner_is_left(ledger):
    s, c = hosts(ledger, "s", "c")
    queue_pairs(ledger, 1)
    queue_batch(ledger, 1)
    assert s.take() is None
    urgent = queue_batch(ledger, 1, priority=1)
    assert s.work().run.startswith(urgent)
    assert s.take() is None
    c.fall_silent()
    assert s.work().pairing is None


def test_pairs_do_not_starve_another_operators_single_jobs(ledger):
    s1, s2, c = hosts(ledger, "s1", "s2", "c")
    queue_pairs(ledger, 100)
    claims = start(s1, c)
    assert s2.take() is None
    queue_batch(ledger, 1, operator="bo", hosts=HostChoice(tags=["c"]))
    finish(s1, c, claims)
    assert c.take().pairing is None


@pytest.mark.parametrize("pinned", [None, "s1"])
def test_a_paired_group_keeps_both_its_hosts_until_one_is_drained(ledger, pinned):
    s1, c1, c2 = hosts(ledger, "s1", "c1", "c2")
    queue_pairs(ledger, 3, paired=True, host=pinned)
    finish(s1, c1, start(s1, c1))
    assert (s1.take(), c2.take()) == (None, None)
    finish(s1, c1, start(s1, c1))
    ledger.steer("c1", "drain", "why not")
    assert start(s1, c2)[0].job.number == 3


@pytest.mark.parametrize("victim", [0, 1], ids=["workload", "load"])
@pytest.mark.parametrize("how", ["release", "silence"])
def test_either_host_ends_the_attempt_for_both(ledger, victim, how):
    both = hosts(ledger, "s", "c")
    queue_pairs(ledger, 1)
    claims = start(*both)
    lost, other, run = both[victim], both[1 - victim], claims[1 - victim].run
    if how == "release":
        lost.release(claims[victim].run, "counted", "killed")
    else:
        lost.fall_silent()
        # Just after an outage, the other host may only be slower to return.
        other.fall_silent()
        assert other.beat(run, None).standing == "ok"
        ledger.connection.one("HSET", f"tf:host:{other.host}", "back", 1)
    assert other.beat(run, None).standing == "stale"
    assert not other.accept(run, "late", "succeeded")
    row = row_of(ledger, run)
    assert (row.state, row.attempts, len(row.earlier_attempts)) == ("queued", 1, 1)


def test_a_host_that_refuses_one_role_still_gets_the_other(ledger):
    a, b = hosts(ledger, "a", "b")
    queue_pairs(ledger, 1, on="", load="")
    ours, theirs = start(a, b)
    assert theirs.pairing.role == "load"
    b.release(theirs.run, "lacking", "no client"), a.release(ours.run, "free", "")
    assert start(a, b)[0].pairing.role == "load"


def test_a_job_is_parsed_once_both_runs_are_stored_and_both_are_asked_for_again(ledger):
    s, c = hosts(ledger, "s", "c")
    queue_pairs(ledger, 1)
    finish(s, c, claims := start(s, c))
    ours, theirs = (claim.run for claim in claims)
    for _ in range(2):
        assert (s.uploading(), c.uploading()) == ({ours}, {theirs})
        assert not s.uploaded(ours)
        assert (s.uploading(), row_of(ledger, ours).state) == (set(), "uploading")
        assert c.uploaded(theirs)
        ledger.judged(ids.job(*ids.job_of(ours)), Verdict())
        ledger.record_again([theirs])


def test_a_released_client_can_drain_and_cancel(ledger, shell, redis_server):
    s, c1, c2 = hosts(ledger, "s", "c1", "c2")
    batch = queue_pairs(ledger, 4, paired=True)
    old = first_release(shell.folder / "first")

    def released(call):
        imports = "from tracefleet_shared.queue import connection, ledger\n"
        made = f"ledger.Ledger(connection.Connection({redis_server.url!r}))"
        shell.run(*old.python(f"{imports}{made}.{call}"))

    finish(s, c1, start(s, c1))
    released("steer('c1', 'drain', 'why not')")
    ours, theirs = start(s, c2)
    released(f"cancel_batch({batch!r}, 'enough')")
    assert (s.beat(ours.run, None).cancel, c2.beat(theirs.run, None).cancel) == ("enough",) * 2
    assert c2.standing().lanes == []


@pytest.mark.parametrize("seed", range(4))
def test_crossing_pairs_and_single_jobs_all_finish_whatever_the_order(ledger, seed):
    pick, lab = random.Random(seed), hosts(ledger, "a1", "a2", "b", "c")
    batches = [queue_batch(ledger, 6, operator="single")]
    for on, load in ("ab", "ba", "bc", "ca", "aa"):
        keys = {"operator": pick.choice("xyz"), "paired": pick.random() < 0.5}
        batches.append(queue_pairs(ledger, 4, on, load, group=2, **keys))
    running, results = {}, Counter()
    for _ in range(1000):
        host = pick.choice(lab)
        if not (claim := running.pop(host, None)):
            running[host] = host.take()
        elif pick.random() < 0.1:
            host.release(claim.run, "free", "a fault")
        elif host.accept(claim.run, "seal", "succeeded") and (
            not claim.pairing or claim.pairing.role == "workload"
        ):
            results[ids.job_of(claim.run)] += 1
        if len(results) == 26:
            break
    assert list(results.values()) == [1] * 26
    assert not any(row.queued or row.running for row in ledger.batches(batches))
