import pytest

from tests.parser.runs import gates, metrics


def printed(triad="23314.0", passes=10, size=8, unit="Best Rate MB/s", end="Solution Validates"):
    return (
        "STREAM version $Revision: 5.10 $\n"
        f"This system uses {size} bytes per array element.\n"
        f"Each kernel will be executed {passes} times.\n"
        f"Function    {unit}  Avg time     Min time     Max time\n"
        "Copy:           100.5     0.242368     0.231979     0.317779\n"
        f"Triad:          {triad}     0.291828     0.276334     0.337149\n"
        f"{end}\n"
    )


def test_each_run_keeps_its_own_rates_and_validation(inspected):
    killed = "STREAM version $Revision: 5.10 $\n"
    failed = printed("2.5", unit="Rate (GB/s)", end="Failed Validation on array a[]")
    runs = inspected(printed() + killed + failed + printed(end=""))["runs"]
    assert [run["rates"].get("Triad") for run in runs] == [23314, None, 2500, 23314]
    assert [run["validation"] for run in runs] == ["passed", "absent", "failed", "absent"]


def test_tables_with_no_banner_are_separate_runs(inspected):
    table = printed().split("times.\n")[1]
    assert [run["validated"] for run in inspected(table * 3)["runs"]] == [True] * 3


@pytest.mark.parametrize("rate", ["inf", "-nan", "Infinity", "**********"])
def test_rate_that_is_no_number_is_null(inspected, rate):
    assert inspected(printed(rate))["runs"][0]["rates"] == {"Copy": 100.5, "Triad": None}


@pytest.mark.parametrize(
    ("options", "validated"),
    [
        ({"passes": 200}, True),
        ({"passes": 263}, False),
        ({"passes": 34, "size": 4}, False),
        ({"end": "Solution Validates\n  Rel Errors on a, b, c:  -nan -nan -nan"}, False),
    ],
)
def test_validation_of_overflowed_arrays_counts_for_nothing(inspected, options, validated):
    assert inspected(printed(**options))["runs"][0]["validated"] is validated


@pytest.mark.parametrize(
    ("log", "fault"),
    [
        (printed(), None),
        (printed() + printed(end="Failed Validation"), "run 2 failed"),
        (printed(passes=1000), "NTIMES"),
        (printed("inf"), "finite"),
    ],
)
def test_stream_as_a_workload(echo, log, fault):
    echo.plan["analysis"]["output"] = "stream"
    echo.files["workload.log"] = log
    verdict = echo.verdict()
    assert metrics(verdict)["stream_copy"] == 100.5
    assert fault in gates(verdict, "fail")["workload_validation"] if fault else verdict.good


@pytest.mark.parametrize(
    "setup",
    [
        "Each kernel will be executed 900 times.\nThe SCALAR value used for this run is 0.420000",
        " You are running each test 900 times",
    ],
)
def test_versions_with_a_small_scalar_do_not_overflow(inspected, setup):
    log = printed().replace("Each kernel will be executed 10 times.", setup)
    assert inspected(log)["runs"][0]["validated"]


def triads(found):
    return [(run["rates"].get("Triad"), run["validation"]) for run in found["runs"]]


def test_labelled_ranks_that_print_at_once(inspected):
    logs = (printed("1.5").splitlines(), printed("2.5", end="Failed Validation").splitlines())
    lines = (
        f"03:04:0{n} [0] {a}\n03:04:0{n} [1] {b}\n"
        for n, (a, b) in enumerate(zip(*logs, strict=True))
    )
    assert triads(inspected("".join(lines))) == [(1.5, "passed"), (2.5, "failed")]


@pytest.mark.parametrize(("passes", "validation"), [(10, "passed"), (300, "vacuous")])
def test_copies_that_start_together_and_end_in_turn(inspected, passes, validation):
    lines = printed("1.5", passes).splitlines(True)
    log = "".join(2 * line for line in lines[:3]) + "".join(lines[3:]) * 2
    assert triads(inspected(log)) == [(1.5, validation)] * 2


def test_rows_of_several_runs_under_one_heading(inspected):
    row = "Triad:   {}   0.3   0.2   0.4\n"
    log = printed("1.5") + row.format("1.5") + row.format("12,345.5")
    assert triads(inspected(log)) == [(1.5, "passed"), (12345.5, "absent")]


@pytest.mark.parametrize(
    ("log", "problem"),
    [
        (printed().partition("Function")[0], "run 1 printed no results"),
        (printed("fast"), "row for Triad"),
        (printed().partition("0.276334")[0], "row for Triad"),
    ],
)
def test_run_with_missing_rates_is_not_complete(inspected, log, problem):
    found = inspected(log)
    assert not found["complete"]
    assert problem in found["problem"]


def test_stream_under_perf_stat_gives_both(inspected):
    counts = "7,,cycles,100,100.00,,\n"
    found = inspected(printed() + counts)
    assert (triads(found), found["events"]["cycles"]["total"]) == ([(23314, "passed")], 7)
    assert inspected(printed(unit="Best Rate furlongs/s") + counts)["format"] == "perf-stat"
