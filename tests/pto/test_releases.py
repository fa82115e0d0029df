"""PTO jobs and traces between this release and the first."""

import subprocess

import pytest

from tests.harness.releases import first_release
from tests.pto.cores import cluster
from tests.pto.kernels import EXAMPLES, kernel, kinds, trace_of
from tracefleet_worker.pto.check import judge


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("first"))


def test_released_host_takes_every_job_but_one_that_names_its_launch(fleet, first):
    def submit(*cases):
        return fleet.api.submit(
            fleet.write("pto.toml", {"template": "pto-sync", "cases": cases})
        ).batch

    fleet.host("old", program=first.command("tracefleet-worker")), fleet.parser()
    fleet.ready()
    [verdict] = fleet.verdicts(submit({"kernel": EXAMPLES / "double_buffer.pto"}))
    assert verdict.result == "clean"

    batch = submit({"kernel": EXAMPLES / "double_buffer.pto", "launch": "mixed"})
    assert "old lacks feature:pto-launch" in fleet.api.status(batch).waiting[0]
    fleet.host("new")
    # Both vector cores of a mixed launch store the same rows.
    [verdict] = fleet.verdicts(batch)
    assert kinds(verdict.findings) == {"waw"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (kernel("load x; pass MTE2 V; exp x y"), set()),
        (kernel("poke x; exp x y"), {"raw"}),
        (cluster("store a", "load a"), {"old_trace"}),
    ],
    ids=["clean", "scalar write", "two cores"],
)
def test_trace_of_a_released_host_is_judged(tmp_path, first, text, expected):
    (tmp_path / "k.pto").write_text(text)
    code = "import runpy; runpy.run_module('tracefleet_worker.pto.record', run_name='__main__')"
    argv = [*first.python(code), "--arch=a2a3", "--out=out", "k.pto"]
    subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
    assert kinds(judge(tmp_path / "out").findings) == expected


def test_released_parser_reads_a_trace_unless_it_has_signals(tmp_path, first):
    code = "from tracefleet_worker.pto.check import judge; import pathlib\n"
    code += "print(judge(pathlib.Path()).result)"

    def answer(text):
        trace_of(text).write(tmp_path)
        return subprocess.run(
            first.python(code), cwd=tmp_path, capture_output=True, text=True, check=False
        )

    assert answer(cluster("poke 0; dcci; dsb; store a", "load b")).stdout == "clean\n"
    assert "upgrade tracefleet" in answer(cluster("signal FIX 0", "await 0")).stderr
