"""What the parser makes of a job's two runs, which are written by hand."""

import pytest

from tests.parser.runs import MS, Run, at, gates, metrics, warnings

# The load's host has a clock of its own.
SHIFT = 777_000
NOISE = {"seconds": 4, "cpus": 2, "other_cpu": 3, "steal": 0, "swapped_pages": 0}


def theirs(milliseconds):
    return at(milliseconds + SHIFT)


class Pair:
    def __init__(self, folder):
        name = "0123456789ab.7.89abcdef"
        self.ours, self.load = ours, load = Run(folder / "ours").with_stages(), Run(folder / name)
        ours.plan["workload"]["until"] = "load"
        ours.plan["analysis"]["warn_deviation_percent"] = 100
        ours.plan["load"] = {"argv": ["client"], "hosts": {}}
        ours.record["pair"] = {"role": "workload", "host": "lab-02", "run": name} | {
            "said_ns": {"ready": at(101), "over": at(4101)},
            "heard_ns": {"leased": at(5), "started": at(105)},
        }
        load.record |= {"run": name, "host": "lab-02", "plan": ours.plan}
        load.record["pair"] = {"role": "load", "host": "lab-01", "run": ours.record["run"]} | {
            "said_ns": {"leased": theirs(4), "started": theirs(104)},
            "heard_ns": {"ready": theirs(102), "over": theirs(4102)},
        }
        load.record["lease"] |= {"acquired_ns": theirs(3), "released_ns": theirs(4103)}
        times = {"started_ns": theirs(103), "ended_ns": theirs(4000)}
        load.record["load"] = load.record.pop("workload") | times
        load.files = {"load.log": ""}

    def verdict(self):
        self.load.sealed()
        self.ours.record["pair"]["seal"] = self.load.seal
        return self.ours.verdict()


@pytest.fixture
def pair(tmp_path):
    return Pair(tmp_path)


def test_two_runs_in_step_are_good_whatever_their_clocks(pair):
    verdict = pair.verdict()
    assert (verdict.reason, verdict.load_host, warnings(verdict)) == (None, "lab-02", {})
    assert "load_in_step" in gates(verdict, "pass")


@pytest.mark.parametrize(
    ("table", "changes", "said"),
    [
        ("lease", {"held_throughout": False}, "no lease that was held throughout"),
        ("lease", {"acquired_ns": theirs(50)}, "lease before the workload started"),
        ("lease", {"released_ns": theirs(4050)}, "until both programs had ended"),
        ("load", {"started_ns": theirs(90)}, "after the workload was ready"),
        ("load", {"ended_ns": theirs(3000)}, "pmu_post ended up to 201 ms after the load"),
        ("outcome", {"capture": "failed", "reason": "no luck"}, "on lab-02, no luck"),
    ],
)
def test_a_load_out_of_step_fails_its_gate_alone(pair, table, changes, said):
    pair.load.record[table] |= changes
    [(gate, detail)] = gates(pair.verdict(), "fail").items()
    assert (gate, said in detail) == ("load_in_step", True), detail


def test_the_load_of_another_run_is_invalid(pair):
    pair.load.record["pair"]["run"] = "0123456789ab.7.00000000"
    verdict = pair.verdict()
    assert (verdict.integrity, "made for another run" in verdict.reason) == ("invalid", True)


def test_the_loads_host_has_warnings_of_its_own(pair):
    pair.load.record["noise"] = NOISE | {"harness_cpu": 0, "harness_wakeups": 0}
    pair.ours.record["pair"]["heard_ns"]["started"] += 2000 * MS
    assert warnings(pair.verdict()) == {"load_noisy_host": 75, "load_started_late": 2.002}


@pytest.mark.parametrize("both", [False, True])
def test_a_metrics_file_is_on_one_host_only(pair, both):
    pair.ours.plan["metrics"] = {"n": {"json": "n", "file": "r.json"}}
    pair.load.files["output/r.json"] = '{"n": 2}'
    pair.ours.files |= {"output/r.json": '{"n": 1}'} if both else {}
    verdict = pair.verdict()
    assert metrics(verdict)["n"] == (None if both else 2)
    assert ("both hosts wrote r.json" in (verdict.reason or "")) == both
