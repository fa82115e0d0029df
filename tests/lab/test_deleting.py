"""`tracefleet delete`."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from tests.harness.machine import wait_for
from tracefleet import InputError, Lab, UnreachableError
from tracefleet_shared.store import batches, layout
from tracefleet_shared.store.file import FileStore


def finished(fleet, *files, name="batch", **keys):
    for file in files:
        fleet.write(file, file)
    batch = fleet.submit(template={"files": [*files]}, name=name, **keys)
    assert all(verdict.good for verdict in fleet.verdicts(batch))
    return batch


def cancelled(fleet, name, days=0, files=()):
    """A finished batch that needs no host, submitted so many days ago."""
    batch = fleet.submit(template={"files": [*files]}, name=name, repeats=2)
    fleet.api.cancel(batch)
    manifest = batches.read_manifest(fleet.store, batch)
    fleet.store.delete(layout.name_entry(name, manifest.submitted, batch))
    manifest.submitted = datetime.now(UTC) - timedelta(days=days)
    fleet.store.replace(layout.manifest(batch), manifest.encode())
    batches.write_name(fleet.store, manifest)
    return batch


def keys(fleet):
    return {key for key in fleet.store.list("") if not key.startswith("deleted/")}


def test_a_batch_goes_whole_and_stays_gone(fleet):
    host, _ = fleet.host(), fleet.parser()
    old = finished(fleet.ready(), "shared", "own", name="old", repeats=2)
    fleet.api.extend(old, 1), fleet.verdicts(old)
    fleet.api.reparse(old, template=fleet.write("again.toml", {"metrics": {"x": {"formula": "1"}}}))
    of_old = keys(fleet)
    new = finished(fleet, "shared")
    before = keys(fleet)

    assert "--yes" in fleet.run("tracefleet", "delete", "old", status=2).stderr
    said = fleet.run("sh", "-c", "echo n | tracefleet delete old", status=1).stderr
    assert f"{old}  old, 3 jobs, by ada" in said
    assert "1 to be deleted, 1 kept" in said
    assert not fleet.json("tracefleet", "delete", "old", "--dry-run")["deleted"]
    assert keys(fleet) == before

    done = fleet.json("tracefleet", "delete", "old", "--yes")
    assert keys(fleet) == before - of_old | {*map(layout.input_archive, done["kept_inputs"])}
    assert not [path for path in (fleet.folder / "store").rglob("*") if old in path.name]
    assert [status.batch for status in fleet.api.queue()] == [new]
    assert "was deleted" in fleet.run("tracefleet", "verdicts", old, status=2).stderr

    # A host that starts looks for runs that the store has lost.
    def held():
        return [path for path in fleet.folder.rglob(f"{old}.*") if path.is_symlink()]

    assert len(held()) == 3
    host.terminate(), host.wait(), fleet.host(), fleet.ready()
    wait_for(lambda: not held(), "the host to remove its copies")
    fleet.api.retry(new, missing_only=True)
    assert not [key for key in keys(fleet) if old in key]
    assert all(v.good for v in fleet.verdicts(fleet.api.rerun(f"{new}.1").batch))


def test_it_can_be_cut_off_anywhere_and_run_again(fleet, monkeypatch):
    fleet.write("input", "x")
    earlier = cancelled(fleet, "nightly", days=1)
    wanted, real = keys(fleet), FileStore.delete
    for allowed in count():
        batch, calls = cancelled(fleet, "nightly", files=["input"]), count()

        def failing(store, key, calls=calls, allowed=allowed):
            if next(calls) >= allowed:
                raise UnreachableError("cut off")
            real(store, key)

        with monkeypatch.context() as patch:
            patch.setattr(FileStore, "delete", failing)
            try:
                fleet.api.delete("nightly")
                break
            except UnreachableError:
                pass
        if allowed:
            # No answer comes from a part of it.
            with pytest.raises(InputError):
                fleet.api.verdicts("nightly")
        assert [b.batch for b in fleet.api.delete("nightly").batches] == [batch]
        assert keys(fleet) == wanted
    assert allowed >= 6
    assert keys(fleet) == wanted
    assert fleet.api.delete(batch).deleted
    assert fleet.api.status("nightly").batch == earlier


def test_by_age_and_name(fleet):
    nights = [cancelled(fleet, "nightly", days) for days in (40, 31, 29)]
    release, waiting = cancelled(fleet, "release", 50), cancelled(fleet, "waiting", 60)
    fleet.api.retry(waiting)

    def gone(*arguments):
        done = fleet.json("tracefleet", "delete", "--older-than", "30d", "--yes", *arguments)
        return [batch["batch"] for batch in done["batches"]], [*done["skipped"]]

    for cache in (caches := [*map(layout.history_index, ("nightly", "release"))]):
        fleet.store.replace(cache, b"")
    assert gone("nightly") == (nights[:2], [])
    assert gone() == ([release], [waiting])
    assert [*map(fleet.store.exists, caches)] == [True, False]
    assert {batch.batch for batch in fleet.api.batches()} == {nights[2], waiting}


def test_what_is_not_finished_is_refused(fleet):
    done, batch = cancelled(fleet, "done"), fleet.submit()
    before = keys(fleet)
    for arguments, why in [
        ((), "name the batches"),
        ((done, batch), "has not finished; wait"),
        ((f"{done}.1",), "is a job"),
    ]:
        with pytest.raises(InputError, match=why):
            fleet.api.delete(*arguments)
    with Lab(store_url=fleet.store_url) as alone, pytest.raises(InputError, match="not know it"):
        alone.delete(batch)
    assert keys(fleet) == before

    with pytest.raises(InputError, match="more to do"):
        fleet.api.delete(done, confirm=lambda _: bool(fleet.api.retry(done)))
    assert len(fleet.api.verdicts(done)) == 4
    assert not batches.is_deleted(fleet.store, done)


def test_inputs_stay_for_a_newer_batch_and_for_one_submitted_meanwhile(fleet):
    fleet.write("a", "a"), fleet.write("b", "b")
    old, newer = cancelled(fleet, "old", files=["a", "b"]), cancelled(fleet, "newer", files=["a"])
    manifest = json.loads(fleet.store.get(layout.manifest(newer))) | {"schema_version": 99}
    fleet.store.replace(layout.manifest(newer), json.dumps(manifest).encode())
    with pytest.raises(InputError, match="newer release"):
        fleet.api.delete(newer)
    done = fleet.api.delete(old, confirm=lambda _: bool(fleet.submit(template={"files": ["b"]})))
    assert (len(done.kept_inputs), len(fleet.store.list(layout.INPUTS))) == (2, 2)


def test_a_batch_deleted_without_redis_is_not_restored_and_its_key_is_spent(fleet):
    file, other = fleet.batch(), cancelled(fleet, "other")
    batch = fleet.api.submit(file, key="once").batch
    fleet.api.cancel(batch)
    with Lab(store_url=fleet.store_url) as alone:
        alone.delete(batch)
    fleet.api.retry(other, missing_only=True)
    assert batches.batch_ids(fleet.store) == [other]
    with pytest.raises(InputError, match="deleted batch"):
        fleet.api.submit(file, key="once")


def test_a_copy_of_a_deleted_run_can_be_pushed_each_time(fleet):
    fleet.host(), fleet.parser()
    batch = finished(fleet.ready())
    fleet.api.fetch(batch, fleet.folder / "copy")
    (run,) = [path for path in (fleet.folder / "copy").iterdir() if path.is_dir()]
    for _ in range(2):
        fleet.api.delete(batch)
        batch = fleet.api.push(run).batch
        assert not batches.is_deleted(fleet.store, batch)
        assert [verdict.good for verdict in fleet.verdicts(batch)] == [True]
