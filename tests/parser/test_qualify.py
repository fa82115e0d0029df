import json
import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.parser.runs import gates, packet_file, trace_rows
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Finding, Judgement, Verdict
from tracefleet_worker.parser import evidence, subjects
from tracefleet_worker.parser.qualify import qualify, write_analysis

SEEDED = settings(derandomize=True, database=None, deadline=None)
WITH_FIXTURES = settings(SEEDED, suppress_health_check=[HealthCheck.function_scoped_fixture])


def facts(verdict):
    return verdict.capture, verdict.integrity, verdict.analysis


def test_trivial_run_is_usable_and_fully_described(echo):
    echo.record["job"] = {"batch": "0123456789ab", "number": 7, "repeat": 2, "attempt": 3}
    verdict = echo.verdict()
    assert verdict.good
    assert list(gates(verdict, "pass")) == ["lease_held"]
    assert (verdict.job, verdict.repeat, verdict.attempt) == ("0123456789ab.7", 2, 3)
    known = {"kernel": "6.1", "cpu": "Test CPU", "containment": "none", "binary": "ab"}
    assert verdict.environment == known
    assert verdict.seal == echo.seal
    assert {"engine", "parser"} <= set(verdict.versions)


def test_trivial_run_imports_nothing_heavy(echo):
    code = (
        "import sys, pathlib; from tracefleet_worker.parser.qualify import qualify;"
        "assert qualify(pathlib.Path(sys.argv[1])).verdict.good; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, echo.sealed()], text=True)
    assert not {"numpy", "celery", "redis", "boto3", "tracefleet_worker.host"} & {*modules.split()}


def test_nothing_of_an_invalid_run_is_decoded(run, monkeypatch):
    wanted, find = [], evidence.find_decoder
    monkeypatch.setattr(evidence, "find_decoder", lambda name: wanted.append(name) or find(name))
    assert qualify(run.sealed(), seal="sha256:" + "0" * 64).verdict.integrity == "invalid"
    assert not wanted
    assert qualify(run.path).verdict.good
    assert wanted


def test_verdict_depends_on_the_run_alone(run, tmp_path):
    first = run.qualified()
    assert write_analysis(run.path, first)
    (run.path / "analysis" / "summary.json").write_text("forged")
    assert qualify(run.path.rename(tmp_path / "moved")) == first


@settings(WITH_FIXTURES, max_examples=150)
@given(data=st.data())
def test_any_changed_byte_is_invalid(run, data):
    if not run.path.exists():
        run.sealed()
    path = data.draw(st.sampled_from(sorted(p for p in run.path.rglob("*") if p.is_file())))
    original = path.read_bytes()
    changed = bytearray(original)
    changed[data.draw(st.integers(0, len(original) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(changed)
    verdict = qualify(run.path, seal=run.seal).verdict
    path.write_bytes(original)
    assert facts(verdict)[1:] == ("invalid", "not_run")
    assert not verdict.metrics


def test_resealed_unsealed_and_half_unpacked_runs_are_not_analysed(run):
    path = run.sealed()
    resealed = qualify(path, seal="sha256:" + "1" * 64).verdict
    assert facts(resealed) == ("succeeded", "invalid", "not_run")
    cut = qualify(path, problem="the bundle is cut short").verdict
    assert (cut.integrity, cut.reason) == ("invalid", "the bundle is cut short")
    (path / "SHA256SUMS").unlink()
    assert facts(qualify(path).verdict) == ("succeeded", "unsealed", "not_run")


@pytest.mark.parametrize("capture", ["failed", "interrupted", "cancelled"])
def test_capture_that_did_not_succeed_is_never_usable(run, capture):
    run.record["outcome"] = {"capture": capture, "reason": "why"}
    verdict = run.verdict()
    assert facts(verdict) == (capture, "valid", "unusable")
    assert verdict.reason == "why"
    assert verdict.state == ("cancelled" if capture == "cancelled" else "done")
    del run.record["workload"]
    assert run.verdict().analysis == "not_run"


@pytest.mark.parametrize(
    ("record", "said"),
    [("{", "damaged"), ('{"schema_version": 2}', "upgrade"), ("[" * 9999, "damaged")],
    ids=["cut", "newer", "deep"],
)
def test_unreadable_record_gets_a_verdict(echo, record, said):
    echo.files["run.json"] = record
    verdict = echo.verdict()
    assert facts(verdict) == (None, "valid", "not_run")
    assert said in verdict.reason


@pytest.mark.parametrize("name", ["run.json", "workload.log", "stages/trace/bus.tfp"])
def test_pipe_in_a_files_place_is_not_opened(run, name):
    (path := run.sealed() / name).unlink()
    os.mkfifo(path)
    assert facts(qualify(run.path).verdict)[1:] == ("invalid", "not_run")


def places(node):
    for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


ODD = [None, 0, -1, 10**400, 1e308, float("nan"), "", "../x", "\0", [], {}, False]


@settings(WITH_FIXTURES, max_examples=120)
@given(data=st.data())
def test_any_record_gets_a_verdict_that_reads_back(run, data):
    node, key = data.draw(st.sampled_from(list(places(run.record))))
    original, node[key] = node[key], data.draw(st.sampled_from(ODD))
    try:
        verdict = run.verdict()
    finally:
        node[key] = original
    assert Verdict.decode(verdict.encode(), "verdict").good == verdict.good
    assert verdict.good or verdict.reason


def test_simulated_packets_mark_the_verdict_and_both_reports(run):
    run.trace(packet_file(trace_rows(), simulated=True))
    qualification = run.qualified()
    assert qualification.verdict.simulated
    assert "SIMULATED" in qualification.markdown
    assert "SIMULATED" in qualification.html


def faulty(folder):
    if not (folder / "trace").exists():
        raise InputError("no trace")
    finding = Finding(kind="race", severity="fault", message="a race")
    return Judgement("faulty", [finding], "## Race", "<h2>Race</h2>")


def test_subject_is_judged_apart_from_the_evidence(echo, monkeypatch):
    monkeypatch.setitem(subjects.JUDGES, "pto-sync", f"{__name__}:faulty")
    echo.plan["analysis"]["subject"] = "pto-sync"
    assert gates(echo.verdict(), "fail") == {"subject_judged": "pto-sync: no trace"}
    echo.files["output/trace"] = ""
    qualification = echo.qualified()
    verdict = qualification.verdict
    assert (verdict.usable, verdict.good, verdict.result) == (True, False, "faulty")
    assert verdict.reason == "the result is faulty: a race"
    assert "## Race" in qualification.markdown
    assert "<h2>Race</h2>" in qualification.html


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def pages(run, text):
    run.record.update(host=text, operator=text, dropped=[text])
    run.plan["params"] = {text: text}
    run.plan["metrics"]["rate"]["unit"] = text
    run.record["workload"]["argv"] = [text]
    name = text.encode()[:32].ljust(32, b"\0")
    run.trace(packet_file(trace_rows()).replace(b"ccm0".ljust(32, b"\0"), name))
    qualification = run.qualified()
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return Page(qualification.html), Page(markdown.render(qualification.markdown))


@pytest.mark.parametrize(
    "text",
    [
        '"><script>alert(1)</script>',
        "![x](http://e/x) [a](b) <http://e>",
        "a | b \\| `c` **d** _e_ __f__ ~~g~~ &amp; #",
        "x\n\n# heading\n<img src=x>",
    ],
)
def test_text_from_a_run_stays_text(run, text):
    for plain, page in zip(pages(run, "plain"), pages(run, text), strict=True):
        assert page.tags == plain.tags
        assert page.attributes == plain.attributes
        assert text.replace("\n", "\\n") in page.text


def test_report_is_self_contained_and_shows_each_part(run):
    page = Page(run.qualified().html)
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("svg") == 3
    for part in ("Timeline", "request behaviour", "UMC physical", "Gates", "Limits of the"):
        assert part in page.text


def test_analysis_follows_no_link(echo, tmp_path):
    qualification = echo.qualified()
    (outside := tmp_path / "outside").mkdir()
    (analysis := echo.path / "analysis").symlink_to(outside)
    assert not write_analysis(echo.path, qualification)
    analysis.unlink()
    analysis.mkdir()
    (analysis / "summary.json").symlink_to(outside / "victim")
    (analysis / "report.md").hardlink_to(echo.path / "workload.log")
    assert write_analysis(echo.path, qualification)
    assert not list(outside.iterdir())
    assert json.loads((analysis / "summary.json").read_text())["analysis"] == "usable"
    assert qualify(echo.path).verdict.good


@pytest.mark.parametrize(
    "items", [[{}] * 6000, [1] * 110_000, [""] * 210_000], ids=["objects", "numbers", "texts"]
)
def test_record_with_too_many_values_is_refused_before_it_is_checked(echo, items):
    echo.record["identity"] = items
    verdict = echo.verdict()
    assert (verdict.analysis, verdict.capture) == ("not_run", None)
    assert "100,000 values" in verdict.reason


def test_text_in_a_record_is_one_value(echo):
    echo.record["workload"]["argv"] = ["echo", "\\", '{"a",' * 200_000]
    assert echo.verdict().good
