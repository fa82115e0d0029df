"""The manual's examples work, and its links lead somewhere."""

import re
import shutil
import sys
import tomllib

import pytest

from tests.harness.machine import ROOT, free_port, need, processes_naming
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.host import load_host
from tracefleet_shared.spec.template_file import TemplateFile

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# It needs a compiler and perf, so it has a test of its own.
GUIDE = ROOT / "docs/guide.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.timeout(600)
def test_the_examples_run_against_a_local_lab(shell):
    shutil.copytree(ROOT / "examples", shell.folder / "examples")
    pages = [page for page in PAGES if page.stem != "profiles" or shutil.which("perf")]
    shell.run("tracefleet", "local", "up", "--detach", "--listen", f"127.0.0.1:{free_port()}")
    try:
        for block in (block for page in pages if page != GUIDE for block in blocks(page, "sh")):
            shell.run("sh", "-ec", block)
        for block in (block for page in pages for block in blocks(page, "python")):
            if "import Lab" in block:
                assert shell.run(sys.executable, "-c", block).stdout
    finally:
        shell.run("tracefleet", "local", "down")
    assert not processes_naming(shell.folder)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda p: p.stem)
def test_the_toml_loads(shell, page):
    for block in blocks(page, "toml"):
        keys, path = tomllib.loads(block).keys(), shell.write("example.toml", block)
        if "template" in keys:
            assert BatchFile(path, {}).cases
        elif "workload" in keys or "analysis" in keys:
            path.write_text(block + ("" if "workload" in keys else '[workload]\nargv = ["true"]'))
            assert TemplateFile(path).plan({}).digest
        elif "project" not in keys:
            assert load_host(path).name


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        prose = re.sub(r"`[^`\n]+`", "", page.read_text())
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


def test_the_starter_files_run_and_are_never_overwritten(shell):
    shell.run("tracefleet", "init")
    assert shell.json("tracefleet", "plan", "batch.toml")["jobs"] == 6
    host = ("--host-config", shell.host_file("h", perf=""))
    verdict = shell.json("experiment", "run", "template.toml", "--set", "megabytes=1", *host)
    assert verdict["metrics"]["bandwidth"]["value"] > 0
    assert "batch.toml" in shell.run("tracefleet", "init", status=2).stderr


def test_the_server_example(shell):
    need("redis-benchmark")
    host = ("--host-config", shell.host_file("h", perf=""))
    verdict = shell.json("experiment", "run", ROOT / "examples/redis-server.toml", *host)
    assert verdict["metrics"]["throughput"]["value"] > 0


def test_completion(shell):
    need("bash")
    script = 'eval "$(tracefleet completion bash)"; COMP_WORDS=(tracefleet ver); COMP_CWORD=1; '
    script += '_tracefleet_completion tracefleet; echo "${COMPREPLY[@]}"'
    assert shell.run("bash", "-c", script).stdout == "verdicts\n"
