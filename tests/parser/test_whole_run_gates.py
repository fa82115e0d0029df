import pytest

from tests.parser.metrics.test_process import USAGE
from tests.parser.runs import Run, at, counters, gates, metrics, packet_file, trace_rows, warnings


@pytest.fixture
def whole(tmp_path):
    """A workload of 4 s, with a count and a trace that each start earlier and end later."""
    run = Run(tmp_path).with_stages()
    names = {"pmu_pre": "pmu", "trace": "trace"}
    run.plan["stages"] = [
        {"name": name, "collector": kind, "duration": "workload"} for name, kind in names.items()
    ]
    window = {"started_ns": at(15), "ended_ns": at(4050)}
    run.record["stages"] = [run.stage(name) | window for name in names]
    run.record["identity"], run.record["workload"]["usage"] = [], dict(USAGE)
    del run.plan["workload"]["ready"], run.record["workload"]["ready_ns"]
    del run.files["stages/pmu_post/counters.csv"]
    return run


def test_totals_stand_beside_rates_over_the_workloads_own_time(whole):
    whole.count("pmu_pre", counters())
    verdict = whole.verdict()
    assert verdict.good
    found = metrics(verdict)
    assert (found["cycles_total"], found["cycles_rate"]) == (2_000_000, 500_000)
    assert (found["dram_read_total"], verdict.metrics["dram_read_total"].unit) == (48e6, "bytes")


@pytest.mark.parametrize("edge", [{"started_ns": at(21)}, {"ended_ns": at(4019)}])
def test_a_stage_that_misses_a_part_of_the_workload_fails(whole, edge):
    whole.stage("pmu_pre").update(edge)
    assert list(gates(whole.verdict(), "fail")) == ["stage_order"]


@pytest.mark.parametrize(("user_time", "failed"), [(0.005, []), (3, ["enough_samples"])])
def test_few_samples_are_a_fault_only_if_the_workload_did_enough(whole, user_time, failed):
    whole.record["workload"]["usage"]["user_time"] = user_time
    whole.trace(packet_file(trace_rows(count=1)))
    verdict = whole.verdict()
    assert (list(gates(verdict, "fail")), warnings(verdict)["few_samples"]) == (failed, 2)
