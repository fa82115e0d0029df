"""Whatever a job does to its folders or hands the engine, it ends as one sealed run."""

import io
import json
import signal
import sys
import tarfile

import pytest

from tests.harness.machine import alive, wait_for
from tests.harness.shell import engine_of
from tracefleet_shared.spec import inputs
from tracefleet_worker.host.agent.outcomes import RETRIED

STAGE = [{"name": "pmu", "collector": "pmu", "duration": "50ms"}]
BACKTRACKS = f"echo {'a' * 60}; exec sleep 600"


def failed(bench, template):
    """The outcome of a run that is sealed, failed and not to be retried."""
    verdict = bench.json("experiment", "run", template, status=1)
    assert (verdict["capture"], verdict["integrity"]) == ("failed", "valid")
    record = json.loads((bench.runs()[-1] / "run.json").read_text())
    assert record["outcome"]["cause"] not in RETRIED
    assert not (bench.state / "journal").exists()
    assert not list((bench.state / "work").iterdir())
    return record["outcome"] | {"dropped": record["dropped"]}


def experiment_with(*changes):
    """The command, with constants of the engine changed so that a test can reach them."""
    lines = [
        f"import {change.partition(' ')[0].rpartition('.')[0]}; {change}" for change in changes
    ]
    main = "from tracefleet_worker.cli.experiment import main; main()"
    return [sys.executable, "-c", "\n".join([*lines, main])]


def slow_marker(bench, ready=None, **workload):
    workload |= {"ready": {"marker": "(a+)+b"} | (ready or {}), "lease": "stages"}
    return bench.template(BACKTRACKS, workload=workload, stages=STAGE)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "marker_too_slow"),
        ({"timeout": 0.3}, "timeout"),
        ({"ready": {"timeout": 0.3}}, "not_ready"),
    ],
)
def test_a_marker_that_backtracks_is_a_failed_run(bench, keys, cause):
    assert failed(bench, slow_marker(bench, **keys))["cause"] == cause


def test_a_loads_marker_is_bounded_too(bench):
    load = {"argv": ["sh", "-c", BACKTRACKS], "ready": {"marker": "(a+)+b", "timeout": 0.3}}
    workload = {"ready": {"marker": "warm"}, "until": "load"}
    template = bench.template("echo warm; exec sleep 600", workload=workload, load=load)
    assert "the load was not ready" in failed(bench, template)["reason"]


def test_a_signal_ends_a_search_for_the_marker(bench):
    command = experiment_with("tracefleet_worker.host.engine.program._SEARCH_SECONDS = 600")
    process = bench.start(*command, "run", slow_marker(bench), "--json")
    wait_for(lambda: any(log.read_text() for log in bench.state.glob("runs/*/*/*/workload.log")))
    process.terminate()
    assert process.wait(30) == 1
    assert json.loads(process.out.read_text())["reason"] == "stopped by SIGTERM"


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("truncate -s 1T huge", "sparse"),
        ("for n in 1 2 3 4 5 6 7 8 9; do truncate -s 5G $n; echo data >> $n; done", "sparse"),
        ("truncate -s 1T ../workload.log", "sparse"),
        (f"mkdir -p {'d/' * 200}; echo x > {'d/' * 199}file", "200 levels"),
        (f"mkdir -p {'d/' * 1500}", "200 levels"),
        (f"mkdir -p {('n' * 250 + '/') * 5}", "1,000 bytes"),
    ],
    ids=["1T", "many sparse", "log", "201 levels", "1500 levels", "long path"],
)
def test_a_run_that_loses_files_to_a_limit_fails_and_keeps_the_rest(bench, script, limit):
    template = bench.template(f'cd "$1"; echo 7 > result; {script}', "{{ run.output }}")
    outcome = failed(bench, template)
    assert outcome["cause"] == "output_too_large"
    assert limit in outcome["reason"]
    assert outcome["dropped"]
    assert (bench.runs()[0] / "output/result").read_text() == "7\n"


def test_what_is_just_inside_the_limits_is_a_good_run(bench):
    script = f'cd "$1"; truncate -s 20M holes; mkdir -p {"d/" * 198}; echo x > {"d/" * 198}file'
    assert not bench.experiment(bench.template(script, "{{ run.output }}"))["record"]["dropped"]


def test_hard_linked_results_are_all_kept(bench):
    script = 'echo 7 > made; mkdir "$1/sub"; ln made "$1/one"; ln made "$1/sub/two"'
    run = bench.experiment(bench.template(script, "{{ run.output }}"))
    assert run["record"]["dropped"] == []
    assert {(run["path"] / "output" / name).read_text() for name in ("one", "sub/two")} == {"7\n"}


NO_SPARSE_LIMIT = "tracefleet_worker.host.engine.sealing.sieve.UNWRITTEN_LIMIT = 1 << 40"
HUGE = 'echo 7 > "$1/result"; truncate -s 250G "$1/huge"'


def is_reading(process, name):
    return any(file.path.endswith(name) for file in engine_of(process).open_files())


def test_hashing_the_output_ends_with_the_timeout(bench):
    command = experiment_with(
        NO_SPARSE_LIMIT, "tracefleet_worker.host.engine.sealing.deadline.EXTRA_SECONDS = 0"
    )
    template = bench.template(HUGE, "{{ run.output }}", workload={"timeout": 2})
    run = bench.outcome(bench.json(*command, "run", template, status=1))
    assert (run["integrity"], run["record"]["outcome"]["cause"]) == ("valid", "timeout")
    assert run["record"]["dropped"] == ["output/huge"]


def test_a_signal_ends_the_hashing_of_the_output(bench):
    command = experiment_with(
        NO_SPARSE_LIMIT, "tracefleet_worker.host.engine.sealing.deadline._STOP_SECONDS = 0"
    )
    process = bench.start(*command, "run", bench.template(HUGE, "{{ run.output }}"), "--json")
    wait_for(lambda: is_reading(process, "huge"), "the hashing")
    process.terminate()
    assert process.wait(30) == 1
    run = bench.outcome(json.loads(process.out.read_text()))
    assert (run["capture"], run["integrity"]) == ("interrupted", "valid")
    assert run["record"]["dropped"] == ["output/huge"]
    assert (run["path"] / "output/result").read_text() == "7\n"


def test_a_signal_ends_the_judging_of_a_sealed_run(bench):
    command = experiment_with(
        "tracefleet_worker.cli.experiment._JUDGING_GRACE = 0",
        "tracefleet_worker.parser.qualify.qualify = "
        "lambda *_, **__: (open('judging', 'w'), __import__('time').sleep(600))",
    )
    process = bench.start(*command, "run", bench.template("true"))
    wait_for((bench.folder / "judging").exists)
    process.terminate()
    assert process.wait(30) == 1
    assert f"experiment show {bench.runs()[0]}" in process.log.read_text()
    bench.run("experiment", "show", *bench.runs())


def test_a_signal_ends_a_long_removal_and_the_next_run_finishes_it(bench):
    slow = bench.write("bin/rm", f"#!/bin/sh\necho $$ > {bench.folder}/removing; exec sleep 600\n")
    slow.chmod(0o755)
    command = experiment_with("tracefleet_worker.host.engine.sealing.deadline._STOP_SECONDS = 0")
    env = {"PATH": f"{slow.parent}:{bench.env['PATH']}"}
    process = bench.start(*command, "run", bench.template("touch $(seq 100)"), env=env)
    pid = int(wait_for(lambda: "".join(p.read_text() for p in bench.folder.glob("removing"))))
    process.terminate()
    assert (process.wait(30), alive(pid)) == (0, False)
    assert len(list((bench.state / "work").glob("*/*"))) == 100
    bench.experiment(bench.template("true"))
    assert not list((bench.state / "work").iterdir())


def built(bench, script, **keys):
    prepare = [{"argv": ["sh", "-c", f"{script}; chmod +x program"]}]
    return bench.template(["./program"], prepare=prepare, **keys)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("truncate -s 1T program", "program_too_large"), ("mkfifo program", "not_found")],
)
def test_an_executable_that_cannot_be_hashed_is_a_failed_run(bench, script, cause):
    assert failed(bench, built(bench, script))["cause"] == cause


def test_hashing_the_executable_ends_with_the_timeout_or_a_signal(bench):
    program = "tracefleet_worker.host.engine.program"
    command = experiment_with(
        f"{program}._EXECUTABLE_LIMIT = 1 << 40", f"{program}._HASH_SECONDS = 0"
    )
    template = built(bench, "truncate -s 1T program", workload={"timeout": 0.2})
    assert "hashing" in bench.json(*command, "run", template, status=1)["reason"]
    process = bench.start(*command, "run", built(bench, "truncate -s 1T program"), "--json")
    wait_for(lambda: is_reading(process, "program"), "the hashing")
    process.terminate()
    assert process.wait(30) == 1
    assert json.loads(process.out.read_text())["reason"] == "stopped by SIGTERM"


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("input", tarfile.GNUTYPE_SPARSE, "sparse"),
        ("input" + "/d" * 900, tarfile.DIRTYPE, "levels"),
    ],
    ids=["sparse", "deep"],
)
def test_an_input_that_would_unpack_without_end_is_refused(tmp_path, name, kind, words):
    (header := tarfile.TarInfo(name)).type = kind
    (tmp_path / "tar").write_bytes(header.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with pytest.raises(ValueError, match=words):
        inputs.unpack(tmp_path / "tar", tmp_path / "out")


def test_unpacking_an_input_can_be_stopped_inside_a_file(tmp_path):
    (header := tarfile.TarInfo("input")).size = 4 << 20
    with tarfile.open(tmp_path / "tar", "w") as tar:
        tar.addfile(header, io.BytesIO(bytes(header.size)))
    with pytest.raises(StopIteration):
        inputs.unpack(tmp_path / "tar", tmp_path / "out", iter(range(2)).__next__)
    assert 0 < (tmp_path / "out").stat().st_size < header.size


REARRANGED = {
    "run removed": 'rm -rf "$run"',
    "all runs removed": 'rm -rf "${run%/*/*/*}"',
    "run made again": 'rm -rf "$run"; mkdir -p "$1"',
    "run copied": 'cp -a "$run" copy; rm -rf "$run"; mv copy "$run"',
    "run a file": 'rm -rf "$run"; touch "$run"',
    "run a link": 'rm -rf "$run"; ln -s "$2" "$run"',
    "output removed": 'rmdir "$1"',
    "output a link": 'rmdir "$1"; ln -s "$2" "$1"',
    "log removed": 'rm "$run/workload.log"',
}


def rearranging(bench, script):
    (other := bench.write("other/.precious", "mine").parent).chmod(0o700)
    return ["sh", "-c", f'run="${{1%/*}}"; {script}', "sh", "{{ run.output }}", other]


def untouched(other):
    return [path.name for path in other.iterdir()] == [".precious"] and not other.stat().st_mode & 7


@pytest.mark.parametrize("script", REARRANGED.values(), ids=REARRANGED)
def test_a_workload_that_does_away_with_its_folders_is_a_failed_run(bench, script):
    outcome = failed(bench, bench.template(rearranging(bench, script), controls={"knob": "off"}))
    assert (outcome["cause"], bench.knob.read_text()) == ("run_damaged", "on\n")
    assert untouched(bench.folder / "other")


@pytest.mark.parametrize("script", ['rm -rf "$run"', 'rm -rf "$PWD"', 'touch "$run/stages"'])
def test_so_is_a_prepare_step_that_does(bench, script):
    keys = {"workload": {"ready": {"marker": "warm"}, "until": "stages"}, "stages": STAGE}
    prepare = [{"argv": rearranging(bench, script)}]
    template = bench.template("echo warm; exec sleep 600", prepare=prepare, **keys)
    assert failed(bench, template)["cause"] == "run_damaged"


def test_rearranging_that_loses_nothing_is_a_good_run(bench):
    prepare = (
        'cd "$run"; rm events.jsonl run.json; mkfifo events.jsonl workload.log; mkdir run.json'
    )
    script = 'rm -rf "$1" "$PWD"; ln -s "$2" "$PWD"; mkdir "$1"; echo 7 > "$1/result"; echo done'
    template = bench.template(
        rearranging(bench, script), prepare=[{"argv": rearranging(bench, prepare)}]
    )
    run = bench.experiment(template)
    assert (run["log"], (run["path"] / "output/result").read_text()) == ("done\n", "7\n")
    assert untouched(bench.folder / "other")


@pytest.mark.parametrize(
    "script", [REARRANGED["run a link"], 'rm "$run/run.json"; mkfifo "$run/run.json"']
)
def test_the_guardian_restores_after_such_a_workload_too(bench, script):
    argv = rearranging(bench, f"{script}; touch {bench.folder}/done; exec sleep 600")
    process = bench.start("experiment", "run", bench.template(argv, controls={"knob": "off"}))
    wait_for((bench.folder / "done").exists)
    engine_of(process).send_signal(signal.SIGKILL)
    assert process.wait(30) == 1
    assert (bench.knob.read_text(), (bench.state / "journal").exists()) == ("on\n", False)
    assert untouched(bench.folder / "other")
