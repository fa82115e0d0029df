from tracefleet_shared.evidence.record import Cause, Outcome
from tracefleet_worker.host.agent.outcomes import RETRIED


def test_a_cause_is_stored_as_its_word_and_any_word_is_read():
    stored = Outcome(capture="failed", cause=Cause.NOT_READY).model_dump_json()
    assert stored == '{"capture":"failed","cause":"not_ready","reason":null}'
    assert Outcome.model_validate_json(stored).cause == Cause.NOT_READY
    assert Outcome.model_validate_json(stored.replace("not_ready", "newer")).cause == "newer"


def test_only_faults_of_the_lab_are_retried():
    free = dict.fromkeys(["signal", "lease_lost", "tool_busy", "store_unreachable"], "free")
    counted = dict.fromkeys(["killed", "hung", "engine_error", "disk_full"], "counted")
    assert free | counted == RETRIED
