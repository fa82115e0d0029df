"""The stand-in tool's files in a built run, and a few whole runs through the engine."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.parser.runs import at, gates, metrics, warnings
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_worker.programs import simulated_hygon

DEVIATION = "ccm_pmu_trend_deviation"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(time, "clock_gettime_ns", lambda _: at(1250))

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["tool", *words, f"--state={tmp_path}"])
        return simulated_hygon.main()

    return call


def rehearsed(run, tool, fault="none", percent=35.801, seconds=0.5):
    run.counted_by_a_tool().files = {"workload.log": run.files["workload.log"]}
    for name in ("pmu_pre", "trace", "pmu_post"):
        (out := run.path / "stages" / name).mkdir(parents=True, exist_ok=True)
        run.stage(name)["events"] = []
        own = ["count", f"--stage={name}"]
        own = ["capture", f"--request-percent={percent}"] if name == "trace" else own
        assert tool(*own, f"--seconds={seconds}", f"--out={out}", f"--fault={fault}") == 0
    return run.verdict()


@pytest.mark.parametrize("seconds", [0.05, 0.1234567, 0.9])
@pytest.mark.parametrize(("percent", "deviation"), [(35.801, -64.199), (120.5, 20.5), (0, -100)])
def test_deviation_comes_from_the_packets(run, tool, seconds, percent, deviation):
    verdict = rehearsed(run, tool, percent=percent, seconds=seconds)
    assert verdict.good
    assert verdict.simulated
    assert warnings(verdict) == {DEVIATION: deviation}


@pytest.mark.parametrize(
    ("fault", "gate"),
    [
        ("bad_packet", "packet_format"),
        ("timestamp", "timestamps_monotonic"),
        ("gap", "stream_continuity"),
        ("truncated", "stream_continuity"),
        ("clock", "clock_base"),
        ("skew", "channel_alignment"),
        ("few_samples", "enough_samples"),
        ("not_counted", "counters_counted"),
    ],
)
def test_fault_fails_its_gate_alone(run, tool, fault, gate):
    assert list(gates(rehearsed(run, tool, fault), "fail")) == [gate]


@pytest.mark.parametrize(
    ("fault", "code", "value"),
    [("drift", "pmu_drift", -25), ("multiplexed", "counters_multiplexed", 50)],
)
def test_fault_that_only_warns(run, tool, fault, code, value):
    verdict = rehearsed(run, tool, fault)
    assert verdict.good
    assert warnings(verdict)[code] == value


def test_controls_keep_their_state_and_change_the_traffic(run, tool, capsys):
    for words in (("read", "prefetch"), ("write", "prefetch", "0"), ("read", "prefetch")):
        tool(*words)
    assert capsys.readouterr().out.split() == ["1", "0"]
    found = metrics(rehearsed(run, tool))
    assert found["dram_bandwidth"] == pytest.approx(32_000)
    assert found["umc_bandwidth"] == pytest.approx(32_000)


def experiment(tmp_path, host, template, *settings):
    (tmp_path / "host.toml").write_text(f'state_dir = "{tmp_path}/state"\n{host}\n')
    argv = [Path(sys.executable).with_name("experiment"), "run", template, "--json"]
    argv += [f"--set={setting}" for setting in settings]
    env = os.environ | {"TRACEFLEET_HOST_CONFIG": str(tmp_path / "host.toml")}
    env.pop("TRACEFLEET_REDIS_URL", None)
    done = subprocess.run(argv, env=env, capture_output=True, check=False)
    assert done.stdout, done.stderr
    return Verdict.model_validate(json.loads(done.stdout))


def test_built_in_template_through_the_engine(tmp_path):
    verdict = experiment(tmp_path, 'simulate = "hygon"', "simulated-hygon-trace")
    assert verdict.good
    assert verdict.simulated
    assert warnings(verdict)[DEVIATION] == -64.199


@pytest.mark.parametrize(
    ("fault", "gate"),
    [("validation", "workload_validation"), ("control_changed", "controls_unchanged")],
)
def test_fault_through_the_engine(tmp_path, fault, gate):
    settings = (f"fault={fault}", "pmu_seconds=0.05", "trace_seconds=0.15")
    verdict = experiment(tmp_path, 'simulate = "hygon"', "simulated-hygon-trace", *settings)
    assert list(gates(verdict, "fail")) == [gate]


@pytest.mark.parametrize("perf", ["", *filter(shutil.which, ["perf"])])
def test_real_collectors_pass_the_same_gates(tmp_path, perf):
    settings = ("array_size=100000", "pmu_seconds=0.2", "trace_seconds=0.5")
    verdict = experiment(tmp_path, f'perf = "{perf}"', "stream-copy-trace", *settings)
    assert verdict.good, verdict.reason
    assert not verdict.simulated
    assert {"timestamps_monotonic", "channel_alignment"} <= set(gates(verdict, "pass"))
