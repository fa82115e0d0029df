"""Many open batches: hosts and the controller read few of them at a time, and miss none."""

from contextlib import closing

import pytest

from tests.harness.ledgers import PaperHost, queue_batch
from tracefleet.service.waking import Waking
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.spec.manifest import HostChoice


@pytest.fixture
def ledger(redis_server):
    with closing(Connection(redis_server.url)) as connection:
        yield Ledger(connection)


def queue_for_gpus(ledger, count):
    return [queue_batch(ledger, 1, hosts=HostChoice(tags=["gpu"])) for _ in range(count)]


def test_a_host_reads_the_lanes_of_other_hosts_once_until_its_file_changes(ledger):
    theirs, ours = queue_for_gpus(ledger, 12), queue_batch(ledger, 2)
    host = PaperHost(ledger.connection, "h")
    assert host.work().run.startswith(ours)
    assert [(lane.batch, lane.head) for lane in host.standing().lanes] == [(ours, 2)]
    assert len(PaperHost(ledger.connection, "other").standing().lanes) == 13
    assert PaperHost(ledger.connection, "h", tags=["gpu"]).work().run.startswith(theirs[0])


def test_a_round_of_the_survey_finds_just_the_batches_that_need_settling(ledger):
    cancelled, thinned, *_ = [queue_batch(ledger, 2, priority=-1) for _ in range(30)]
    overdue = queue_batch(ledger, 1, priority=-1, deadline=0.001)
    ledger.cancel_batch(cancelled, "enough"), ledger.cancel_job(thinned, 1, "not this")
    cursor, due, large = ledger.survey(0, 5, 1)
    while cursor:
        cursor, more, larger = ledger.survey(cursor, 5, 1)
        due, large = due + more, large + larger
    assert (set(due), set(large)) == ({cancelled, thinned, overdue}, {thinned})


def test_an_idle_host_is_wanted_for_a_lane_that_suits_it_as_it_is_now(ledger):
    queue_for_gpus(ledger, 1), PaperHost(ledger.connection, "a"), PaperHost(ledger.connection, "b")
    waking = Waking()
    assert waking.wanted(ledger, ledger.hosts()) == set()
    PaperHost(ledger.connection, "a", tags=["gpu"])
    assert waking.wanted(ledger, ledger.hosts()) == {"a"}
    queue_batch(ledger, 1, host="b")
    assert waking.wanted(ledger, ledger.hosts()) == {"a", "b"}
