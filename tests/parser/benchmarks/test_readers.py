import gzip

import pytest

from tests.parser.benchmarks import samples as s
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.outputs import FORMATS
from tracefleet_worker.parser.metrics.benchmarks.readers import BUILT_IN

each_sample = pytest.mark.parametrize(
    ("name", "text", "expected"), s.SAMPLES, ids=[sample[0] for sample in s.SAMPLES]
)


def directed(found):
    return {n: (m["value"], m["unit"]) for n, m in found["metrics"].items() if m["better"]}


def test_every_format_has_a_reader_and_a_sample():
    assert set(FORMATS) == set(BUILT_IN) == {sample[0] for sample in s.SAMPLES}


@each_sample
def test_a_sample_gives_its_metrics_however_it_was_saved(inspected, name, text, expected):
    windows = text.replace("\n", "\r\n")
    saved = (text, text.rstrip(), windows.encode("utf-16"), windows.encode("utf-8-sig"))
    for content in (*saved, f"\x1b[1mstarting\x1b[0m\n{text}done\n", gzip.compress(text.encode())):
        found = inspected(content)
        assert (found["format"], found["problem"], found["findings"]) == (name, None, [])
        assert directed(found) == expected


@each_sample
def test_a_sample_cut_within_its_last_line_gives_no_other_figures(inspected, name, text, expected):
    last = text.rstrip().rpartition("\n")[2]
    try:
        found = inspected(text.rstrip()[: -(len(last) + 1) // 2])
    except InputError:
        return
    assert found["problem"] or directed(found) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (s.BABEL + "Validation failed on a[]\n", "Validation failed"),
        (s.BABEL.partition("Dot")[0], "ended before"),
        (s.HPL.replace("PASSED", "FAILED"), "residual check failed"),
        (s.HPL.partition("Finished")[0], "cut short"),
        (s.WRK + "Non-2xx or 3xx responses: 5000\n", "all 5,000 responses"),
        (s.PGBENCH + "pgbench: error: Run was aborted; the above results\n", "aborted"),
        (s.PGBENCH.replace("100/100", "40/100"), "only 40 of 100"),
        (s.SYSBENCH + "FATAL: no table\n", "FATAL"),
        (s.IPERF + "iperf3: interrupt - the client has terminated\n", "interrupt"),
        (s.as_json({"start": {}, "intervals": [], "end": {}, "error": "refused"}), "refused"),
        (s.hyperfine(a=[0, None]), "a signal"),
        (s.hyperfine(a=[0]) + s.hyperfine(b=[0])[:40], "cut short"),
        (s.FIO_2.partition("Run status")[0], "cut short"),
        ("fio: terminating on signal 2\n" + s.FIO_2, "signal 2"),
        (s.go("BenchmarkA 1 2 ns/op").replace("PASS", ""), "cut short"),
        (s.GOOGLE + "BM_A 1 ns 1 ns 9\n" * 2, "cut short"),
        ("SET: 9.00 requests per second\nGET: rps=1.0 (overall: 1.0)\r", "cut short"),
        ("SET: 9.00 requests per second\nError from server: OOM\n", "OOM"),
        (s.JMH.partition("# Run")[0], "cut short"),
        (s.as_json({"machine_info": {}, "benchmarks": []}), "no result"),
    ],
    ids=lambda value: value[:20],
)
def test_worthless_figures_are_a_problem(inspected, text, problem):
    assert problem in inspected(text)["problem"]


@pytest.mark.parametrize(
    ("text", "fault", "parts"),
    [
        (s.hyperfine(a=[0], b=[0, 1]), "b: 1 of 2 runs failed", {"a"}),
        (s.fio(s.fio_job("a", 1, 1), s.fio_job("b", 1, 1, error=5)), "error 5", {"a"}),
        (
            s.fio(s.fio_job("a", 1, 1), s.fio_job("b", 1, 1) | {"read": {"io_bytes": 0}}),
            "no I/O",
            {"a"},
        ),
        (
            s.GOOGLE + "a 1 ns 1 ns 9\nb ERROR OCCURRED: 'no disk'\nc SKIPPED: 'x'\n",
            "no disk",
            {"a"},
        ),
        (s.STRESS.replace("failed: 0", "failed: 1: vm (1)"), "vm: failed", {"cpu"}),
        (s.go("BenchmarkA 1 2 ns/op", "--- FAIL: BenchmarkB"), "BenchmarkB", {"p"}),
        (s.WRK + "Socket errors: connect 0, read 0, write 0, timeout 7\n", "timeout 7", {"wrk"}),
        (s.custom(("a", "s", 1), ("b", "s", float("nan"))), "nan", {"a"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_failed_part_is_a_fault_and_has_no_metric(inspected, text, fault, parts):
    found = inspected(text)

    assert found["problem"] is None
    assert fault in found["findings"][0]["message"]
    assert {name.split(".")[0] for name in found["metrics"]} == parts


@pytest.mark.parametrize("suffix", ["", "-2", "-192"])
def test_go_names_do_not_depend_on_the_cores(inspected, suffix):
    names = ["BenchmarkA", "BenchmarkB/sha-256", "BenchmarkC/n-1", "BenchmarkC/n-2"]
    found = inspected(s.go(*(f"{name}{suffix} 1 2 ns/op" for name in names)))

    assert list(found["metrics"]) == [f"p.{name}.time" for name in names]


def test_go_keeps_a_list_of_cpus_apart(inspected):
    found = inspected(s.go("BenchmarkA 1 8 ns/op", "BenchmarkA-4 1 2 ns/op"))

    assert directed(found) == {"p.BenchmarkA.time": (8, "ns"), "p.BenchmarkA-4.time": (2, "ns")}


def test_stress_ngs_other_metrics_are_the_same_in_text_and_yaml(inspected):
    text = (
        s.STRESS + "stress-ng: metrc: [7] vm 2.00 MB/sec read rate (harmonic mean of 1 instance)\n"
    )
    text += "stress-ng: metrc: [7] vm 5.00 % compression ratio\n"
    yaml = "- stressor: vm\n  bogo-ops-per-second-real-time: 30\n  mbsec-read-rate: 2\n"
    yaml += "  -compression-ratio: 5\n...\n"
    found = inspected(yaml)

    assert directed(found)["vm.mbsec_read_rate"] == (2**21, "B/s")
    assert len(found["metrics"]) == 3
    assert found["metrics"].items() < inspected(text)["metrics"].items()


def test_several_tools_and_repeated_runs_in_one_log(inspected):
    found = inspected(s.WRK + s.PGBENCH + s.WRK.replace("500.00", "700.00"))

    assert found["format"] == "pgbench, wrk"
    assert found["metrics"]["wrk.requests"]["value"] == 600
    assert "wrk.requests: the median of 2 with this name" in found["warnings"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gzip.compress(b" " * (65 << 20), 1), "unpacks to more than the limit of 64 MiB"),
        (lambda: gzip.compress(s.WRK.encode())[:-9], "cut short or damaged"),
        (lambda: '{"a":' * 100_000, "nested too deeply"),
        (lambda: "[{}" + ",{}" * 1_000_000 + "]", "opening brackets"),
        (lambda: '{"a\n' * 100_000, "damaged at line"),
        (lambda: "\n" * 2_000_001, "2,000,000 lines"),
        (lambda: s.custom(*((f"b{n}", "s", 1) for n in range(20_001))), "20,000 metrics"),
        (lambda: s.custom(("a", "s", None)), "not a number"),
        (lambda: s.as_json([{"name": "a", "unit": "s", "value": 1}, {}]), "'unit' is missing"),
    ],
)
def test_input_past_a_limit_or_out_of_shape_is_refused(inspected, make, message):
    with pytest.raises(InputError, match=message):
        inspected(make(), "github-action-benchmark")


def test_inspect_exits_1_for_an_error_of_the_tool(shell):
    good, bad = shell.write("a", s.hyperfine(a=[0])), shell.write("b", s.hyperfine(a=[0], b=[1]))

    assert "a.time: 0.5 s (lower is better)" in shell.run("pattern-trace", "inspect", good).stdout
    assert shell.json("pattern-trace", "inspect", bad, status=1)["metrics"] == {
        "a.time": {"value": 0.5, "unit": "s", "better": "lower"}
        | {"controlled": True, "automatic": False}
    }
