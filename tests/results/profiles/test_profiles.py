"""`tracefleet profile`, `Lab.profile` and the dashboard's flame graphs."""

import gzip
import json
import sys

import pytest
from playwright.sync_api import expect

from tests.harness.machine import free_port, wait_for
from tests.results.dashboard.test_browser import page  # noqa: F401
from tests.results.dashboard.test_dashboard import Markup, dashboard
from tests.results.stores import FAILED, run
from tests.shared.test_profiles import ODD, STACKS, profile_of
from tracefleet import InputError
from tracefleet.web.server import serving
from tracefleet_shared.evidence.profile import NO_PROFILE
from tracefleet_shared.store import layout

USUAL = profile_of(STACKS)


def case(mode, **fields):
    return run(params={"mode": mode}, **fields)


def test_a_batch_a_case_a_job_and_a_run_are_merged(stored, cli, lab):
    other = profile_of({"main other": 5})
    batch = stored((case("a"), USUAL), (case("a", host="h2"), USUAL), (case("b"), other))
    done = cli("profile", batch, "--json")
    assert (done.json["samples"], len(done.json["runs"])) == (25, 3)
    assert [[f[key] for key in ("name", "self", "total")] for f in done.json["functions"]] == [
        ["hot", 12, 12],
        ["parse", 6, 6],
        ["other", 5, 5],
        ["walk", 2, 14],
        ["main", 0, 25],
    ]
    assert "differ in mode" in done.err
    assert cli("profile", batch, "--param", "mode=b", "--format", "folded").out == "main;other 5\n"
    assert lab.profile(batch, host="h2").samples == lab.profile(f"{batch}.1").samples == 10
    assert lab.profile(done.json["runs"][2]).functions[0].name == "other"
    with pytest.raises(InputError, match="not the accepted run"):
        lab.profile(f"{batch}.1.00000000")
    assert "No job passes" in cli("profile", batch, "--host", "typo", status=1).err


def test_what_cannot_be_added_is_left_out_and_named(stored, store, cli, lab):
    batch = stored(
        *[(run(simulated=True), USUAL)] * 3,
        (run(), profile_of(STACKS, event="cycles", unit="events")),
        *[(run(), USUAL)] * 3,
        (run(), profile_of({"hot": 1}, call_graph=False)),
        (run(**FAILED), USUAL),
        (run(state="pending"), None),
    )
    store.replace(layout.profile(lab.verdicts(batch)[6].run), b"damaged")
    done = cli("profile", batch, "--json")
    assert (done.json["samples"], done.json["simulated"]) == (20, False)
    reasons = {job: one["reason"] for one in done.json["left_out"] for job in one["jobs"]}
    expected = {1: "simulated", 4: "cycles", 7: "damaged", 8: "call graphs", 9: "capture failed"}
    for number, word in (expected | {10: "pending"}).items():
        assert word in reasons[f"{batch}.{number}"]
        assert word in done.err
    assert len(reasons) == 8
    assert "(simulated)" in cli("profile", f"{batch}.1").out
    assert "cycles" in cli("profile", batch, "--format", "html").out


UNTRACED = [{"name": "enough_samples", "status": "not_applicable", "detail": ""}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sources": {"trace": "procfs"}}, NO_PROFILE),
        ({"sources": {"trace": "perf"}}, "tracefleet reparse"),
        ({"sources": {"pmu": "procfs"}, "gates": UNTRACED}, 'collector = "trace"'),
        ({"warnings": [{"code": "profile_failed", "message": "too slow"}]}, "too slow"),
    ],
)
def test_why_there_is_no_profile_is_said_once(stored, store, cli, tmp_path, fields, words):
    batch, path = stored(*[(run(**fields), None)] * 3), tmp_path / "out"
    done = cli("profile", batch, "--format", "pprof", "-o", path, status=1)
    assert (done.err.count(words), done.err.count("\n"), path.exists()) == (1, 1, False)
    assert cli("profile", batch, "--json", status=1).json["functions"] == []
    with dashboard(store) as get:
        text = wait_for(lambda: "filters" in (t := get(f"/batches/{batch}/profile").text) and t)
        assert text.count(words.replace('"', "&#34;")) == 1


def test_names_stay_text_in_the_table(stored, cli):
    batch = stored((run(), profile_of({("main", ODD): 3, "main [bold]x": 1})))
    assert cli("profile", batch, "--top", "2").out.split("\n")[2:-1] == [
        "  self   total  self time  samples  module  function",
        "75.0 %  75.0 %     3.0 ms        3  app     "
        'a;b\\n<script>alert(1)</script>"&\\x1b[31m\u2028\\u202e|é 12',
        "25.0 %  25.0 %     1.0 ms        1  app     [bold]x",
        "1 more function; --top shows more, and --json all.",
    ]


def test_binary_output_goes_to_a_file_and_never_to_a_terminal(stored, cli, tmp_path, monkeypatch):
    batch, path = stored((run(), USUAL)), tmp_path / "cpu.pb.gz"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    refused = cli("profile", batch, "--format", "pprof", status=2)
    assert ("binary" in refused.err, refused.out) == (True, "")
    cli("profile", batch, "--format", "pprof", "-o", path)
    assert b"parse" in gzip.decompress(path.read_bytes())
    assert "cannot write" in cli("profile", batch, "-o", tmp_path / "no" / "file", status=2).err
    cli("profile", batch, "--json", "--format", "folded", status=2)


def test_the_dashboard_gives_the_commands_json_and_files(stored, store, cli):
    batch = stored((case("a"), USUAL), (case("b"), profile_of({("main", ODD): 1})))
    with dashboard(store) as get:
        address = f"/api/v1/batches/{batch}/profile"
        assert get(address).json == cli("profile", batch, "--json").json
        saved = get(f"{address}?param=mode=a&format=speedscope")
        assert json.loads(saved.text)["profiles"][0]["endValue"] == 10_000_000
        assert saved.headers["Content-Disposition"].startswith("attachment")
        get(f"{address}?format=svg", 400)
        get(f"{address}?param=typo=1", 400)
        for path in (f"/batches/{batch}/profile", f"/jobs/{batch}.2"):
            asked = f"{path}?search=%22%3E%3Cscript%3E&zoom=%3Cscript%3E"
            text = wait_for(lambda asked=asked: "flame" in (t := get(asked).text) and t)
            assert Markup(text).tags.count("script") == 1


def test_flame_graphs_zoom_and_search_while_runs_arrive(page, stored, store, lab):  # noqa: F811
    narrow = profile_of({"main big": 9950, "main small": 145, ("main", "small", ODD): 5})
    batch = stored((case("a"), narrow), (case("b"), USUAL), (case("a"), narrow))
    late = store.get(key := layout.verdict(f"{batch}.3"))
    store.delete(key)
    problems, address = [], f"127.0.0.1:{free_port()}"
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))

    def frame(name):
        return page.locator(".flame svg", has_text=name)

    with serving(lab._connections, address, bytes):
        page.goto(f"http://{address}/batches/{batch}/profile")
        page.get_by_label("any mode").select_option("mode=a")
        page.get_by_role("button", name="Filter").click()
        expect(page.locator("#heading")).to_contain_text("1 run of 3 jobs")
        expect(frame("alert(1)")).to_have_count(0)
        frame("small (app)").locator("rect").click()
        expect(frame("small (app)")).to_have_attribute("width", "100.0%")
        expect(frame("big (app)")).to_have_count(0)

        page.get_by_label("Search the profile").fill("ALERT")
        expect(page.locator(".flame .found")).to_contain_text("<script>alert(1)</script>")
        store.replace(key, late)
        expect(frame("small (app)")).to_contain_text("300 samples")
        expect(frame("small (app)")).to_have_attribute("width", "100.0%")
        expect(page.locator(".flame .found")).to_contain_text("10 samples")
        expect(page.get_by_label("Search the profile")).to_be_focused()
        page.get_by_role("link", name="Reset zoom").click()
        expect(frame("big (app)")).to_contain_text("19,900 samples")
        expect(page.locator("#profile")).to_contain_text("1 function found")

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.goto(f"http://{address}/jobs/{batch}.2")
        frame("parse (app)").locator("rect").click()
        expect(frame("parse (app)")).to_have_attribute("width", "100.0%")
        page.get_by_label("Search the profile").fill("walk")
        expect(page.locator("#profile")).to_contain_text("in 70.0 % of the profile")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert not [problem for problem in problems if "ERR_CONNECTION" not in str(problem)]
