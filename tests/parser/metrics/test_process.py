from tests.parser.runs import Run

USAGE = {"user_time": 3.0, "system_time": 0.5, "max_rss": 1 << 20}
USAGE |= {"page_faults": 70, "context_switches": 2}
RATE = {"pattern": r"^rate (\S+)"}


def test_a_record_with_no_usage_gives_wall_time_alone(tmp_path):
    found = Run(tmp_path).verdict().metrics
    assert {name: metric.value for name, metric in found.items()} == {"wall_time": 4.0}


def test_a_workload_with_no_recorded_end_has_no_time(tmp_path):
    run = Run(tmp_path)
    del run.record["workload"]["ended_ns"]
    assert not run.verdict().metrics


def test_wall_time_is_judged_only_if_nothing_else_is(tmp_path):
    for better, expected in (({}, "lower"), ({"better": "higher"}, None)):
        run = Run(tmp_path / str(expected))
        run.record["workload"]["usage"], run.plan["metrics"] = USAGE, {"rate": RATE | better}
        found = run.verdict().metrics
        assert found["wall_time"].better == expected
        automatic = {name: metric.value for name, metric in found.items() if metric.automatic}
        assert automatic == {"wall_time": 4, "user_time": 3, "system_time": 0.5, "max_rss": 1 << 20}


def test_a_templates_own_wall_time_is_kept_as_it_is(tmp_path):
    run = Run(tmp_path)
    run.plan["metrics"] = {"wall_time": RATE}
    wall = run.verdict().metrics["wall_time"]
    assert (wall.value, wall.better, wall.automatic) == (12.5, None, False)
