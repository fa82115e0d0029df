import re

import pytest

from tests.harness.machine import ROOT
from tests.parser.benchmarks import samples as s
from tests.parser.runs import gates, metrics
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.template_file import TemplateFile
from tracefleet_worker.cli.verdict_text import print_verdict


def reading(run, *outputs, log=None, **files):
    run.plan["outputs"] = list(outputs)
    run.files |= {f"output/{name}": text for name, text in files.items()}
    run.files |= {"workload.log": log} if log else {}
    return run


def test_the_log_is_read_by_default(echo):
    verdict = reading(echo, {}, log=s.WRK).verdict()

    assert verdict.good, verdict.reason
    assert metrics(verdict)["wrk.requests"] == 500


def test_the_load_is_read_when_the_workload_has_no_results(echo):
    echo.files["load.log"] = s.WRK

    assert metrics(reading(echo, {}).verdict())["wrk.requests"] == 500


def test_prefixes_keep_outputs_apart_and_better_fills_only_open_directions(echo):
    outputs = [{"file": name, "prefix": name, "better": "higher"} for name in "abc"]
    free = s.custom(("free", "kB", 2))
    verdict = reading(echo, *outputs, a=s.hyperfine(x=[0]), b=s.hyperfine(x=[0]), c=free).verdict()

    assert verdict.good, verdict.reason
    found = {name: (m.value, m.better) for name, m in verdict.metrics.items() if not m.automatic}
    assert found == dict.fromkeys(("a.x.time", "b.x.time"), (0.5, "lower")) | {
        "c.free": (2000, "higher")
    }


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        (
            [{"file": "no.json", "format": "fio"}],
            "expected results of fio in no.json, but there is no",
        ),
        ([{"file": "a", "format": "fio"}], "of fio in a, but it holds results of wrk"),
        ([{"file": "cut"}], "in cut, but its JSON is cut short or damaged at line"),
        ([{"file": "a"}, {}], "of a known benchmark in workload.log, but it holds none"),
        ([{"source": "load"}], "in the load's output, but the run has none"),
        ([{"file": "a"}, {"file": "a"}], "give each a prefix"),
        ([{"format": "acme.absent"}], "has no reader 'acme.absent'"),
        ([{"file": "bad"}], "bad: wrk: all 5,000 responses were errors"),
    ],
)
def test_an_output_that_cannot_be_used_makes_the_run_unusable(echo, outputs, reason):
    bad = s.WRK + "Non-2xx or 3xx responses: 5000\n"
    verdict = reading(echo, *outputs, a=s.WRK, bad=bad, cut=s.hyperfine(a=[0])[:30]).verdict()

    assert verdict.analysis == "unusable"
    assert reason in gates(verdict, "fail")["workload_validation"]


def test_a_capped_log_gives_no_metric(echo):
    echo.record["workload"]["dropped_bytes"] = 5000
    verdict = reading(echo, {}, log=s.WRK).verdict()

    assert "log_limit" in verdict.reason
    assert "wrk.requests" not in verdict.metrics


def test_a_failed_part_makes_the_result_faulty_and_shows_in_the_report(echo):
    qualified = reading(echo, {}, log=s.hyperfine(a=[0], b=[3])).qualified()

    assert (qualified.verdict.usable, qualified.verdict.result) == (True, "faulty")
    assert "status 3" in qualified.verdict.reason
    assert "<b>benchmark_error:</b> hyperfine: b" in qualified.html


def test_a_suite_of_2000_is_whole_in_the_verdict_and_short_to_read(echo, capsys):
    lines = [f"BenchmarkN{n}-8 9 {n} ns/op 1 MB/s 2 B/op 3 allocs/op" for n in range(2000)]
    failures = [f"--- FAIL: BenchmarkBad{n}" for n in range(500)]
    qualified = reading(echo, {}, log=s.go(*lines, *failures)).qualified()
    print_verdict(qualified.verdict)

    assert sum(not metric.automatic for metric in qualified.verdict.metrics.values()) == 8000
    assert qualified.verdict.findings[-1].message.startswith("and 400 more errors")
    shown = capsys.readouterr().out
    assert shown.count("\n") < 100
    assert "more; --json gives them all" in shown
    # 200 metrics, 100 findings of two lines each, and the sections that every report has.
    assert qualified.markdown.count("\n") < 500


def test_a_misspelt_format_is_refused_before_any_run(shell):
    path = shell.write("t.toml", {"workload": {"argv": ["true"]}, "outputs": [{"format": "fioo"}]})

    with pytest.raises(InputError, match="not a known format; did you mean 'fio'"):
        TemplateFile(path).plan({})


def test_the_manuals_plug_in_is_found(echo, shell, monkeypatch):
    manual = (ROOT / "docs/benchmarks.md").read_text()
    shell.write("site/acme_bench.py", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    shell.write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    points = "[tracefleet.readers]\nacme.bench = acme_bench:read\n"
    shell.write("site/acme-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(shell.folder / "site")
    log = "acme bench\nsort took 2 ms\nscan broke\nthe end\n"

    verdict = reading(echo, {}, {"format": "acme.bench", "prefix": "named"}, log=log).verdict()

    assert metrics(verdict)["sort.time"] == metrics(verdict)["named.sort.time"] == 0.002
    assert verdict.result == "faulty"
