import re
import subprocess
import sys
import tracemalloc
from collections import Counter

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.machine import need, skip_or_fail
from tests.parser.perf_files import CALLCHAIN, CPU, ID, IDENTIFIER, IP, TIME, USUAL, PerfFile
from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.decoders.perf_data import decoder as perf_data
from tracefleet_worker.parser.inspection import inspect
from tracefleet_worker.perf_file import records as perf_records

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
BUSY = [sys.executable, "-c", "bytearray(30_000_000); sum(range(2_000_000))"]


def by_channel(found):
    return {channel["name"]: channel["samples"] for channel in found["channels"]}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("attr_size", [96, 136, 200])
@pytest.mark.parametrize("mode", ["whole", "piped"])
def test_layouts(inspected, order, attr_size, mode):
    perf = PerfFile(order, attr_size).event()
    data = perf.sample(5, 1) + perf.record(68) + perf.sample(3, 0) + perf.sample(4, 1)
    found = inspected(getattr(perf, mode)(data))
    assert found["complete"]
    assert found["clocks"] == ["CLOCK_MONOTONIC_RAW"]
    assert by_channel(found) == {"cpu-clock on cpu0": 1, "cpu-clock on cpu1": 2}
    assert [channel["backward_steps"] for channel in found["channels"]] == [0, 1]


def test_events_with_different_layouts_are_told_apart(inspected):
    perf = PerfFile().event(IDENTIFIER | TIME, ids=[7]).event(IDENTIFIER | IP | TIME | CPU, [8, 9])
    samples = [perf.pack("QQ", 7, 100), perf.pack("4Q", 9, 0, 200, 3), perf.pack("QQ", 7, 300)]
    found = inspected(perf.whole(b"".join(perf.record(9, body) for body in samples)))
    assert by_channel(found) == {"cpu-clock": 2, "task-clock on cpu3": 1}
    assert [channel["last_ns"] for channel in found["channels"]] == [300, 200]


def test_sample_of_no_event_is_damage(inspected):
    perf = PerfFile().event(TIME | ID, ids=[7]).event(TIME | ID, ids=[8])
    assert "id 99" in inspected(perf.whole(perf.record(9, perf.pack("QQ", 1, 99))))["problem"]


def test_closing_total_is_not_added_to_lost_records(inspected):
    perf = PerfFile().event()
    lost = perf.record(2, perf.pack("QQ", 1, 30)) + perf.record(2, perf.pack("QQ", 1, 12))
    total, filtered = perf.record(13, perf.pack("Q", 45)), perf.record(13, b"\1" * 8, 1 << 15)
    assert inspected(perf.whole(lost))["lost"] == 42
    found = inspected(perf.whole(lost + total + filtered + perf.record(5, bytes(24))))
    assert (found["lost"], found["throttles"], found["complete"]) == (45, 1, True)


def test_killed_file_is_read_to_its_end(inspected):
    perf = PerfFile().event()
    found = inspected(perf.whole(perf.sample(1) * 3, killed=True))
    assert (found["samples"], found["complete"]) == (3, False)
    assert "killed" in found["problem"]


def test_no_cut_file_is_complete(inspected):
    perf = PerfFile().event(ids=[1])
    whole = perf.whole(perf.sample(1) * 3)
    assert not any(inspected(whole[:end])["complete"] for end in range(16, len(whole)))
    assert not inspected(perf.piped(perf.sample(1))[:-1])["complete"]


@pytest.mark.parametrize(
    "record", [bytes(8), b"\x09\0\0\0\0\0\x04\0", b"\x09\0\0\0\0\0\x08\0", b"\x02\0\0\0\0\0\x08\0"]
)
def test_impossible_record_is_damage(inspected, record):
    perf = PerfFile().event()
    assert not inspected(perf.whole(perf.sample(1) + record + perf.sample(2)))["complete"]


def compressed(perf, data, kind, step=1000):
    stream = zstandard.compress(data, 1)
    for at in range(0, len(stream), step):
        piece = stream[at : at + step]
        padded = perf.pack("Q", len(piece)) + piece + bytes(-len(piece) % 8)
        yield perf.record(kind, piece if kind == 81 else padded)


@pytest.mark.parametrize("kind", [81, 83])
def test_records_straddle_compressed_pieces(inspected, kind):
    perf = PerfFile().event()
    data = b"".join(perf.sample(time) for time in range(1, 40_001))
    found = inspected(perf.whole(b"".join(compressed(perf, data, kind, step=333))))
    assert (found["samples"], found["complete"]) == (40_000, True)


def test_compressed_samples_before_damage_are_counted(inspected):
    perf = PerfFile().event()
    found = inspected(perf.piped(b"".join(compressed(perf, perf.sample(1) * 7, 83)) + bytes(8)))
    assert (found["samples"], found["complete"]) == (7, False)


def test_perfs_closing_words_in_a_pipe_are_no_damage(inspected):
    perf = PerfFile().event()
    words = b"[ perf record: Woken up 1 times to write data ]\n[ perf record: Captured - ]\n"
    found = inspected(perf.piped(perf.sample(1) * 7) + words)
    assert (found["samples"], found["complete"]) == (7, True)
    assert not inspected(perf.piped(perf.sample(1))[:-3] + words)["complete"]


def test_compression_bomb_is_refused(inspected, monkeypatch):
    monkeypatch.setattr("tracefleet_worker.perf_file.data._FREE_EXPANSION", 0)
    perf = PerfFile().event()
    data = perf.record(3, bytes(60_000)) * 500
    assert "expands" in inspected(perf.whole(b"".join(compressed(perf, data, 81))))["problem"]


@SEEDED
@given(st.sampled_from("<>"), st.data())
def test_chains_find_the_true_records_among_look_alikes(order, data):
    perf = PerfFile(order)
    words = st.sampled_from([perf.pack("IHH", 9, 0, size) for size in (0, 8, 16, 24, 64)])
    bodies = st.lists(words, max_size=9).map(b"".join) | st.binary(max_size=9)
    parts = data.draw(st.lists(st.tuples(st.sampled_from([9, 9, 9, 2, 68, 71]), bodies)))
    stream, expected = b"", []
    for kind, body in parts * data.draw(st.sampled_from([1, 40])):
        own = perf.pack("Q", len(body)) if kind == 71 else body
        stream += perf.record(kind, own) + (body if kind == 71 else b"")
        expected.append(own)
    found = []
    records = perf_records.RecordStream(order, lambda b: found.extend(map(b.body, b.offsets)))
    split = data.draw(st.integers(0, len(stream)))
    records.feed(stream[:split])
    records.finish()
    records.feed(stream[split:])
    assert records.finish()
    assert found == expected


@settings(SEEDED, max_examples=200)
@given(st.booleans(), st.lists(st.tuples(st.integers(8, 10_000), st.integers(0, 255)), max_size=4))
def test_any_damage_is_an_answer_or_a_refusal(inspected, piped, changes):
    perf = PerfFile().event(USUAL | ID, [1]).event(USUAL | ID, [2])
    samples = perf.record(9, perf.pack("5Q", 0, 0, 5, 2, 1)) * 3
    data = bytearray((perf.piped if piped else perf.whole)(samples))
    for at, byte in changes:
        data[8 + at % (len(data) - 8)] = byte
    try:
        found = inspected(bytes(data))
    except InputError:
        assert changes
    else:
        assert found["samples"] <= found["records"].get("SAMPLE", 0)


def test_memory_does_not_grow_with_the_trace(tmp_path):
    perf = PerfFile().event(USUAL | CALLCHAIN)
    block = b"".join(perf.sample(7, n % 4, bytes(8 * (1 + n % 5))) for n in range(1000))
    (path := tmp_path / "perf.data").write_bytes(perf.whole(block * 1000))
    tracemalloc.start()
    try:
        assert perf_data.decode(path).samples == 1_000_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [
        "-e cpu-clock --sample-cpu -o FILE",
        "-e cpu-clock,page-faults -g --sample-cpu -o FILE",
        "-e cpu-clock --call-graph dwarf,2048 -o FILE",
        "-e page-faults -c 1 -m 1 -d --sample-cpu -o FILE",
        "-e cpu-clock,task-clock -z --sample-cpu -o FILE",
        "-e cpu-clock,page-faults --sample-cpu -o -",
    ],
)
def test_counts_equal_perfs_own(tmp_path, options):
    path = tmp_path / "perf.data"
    argv = [need("perf"), "record", "-B", "-N", "--no-bpf-event", *options.split(), *BUSY]
    argv = [path if word == "FILE" else word for word in argv]
    recorded = subprocess.run(argv, capture_output=True, check=False)
    if recorded.returncode:
        skip_or_fail(f"perf cannot record here: {recorded.stderr[:200]}")
    if options.endswith("-"):
        path.write_bytes(recorded.stdout)
    stats = subprocess.check_output(["perf", "report", "--stats", "-i", path], text=True)
    totals = re.findall(r"(\w+) events: +(\d+)", stats.split("stats:")[1])
    expected = Counter({kind: int(count) for kind, count in totals if kind != "TOTAL"})
    found = inspect(path)
    assert found["complete"]
    assert Counter(found["records"]) == expected
    assert found["samples"] == expected["SAMPLE"] > 0
    assert not any(channel["backward_steps"] for channel in found["channels"])
    path.write_bytes(path.read_bytes()[:-3])
    assert not inspect(path)["complete"]
