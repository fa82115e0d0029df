"""`pattern-trace profile`."""

import gzip
import json

import pytest

from tests.host.conftest import bench  # noqa: F401 (a fixture)
from tests.parser.stacks.recordings import add_trace
from tests.parser.stacks.test_stacks import busy
from tests.parser.test_pattern_trace import command  # noqa: F401 (a fixture)
from tracefleet_shared.evidence.profile import NO_PROFILE

TRACE = {"name": "trace", "collector": "trace", "duration": "workload"}


@pytest.fixture
def traced(echo):
    return add_trace(echo, busy(), duration="workload").sealed()


def test_table_json_and_folded(traced, command):  # noqa: F811
    status, out, err = command("profile", traced)
    assert (status, "30 samples of cpu-clock" in out) == (0, True)
    assert out.splitlines()[2].split()[-3:] == ["30", "b.so", "[unknown]"]
    assert err.count("sealed without symbols") == 1
    found = json.loads(command("profile", traced, "--json")[1])
    assert found["samples"] == 30
    assert [(f["module"], f["self"], f["total"]) for f in found["functions"]] == [
        ("b.so", 30, 30),
        ("a", 0, 30),
    ]
    (line,) = command("profile", traced, "--format", "folded")[1].splitlines()
    assert (line.count(";"), line.split()[-1]) == (1, "30")
    assert not (traced / "analysis").exists()


def test_binary_output_arrives_whole(traced, shell):
    shell.run("sh", "-c", 'pattern-trace profile "$0" --format pprof > out', traced)
    assert b"cpu-clock" in gzip.decompress((shell.folder / "out").read_bytes())


def test_refusals_name_their_cause(traced, command):  # noqa: F811
    assert command("profile", traced, "--json", "--format", "html")[0] == 2
    status, out, err = command("profile", traced, "--event", "cycles")
    assert (status, out, "the run has cpu-clock in trace" in err) == (1, "", True)
    (traced / "workload.log").write_text("other")
    status, out, err = command("profile", traced)
    assert (status, out, "workload.log" in err) == (1, "", True)


def test_an_unusable_runs_profile_says_so(echo, command):  # noqa: F811
    echo.record["lease"]["held_throughout"] = False
    status, out, err = command("profile", add_trace(echo, busy(), duration="workload").sealed())
    assert (status, "b.so" in out, "not usable: lease_held" in err) == (1, True, True)


def test_without_perf_it_says_once_how_to_get_a_profile(bench):  # noqa: F811
    run = bench.experiment(bench.template(["sleep", "0.1"], stages=[TRACE]))
    assert not any("profile" in warning["message"] for warning in run["warnings"])
    done = bench.run("pattern-trace", "profile", run["path"], status=1)
    assert (done.stdout, done.stderr.count(NO_PROFILE), done.stderr.count("\n")) == ("", 1, 1)
