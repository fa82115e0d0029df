"""The trace on disk, and what the parser makes of it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

from tests.pto.kernels import EXAMPLES, kernel, trace_of
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_worker.pto.check import check, judge
from tracefleet_worker.pto.check.report.timeline import estimate
from tracefleet_worker.pto.trace import ADDRESSES, INSTRUCTIONS, MANIFEST

# examples/pto/faults/over_primed.pto, recorded in format version 1.
RECORDED = Path(__file__).parent / "trace-v1"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(RECORDED, tmp_path / "output"))


def test_findings_of_a_recorded_trace_survive_in_a_verdict():
    judgement = judge(RECORDED)
    stored = json.loads(Verdict(result=judgement.result, findings=judgement.findings).encode())
    war = next(finding for finding in stored["findings"] if finding["kind"] == "war")
    assert stored["result"] == "faulty"
    assert [location["line"] for location in war["locations"]] == [17, 14]
    assert (war["pipes"], war["bytes"]["end"]) == (["V", "MTE2"], 1024)


def test_judging_imports_nothing_that_records():
    code = (
        "import sys, tracefleet_worker.pto.check; print([m for m in sys.modules if 'pto.rec' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_advice_is_in_the_report_and_not_among_the_findings(tmp_path):
    trace_of(kernel("load x; barrier ALL; exp x y")).write(tmp_path)
    judgement = judge(tmp_path)
    assert (judgement.result, judgement.findings) == ("clean", [])
    for text in (judgement.markdown, judgement.html):
        for words in ("global_barrier", "Timeline (an estimate)", "warm-up", "Dependency graph"):
            assert words in text


@pytest.mark.parametrize("body", ["", "wait V S; load x", "set V S"])
def test_kernel_with_nothing_to_draw(body, tmp_path):
    trace_of(kernel(body)).write(tmp_path)
    assert "<svg" not in judge(tmp_path).html


def test_kernel_text_stays_text(tmp_path):
    comment = '// <script>x</script> [a](http://b) | `c` \x1b[2J "'
    trace_of(kernel(f"load x; pto.texp ins(%x : !T) outs(%y : !T) {comment}")).write(tmp_path)
    judgement = judge(tmp_path)
    page = ElementTree.fromstring(judgement.html)
    assert "<script>x</script>" in "".join(page.itertext())
    assert (len(page.findall(".//svg")), page.findall(".//script")) == (2, [])
    for markup in ("<script", "[a](", " | `", "\x1b"):
        assert markup not in judgement.markdown


def test_timeline_shows_what_double_buffering_gains():
    double = (EXAMPLES / "double_buffer.pto").read_text()
    single = double.replace("%sync3 = arith.constant 2", "%sync3 = arith.constant 1")
    fast, slow = (
        estimate(outcome.tables, outcome.shown)
        for outcome in (check(trace_of(text, rows=50)) for text in (double, single))
    )
    assert slow.total == sum(lane.busy for lane in slow.lanes)
    assert fast.total < 0.6 * slow.total
    assert 0 < fast.steady[0] < fast.steady[1] < fast.total


def test_report_of_a_long_trace_stays_small(tmp_path):
    trace_of((EXAMPLES / "unsynced.pto").read_text(), rows=5000).write(tmp_path)
    assert len(judge(tmp_path).html) < 100_000


@pytest.mark.parametrize("name", [MANIFEST, INSTRUCTIONS, ADDRESSES])
@pytest.mark.parametrize("harm", ["missing", "cut", "huge", "link"])
def test_harmed_file_is_refused(folder, name, harm):
    path = folder / name
    if harm in ("missing", "link"):
        path.unlink()
    if harm == "link":
        path.symlink_to(RECORDED / name)
    elif harm != "missing":
        with path.open("r+b") as file:
            file.truncate(1 << 30 if harm == "huge" else path.stat().st_size - 8)
    with pytest.raises(InputError, match=name):
        judge(folder)


def test_trace_that_would_not_fit_in_a_parser_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tracefleet_worker.pto.check.PARSER_BYTES", 1 << 20)
    text = (EXAMPLES / "unsynced.pto").read_text()
    trace_of(text, rows=500).write(tmp_path)
    assert judge(tmp_path).result == "faulty"
    trace_of(text, rows=5000).write(tmp_path)
    with pytest.raises(InputError, match="limit of 300 MB"):
        judge(tmp_path)


@pytest.mark.parametrize(
    ("operands", "problem"), [(300, "a row of sites has more than 256"), (2_000_000, "300 MB")]
)
def test_bloated_manifest_is_refused_before_it_is_validated(folder, operands, problem):
    (folder / MANIFEST).write_text('{"sites": [{"operands": [' + "0," * operands + "0]}]}")
    with pytest.raises(InputError, match=problem):
        judge(folder)


def test_large_id_survives_the_file(tmp_path):
    trace_of(kernel("pass V S 70000")).write(tmp_path)
    assert {finding.model_dump()["id"] for finding in judge(tmp_path).findings} == {70000}


def test_newer_trace_asks_for_an_upgrade(folder):
    (folder / MANIFEST).write_text('{"schema_version": 3}')
    with pytest.raises(InputError, match="upgrade tracefleet"):
        judge(folder)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def test_any_edit_gives_a_judgement_or_a_refusal(folder):
    random, refused = Random(1), 0
    odd = [-1, 0, 1, 3, 1 << 39, 1 << 70, None, True, [], "wait", "op", "get_buf", "S", "gm", "add"]
    for _ in range(150):
        manifest = json.loads((RECORDED / MANIFEST).read_text())
        holder, key = random.choice(list(slots(manifest)))
        holder[key] = random.choice(odd)
        (folder / MANIFEST).write_text(json.dumps(manifest))
        for name in (INSTRUCTIONS, ADDRESSES):
            data = bytearray((RECORDED / name).read_bytes())
            data[4 * random.randrange(len(data) // 4)] = random.randrange(10)
            (folder / name).write_bytes(data)
        try:
            judge(folder)
        except InputError:
            refused += 1
    assert 30 < refused < 145
