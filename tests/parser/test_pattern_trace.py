import json

import pytest

from tests.parser.runs import packet_file, trace_rows
from tracefleet_shared.console import exit_status
from tracefleet_worker.cli.pattern_trace import pattern_trace


@pytest.fixture
def command(capsys):
    def call(*args):
        words = [str(arg) for arg in args]
        status = exit_status(lambda: pattern_trace.main(words, standalone_mode=False))
        return status, *capsys.readouterr()

    return call


def test_good_run(run, command):
    status, out, _ = command(run.sealed())
    assert status == 0
    assert "Capture:   succeeded\nIntegrity: valid (5/5 files verified)\nAnalysis:  usable" in out
    status, out, _ = command("--json", run.path, "--seal", run.seal)
    assert status == 0
    assert json.loads(out) == json.loads((run.path / "analysis" / "summary.json").read_text())
    assert {path.name for path in (run.path / "analysis").iterdir()} == {
        *("summary.json", "report.md", "report.html")
    }


def test_tampered_run_names_each_file(run, command):
    path = run.sealed()
    (path / "workload.log").write_text("other")
    (path / "stages/trace/bus.tfp").rename(path / "new\x1b[2J")
    status, out, _ = command(path)
    assert status == 1
    assert "Integrity: invalid (3/5 files verified)" in out
    for line in ("changed: workload.log", "missing: stages/trace/bus.tfp", r"added: new\x1b[2J"):
        assert out.count(line) == 1


def test_verdict_is_given_when_no_report_can_be_written(run, command):
    (run.sealed() / "analysis" / "report.md").mkdir(parents=True)
    status, out, err = command(run.path)
    assert status == 0
    assert "usable" in out
    assert "cannot be written" in err


def test_what_is_no_run_is_bad_usage(run, tmp_path, command):
    run.sealed()
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(1 << 30)
    for args, said in (
        ([tmp_path / "absent"], "no such directory"),
        ([tmp_path], "not a run"),
        ([run.path / "run.json"], "inspect"),
        ([run.path, "--seal", "x"], "64 hexadecimal"),
        (["inspect", tmp_path / "huge"], "limit of 128 MiB"),
        (["inspect", run.path], "not a regular file"),
        (["inspect", run.path / "run.json"], "not perf.data"),
        (["inspect", run.path / "run.json", "--decoder", "acme"], "no decoder"),
    ):
        status, out, err = command(*args)
        assert (status, out) == (2, "")
        assert said in err


def test_inspect(tmp_path, command):
    (path := tmp_path / "trace").write_bytes(data := packet_file(trace_rows(), simulated=True))
    status, out, _ = command("inspect", path)
    assert status == 0
    assert "SIMULATED" in out
    assert "ccm0: 101 samples, 200,000 requests/s" in out
    path.write_bytes(data[:-30])
    status, out, _ = command("inspect", path, "--json")
    found = json.loads(out)
    assert (status, found["format"], found["samples"]) == (1, "packets", 201)
    assert (found["lost"], found["complete"]) == (0, False)


def test_a_template_replaces_the_runs_own_metrics(run, command, tmp_path):
    (template := tmp_path / "t.toml").write_text(
        "[metrics]\nhalf = { pattern = 'rate (\\d+)\\.5' }"
    )
    status, out, _ = command(run.sealed(), "--template", template, "--json")
    verdict = json.loads(out)
    assert (status, verdict["metrics"]["half"]["value"]) == (0, 12)
    assert "rate" not in verdict["metrics"]
    assert verdict["definitions"]["file"].endswith("t.toml")
    status, _, err = command(run.path, "--template", tmp_path / "absent.toml")
    assert (status, "absent.toml" in err) == (2, True)
