"""What the tools print under options and versions that change a figure's form or meaning."""

import pytest

from tests.parser.benchmarks import samples as s
from tracefleet_shared.errors import InputError

FIO = """fio-3.33
a: (groupid=0, jobs=1): err= 0: pid=1: Mon Jan  1 00:00:00 2024
  read: IOPS=6722, BW=26.3MiB/s (27.5MB/s)(968KiB/36msec)
{}
Run status group 0 (all jobs):
"""
CHECKPOINT = "[ 1s ] Checkpoint report:\n"


def values(found):
    assert (found["problem"], found["findings"]) == (None, [])
    return {name: metric["value"] for name, metric in found["metrics"].items()}


def sysbench(*reports):
    return "Running the test with following options:\n" + "".join(reports)


def period(until, events, mean):
    return (
        f"total time: {until:.4f}s\ntotal number of events: {events}\navg: {mean:.2f}\n"
        "execution time (avg/stddev): 1.0/0.00\n"
    )


@pytest.mark.parametrize(
    ("printed", "bits"),
    [("930 KBytes", 930 * 2**13), ("930 MBytes", 930 * 2**23), ("930 Bytes", 930 * 8)],
)
def test_iperf3s_rates_in_bytes_are_binary(inspected, printed, bits):
    assert values(inspected(s.IPERF.replace("930 Mbits", printed)))["tcp.received"] == bits


@pytest.mark.parametrize("lead", ["Sat Dec 26 10:07:52 2026 ", "uplink:  ", "[10:07:52] "])
def test_iperf3s_timestamps_and_title_change_nothing(inspected, lead):
    text = "".join(lead + line for line in s.IPERF.splitlines(keepends=True))

    assert values(inspected(text)) == values(inspected(s.IPERF))
    assert values(inspected(text + text.replace("930", "910")))["tcp.received"] == 920e6


def test_early_sysbench_prints_latencies_in_seconds(inspected):
    text = s.SYSBENCH.replace("2.00ms", "0.0020s").replace("2.50ms", "0.0025s")

    assert values(inspected(text)) == values(inspected(s.SYSBENCH))


def test_sysbench_gives_the_period_after_its_last_checkpoint(inspected):
    found = inspected(sysbench(CHECKPOINT, period(1, 100, 9), period(3, 1000, 2)))

    assert values(found) == {"sysbench.events": 500, "sysbench.latency_mean": 2}
    assert "checkpoints" in found["warnings"][0]


def test_a_checkpoint_as_sysbench_ends_leaves_no_period_after_it(inspected):
    found = inspected(sysbench(CHECKPOINT, period(1, 100, 9), period(1.001, 1, 2)))

    assert values(found)["sysbench.events"] == 100


def test_a_checkpoint_is_not_sysbenchs_end(inspected):
    assert "cut short" in inspected(sysbench(CHECKPOINT, period(1, 100, 9)))["problem"]


@pytest.mark.parametrize(
    ("description", "value", "unit", "better"),
    [
        ("memory read rate (MB per sec)", 2**21, "B/s", "higher"),
        ("MB written per sec", 2**21, "B/s", "higher"),
        ("MB pec sec memory write rate", 2**21, "B/s", "higher"),
        ("MB/sec", 2**21, "B/s", "higher"),
        ("GB per sec best read rate", 2**31, "B/s", "higher"),
        ("Mflop per sec (double precision) compute rate", 2e6, "1/s", None),
        ("memory rate (Mflop per sec)", 2e6, "1/s", None),
        ("million gotos per sec", 2e6, "1/s", None),
        ("mmaps per sec", 2, "1/s", None),
    ],
)
def test_stress_ngs_rates_have_no_prefix(inspected, description, value, unit, better):
    line = f"stress-ng: metrc: [7] vm 2.00 {description} (geometric mean of 1 instances)\n"
    *_, metric = inspected(s.STRESS + line)["metrics"].values()

    assert (metric["value"], metric["unit"], metric["better"]) == (value, unit, better)


def test_fios_empty_mixed_line_is_left_out(inspected):
    text = FIO.format("  mixed: IOPS=0, BW=0 (0)(0B/36msec)")

    assert values(inspected(text)) == values(inspected(FIO.format("")))


@pytest.mark.parametrize("rates", ["IOPS=0M, BW=900MiB/s", "IOPS=256k, BW=1GiB/s"])
def test_fios_rates_of_one_digit_are_refused(inspected, rates):
    with pytest.raises(InputError, match="significant_figures"):
        inspected(FIO.format(f"  write: {rates} (1GB/s)(2MiB/2msec)"), "fio")


def test_fios_json_may_follow_an_unfinished_message(inspected):
    text = "verify: bad magic header at offset=40" + s.fio(s.fio_job("a", 1, 1, error=84))

    assert "error 84" in inspected(text)["problem"]


def test_hyperfines_time_may_follow_the_commands_own_output(inspected):
    text = "Benchmark 1: a\nabc  Time (mean ± x):  7.0 ms ± 1 ms  [User: 1 ms, System: 2 ms]\n"

    assert values(inspected(text))["a.time"] == 0.007


def test_a_job_that_fios_text_leaves_out_is_a_fault(inspected):
    text = "Starting 1 thread and 1 process\nfio: file creation disallowed\n" + FIO.format("")

    assert "1 of 2 jobs" in inspected(text)["findings"][0]["message"]
    assert values(inspected(text.replace("jobs=1", "jobs=2")))
    # stats=0 leaves a job out too, with no complaint.
    assert values(inspected(text.replace("fio: file creation disallowed\n", "")))


def test_a_hyphen_in_stress_ngs_wording_gives_the_yamls_name(inspected):
    text = s.STRESS + "stress-ng: metrc: [7] vm 2.00 Mfp-ops per sec, float add\n"
    yaml = "- stressor: vm\n  bogo-ops-per-second-real-time: 30\n"
    yaml += "  mfpops-per-sec-float-add: 2\n...\n"

    for printed in (text, yaml):
        assert values(inspected(printed))["vm.mfpops_per_sec_float_add"] == 2e6


@pytest.mark.parametrize(
    ("printed", "value", "unit"),
    [("ms/iter", 0.002, "s"), ("ms/MB", 2, "ms/MB"), ("ms/kop", 2, "ms/kop"), ("ms/s", 2, "ms/s")],
)
def test_a_time_for_more_than_one_of_something_keeps_its_unit(inspected, printed, value, unit):
    metric = inspected(s.custom(("a", printed, 2)))["metrics"]["a"]

    assert (metric["value"], metric["unit"], metric["better"]) == (value, unit, "lower")
