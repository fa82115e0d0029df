"""`[[expect]]` judges the subject, and never passes what it could not check."""

import pytest

from tests.parser.metrics.test_own_metrics import judged, planned
from tests.parser.runs import warnings
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Judgement
from tracefleet_worker.parser import subjects

METRICS = {"t[1]": {"pattern": r"a=(\S+)", "unit": "ms"}, "t[2]": {"pattern": r"b=(\S+)"}}


def expecting(run, *expect, printed="a=5 b=7\nmc0: ECC error (1.5)"):
    params = {"floor": {"type": "int", "default": 6}, "w": {"type": "str", "default": "(1.5)"}}
    return judged(run, printed, metrics=METRICS, expect=expect, params=params)


@pytest.mark.parametrize(
    ("expect", "result", "message"),
    [
        ({"metric": "t[1]", "min": 5, "max": 5}, "clean", None),
        ({"metric": "t[*]", "max": 7}, "clean", None),
        ({"absent": "panic"}, "clean", None),
        (
            {"metric": "t*", "min": "{{ floor }}"},
            "faulty",
            "t[1] is 5 ms, below the minimum of 6 ms",
        ),
        ({"metric": "t[?]", "max": 6.5}, "faulty", "t[2] is 7, above the maximum of 6.5"),
        ({"absent": "error {{ w }}"}, "faulty", "the workload printed: mc0: ECC error (1.5)"),
        ({"metric": "t[3]", "min": 0}, "incomplete", "no such metric; did you mean"),
        ({"metric": "zz*", "min": 0}, "incomplete", "no such metric; it has t[1], t[2]"),
        ({"absent": "x", "tags": ["zen4"]}, "incomplete", "does not record its host's tags"),
    ],
)
def test_an_expectation_sets_the_result_and_leaves_the_run_usable(echo, expect, result, message):
    verdict = expecting(echo, expect)
    assert (verdict.usable, verdict.result, verdict.good) == (True, result, not message)
    if message:
        [finding] = verdict.findings
        assert message in finding.message
        assert message in verdict.reason


def test_a_metric_with_no_value_is_not_within_bounds(echo):
    verdict = expecting(echo, {"metric": "t*", "min": 0}, printed="a=5")
    assert verdict.result == "incomplete"
    assert "no value for t[2]" in verdict.findings[0].message


def test_a_capped_log_can_show_presence_but_not_absence(echo):
    echo.record["workload"]["dropped_bytes"] = 9
    printed = "ECC\ncut\n[tracefleet: 9 bytes of output left out]\ncut\na=5 b=7"
    assert expecting(echo, {"absent": "panic"}, printed=printed).result == "incomplete"
    verdict = expecting(echo, {"absent": "panic"}, {"absent": "ECC"}, printed=printed)
    assert verdict.reason.startswith("the result is faulty: ECC must be absent")


def test_the_loads_output_is_searched_too(echo):
    echo.files["load.log"] = "timed out\n"
    assert "the load printed: timed out" in expecting(echo, {"absent": "timed"}).reason


@pytest.mark.parametrize(
    ("tags", "result"), [(["zen4", "big", "x"], "faulty"), (["zen4"], None), ([], None)]
)
def test_tags_choose_the_hosts(echo, tags, result):
    echo.record["tags"] = tags
    verdict = expecting(echo, {"absent": "ECC", "tags": ["zen4", "big"]})
    assert verdict.result == result
    assert ("expectations_skipped" in warnings(verdict)) == (result is None)


def test_a_failed_run_is_never_called_clean(echo):
    echo.record["outcome"] = {"capture": "failed"}
    assert expecting(echo, {"absent": "panic"}).result is None


@pytest.mark.parametrize(
    ("subject", "expect", "result"),
    [
        ("clean", {"absent": "ECC"}, "faulty"),
        ("incomplete", {"absent": "ECC"}, "faulty"),
        ("faulty", {"absent": "panic"}, "faulty"),
        ("incomplete", {"absent": "panic"}, "incomplete"),
        ("faulty", {"metric": "x", "min": 1}, "faulty"),
        ("clean", {"metric": "x", "min": 1}, "incomplete"),
    ],
)
def test_the_worse_of_a_judgement_and_the_expectations_stands(
    echo, monkeypatch, subject, expect, result
):
    echo.plan["analysis"]["subject"] = "pto-sync"
    monkeypatch.setattr(subjects, "judge", lambda *_: Judgement(subject, [], "", ""))
    assert expecting(echo, expect).result == result


def test_a_glob_over_many_metrics_gives_few_findings(echo):
    many = {f"m{n}": {"formula": str(n)} for n in range(100)}
    verdict = judged(echo, metrics=many, expect=[{"metric": "m*", "max": 9}])
    assert len(verdict.findings) == 21
    assert verdict.findings[-1].message.startswith("70 more of m*")


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"min": 1}, "either metric"),
        ({"metric": "a", "min": 1, "absent": "x"}, "either metric"),
        ({"metric": "a"}, "needs min, max or both"),
        ({"absent": "x", "max": 0}, "not with absent"),
        ({"metric": "a", "min": 2, "max": 1}, "is above max"),
        ({"metric": "a", "min": "5ms"}, "must be a number"),
        ({"metric": "a", "min": 1, "tag": ["x"]}, "did you mean 'tags'"),
    ],
)
def test_a_bad_expectation_is_refused(tmp_path, expect, message):
    with pytest.raises(InputError, match=rf"expect\[0\].*{message}"):
        planned(tmp_path, expect=[expect])
