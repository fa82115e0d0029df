import pytest
import zstandard

from tests.results.stores import put, run, write
from tracefleet import InputError, Lab, UnreachableError
from tracefleet.results import index, records, snapshots
from tracefleet_shared.store import layout, open_store


def values(lab, batch):
    return [verdict.metrics["bandwidth"].value for verdict in lab.verdicts(batch)]


def records_read(store, monkeypatch):
    keys, stream = [], store.stream

    def counting(key):
        keys.extend([key] if key.startswith("verdicts/") else [])
        return stream(key)

    monkeypatch.setattr(store, "stream", counting)
    return keys


@pytest.fixture
def batch(store):
    return put(store, [run(float(n)) for n in range(12)])


def test_with_an_index_only_changed_records_are_read(store, lab, batch, monkeypatch):
    records.refresh_index(store, batch)
    write(store, lab.verdicts(batch)[10].model_copy(update={"host": "other"}))
    store.delete(layout.verdict(f"{batch}.2"))
    keys = records_read(store, monkeypatch)
    found = records.read_records(store, batch)
    assert keys == [layout.verdict(f"{batch}.11")]
    assert list(found) == [1, *range(3, 13)]
    assert found[11].host == "other"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
        lambda data: b"not zstd",
        lambda data: zstandard.compress(
            zstandard.decompress(data, 1 << 20).replace(b"succeeded", b"odd")
        ),
        lambda data: zstandard.compress(b"[1,\n\xff\n"),
    ],
)
def test_a_damaged_index_changes_nothing(store, lab, batch, spoil):
    records.refresh_index(store, batch)
    store.replace(layout.index(batch), spoil(store.get(layout.index(batch))))
    assert values(lab, batch) == list(range(12))


def test_an_index_keeps_a_record_of_several_lines():
    copies = index.Index(index.encode([(3, "tag", b'{\n "a": 1\n}\n')]))
    assert copies.copy_of(2, "tag") is None
    assert copies.copy_of(3, "other") is None
    assert copies.copy_of(3, "tag") == b'{  "a": 1 }'


def test_a_store_that_refuses_the_index_is_no_error(store, batch, monkeypatch):
    refused = []

    def refuse(key, _):
        refused.append(key)
        raise UnreachableError("AccessDenied")

    monkeypatch.setattr(store, "replace", refuse)
    records.refresh_index(store, batch)
    assert refused == [layout.index(batch)]


@pytest.mark.parametrize("content", [b"", b"{", b"{}", b"[]", b'{"capture": "fine"}', b"\xff\xfe"])
def test_a_damaged_record_is_listed_with_why(store, lab, content):
    batch = put(store, [run(), run(params={"threads": 2})])
    store.replace(layout.verdict(f"{batch}.2"), content)
    store.replace(f"{layout.verdicts(batch)}notes.txt", b"a stray file")
    good, damaged = lab.verdicts(batch)
    assert good.good
    assert (damaged.job, damaged.params, damaged.good) == (f"{batch}.2", {"threads": 2}, False)
    assert "is damaged" in damaged.reason


def test_a_newer_format_is_refused(store, lab, batch):
    store.replace(layout.verdict(f"{batch}.2"), b'{"schema_version": 2}')
    with pytest.raises(InputError, match=r"format version 2.*upgrade"):
        lab.verdicts(batch)
    assert "upgrade" in lab.batches()[0].problem


def test_a_snapshot_reads_only_what_is_new(store, lab, batch, monkeypatch):
    last = lab.verdicts(batch)[-1]
    store.delete(layout.verdict(last.job))
    first = snapshots.take(store, batch)
    assert snapshots.take(store, batch, first) is first
    write(store, last)
    keys = records_read(store, monkeypatch)
    second = snapshots.take(store, batch, first)
    assert keys == [layout.verdict(last.job)]
    assert (first.counts["pending"], second.counts["good"]) == (1, 12)


def test_many_records_are_read_from_s3_in_order(s3):
    store = open_store(s3.new_url() + "/a b+é")
    batch = put(store, [run(float(n)) for n in range(70)])
    with Lab(store_url=store.url) as lab:
        assert values(lab, batch) == list(range(70))
    store.close()
