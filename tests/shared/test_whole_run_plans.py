"""Which stages may be combined with `duration = "workload"`."""

import pytest
from pydantic import ValidationError

from tracefleet_shared.spec.plan import Plan, timed_seconds, waits_for

WHOLE = {"name": "all", "collector": "pmu", "duration": "workload"}
TIMED = {"name": "part", "collector": "trace", "duration": "2s"}
TOOL = {"name": "bus", "collector": "command", "tool": "bus", "duration": 3}
READY = {"ready": {"marker": "warm"}}
FEATURE = "feature:whole-run-stages"


def plan(stages, **workload):
    tables = {"template": "t", "workload": {"argv": ["true"]} | workload, "stages": stages}
    return Plan.model_validate(tables)


def test_they_need_no_marker_but_a_host_that_has_them():
    whole = plan([WHOLE, TIMED | {"duration": "workload"}])
    assert FEATURE in whole.needs
    assert Plan.model_validate_json(whole.model_dump_json()) == whole
    assert timed_seconds(whole.stages) == 0
    assert FEATURE not in plan([TIMED], **READY).needs


def test_timed_stages_take_their_turns_beside_them():
    stages = plan([TIMED, WHOLE, TOOL], until="stages", **READY).stages
    assert waits_for(stages) == {"part": [], "bus": ["part"]}
    assert timed_seconds(stages) == 5


@pytest.mark.parametrize(
    ("stages", "workload", "words"),
    [
        ([WHOLE, TIMED], {}, "add ready"),
        ([TIMED, WHOLE | {"after": ["part"]}], READY, "remove after"),
        ([WHOLE, TIMED | {"after": ["all"]}], READY, "'part' cannot come after it"),
        ([WHOLE, WHOLE | {"name": "more"}], {}, "same collector"),
        ([TIMED | {"collector": "pmu"}, WHOLE], READY, "same collector"),
        ([TOOL | {"duration": "workload"}], {}, "a tool is told how long"),
        ([WHOLE, TIMED], READY | {"lease": "stages"}, "remove lease"),
        ([WHOLE], {"until": "stages"}, "remove until"),
        ([WHOLE | {"duration": "whole"}], {}, '"workload" lasts from exec to exit'),
    ],
)
def test_what_cannot_work_is_refused(stages, workload, words):
    with pytest.raises(ValidationError, match=words):
        plan(stages, **workload)
