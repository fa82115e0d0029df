import pytest

from tests.results.stores import put, run, ship, write
from tracefleet_shared import ids
from tracefleet_shared.evidence import bundle, seal
from tracefleet_shared.store import layout


@pytest.fixture
def shipped(store, lab, tmp_path):
    """The verdicts of two jobs with bundles; a third job is pending."""
    verdicts = lab.verdicts(put(store, [run(), run(), run(state="pending")]))[:2]
    for verdict in verdicts:
        verdict.seal, verdict.bundle = (
            ship(store, tmp_path, verdict.run),
            layout.bundle(verdict.run),
        )
        write(store, verdict)
    return verdicts


def cut(store, verdict, _):
    store.replace(verdict.bundle, store.get(verdict.bundle)[:-9])


def edit(store, verdict, folder):
    bundle.unpack(store.stream(verdict.bundle), folder / "edited", 1 << 20)
    (folder / "edited/logs/out.txt").write_text("tampered")
    store.replace(verdict.bundle, b"".join(bundle.pack(folder / "edited")))


def reseal(store, verdict, folder):
    store.delete(verdict.bundle)
    store.delete(layout.commit(verdict.run))
    ship(store, folder, verdict.run, "forged")


@pytest.mark.parametrize(
    ("harm", "status", "problem"),
    [
        (cut, "damaged", "cut short"),
        (edit, "damaged", "changed: logs/out.txt"),
        (reseal, "damaged", "another seal than its verdict"),
        (lambda store, v, _: store.delete(v.bundle), "missing", "does not exist"),
        (lambda store, v, _: store.delete(layout.commit(v.run)), "missing", "no committed bundle"),
        (lambda store, v, _: store.replace(layout.commit(v.run), b"{"), "damaged", "commit marker"),
    ],
)
def test_damage_is_reported_and_never_fetched(cli, store, shipped, tmp_path, harm, status, problem):
    harmed, whole = shipped
    assert "2 runs intact" in cli("audit").out
    harm(store, harmed, tmp_path)
    for words in (["audit"], ["fetch", harmed.batch, tmp_path / "out"]):
        found = {one["id"]: one for one in cli(*words, "--json", status=1).json}
        assert (found[harmed.run]["status"], found[whole.run]["status"]) == (status, "intact")
        assert problem in found[harmed.run]["problem"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == [whole.run]


def test_a_job_or_a_run_is_fetched_whole(cli, shipped, tmp_path):
    for reference, verdict in ((shipped[0].job, shipped[0]), (shipped[1].run, shipped[1])):
        [one] = cli("fetch", reference, tmp_path / "out", "--json").json
        assert one["path"] == str(tmp_path / "out" / verdict.run)
        assert seal.verify(tmp_path / "out" / verdict.run, verdict.seal).integrity == "valid"
    assert "1 job with no run" in cli("fetch", f"{verdict.batch}.3", tmp_path, status=1).out
    assert "no run" in cli("fetch", f"{verdict.job}.00000000", tmp_path, status=2).err


def test_fetch_never_overwrites(cli, shipped, tmp_path):
    first, out = shipped[0], tmp_path / "out"
    for _ in range(2):
        assert "2 runs verified" in cli("fetch", first.batch, out).out
    (mine := out / first.run / "logs/out.txt").write_text("my notes")
    assert "in the way" in cli("fetch", first.batch, out, status=1).out
    assert "cannot make the folder" in cli("fetch", first.batch, mine, status=2).err
    assert mine.read_text() == "my notes"


def test_an_interrupted_fetch_leaves_nothing(lab, shipped, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(seal, "verify", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lab.fetch(shipped[0].batch, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_runs_that_were_not_accepted_are_audited_and_can_be_fetched(lab, store, shipped, tmp_path):
    batch, steps = shipped[0].batch, []
    ship(store, tmp_path, other := ids.new_run(batch, 1))
    audited = lab.audit(batch, on_progress=lambda *step: steps.append(step))
    assert [one.id for one in audited if not one.accepted] == [other]
    assert steps == [(1, 3), (2, 3), (3, 3)]
    lab.fetch(batch, tmp_path / "out")
    assert not (tmp_path / "out" / other).exists()
    lab.fetch(batch, tmp_path / "out", all_attempts=True)
    assert (tmp_path / "out" / other).is_dir()


def test_audit_reports_damaged_records_and_lost_batches(lab, store, shipped):
    store.replace(layout.verdict(shipped[0].job), b"{")
    store.delete(layout.manifest(shipped[0].batch))
    assert {one.id: one.status for one in lab.audit()} == {
        **{verdict.run: "intact" for verdict in shipped},
        shipped[0].job: "damaged",
        shipped[0].batch: "missing",
    }
