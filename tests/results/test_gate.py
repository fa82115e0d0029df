import math
import random

import pytest
from scipy import stats

from tests.results.simulation import SCENARIOS, calibrate
from tests.results.stores import FAILED, put, rate, run, sides
from tracefleet.answers.compare import proportions
from tracefleet.answers.compare.matching import Point, match

GATE = ("--fail-on-regression", "2%")
CRASHED = FAILED | {"metrics": {}}
NO_RUN = dict.fromkeys(("capture", "integrity", "analysis", "host")) | {"metrics": {}}
NOISE = [1.004, 0.995, 1.0, 1.008, 0.993]


def failing(gate):
    return {"analysis": "unusable", "gates": [{"name": gate, "status": "fail", "detail": "no"}]}


ABANDONED = NO_RUN | {"state": "abandoned", "reason": "given up after attempt 3"}
LOST = [
    (ABANDONED, "abandoned"),
    (CRASHED | {"capture": "interrupted"}, "capture interrupted"),
    ({"integrity": "invalid", "analysis": "not_run"}, "integrity invalid"),
    (failing("lease_held"), "analysis unusable"),
]
UNFINISHED = [
    {"state": "pending"},
    NO_RUN | {"state": "cancelled"},
    CRASHED | {"state": "cancelled", "capture": "cancelled"},
]


def alike(repeats, before=0, after=0, fields=CRASHED):
    """Two sides of one speed, of which the first `before` and `after` runs get `fields`."""
    rows = sides([100] * repeats, [100 * NOISE[n % 5] for n in range(repeats)])
    for row in [*rows[0 : 2 * before : 2], *rows[1 : 2 * after : 2]]:
        row.update(fields)
    return rows


@pytest.mark.parametrize(
    "fields", [CRASHED, {"result": "faulty"}, failing("workload_validation")], ids=str
)
def test_failing_more_often_is_a_regression(cli, lab, store, fields):
    batch, said = put(store, alike(12, 0, 5, fields)), "failed in 5 of 12 runs, against 0 of 12"
    assert f"FAILED: mode=b: {said}" in cli("compare", batch, *GATE, status=1).out
    assert said in cli("compare", batch).out
    [shown] = cli("compare", batch, "--json").json["failure_rates"]
    assert (shown["candidate"]["failed"], shown["outcome"]) == (5, "worse")
    assert said in lab.report(batch)


@pytest.mark.parametrize(
    ("repeats", "before", "after", "outcome"),
    [
        (12, 0, 4, "worse"),
        (12, 0, 3, "no clear difference"),
        (5, 0, 4, "worse"),
        (2, 0, 2, "worse"),
        (12, 4, 5, "no clear difference"),
        (12, 5, 0, "better"),
        (40, 2, 12, "worse"),
    ],
)
def test_failures_are_weighed_against_chance(lab, store, repeats, before, after, outcome):
    comparison = lab.compare(put(store, alike(repeats, before, after, {"result": "faulty"})))
    gate = comparison.gate(0.02)
    assert [found.outcome for found in comparison.failure_rates] == [outcome]
    assert gate.passed == (outcome != "worse")
    assert any("failed in" in text for text in gate.undecided) == (gate.passed and after > before)


@pytest.mark.parametrize("crashes", [(5, 0, 0, 0), (2, 2, 2, 2)])
def test_other_settings_do_not_hide_failures(lab, store, crashes):
    rows = [
        row | {"params": row["params"] | {"size": size}}
        for size, count in enumerate(crashes)
        for row in alike(12, 0, count)
    ]
    assert not lab.compare(put(store, rows), by="mode").gate(0.02).passed


def test_failures_count_against_a_baseline_batch(lab, store):
    old, new = (put(store, alike(12, 0, count)[1::2]) for count in (0, 5))
    assert not lab.compare(new, baseline=old).gate(0.02).passed
    assert lab.compare(old, baseline=new).gate(0.02).passed


@pytest.mark.parametrize(
    ("first", "again"), [(CRASHED, {}), (NO_RUN | {"state": "abandoned"}, CRASHED)]
)
def test_a_job_counts_once_by_its_first_result(lab, store, first, again):
    rows = alike(12, 0, 5, first)
    rows += [run(100, f"h{n % 2}", n, {"mode": "b"}, retry_of=2 * n) | again for n in range(1, 6)]
    comparison = lab.compare(put(store, rows))
    [found] = comparison.failure_rates
    assert (found.candidate.failed, found.candidate.runs) == (5, 12)
    assert not comparison.gate(0.02).passed


@pytest.mark.parametrize(("fields", "fault"), LOST)
def test_losing_more_jobs_is_a_regression(cli, lab, store, fields, fault):
    batch = put(store, alike(12, 0, 10, fields))
    said = f"mode=b: lost 10 of 12 jobs, against 0 of 12 ({fault}"
    assert f"FAILED: {said}" in cli("compare", batch, *GATE, status=1).out
    assert said in lab.report(batch)
    [shown] = cli("compare", batch, "--json").json["failure_rates"]
    assert (shown["kind"], shown["outcome"]) == ("lost", "worse")


@pytest.mark.parametrize("fields", [fields for fields, _ in LOST])
@pytest.mark.parametrize(("before", "after"), [(6, 6), (9, 9), (0, 2), (3, 5), (8, 0)])
def test_losses_that_chance_explains_pass_and_are_listed(lab, store, fields, before, after):
    gate = lab.compare(put(store, alike(12, before, after, fields))).gate(0.02)
    assert gate.passed
    assert f"lost {after} of 12 jobs, against {before} of 12" in gate.undecided[0]


@pytest.mark.parametrize(
    ("again", "passed"), [({}, True), (ABANDONED, False), (UNFINISHED[0], False)]
)
def test_a_job_is_lost_until_a_retry_gives_a_result(lab, store, again, passed):
    rows = alike(12, 0, 6, ABANDONED)
    rows += [run(100, f"h{n % 2}", n, {"mode": "b"}, retry_of=2 * n) | again for n in range(1, 7)]
    gate = lab.compare(put(store, rows)).gate(0.02)
    assert gate.passed == passed
    assert passed or "lost 6 of 12 jobs" in gate.failures[0]


def test_simulated_crashes_among_real_runs_do_not_count(lab, store):
    comparison = lab.compare(put(store, alike(12, 0, 6, CRASHED | {"simulated": True})))
    assert comparison.failure_rates == []
    assert comparison.gate(0.02).passed


@pytest.mark.parametrize("fields", UNFINISHED)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 6), (6, 6), (0, 7), (9, 9)])
def test_an_unfinished_batch_is_named_and_needs_half_its_jobs(lab, store, fields, before, after):
    comparison = lab.compare(put(store, alike(12, before, after, fields)))
    gate, said = comparison.gate(0.02), f"mode=b finished only {12 - after} of 12 jobs"
    assert comparison.failure_rates == []
    assert gate.passed == (after <= 6)
    assert any(said in text for text in (gate.undecided if gate.passed else gate.failures))


def test_the_chance_of_failures_is_fishers_less_half_the_observed_table():
    fisher = stats.fisher_exact([[7, 8], [2, 18]], alternative="greater").pvalue
    found = proportions.mid_p(proportions.Count(2, 20), proportions.Count(7, 15))
    assert found == pytest.approx(fisher - stats.hypergeom.pmf(7, 35, 9, 15) / 2)


@pytest.mark.parametrize("runs", [(3, 3), (5, 5), (12, 12), (30, 30), (24, 6), (6, 24)])
def test_equal_failure_rates_stay_within_the_level(runs):
    tables = [(a, b) for a in range(runs[0] + 1) for b in range(runs[1] + 1)]
    counts = {table: tuple(map(proportions.Count, table, runs)) for table in tables}
    alarms = [table for table in tables if proportions.rises([counts[table]], 0.025) == [True]]
    for share in (0.05, 0.2, 0.5, 0.8):
        assert 0 < stats.binom.pmf(alarms, runs, share).prod(axis=1).sum() <= 0.03


@pytest.mark.parametrize("pairs", [4, 5, 6, 10])
@pytest.mark.parametrize("wild", [0.55, 0.3, 0.001, 1.6])
@pytest.mark.parametrize("noise", [NOISE * 2, [1] * 10])
def test_one_wild_pair_does_not_hide_a_regression(lab, store, pairs, wild, noise):
    rows = sides([100] * pairs, [100 * wild] + [85 * factor for factor in noise[1:pairs]])
    comparison = lab.compare(put(store, rows))
    assert comparison.changes[0].change == pytest.approx(-0.15, abs=0.01)
    assert f"{wild - 1:+.1%}" in comparison.warnings[0]
    assert not comparison.gate(0.02).passed


@pytest.mark.parametrize(
    "after",
    [
        [90, 91, 89, 90, 90, 40, 30, 10],
        [85, 84.5, 85.5, 60, 30, 10],
        [95, 94, 95.5, 70, 50, 30],
        [85, 84.5, 85.5, 40, 30],
        [50, 49, 10],
        [101, 90, 91, 89, 90, 90, 91, 89, 50, 40, 30, 20, 10, 1],
    ],
    ids=str,
)
def test_many_far_slower_pairs_do_not_hide_a_regression(lab, store, after):
    before = [100 + 0.1 * (n % 3) for n in range(len(after))]
    comparison = lab.compare(put(store, sides(before, after)))
    [change] = comparison.changes
    assert change.outcome == "worse"
    assert change.low <= change.change <= change.high < 0
    assert "a regression of" in comparison.gate(0.02).failures[0]


def test_unlike_hosts_are_not_taken_for_noise(lab, store):
    rows = sides([100, 300, 100.2, 301, 99.9], [85, 254, 85.5, 120, 30])
    assert not lab.compare(put(store, rows)).gate(0.02).passed


@pytest.mark.parametrize("design", ["paired", "within hosts", "across hosts"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_clear_regression_stays_one_when_some_runs_get_slower_still(design, sign):
    chance = random.Random(1)
    for count, clear in [
        (3, 0.2),
        (4, 0.15),
        (5, 0.1),
        (6, 0.06),
        (8, 0.04),
        (15, 0.04),
        (40, 0.04),
    ] * 20:
        losses = [clear + chance.uniform(0, 0.01) for _ in range(count)]
        for n in chance.sample(range(count), chance.randint(0, count)):
            losses[n] += chance.expovariate(chance.choice([0.3, 1, 10]))
        before = [Point("", f"a{n}", n, chance.uniform(0, 0.002)) for n in range(count)]
        after = [
            Point(
                "",
                f"{'b' if design == 'across hosts' else 'a'}{n}",
                n if design == "paired" else -1,
                sign * loss,
            )
            for n, loss in enumerate(losses)
        ]
        matched = match(before, after)
        estimate, low, high = matched.interval(0.05)[0]
        assert matched.design == design
        assert sign * matched.bound(0.045, sign) > 0.021, losses
        assert low <= estimate <= high
        assert min(sign * low, sign * high) > 0, losses


def test_a_slow_pair_that_is_set_aside_is_not_ruled_out(lab, store):
    gate = lab.compare(put(store, sides([100] * 6, [*(100 * n for n in NOISE), 40]))).gate(0.02)
    assert (gate.passed, gate.undecided) == (True, ["bandwidth mode=b: pairs set aside at -60.0%"])


def test_one_tick_of_a_coarse_clock_is_no_outlier(lab, store):
    [change] = lab.compare(put(store, sides([5] * 5, [4, 4, 4, 4, 5]))).changes
    assert change.outliers == []


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (0.7, 1)])
@pytest.mark.parametrize("hosts", ["112 233", "111 222", "12 12"])
def test_few_runs_in_common_fail_only_when_far_worse(cli, store, hosts, factor, status):
    rows = [
        run((100 + int(host)) * NOISE[n + side] * factor**side, host, n, {"mode": "ab"[side]})
        for side, names in enumerate(hosts.split())
        for n, host in enumerate(names)
    ]
    out = cli("compare", put(store, rows), *GATE, status=status).out
    assert ("FAILED" if status else "not ruled out") in out


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (alike(4, 4, 4, FAILED), "it exited with 3"),
        (alike(4, 4, 4), "it exited with 3"),
        (alike(4, 0, 4), "mode=b has no usable run"),
        (alike(4, 4, 4, {"state": "pending"}), "pending"),
        (alike(4, 0, 4, {"metrics": {"bandwidth": rate(1, controlled=False)}}), "its controls"),
    ],
)
def test_with_no_usable_run_compare_fails_and_names_the_cause(cli, store, rows, cause):
    batch = put(store, rows)
    for flags in ((), GATE):
        out = cli("compare", batch, *flags, status=1).out
        assert cause in out
        assert "repeats" not in out
    cli("compare", batch, "--json", status=1)


def test_a_side_that_the_lab_hardly_ran_does_not_pass(cli, store):
    batch = put(store, alike(12, 0, 11, {"state": "pending"}))
    assert "only one usable run: 11 jobs pending" in cli("compare", batch, *GATE, status=1).out


@pytest.mark.parametrize("scenario", [s for s in SCENARIOS if s.quick], ids=lambda s: s.name)
def test_the_calibration_holds(scenario):
    rates, limit = calibrate(scenario, 300), 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / 300)
    assert max(rates.false_alarms, 1 - rates.covered, *rates.false_failures) <= limit
    if scenario.outliers:
        assert rates.caught[0] >= 0.9
        assert rates.caught[1] >= 0.8
