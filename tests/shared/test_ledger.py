from collections import Counter
from contextlib import closing

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.harness.ledgers import PaperHost, queue_batch
from tests.harness.machine import need
from tests.harness.servers import RedisServer
from tracefleet_shared import ids
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.parser_ledger import ParserLedger
from tracefleet_shared.queue.rows import FINAL_STATES
from tracefleet_shared.spec.manifest import HostChoice
from tracefleet_shared.stored import NewerFormatError


@pytest.fixture
def ledger(redis_server):
    with closing(Connection(redis_server.url)) as connection:
        yield ParserLedger(connection)


def host(ledger, name, **advert):
    return PaperHost(ledger.connection, name, **advert)


def row_of(ledger, run):
    batch, number = ids.job_of(run)
    return ledger.jobs(batch, [number])[0][1]


def test_priority_comes_first_and_then_operators_take_turns(ledger):
    h = host(ledger, "h")
    large = queue_batch(ledger, 10_000, operator="ada")
    h.work()
    small = queue_batch(ledger, 3, operator="bo")
    urgent = queue_batch(ledger, 2, operator="ada", priority=1)
    order = [ids.job_of(h.work().run)[0] for _ in range(9)]
    assert order == [urgent, urgent, small, large, small, large, small, large, large]


def test_the_operator_with_the_fewest_running_goes_first(ledger):
    hosts = [host(ledger, f"h{n}") for n in range(4)]
    queue_batch(ledger, 10, operator="ada")
    hosts[0].take(), hosts[1].take()
    other = queue_batch(ledger, 10, operator="bo")
    assert [ids.job_of(h.take().run)[0] for h in hosts[2:]] == [other, other]


def test_an_unplaceable_job_blocks_nothing_behind_it(ledger):
    plain = host(ledger, "plain", tags=["intel"])
    queue_batch(ledger, 1, priority=9, hosts=HostChoice(tags=["zen4"]))
    queue_batch(ledger, 4, needs=lambda number: ("tool:t",) if number % 2 else ())
    assert [plain.work().job.number, plain.work().job.number, plain.work()] == [2, 4, None]
    assert host(ledger, "rich", offers={"tool:t"}).work().job.number == 1


@pytest.mark.parametrize("mishap", ["drain", "silence"])
def test_a_paired_group_stays_on_its_host_until_that_is_drained_or_silent(ledger, mishap):
    a, b, c = (host(ledger, name) for name in "abc")
    queue_batch(ledger, 8, group=4, paired=True)
    assert [a.work().job.number, b.work().job.number, c.work()] == [1, 5, None]
    if mishap == "drain":
        a.work(), ledger.steer("a", "drain", "why not")
    else:
        a.take(), a.fall_silent(), ledger.fail_over("a")
    first = c.work().job.number
    assert [b.work().job.number for _ in range(3)] == [6, 7, 8]
    assert b.work() is None
    assert [first, *(claim.job.number for claim in iter(c.work, None))] == (
        [3, 4] if mishap == "drain" else [2, 3, 4]
    )


def test_a_claim_whose_answer_was_lost_gives_the_same_attempt_again(ledger):
    h = host(ledger, "h")
    queue_batch(ledger, 5)
    assert h.take("00000000") == h.take("00000000")
    assert h.take("11111111") is None


def test_a_silent_host_gets_no_work_until_it_has_shown_its_run_dead(ledger):
    a, b = host(ledger, "a"), host(ledger, "b")
    queue_batch(ledger, 5)
    lost = a.take()
    fence = a.acquire(lost.run)
    assert ledger.fail_over("a") is None
    a.fall_silent()
    assert ledger.fail_over("a") == lost.run
    again = b.take()
    assert (again.job.number, again.attempt) == (1, 2)
    assert a.beat(lost.run, None).standing == "stale"
    assert a.take() is None
    assert not a.accept(lost.run, "late", "succeeded")
    assert a.acquire(a.take().run) > fence
    assert b.accept(again.run, "seal", "succeeded")
    assert [attempt.run for attempt in row_of(ledger, again.run).earlier_attempts] == [lost.run]


def test_only_counted_faults_use_attempts(ledger):
    h = host(ledger, "h")
    queue_batch(ledger, 1, max_attempts=2)
    for kind in ("free", "counted", "free", "free", "counted"):
        h.release((run := h.take().run), kind, "the engine was killed")
    row = row_of(ledger, run)
    assert (row.state, row.reason) == (
        "abandoned",
        "given up after attempt 2: the engine was killed",
    )


def test_many_attempts_with_chinese_reasons_leave_the_row_readable(ledger):
    h = host(ledger, "h")
    queue_batch(ledger, 1)
    for number in range(30):
        h.release((run := h.take().run), "free", f"{number}{'设备忙' * 150}")
    assert [a.reason[:2] for a in row_of(ledger, run).earlier_attempts] == [
        str(n) for n in range(10, 30)
    ]


@pytest.mark.parametrize(("kind", "drained"), [("lacking", True), ("unfit", False)])
def test_refusals_count_once_another_host_runs_the_jobs_and_end_with_resume(ledger, kind, drained):
    poor, rich = host(ledger, "poor"), host(ledger, "rich")
    queue_batch(ledger, 9)
    for claim in iter(poor.take, None):
        poor.release(claim.run, kind, "no such program")
    while ledger.connection.now() <= int(ledger.connection.one("HGET", "tf:host:poor", "mended")):
        pass
    rich.work(), rich.work(), rich.work()
    assert (ledger.hosts()[0].state == "drained") == drained
    ledger.steer("poor", "resume")
    rich.work(), rich.work(), rich.work()
    assert poor.work().job.number == 7


def test_the_fence_does_not_go_back_with_a_restored_backup(ledger):
    h = host(ledger, "h")
    queue_batch(ledger, 2)
    first = h.acquire(run := h.take().run)
    assert h.acquire(run) == first
    h.release(run, "free", "")
    ledger.connection.one("HDEL", "tf:host:h", "fence")
    while ledger.connection.now() <= first:
        pass
    assert h.acquire(h.take().run) > first


def test_a_name_belongs_to_one_disk_while_its_worker_lives(ledger):
    first = host(ledger, "h")
    twin = HostLedger(ledger.connection, "h", "another disk")
    assert not twin.register(first.advert, 60)
    first.fall_silent()
    assert twin.register(first.advert, 60)
    assert first.beat(None, None).standing == "usurped"


def test_a_newer_ledger_is_refused(ledger):
    ledger.connection.one("SET", "tf:version", 2)
    with pytest.raises(NewerFormatError, match="upgrade"):
        ledger.hosts()


class LedgerMachine(RuleBasedStateMachine):
    """Any order of moves, each perhaps made twice, as after a lost answer."""

    hosts = st.sampled_from("abc")
    twice = st.sampled_from([1, 2])

    def __init__(self, connection):
        super().__init__()
        connection.one("FLUSHALL")
        self.ledger = ParserLedger(connection)
        self.host = {name: PaperHost(connection, name) for name in "abc"}
        self.sizes, self.open, self.accepted, self.final = {}, {}, {}, {}
        self.old_runs = []
        self.submit(3, True)

    @rule(jobs=st.integers(1, 6), paired=st.booleans())
    def submit(self, jobs, paired):
        if len(self.sizes) < 3:
            self.sizes[queue_batch(self.ledger, jobs, 3, paired=paired, max_attempts=2)] = jobs

    @rule(name=hosts)
    def claim(self, name):
        if claim := self.host[name].take():
            assert name not in self.open, "two runs on one host"
            self.open[name] = claim.run

    @rule(name=hosts, times=twice)
    def accept(self, name, times):
        if run := self.open.pop(name, None):
            self.old_runs.append((name, run))
            [answer] = {self.host[name].accept(run, "seal", "succeeded") for _ in range(times)}
            if answer:
                assert self.accepted.setdefault(ids.job_of(run), run) == run, "two results"

    @rule(name=hosts, kind=st.sampled_from(["free", "counted", "broken", "hopeless"]), times=twice)
    def release(self, name, kind, times):
        if run := self.open.pop(name, None):
            self.old_runs.append((name, run))
            for _ in range(times):
                self.host[name].release(run, kind, "a fault")

    @rule(pick=st.integers(0, 99))
    def late_messages_change_nothing(self, pick):
        if self.old_runs:
            name, run = self.old_runs[pick % len(self.old_runs)]
            assert self.host[name].accept(run, "other", "failed") == (run in self.accepted.values())
            assert not self.host[name].release(run, "counted", "late")
            assert not self.host[name].acquire(run)

    @rule(name=hosts, times=twice)
    def fall_silent(self, name, times):
        self.host[name].fall_silent()
        for _ in range(times):
            self.ledger.fail_over(name)

    @rule(name=hosts, action=st.sampled_from(["drain", "resume"]))
    def steer(self, name, action):
        self.ledger.steer(name, action, "by a test")

    @rule(times=twice)
    def upload_and_judge(self, times=1):
        for run in list(self.accepted.values()) * times:
            self.host["a"].uploaded(run)
            self.ledger.judged(ids.job(*ids.job_of(run)), Verdict())

    @rule(pick=st.integers(0, 99), whole=st.booleans())
    def cancel(self, pick, whole):
        batch = list(self.sizes)[pick % len(self.sizes)]
        if whole and pick < 30:
            self.ledger.cancel_batch(batch, "cancelled")
        else:
            self.ledger.cancel_job(batch, pick % self.sizes[batch] + 1, "cancelled")

    @invariant()
    def counts_follow_the_rows_and_final_states_stay(self):
        for batch, size in self.sizes.items():
            rows = [row for _, row in self.ledger.jobs(batch, range(1, size + 1))]
            assert Counter(row.state for row in rows) == +Counter(self.ledger.batch(batch).counts)
            for number, row in enumerate(rows, 1):
                if row.state in FINAL_STATES or (batch, number) in self.final:
                    assert self.final.setdefault((batch, number), row.state) == row.state
                assert row.seal in (None, "seal")

    def teardown(self):
        """Once the faults stop, every job reaches a final state."""
        for name in self.host:
            self.ledger.steer(name, "resume")
            self.accept(name, 1)
        for name in self.host:
            while self.claim(name) or name in self.open:
                self.accept(name, 1)
        self.upload_and_judge()
        for batch in self.sizes:
            while self.ledger.sweep(batch):
                pass
            assert self.ledger.batch(batch).unfinished == 0
        assert self.ledger.connection.one("HLEN", "tf:running") == 0


@pytest.mark.parametrize("real", [True, False], ids=["redis", "fakeredis"])
def test_the_ledger_keeps_its_promises_in_any_order(real):
    if real:
        need("redis-server")
    with RedisServer(real=real) as server, closing(Connection(server.url)) as connection:
        options = settings(max_examples=60 if real else 8, stateful_step_count=40)
        run_state_machine_as_test(lambda: LedgerMachine(connection), settings=options)
