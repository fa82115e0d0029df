import json
import re
import subprocess
import sys
import tomllib
from importlib.resources import files

import pytest

from tests.pto.kernels import EXAMPLES
from tracefleet_shared.console import exit_status
from tracefleet_worker.cli.pto_sync import command
from tracefleet_worker.pto.check import judge
from tracefleet_worker.pto.options import request_of


@pytest.fixture
def pto_sync(capsys):
    def run(*words):
        status = exit_status(lambda: command.main(list(map(str, words)), standalone_mode=False))
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "status", "result"), [("double_buffer.pto", 0, "clean"), ("unsynced.pto", 1, "faulty")]
)
def test_check_exits_0_only_when_clean(pto_sync, name, status, result):
    exited, out, _ = pto_sync("check", EXAMPLES / name, "--arch", "a5", "--json")
    printed = json.loads(out)
    assert (exited, printed["result"], bool(printed["findings"])) == (status, result, bool(status))


def test_text_names_the_lines_and_the_report_is_written(pto_sync, tmp_path):
    kernel, page = EXAMPLES / "faults" / "scratch_reuse.pto", tmp_path / "report.html"
    _, out, _ = pto_sync("check", kernel, "--arch", "a2a3", "--report", page)
    assert "scratch_reuse.pto:20: pto.tstore" in out
    assert page.read_text().count("<svg") == 2


@pytest.mark.parametrize(("style", "word"), [("events", "set_flag"), ("bufid", "get_buf")])
def test_inserted_kernel_checks_clean(pto_sync, tmp_path, style, word):
    out = tmp_path / "out.pto"
    options = "--arch", "a5", "--style", style, "-o", out
    assert pto_sync("insert", EXAMPLES / "unsynced.pto", *options)[0] == 0
    assert pto_sync("check", out, "--arch", "a5", "--arg", "rows=9")[0] == 0
    assert word in out.read_text()


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["check", "absent.pto"], "No such file"),
        (["check", EXAMPLES], "not a file"),
        (["check", EXAMPLES / "unsynced.pto", "--arg", "rows"], "NAME=VALUE"),
        (["check", EXAMPLES / "unsynced.pto", "--call", "root_row"], "did you mean 'root_rows'"),
        (["insert", EXAMPLES / "gemm.cpp", "-o", "out.pto"], "takes a .pto file"),
    ],
)
def test_bad_input_exits_2(pto_sync, words, problem):
    status, out, err = pto_sync(*words, "--arch", "a5")
    assert (status, out) == (2, "")
    assert problem in err


def test_one_option_may_hold_several_assignments():
    defines = ("", "T=unsigned int FAST,N=(1, 2)")
    request = request_of(EXAMPLES, "a5", "", ("n = 4, rows=16",), ("",), defines, 0, 30)
    assert (request.args, request.includes) == ({"n": "4", "rows": "16"}, ())
    assert request.defines == ("T=unsigned int", "FAST", "N=(1, 2)")


def test_help_loads_no_heavy_library():
    code = (
        "import sys, tracefleet_worker.cli.pto_sync; print({'numpy', 'pydantic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_workload_of_the_template_leaves_only_a_trace(tmp_path):
    template = tomllib.loads(
        (files("tracefleet_shared") / "spec/builtin/pto-sync.toml").read_text()
    )
    values = {name: param.get("default") for name, param in template["params"].items()}
    values |= {"run.python": sys.executable, "run.output": tmp_path / "output"}
    values |= {"kernel": EXAMPLES / "faults" / "zero_trip_wait.pto", "args": "n=4"}
    argv = [
        re.sub(r"{{ (\S+) }}", lambda match: str(values[match[1]]), word)
        for word in template["workload"]["argv"]
    ]
    subprocess.run(argv, cwd=tmp_path, env={}, check=True, capture_output=True)
    assert len(list(tmp_path.rglob("*.*"))) == 3
    assert judge(tmp_path / "output").result == "clean"
