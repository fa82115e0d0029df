import pytest

from tests.parser.runs import at, counters, gates, metrics, packet_file, trace_rows, warnings
from tracefleet_worker.parser import budget
from tracefleet_worker.parser.evidence import logs

QUIET = {"seconds": 4, "cpus": 2, "other_cpu": 0, "steal": 0, "swapped_pages": 0}
QUIET |= {"harness_cpu": 0.001, "harness_wakeups": 3}


def counting(run, text, events=None):
    for name in ("pmu_pre", "pmu_post"):
        run.count(name, text)
        if events is not None:
            run.stage(name)["events"] = events
    return run.verdict()


def test_derived_metrics(run):
    assert metrics(run.verdict()) == {
        "rate": 12.5,
        "ipc": 1.5,
        "cycles_rate": 2e6,
        "instructions_rate": 3e6,
        "dram_bandwidth": 64.0,
        "dram_read_bandwidth": 48.0,
        "dram_write_bandwidth": 16.0,
        "umc_bandwidth": 12.8,
        "ccm_request_rate": 200_000.0,
        "ccm_pmu_trend_deviation": -80.0,
    }


@pytest.mark.parametrize(("payload", "expected"), [(2000, -80), (10_500, None), (12_000, 20)])
def test_deviation_warns_past_its_threshold(run, payload, expected):
    run.trace(packet_file(trace_rows(payload=payload)))
    verdict = run.verdict()
    assert verdict.good
    assert warnings(verdict).get("ccm_pmu_trend_deviation") == expected


def test_drift_compares_rates_and_not_totals(run):
    run.stage("pmu_post")["ended_ns"] = at(2700)
    halves = {"cycles": 1_000_000, "instructions": 1_500_000, "rd": 375_000, "wr": 125_000}
    run.count("pmu_post", counters(**halves))
    assert "pmu_drift" not in warnings(run.verdict())
    run.count("pmu_post", counters(**halves | {"instructions": 1_200_000}))
    assert warnings(run.verdict())["pmu_drift"] == -20


def test_a_few_events_or_ticks_are_no_drift(run):
    for name, clock, faults in (("pmu_pre", 10, 1), ("pmu_post", 30, 40)):
        run.stage(name)["events"] = []
        run.count(name, f"{clock};msec;task-clock;1;100.00;;\n{faults};;page-faults;1;100.00;;\n")
    assert "pmu_drift" not in warnings(run.verdict())


def test_multiplexing_warns_with_the_least_share(run):
    assert warnings(counting(run, counters(running="37.50")))["counters_multiplexed"] == 37.5


def test_event_that_was_not_counted_is_a_gap_and_never_zero(run):
    verdict = counting(run, counters(cycles="<not supported>", wr="<not counted>"))
    assert verdict.good
    assert warnings(verdict) == {"events_not_counted": 2}
    assert not {"ipc", "dram_bandwidth", "cycles_rate"} & set(verdict.metrics)
    assert metrics(verdict)["dram_read_bandwidth"] == 48


@pytest.mark.parametrize(
    "rows",
    [
        {"cycles:u": 100, "instructions:u": 50},
        {"cpu-cycles": 100, "instructions": 50},
        {"cycles": 100, "cycles:u": 7, "instructions": 50},
        {"cpu_core/cycles/u": 60, "cpu_atom/cycles/u": 40, "cpu_core/instructions/u": 50},
        {"cpu_core/cycles:u/": 100, "cpu_atom/cycles:u/": "<not counted>", "instructions": 50},
    ],
)
@pytest.mark.parametrize("events", [None, []], ids=["asked", "implied"])
def test_ipc_under_each_of_perfs_names(run, rows, events):
    text = "".join(f"{count};;{name};1;100.00;;\n" for name, count in rows.items())
    assert metrics(counting(run, text, events))["ipc"] == 0.5


@pytest.mark.parametrize(
    ("scope", "shares", "cycles", "multiplexed"),
    [
        ("process", (75, 25), 350, None),
        ("process", (30, 10), 350, 40),
        ("process", (100, 100), 600, None),
        ("system", (50, 50), 600, 50),
    ],
)
def test_hybrid_cores_do_not_count_one_time_twice(run, scope, shares, cycles, multiplexed):
    run.plan["stages"][0]["scope"] = run.plan["stages"][2]["scope"] = scope
    text = "400;;cpu_core/cycles/u;1;{}.00;;\n200;;cpu_atom/cycles/u;1;{}.00;;\n".format(*shares)
    verdict = counting(run, text)
    assert metrics(verdict)["cycles_rate"] == cycles
    assert warnings(verdict).get("counters_multiplexed") == multiplexed


@pytest.mark.parametrize("asked", [True, False])
def test_counts_that_perf_scaled_are_not_scaled_again(run, asked):
    names = {f"dram_{way}": f"uncore_imc/cas_count_{way}/" for way in ("read", "write")}
    events = [{"name": n, "perf": [perf], "bytes_per_count": 64} for n, perf in names.items()]
    text = "".join(f"500.00;MiB;{perf};1;100.00;;\n" for perf in names.values())
    assert metrics(counting(run, text, events if asked else []))["dram_bandwidth"] == 1048.576


@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        ({}, {}),
        ({"other_cpu": 1.5, "steal": 0.5}, {"noisy_host": 50}),
        ({"seconds": 0.02, "other_cpu": 0.05}, {}),
        ({"seconds": 1, "cpus": 128, "other_cpu": 0.3}, {}),
        ({"swapped_pages": 3}, {"host_swapped": 3}),
        ({"thermal_throttles": 2}, {"thermal_throttled": 2}),
        ({"cgroup_throttled": 0.5}, {"cgroup_throttled": 0.5}),
    ],
)
def test_noise(echo, noise, expected):
    echo.record["noise"] = QUIET | noise
    verdict = echo.verdict()
    assert verdict.good
    assert warnings(verdict) == expected


def test_output_measured_outside_the_controls_says_so(run):
    run.plan["workload"]["lease"] = "stages"
    run.record["lease"].update(acquired_ns=at(200), released_ns=at(3200))
    verdict = run.verdict()
    assert verdict.good
    assert warnings(verdict)["metric_outside_controls"] == 25
    assert [name for name, metric in verdict.metrics.items() if not metric.controlled] == [
        "rate",
        "wall_time",
    ]
    run.plan["controls"] = {}
    assert run.verdict().metrics["rate"].controlled


def test_what_was_left_out_is_stated(echo):
    echo.record["workload"]["dropped_bytes"] = 10
    echo.record["dropped"] = ["output/link"]
    assert warnings(echo.verdict()) == {"log_capped": 10, "files_dropped": 1}


def searched(echo, log, pattern=r"^rate (\S+)$", **spec):
    echo.plan["metrics"] = {"rate": {"pattern": pattern, **spec}}
    echo.files["workload.log"] = log
    return echo.verdict()


@pytest.mark.parametrize(("pick", "value"), [("first", 5), ("last", 2), ("median", 3.5)])
def test_pick(echo, pick, value):
    log = "rate 5\nrate 1\nrate 9\nrate 2"
    assert metrics(searched(echo, log, pick=pick)) == {"rate": value}


@pytest.mark.parametrize(
    "log",
    [
        *("rate 1234.5\r\n", "10%\rrate 1234.5\r", "\x1b[1mrate \x1b[32m1234.5\x1b[0m\n"),
        *("rate 1,234.5\n", "rate 1234,5\n", "rate 1.234,5\n", "rate 1.2345e3\n"),
        b"\xff\xfe\0\nrate 1234.5\n",
    ],
)
def test_number_as_programs_print_it(echo, log):
    assert metrics(searched(echo, log)) == {"rate": 1234.5}


def test_load_is_searched_after_the_workload(echo):
    echo.plan["load"] = {"argv": ["wrk"]}
    echo.plan["workload"]["ready"] = {"marker": "x"}
    echo.files["load.log"] = "rate 2\n"
    assert metrics(searched(echo, "nothing\n")) == {"rate": 2}
    assert metrics(searched(echo, "rate 1\n")) == {"rate": 1}
    assert metrics(searched(echo, "rate 1\n", source="load")) == {"rate": 2}


def test_matches_across_lines_and_blocks_are_each_found_once(tmp_path):
    (log := tmp_path / "log").write_text("".join(f"rate\n{n}\n" for n in range(200_000)))
    found = [int(match[1]) for match in logs.Log(log, "workload").start(r"^rate\n(\d+)$")]
    assert found == list(range(200_000))


def test_runaway_patterns_fail_their_gates(echo, monkeypatch):
    monkeypatch.setattr(budget, "SECONDS", 0.3)
    echo.plan["analysis"]["validation"] = "(a+)+$"
    failed = gates(searched(echo, "a" * 100 + "!\n", "(a+)+$"), "fail")
    assert list(failed) == ["workload_validation", "metrics_found"]
    assert all("CPU time" in detail for detail in failed.values())


def test_stage_with_an_unread_file_gives_no_sum(run):
    run.files["stages/trace/socket1.tfp"] = b"damaged"
    assert not {"umc_bandwidth", "ccm_pmu_trend_deviation"} & set(run.verdict().metrics)


def asking(*names):
    return [{"name": name, "perf": [name]} for name in names]


def csv_of(*rows):
    return "".join(f"{count};;{name};1;100.00;;\n" for name, count in rows)


GROUPS = csv_of(("cycles", 90), ("instructions", 50), ("cycles", 110), ("cpu/a=1,b=2/", 7))


def test_groups_lists_and_patterns_of_events(run):
    asked = asking("{cycles,instructions}", "{cycles,cpu/a=1,b=2/}:u", "sched:s*,faults")
    text = GROUPS + csv_of(("sched:sleep", 1), ("sched:stop", 2), ("faults", 3))
    verdict = counting(run, text, asked)
    assert (verdict.good, warnings(verdict)) == (True, {})
    expected = {"ipc": 0.5, "cycles_rate": 100, "cpu/a=1,b=2/_rate": 7, "faults_rate": 3}
    assert (expected | {"sched:sleep_rate": 1, "sched:stop_rate": 2}).items() <= metrics(
        verdict
    ).items()


@pytest.mark.parametrize("runs", [1, 2])
def test_tools_event_in_two_groups_is_not_counted_twice(run, runs):
    found = metrics(counting(run.counted_by_a_tool(), GROUPS * runs, []))
    assert (found["ipc"], found["cycles_rate"]) == (0.5, 100 * runs)


def test_hosts_events_name_a_tools_counts_only_where_they_occur(run):
    events = [{"name": "dram", "perf": ["rd", "wr"], "bytes_per_count": 32}, *asking("absent")]
    verdict = counting(run.counted_by_a_tool(), counters(), events)
    assert (metrics(verdict)["dram_bandwidth"], metrics(verdict)["ipc"]) == (32, 1.5)
    assert "events_not_counted" not in warnings(verdict)


def test_tools_count_of_a_whole_hybrid_machine_is_added(run):
    text = "400;;cpu_core/cycles/;1;50.00;;\n200;;cpu_atom/cycles/;1;50.00;;\n"
    assert metrics(counting(run.counted_by_a_tool(), text, []))["cycles_rate"] == 600


def test_time_that_perf_waited_armed_is_not_in_a_rate(run):
    text = csv_of(("cycles", 100)) + "5000000000;ns;duration_time;1;100.00;;\n"
    verdict = counting(run, text, asking("cycles", "duration_time"))
    assert (metrics(verdict)["cycles_rate"], warnings(verdict)) == (100, {})
    assert metrics(counting(run.counted_by_a_tool(), text, []))["cycles_rate"] == 20
