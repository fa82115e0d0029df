"""One contract for both stores."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.machine import free_port
from tests.harness.s3_faults import FaultyS3
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.evidence.seal import seal, verify
from tracefleet_shared.store import MissingError, layout, open_store, runs
from tracefleet_shared.store.s3 import PART
from tracefleet_shared.stored import DamagedError

RUN = "0123456789ab.1.00000000"


@pytest.fixture(params=["file", "s3"])
def store(request, tmp_path):
    url = (
        (tmp_path / "a 库").as_uri()
        if request.param == "file"
        else request.getfixturevalue("s3").new_url()
    )
    with closing(open_store(url)) as opened:
        opened.check()
        yield opened


@pytest.mark.parametrize("size", [0, 5, PART, 2 * PART + 1])
def test_an_object_is_created_once_and_read_back_whole(store, size):
    data = os.urandom(size)
    assert store.create("a/b", (data[at : at + 999_983] for at in range(0, size, 999_983)))
    assert not store.create("a/b", [b"x" * max(size, 1)])
    assert store.get("a/b") == data


@pytest.mark.parametrize("size", [5, PART + 1])
def test_a_write_that_fails_leaves_nothing(store, size):
    def chunks():
        yield bytes(size)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        store.create("a/b", chunks())
    assert not store.exists("a/b")
    assert store.list("a/") == {}


def test_of_racing_creates_one_wins(store):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda n: store.create("race", [b"%d" % n]), range(6)))
    assert won.count(True) == 1
    assert store.get("race") == b"%d" % won.index(True)


def test_listing_replacing_and_deleting(store):
    for key in ("v/ab/1", "v/ac/2", "v/b", "w/3"):
        store.create(key, [b"one"])
    before = store.list("v/a")
    assert sorted(before) == ["v/ab/1", "v/ac/2"]
    store.replace("v/ab/1", b"two")
    after = store.list("v/a")
    assert (after["v/ab/1"] != before["v/ab/1"], after["v/ac/2"] == before["v/ac/2"]) == (
        True,
        True,
    )
    store.delete("v/b"), store.delete("v/b")
    assert store.get("v/b") is None
    with pytest.raises(MissingError):
        list(store.stream("v/b"))


def sealed_run(folder, text):
    folder.mkdir()
    (folder / "workload.log").write_text(text)
    return folder, seal(folder)


def test_an_upload_that_was_cut_before_its_marker_is_finished_by_the_next(store, tmp_path):
    path, digest = sealed_run(tmp_path / "run", "mine")
    runs.upload(store, path, RUN, "h", digest)
    store.delete(layout.commit(RUN))
    runs.upload(store, path, RUN, "h", digest)
    assert runs.download(store, RUN, tmp_path / "copy").seal == digest
    assert verify(tmp_path / "copy", digest).integrity == "valid"
    other, digest = sealed_run(tmp_path / "other", "else")
    with pytest.raises(DamagedError):
        runs.upload(store, other, RUN, "h", digest)


def test_an_unreachable_store_says_so(s3, tmp_path, monkeypatch):
    with (
        pytest.raises(UnreachableError, match="no such bucket"),
        closing(open_store("s3://nowhere")) as store,
    ):
        store.check(), store.get("x")
    with pytest.raises(UnreachableError, match="unmounted"):
        open_store((tmp_path / "unmounted/store").as_uri()).create("a/b", [b""])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{(port := free_port())}")
    with pytest.raises(UnreachableError, match=str(port)):
        open_store("s3://bucket").check()


@pytest.mark.parametrize("url", ["/tmp/store", "file://relative", "s3://", "s3://key:hush@bucket"])
def test_a_wrong_address_is_bad_input(url):
    with pytest.raises(InputError, match="s3://bucket/prefix") as caught:
        open_store(url)
    assert "hush" not in str(caught.value)


def test_a_store_with_no_keys_asks_no_metadata_address_and_sets_no_variable(s3, monkeypatch):
    for name in ("AWS_EC2_METADATA_DISABLED", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with FaultyS3(s3) as stand_in:
        asked = [stand_in.refuse(method, "", 404, "None") for method in ("GET", "PUT")]
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", stand_in.env["AWS_ENDPOINT_URL"])
        before = dict(os.environ)
        with pytest.raises(UnreachableError, match="needs keys"):
            open_store(s3.new_url()).check()
        assert (dict(os.environ), sum(fault.met for fault in asked)) == (before, 0)
