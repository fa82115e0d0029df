"""Suites with thousands of metrics, the metrics that every run has, and flat rows."""

import random
from dataclasses import replace

import pytest

from tests.results.stores import FAILED, put, rate, run, sides
from tracefleet import InputError


def timed(seconds, better=None):
    """The automatic metrics of a run."""
    usual = {"unit": "s", "automatic": True}
    return {
        "wall_time": usual | {"value": seconds, "better": better},
        "user_time": usual | {"value": seconds * 0.9},
    }


def with_times(rows, slowdown, better=None):
    noise = random.Random(1)
    return [
        row | {"metrics": row["metrics"] | timed(noise.gauss(factor, 0.01), better)}
        for row in rows
        for factor in [slowdown if row["params"]["mode"] == "b" else 1]
    ]


PAIRS = sides([100, 101, 99, 100, 102], [97, 99, 96, 98, 98])


def test_automatic_metrics_change_no_other_interval_and_no_gate(store, lab):
    plain, both = (lab.compare(put(store, rows)) for rows in (PAIRS, with_times(PAIRS, 2)))
    assert both.changes[0] == plain.changes[0]
    assert [(c.metric, c.outcome, c.aside) for c in both.changes[1:]] == [
        ("wall_time", "higher", True),
        ("user_time", "higher", True),
    ]
    assert (both.intervals, both.warnings) == (plain.intervals, plain.warnings)
    for tolerance in (0, 0.05):
        assert both.gate(tolerance) == plain.gate(tolerance)
    assert both.gate(0.05).passed
    assert not lab.compare(both.batch, metrics=["wall_time"]).gate(0.05).passed


def test_a_baseline_from_before_automatic_metrics_gives_the_same_answer(store, lab):
    rows = [run(100.0 + n, repeat=n) for n in range(5)]
    old, new = (
        put(store, rows),
        put(store, [r | {"metrics": r["metrics"] | timed(1)} for r in rows]),
    )
    for batch, baseline in ((new, old), (old, new)):
        found = lab.compare(batch, baseline=baseline)
        assert ([c.metric for c in found.changes], found.left_out) == (["bandwidth"], [])
        assert found.gate(0.02).passed


def test_wall_time_is_judged_where_nothing_else_has_a_direction(store, lab, cli):
    counts = [row | {"metrics": {"items": {"value": 5.0 + row["repeat"]}}} for row in PAIRS]
    batch = put(store, with_times(counts, 1.3, "lower"))
    found = {change.metric: change for change in lab.compare(batch).changes}
    assert (found["wall_time"].outcome, found["user_time"].outcome) == ("worse", "higher")
    assert found["items"] == replace(lab.compare(put(store, counts)).changes[0])
    assert "FAILED: wall_time" in cli("compare", batch, "--fail-on-regression", "2%", status=1).out


def test_automatic_metrics_that_did_not_change_take_one_line(store, cli):
    said = cli("compare", put(store, with_times(PAIRS, 1))).out
    assert "No clear difference in wall_time, user_time." in said
    assert "wall_time (s)" not in said


@pytest.fixture
def suite(store):
    noise, names = random.Random(2), [f"suite/test_sort[{n}]" for n in range(2000)]
    moved = {names[1500]: 0.5, names[700]: 0.8, names[30]: 1.5}

    def metrics(row):
        factors = moved if row["params"]["mode"] == "b" else {}
        return {name: rate(noise.gauss(100, 0.5) * factors.get(name, 1)) for name in names}

    return put(store, [row | {"metrics": metrics(row)} for row in sides([0] * 8, [0] * 8)])


def test_of_thousands_of_metrics_what_changed_comes_first_and_the_rest_is_a_line(suite, cli, lab):
    lines = cli("compare", suite).out.splitlines()
    assert [line.split()[0] for line in lines[2:5]] == [
        f"suite/test_sort[{n}]" for n in (1500, 700, 30)
    ]
    assert lines[5] == "1,997 more: 1,997 no clear difference."
    assert len(lines) < 12

    page = lab.report(suite)
    assert page.index("test_sort[1500]") < page.index("test_sort[700]") < page.index("test_sort[0]")
    assert "1,997 more" in page
    assert len(page) < 500_000

    chosen = cli("compare", suite, "--metric", "*sort[15??]", "--json").json["changes"]
    assert (len(chosen), chosen[0]["outcome"]) == (100, "worse")
    assert len(lab.compare(suite, metrics=["suite/test_sort[3]"]).changes) == 1
    with pytest.raises(InputError, match="no run has the metric 'x\\*'") as refused:
        lab.compare(suite, metrics=["x*"])
    assert len(str(refused.value)) < 2000

    listed = cli("verdicts", suite, "--metric", "*[7?]")
    assert listed.out.splitlines()[0].count("test_sort") == 8
    assert "2 more metrics" in listed.err


def test_rows_of_several_batches_are_flat_and_alike(store, lab):
    one = put(store, [run(5.0, params={"threads": 2}), run(**FAILED, metrics={})], name="one")
    other = put(store, [run(metrics={"took": {"value": 2.0}})], name="other")
    rows = lab.rows("one", other)
    assert [(row["batch"], row["name"], row["good"]) for row in rows] == [
        (one, "one", True),
        (one, "one", False),
        (other, "other", True),
    ]
    assert [row["metric.bandwidth"] for row in rows] == [5.0, None, None]
    assert (rows[0]["param.threads"], rows[2]["metric.took"]) == (2, 2.0)
    assert all(list(row) == list(rows[0]) for row in rows)
    assert not any(isinstance(v, list | tuple | dict) for row in rows for v in row.values())
    assert len(lab.rows(one, other, state="good")) == 2
