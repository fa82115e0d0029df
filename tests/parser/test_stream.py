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
