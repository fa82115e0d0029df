import io
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.parser.runs import gates, packet_file, trace_rows
from tracefleet_shared.evidence import packets
from tracefleet_worker.parser.decoders.decoded import ChannelSummary
from tracefleet_worker.parser.decoders.tally import Tally

TIMES = st.integers(0, 50) | st.integers(10**9, 10**10) | st.integers(0, 2**64 - 1)
ROWS = st.lists(st.tuples(st.integers(0, 2), TIMES, st.integers(0, 10**6)))


def test_bytes_of_version_one():
    assert packet_file([(0, 2, 3)], kinds=["CCM"], simulated=True).hex() == (
        "54465041434b4554" "0100" "0100" "0100" "1800"
        + b"CCM".hex().ljust(16, "0") + b"ccm0".hex().ljust(64, "0")
        + b"requests".hex().ljust(32, "0") + "0000000000005040"
        "a5" "04" "0000" "00000000" "0200000000000000" "0300000000000000"
        "5a" "00" "0000" "00000000" "0000000000000000" "0100000000000000"
    )  # fmt: skip


def test_writer_refuses_a_name_that_would_be_cut():
    with pytest.raises(ValueError, match="32"):
        packets.PacketWriter(io.BytesIO(), [packets.Channel("CCM", "通" * 11)])


def test_longer_packets_of_a_later_writer_are_read(inspected):
    data = packet_file(trace_rows())
    body = b"".join(data[at : at + 24] + b"extra" for at in range(144, len(data), 24))
    assert inspected(data[:14] + b"\x1d\0" + data[16:144] + body) == inspected(data)


def test_no_cut_file_is_complete(inspected):
    data = packet_file(trace_rows(count=2))
    assert not any(inspected(data[:end])["complete"] for end in range(144, len(data)))


@settings(derandomize=True, database=None, deadline=None)
@given(ROWS, st.integers(1, 20))
def test_tally_equals_a_plain_count_however_it_is_batched(rows, size):
    tally = Tally()
    for name in "abc":
        tally.open(ChannelSummary(name, "X"))
    for at in range(0, len(rows), size):
        tally.add(*np.array(rows[at : at + size], np.uint64).T)
    for index, channel in enumerate(tally.finish()):
        times = [time for owner, time, _ in rows if owner == index]
        payloads = [payload for owner, _, payload in rows if owner == index]
        assert channel.samples == len(times)
        assert (channel.first_ns, channel.last_ns) == (min(times or [0]), max(times or [0]))
        assert channel.backward_steps == sum(b < a for a, b in pairwise(times))
        if all(times):
            assert channel.total == sum(payloads[1:])


def test_sequence_numbers_wrap():
    tally = Tally()
    tally.open(ChannelSummary("a", "X"))
    sequences = np.array([0, 2**31 - 1, 2**32 - 2, 2**32 - 1, 0, 1])
    tally.add(np.zeros(6), np.arange(6), sequences=sequences)
    (channel,) = tally.finish()
    assert (channel.missing, channel.out_of_turn) == (2**32 + 2 - 6, 0)


def test_steady_traffic_is_drawn_level_and_a_step_as_a_step():
    tally = Tally()
    tally.open(ChannelSummary("a", "X"))
    steps = np.arange(1001)
    for part in np.array_split(steps, 7):
        tally.add(np.zeros(len(part)), 10**9 + part * 10**7, np.where(part > 500, 30, 10))
    (channel,) = tally.finish()
    points = list(zip(channel.ends, channel.rates, strict=True))
    assert {round(rate) for end, rate in points if end <= 5} == {1000}
    assert {round(rate) for end, rate in points if end > 5.3} == {3000}
    assert channel.rate == pytest.approx(2000)


PLUG_IN = """
import numpy as np
from tracefleet_worker.parser.decoders.decoded import RUN_CLOCK, ChannelSummary, Trace
from tracefleet_worker.parser.decoders.tally import Tally

def decode(path):
    if path.suffix == ".txt":
        return None
    tally = Tally()
    tally.open(ChannelSummary("ccm0", "CCM", "requests", bytes_per_count=64))
    tally.add(*np.array([line.split() for line in path.read_text().splitlines()], np.uint64).T)
    return Trace("acme", tally.finish(), clocks={RUN_CLOCK})
"""


def test_plug_in_is_found_by_entry_point(run, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "acme-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tracefleet.decoders]\nacme = acme_decoder:decode\n")
    (info.parent / "acme_decoder.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(info.parent)
    run.stage("trace")["decoder"] = "acme"
    run.files["stages/trace/notes.txt"] = "not data"
    run.trace("".join(f"{c} {t} {n}\n" for c, t, n in trace_rows(channels=1)))
    verdict = run.verdict()
    assert verdict.good
    assert verdict.metrics["ccm_pmu_trend_deviation"].value == -80
    run.trace("not numbers")
    assert "ValueError" in gates(run.verdict(), "fail")["packet_format"]
    del sys.modules["acme_decoder"]
