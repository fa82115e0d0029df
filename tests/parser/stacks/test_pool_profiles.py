"""The parser pool stores a traced run's profile."""

from tests.parser.stacks.recordings import add_trace, by_module
from tests.parser.stacks.test_stacks import busy
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.store import runs
from tracefleet_shared.store.file import FileStore
from tracefleet_shared.store.profiles import read_profile
from tracefleet_worker.parser.pool.judging import judge


def stored_profile(run, folder):
    store, name = FileStore(folder), run.record["run"]
    store.make()
    runs.upload(store, run.sealed(), name, "lab-01", run.seal)
    assert judge(store, Verdict(run=name, seal=run.seal), 60).good
    return read_profile(store, name)


def test_a_traced_run_has_one(echo, tmp_path):
    profile = stored_profile(add_trace(echo, busy(), duration="workload"), tmp_path / "store")
    assert by_module(profile) == {"a;b.so": (30, 30)}


def test_another_has_none(echo, tmp_path):
    assert stored_profile(echo, tmp_path / "store") is None
