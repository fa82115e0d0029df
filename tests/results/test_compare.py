import pytest

from tests.results.stores import FAILED, HOSTILE, put, rate, run, sides

BEFORE = [100.0, 200.0, 101.0, 202.0, 99.0, 198.0]
NOISE = [1.002, 0.997, 1.001, 0.999, 1.003, 0.998]


def scaled(factor):
    return [value * noise * factor for value, noise in zip(BEFORE, NOISE, strict=True)]


def reasons(comparison):
    return {entry.reason: len(entry.jobs) for entry in comparison.left_out}


@pytest.mark.parametrize(
    ("factor", "better", "outcome"),
    [
        (0.9, "higher", "worse"),
        (1.1, "higher", "better"),
        (0.9, "lower", "better"),
        (1.1, "lower", "worse"),
        (1.1, None, "higher"),
        (1.0, "higher", "no clear difference"),
    ],
)
def test_pairing_sees_through_host_offsets(lab, store, factor, better, outcome):
    rows = sides(BEFORE, scaled(factor))
    for row in rows:
        row["metrics"]["bandwidth"]["better"] = better
    comparison = lab.compare(put(store, rows), by="mode")
    [change] = comparison.changes
    assert (change.outcome, change.design, change.observations) == (outcome, "paired", 6)
    assert change.low < factor - 1 < change.high < change.low + 0.01
    assert change.baseline.median == 149.5
    assert comparison.gate(0.02).passed == (outcome != "worse" and better is not None)


def test_an_outlier_does_not_hide_a_change(lab, store):
    after = scaled(1.05) * 2
    after[0] /= 3
    [change] = lab.compare(put(store, sides(BEFORE * 2, after))).changes
    assert (change.outcome, change.change) == ("better", pytest.approx(0.05, abs=0.003))


def test_rounding_errors_are_no_change(lab, store):
    [change] = lab.compare(put(store, sides([0.3] * 6, [0.1 + 0.2] * 6))).changes
    assert change.outcome == "no clear difference"


def test_more_comparisons_widen_each_interval(lab, store):
    rows = sides(BEFORE[:5], scaled(1)[:5])
    for row in rows:
        row["metrics"]["other"] = row["metrics"]["bandwidth"]
    batch = put(store, rows)
    both, one = lab.compare(batch), lab.compare(batch, metrics=["bandwidth"])
    assert both.changes[0].high > one.changes[0].high
    stricter = lab.compare(batch, metrics=["bandwidth"], confidence=0.975)
    assert both.changes[0].high == pytest.approx(stricter.changes[0].high)


def test_each_setting_of_the_other_parameters_has_its_own_change(lab, store):
    rows = [
        row | {"params": row["params"] | {"threads": threads}}
        for threads, factor in ((10, 0.5), (2, 2))
        for row in sides(BEFORE, scaled(factor))
    ]
    comparison = lab.compare(
        put(store, [*rows, run(params={"mode": "b", "threads": 3})]), by="mode"
    )
    assert [(c.setting, c.outcome) for c in comparison.changes] == [
        ({"threads": 2}, "better"),
        ({"threads": 10}, "worse"),
    ]
    assert reasons(comparison) == {"the other side has no such setting": 1}


def test_the_baseline_is_the_named_value_or_the_templates_default(lab, store):
    declared = {"mode": {"type": "str", "default": "b"}}
    batch = put(store, sides(BEFORE, scaled(2)), declared=declared)
    assert lab.compare(batch, by="mode").changes[0].change == pytest.approx(-0.5, abs=0.01)
    assert lab.compare(batch, by="mode=a").changes[0].change == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (FAILED, "capture failed"),
        ({"integrity": "invalid"}, "integrity invalid"),
        ({"state": "pending"}, "pending"),
        ({"simulated": True}, "simulated, among real runs"),
        ({"metrics": {"bandwidth": rate(1, controlled=False)}}, "measured outside its controls"),
        ({"metrics": {"bandwidth": rate(None)}}, "no value"),
        ({"metrics": {"bandwidth": rate(1e308)}}, "too large to compute with"),
    ],
)
def test_what_does_not_count_is_left_out_and_named(lab, store, fields, reason):
    rows = sides(BEFORE, scaled(1))
    rows[1] |= {"metrics": {"bandwidth": rate(1)}} | fields
    comparison = lab.compare(put(store, rows))
    assert reasons(comparison) == {reason: 1, "no run of the other side to set against it": 1}
    assert -0.01 < comparison.changes[0].low < comparison.changes[0].high < 0.01


def test_a_wholly_simulated_comparison_says_so(cli, store):
    batch = put(store, [row | {"simulated": True} for row in sides(BEFORE, scaled(2))])
    assert "(simulated)" in cli("compare", batch).out


def test_values_that_are_not_positive_are_compared_as_differences(lab, store):
    comparison = lab.compare(put(store, sides([0, -1, -2, -1], [-5, -6.1, -6.9, -6])))
    [change] = comparison.changes
    assert (change.relative, change.outcome, change.change) == (False, "worse", pytest.approx(-5))
    assert not comparison.gate(0.02).passed


@pytest.mark.parametrize("key", ["kernel", "microcode", "binary", "tool:perf"])
def test_sides_that_differ_in_their_environment_get_a_warning(lab, store, key):
    rows = sides(BEFORE, scaled(1), environment={key: "2"})
    [warning] = lab.compare(put(store, [{"environment": {key: "1"}} | r for r in rows])).warnings
    assert f"{key}: 1 against 2" in warning


@pytest.mark.parametrize(
    ("program", "step", "by_parameter", "by_batch"),
    [
        ("{{ mode }}", "true", False, True),
        ("./app", "make {{ mode }}", False, False),
        ("{{ run.workdir }}/app", "make {{ mode }}", False, False),
        ("./app", "make", True, False),
        ("/usr/bin/gzip", "make {{ mode }}", True, True),
    ],
)
def test_binaries_that_are_being_compared_may_differ(
    lab, store, program, step, by_parameter, by_batch
):
    def batch(a, b):
        rows = sides(BEFORE, scaled(1), environment={"binary": b})
        body = {"workload": {"argv": [program]}, "prepare": [{"argv": step.split(" ", 1)}]}
        return put(store, [{"environment": {"binary": a}} | row for row in rows], body=body)

    assert bool(lab.compare(batch("1", "2")).warnings) == by_parameter
    assert bool(lab.compare(batch("3", "4"), baseline=batch("1", "2")).warnings) == by_batch


def test_sides_on_different_hosts_give_no_false_certainty(lab, store):
    rows = [row | {"host": row["params"]["mode"]} for row in sides([10, 10.1] * 3, [20, 20.1] * 3)]
    comparison = lab.compare(batch := put(store, rows))
    assert comparison.changes[0].outcome == "too few runs"
    assert "no host ran both sides" in comparison.warnings[0]
    assert lab.compare(batch, by="host").changes[0].outcome == "better"


def test_a_baseline_batch_of_another_size_counts_whole(lab, store):
    def batch(values, build):
        rows = [
            run(value * size, f"h{n % 2}", n, {"size": size, "build": build})
            for n, value in enumerate(values)
            for size in (1, 2)
        ]
        return put(store, rows)

    comparison = lab.compare(batch(scaled(0.9), "new"), baseline=batch(BEFORE * 4, "old"))
    found = [(c.setting, c.baseline.runs, c.design, c.outcome) for c in comparison.changes]
    assert found == [({"size": size}, 24, "within hosts", "worse") for size in (1, 2)]
    assert comparison.warnings == ["the sides differ in build: old against new"]


@pytest.mark.parametrize(
    ("rows", "status", "said"),
    [
        (sides(BEFORE, scaled(0.9)), 1, "a regression of"),
        (sides(BEFORE, scaled(0.99)), 0, "Passed"),
        (sides(BEFORE, scaled(0.98)), 0, "not ruled out"),
        (sides([100], [100]), 1, "too few usable runs"),
        (sides([100, 100], [70, 80]), 1, "too few usable runs"),
        (sides(BEFORE, BEFORE, **FAILED), 1, "too few usable runs"),
        (sides(BEFORE, BEFORE, simulated=True), 1, "too few usable runs"),
        (sides(BEFORE, BEFORE, metrics={}), 1, "does not report it"),
        (sides(BEFORE, BEFORE, metrics={"bandwidth": rate(1, unit="GB/s")}), 1, "units differ"),
    ],
)
def test_fail_on_regression(cli, store, rows, status, said):
    words = ("compare", put(store, rows), "--fail-on-regression", "2%")
    assert said in cli(*words, status=status).out
    assert cli(*words, "--json", status=status).json["gate"]["passed"] == (status == 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by mod", "did you mean 'mode'"),
        ("--by mode=c", "no job of the batch has mode=c"),
        ("--metric speed", "no run has the metric"),
        ("--baseline test", "both sides are the batch"),
        ("--by mode --baseline test", "not both"),
        ("--fail-on-regression 0.02", "not a percentage"),
        ("--fail-on-regression nan%", "not a percentage"),
        ("--confidence 100%", "below 100%"),
    ],
)
def test_bad_input_names_its_cause(cli, store, flags, message):
    put(store, sides(BEFORE, BEFORE))
    assert message in cli("compare", "test", *flags.split(), status=2).err


def test_users_text_cannot_steer_the_terminal(cli, store):
    rows = [run(n, repeat=n, params={"p": p}) for n in (1, 2) for p in ("a", HOSTILE)]
    out = cli("compare", put(store, rows)).out
    assert "\\x1b" in out
    assert "\u202e" not in out
