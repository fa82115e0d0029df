"""The run report's profile, findings and definitions."""

import pytest

from tests.parser.runs import Run
from tests.shared.test_profiles import ODD, STACKS, profile_of
from tracefleet_shared.evidence.profile import NO_PROFILE
from tracefleet_shared.evidence.verdict import DefinedBy, Finding
from tracefleet_worker.parser.evidence import gather
from tracefleet_worker.parser.files import read_record
from tracefleet_worker.parser.report import html, markdown
from tracefleet_worker.parser.report.content import content


def judged(run):
    return run.verdict(), gather(run.path, read_record(run.path))


def reports(verdict, evidence):
    blocks = list(content(verdict, evidence))
    return markdown.render("run", blocks), html.render("run", blocks)


def test_both_reports_have_the_top_functions_and_a_flame_graph(tmp_path):
    verdict, evidence = judged(Run(tmp_path))
    evidence.profile = profile_of(STACKS)
    text, page = reports(verdict, evidence)
    assert "| 60.0 % | 60.0 % | 6.0 ms | 6 | app | hot |" in text
    assert f"\n    [parse{'-' * 23}][walk{'-' * 64}]\n    {' ' * 30}[walk{'-' * 54}]\n" in text
    assert "<title>hot (app): 60.0 %, 6.0 ms, 6 samples</title>" in page


def test_a_name_stays_text(tmp_path):
    verdict, evidence = judged(Run(tmp_path))
    evidence.profile = profile_of({("main", f"```\n# {ODD}"): 1})
    text, page = reports(verdict, evidence)
    assert "<script" not in page + text
    assert "\x1b" not in page + text
    assert "\n# a;b" not in text


@pytest.mark.parametrize(("source", "words"), [("auto", NO_PROFILE), ("procfs", "names no func")])
def test_a_trace_without_perf_says_so_once(tmp_path, source, words):
    run = Run(tmp_path).with_stages()
    run.plan["stages"][1] = {"name": "trace", "duration": 1, "collector": "trace", "source": source}
    run.stage("trace")["source"] = "procfs"
    qualified = run.qualified()
    for report in (qualified.markdown, qualified.html):
        assert report.count(words) == report.count("there is no profile") == 1


def test_an_untraced_run_has_no_such_section(tmp_path):
    assert "rofile" not in Run(tmp_path).qualified().markdown


def test_every_finding_and_the_definitions_are_shown(tmp_path):
    verdict, evidence = judged(Run(tmp_path))
    evidence.findings = [
        Finding(kind="expectation", severity="fault", message=f"missed {n}.") for n in range(120)
    ]
    verdict.definitions = DefinedBy(file="later.toml", digest="sha256:abc")
    for report in reports(verdict, evidence):
        assert all(f"missed {n}." in report for n in range(120))
        assert "later.toml sha256:abc" in report
