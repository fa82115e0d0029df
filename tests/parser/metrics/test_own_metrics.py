"""Metrics from JSON, from files, with a unit group, and from formulas."""

import json

import pytest

from tests.harness.shell import toml
from tests.parser.runs import gates, metrics
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.template_file import TemplateFile

WITH_UNIT = r"took (?P<value>{{ match.number }}) ?(?P<unit>\w+)"
REPORT = {"io": [{"name": "a", "bytes": 4096}, {"name": "b", "bytes": 1}], "p99": "1.5 s"}


def planned(folder, **tables):
    (folder / "t.toml").write_text(toml({"workload": {"argv": ["echo"]}} | tables))
    return TemplateFile(folder / "t.toml").plan({})


def judged(run, printed="", **tables):
    """The verdict of a run whose plan is made from a template and stored, as a host does it."""
    plan = json.loads(planned(run.path.parent, **tables).model_dump_json())
    run.plan |= {k: plan[k] for k in ("metrics", "expect", "params") if k in plan}
    run.files["workload.log"] = printed + "\n"
    return run.verdict()


def read(run, printed="", **spec):
    """The metric's value, or why the run is unusable."""
    verdict = judged(run, printed, metrics={"m": spec})
    assert verdict.good == (metrics(verdict)["m"] is not None)
    return metrics(verdict)["m"] if verdict.good else gates(verdict, "fail")["metrics_found"]


@pytest.mark.parametrize(
    ("printed", "pattern", "value"),
    [
        ("x -2.5e+07 y", "x (N) y", -25e6),
        ("x 1,234,567.5 y", "x (N) y", 1234567.5),
        ("x 1.234,5, y", "x (N), y", 1234.5),
        ("x .5 y", "x (N) y", 0.5),
        ("run-5 y", "(N) y", 5),
        ("12,34,56", "^(N),", 12),
        ("12,345,678", "^N,(N),", 345),
        ("a,1.5,2.5", "a,N,(N)", 2.5),
    ],
)
def test_the_number_placeholder(echo, printed, pattern, value):
    assert read(echo, printed, pattern=pattern.replace("N", "{{ match.number }}")) == value


@pytest.mark.parametrize(
    ("printed", "pattern", "unit", "value"),
    [
        ("took 1.5 s", WITH_UNIT, "ms", 1500),
        ("took 250µs", WITH_UNIT, "ms", 0.25),
        ("took 7 ms", WITH_UNIT, "ms", 7),
        ("took 2 min", WITH_UNIT, "s", 120),
        ("took 1m 2.5s", WITH_UNIT, "s", 62.5),
        ("took 120 MB/min", WITH_UNIT, "MB/s", 2),
        ("took 2 GiB", WITH_UNIT, "MiB", 2048),
        ("took 2G", WITH_UNIT, "MiB", 2048),
        ("took 31.2k", WITH_UNIT, "ops/s", 31200),
        ("took 3 Mcells", WITH_UNIT, "cells", 3e6),
        ("lat (usec): avg=1500", r"\((?P<unit>\w+)\): avg=(?P<value>\d+)", "ms", 1.5),
        ("2 s, then", r"(?P<value>\d+) (?P<unit>\S+)", "ms", 2000),
        ("n=12", r"n=(?P<value>\d+)(?P<unit>k)?", "ops", 12),
        ("n=12k", r"n=(?P<value>\d+)(?P<unit>k)?", "ops", 12000),
    ],
)
def test_a_unit_group_is_converted(echo, printed, pattern, unit, value):
    assert read(echo, printed, pattern=pattern, unit=unit) == value


@pytest.mark.parametrize("printed", ["5 fortnights", "5 MB", "5 k"])
def test_a_unit_that_cannot_be_converted_gives_no_value(echo, printed):
    message = read(echo, f"took {printed}", pattern=WITH_UNIT, unit="ms")
    assert f"{printed} cannot be converted to the metric's ms" in message


def test_bits_are_not_taken_for_bytes(echo):
    assert "differ only in case" in read(echo, "took 5 Mb", pattern=WITH_UNIT, unit="MB")


def test_a_median_is_taken_after_conversion(echo):
    printed = "took 900 ms\ntook 1.1 s\ntook 2 s"
    assert read(echo, printed, pattern=WITH_UNIT, unit="ms", pick="median") == 1100


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_searched_in_place_of_the_log(echo, encoding):
    echo.files["output/r.txt"] = "took 2 s\r\n".encode(encoding)
    echo.files["output/r.json"] = (
        json.dumps(REPORT, indent=1).replace("\n", "\r\n").encode(encoding)
    )
    assert read(echo, "took 9 s", pattern=WITH_UNIT + "$", unit="ms", file="r.txt") == 2000
    assert read(echo, '{"io": [{"bytes": 9}]}', json="io[0].bytes", file="r.json") == 4096
    assert "no s.json in run.output, which holds r.json" in read(echo, json="a", file="s.json")
    assert "in r.txt matches x({{ match.number }})" in read(
        echo, pattern="x({{ match.number }})", file="r.txt"
    )


@pytest.mark.parametrize(
    ("printed", "spec", "value"),
    [
        (f"[INFO] {{start}} [3]\nresult: {json.dumps(REPORT, indent=2)} done\n[ 1s ]", {}, 4096),
        (f'{json.dumps(REPORT)}\n{{"level": "info"}}', {}, 4096),
        (json.dumps(REPORT), {"json": "io[?name=='b'].bytes"}, 1),
        (json.dumps(REPORT), {"json": "sum(io[].bytes)"}, 4097),
        (json.dumps(REPORT), {"json": "p99", "unit": "ms"}, 1500),
        ('{"t": "-2.5"}', {"json": "t"}, -2.5),
        ('{"t": 0}', {"json": "t"}, 0),
        ('\x1b[1m{"t": \x1b[32m3\x1b[0m}', {"json": "t"}, 3),
        ('{"t": 1}\n{"t": 5}\n{"t": 2}', {"json": "t"}, 2),
        ('{"t": 1}\n{"t": 5}\n{"t": 2}', {"json": "t", "pick": "first"}, 1),
        ('{"t": 1}\n{"t": 5}\n{"t": 9}', {"json": "t", "pick": "median"}, 5),
        ('go\n[\n {"t": 1},\n {"t": 2}\n]\nbye', {"json": "[1].t"}, 2),
        ("times: [1, 2, 6]\n[12] done", {"json": "avg(@)"}, 3),
        ('{"config": None, "x": {"t": 9}}\n{"t": 2}', {"json": "t"}, 2),
    ],
)
def test_json_is_found_among_other_text(echo, printed, spec, value):
    assert read(echo, printed, **{"json": "io[0].bytes"} | spec) == value


@pytest.mark.parametrize(
    ("printed", "query", "message"),
    [
        ("nothing", "t", "the workload's output holds no JSON"),
        (json.dumps(REPORT), "bytes", "finds nothing in the workload's output, whose keys are io"),
        (json.dumps(REPORT), "io[].bytes", "gives 2 values"),
        (json.dumps(REPORT), "io[0]", "gives an object"),
        (json.dumps(REPORT), "avg(p99)", "invalid type"),
        ('{"t": true}', "t", "gives true"),
        ('{"t": NaN}', "t", "gives NaN"),
        ('{"t": 1' + "0" * 400 + "}", "t", "not a finite number"),
        ('{"t": "5 ms"}', "t", "5 ms cannot be converted to a plain number"),
        ('{"t": 1}\n{"t": 2', "t", "is damaged"),
        ('{"a": oops, "b": {"t": 1}}', "t", "is damaged"),
        pytest.param('{"t":' * 50_000, "t", "is damaged", id="deep"),
    ],
)
def test_json_that_gives_no_one_number_says_why(echo, printed, query, message):
    assert message in read(echo, printed, json=query)


def test_json_is_not_taken_from_a_capped_log(echo):
    echo.record["workload"]["dropped_bytes"] = 100
    assert "left out of its log" in read(echo, '{"t": 1}', json="t")


PARAMS = {"n": {"type": "int", "default": 4}, "word": {"type": "str", "default": "x"}}


def computed(run, formula, **others):
    declared = {"m": {"formula": formula}, "read.iops": {"pattern": r"r=(\d+)"}}
    declared |= {"p99 (µs)": {"pattern": r"p=(\d+)"}, "in": {"formula": "`p99 (µs)` + 1"}}
    return judged(run, "r=100 p=9", params=PARAMS, metrics=declared | others)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("read.iops / n", 25),
        ("-2 ** 2 + (in - {{ n }}) * 1e1", 56),
        ("`read.iops` ** .5 / 1_000", 0.01),
        ("{{ n }}", 4),
        ("1 / ipc", 2 / 3),
    ],
)
def test_formulas_use_parameters_and_any_metric_in_any_order(run, formula, value):
    assert metrics(computed(run, formula))["m"] == pytest.approx(value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("1 / (n - 4)", "it divides by zero"),
        ("1 / 9 ** 9 ** 9", "it overflows"),
        ("1 / (1e308 * 10)", "it overflows"),
        ("(0 - n) ** 0.5", "no real number"),
        ("read.iop", "no metric or parameter read.iop; did you mean 'read.iops'?"),
        ("word", "the parameter word is 'x', not a number"),
        ("gone * 0", "gone has no value"),
    ],
)
def test_a_formula_with_no_value_says_why(echo, formula, message):
    verdict = computed(echo, formula, gone={"pattern": "z(z)"})
    assert metrics(verdict)["m"] is None
    assert message in gates(verdict, "fail")["metrics_found"]


def test_a_name_of_both_a_metric_and_a_parameter_is_not_guessed(echo):
    both = {"n": {"pattern": r"p=(\d+)"}}
    assert "both a metric and a parameter" in computed(echo, "n", **both).reason
    assert metrics(computed(echo, "`n` * {{ n }}", **both))["m"] == 36


def test_a_formula_replaces_a_derived_metric_of_its_name(run):
    found = metrics(computed(run, "ipc * 2", ipc={"formula": "n"}))
    assert (found["ipc"], found["m"]) == (4, 8)


def test_a_formula_is_controlled_only_if_all_that_it_uses_is(run):
    run.plan["workload"]["lease"] = "stages"
    found = computed(run, "ipc * in", cpi={"formula": "1 / ipc"}).metrics
    assert (found["m"].controlled, found["cpi"].controlled) == (False, True)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "exactly one of pattern, json and formula"),
        ({"json": "a", "formula": "1"}, "exactly one of"),
        ({"jsn": "a"}, "did you mean 'json'"),
        ({"query": "a"}, "unknown key"),
        ({"json": "a[0"}, "is not JMESPath"),
        ({"json": "a", "file": "../r"}, "relative path"),
        ({"json": "a", "file": "r", "source": "workload"}, "keep one"),
        ({"pattern": WITH_UNIT}, "needs a unit to convert to"),
        ({"pattern": "(?P<value>1)(?P<units>s)", "unit": "s"}, "or the two groups"),
        ({"json": "{{ match.number }}"}, "belongs in a regular expression"),
        ({"formula": "1", "file": "r"}, "searches nothing"),
        ({"formula": "other + 1"}, "cycle: (m -> other -> m|other -> m -> other)"),
        ({"formula": "open('x')"}, "no meaning in a formula"),
        ({"formula": "abs(1)"}, "not plain arithmetic"),
        ({"formula": "2 ^ 3"}, "no meaning"),
        ({"formula": "5ms"}, "is not a formula"),
        ({"formula": ""}, "is not a formula"),
        ({"formula": "-" * 300 + "1"}, "over 200 names"),
    ],
)
def test_a_bad_metric_is_refused_when_it_is_planned(tmp_path, spec, message):
    with pytest.raises(InputError, match=f"t.toml: metrics.*{message}"):
        planned(tmp_path, metrics={"m": spec, "other": {"formula": "m"}})


def test_a_stored_plan_with_a_unit_group_still_needs_the_feature(tmp_path):
    plan = planned(tmp_path, metrics={"m": {"pattern": WITH_UNIT, "unit": "s"}})
    stored = Plan.model_validate_json(plan.model_dump_json())
    assert (stored.needs, stored.digest) == ({"feature:metric-sources"}, plan.digest)
    assert not planned(tmp_path, metrics={"m": {"pattern": r"(?P<unit>\d+)"}}).needs
