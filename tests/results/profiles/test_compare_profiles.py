"""`compare --profile`, from stored profiles to the table, the JSON and the pages."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness.machine import free_port
from tests.results.dashboard.test_browser import page  # noqa: F401
from tests.results.dashboard.test_dashboard import Markup
from tests.results.profiles.simulation import Scenario, calibrate
from tests.results.stores import run
from tests.shared.test_profiles import ODD, profile_of
from tracefleet.web.server import serving
from tracefleet_shared.evidence.profile import UNKNOWN, Function

USUAL = {"main parse": 400, "main walk": 300, "main walk hash": 100, "main emit": 200}
SLOW = USUAL | {"main walk hash": 200}


def pairs(before, after, count=6, **fields):
    """Runs of the modes a and b, whose counts differ a little from repeat to repeat."""
    return [
        (
            run(repeat=repeat, params={"mode": mode}),
            profile_of(
                {stack: n + (repeat * (place + len(stack))) % 5 for stack, n in stacks.items()},
                **fields,
            ),
        )
        for repeat in range(1, count + 1)
        for place, (mode, stacks) in enumerate((("a", before), ("b", after)))
    ]


def clear(comparison):
    return [(f.name, f.outcome) for f in comparison.functions if f.clear]


def test_the_function_that_got_slower_comes_first(stored, cli):
    batch = stored(*pairs(USUAL, SLOW))
    found = cli("compare", batch, "--profile", "--json").json
    first, *rest = found.pop("functions")
    assert (first["name"], first["outcome"], first["unit"]) == ("hash", "worse", "s")
    assert 0.05 < first["low"] < 0.1 < first["high"] < 0.15
    assert first["change"] == pytest.approx(0.1, abs=0.003)
    assert [f["outcome"] for f in rest] == ["no clear difference"] * 3
    assert "95% confidence over 4 intervals" in found.pop("profile_notes")[0]
    assert found == cli("compare", batch, "--json").json
    lines = cli("compare", batch, "--profile").out.splitlines()
    row = lines[lines.index("Functions of mode=b, in ms per run") + 2]
    assert row.split()[-3:] == ["worse", "app", "hash"]


def test_equal_sides_blame_nothing_however_the_runs_vary(stored, lab):
    speeds = iter([1, 1.4, 1.3, 1, 1.1, 1.2, 1.5, 1, 1, 1.3, 1.2, 1.2])
    runs = [
        (row, profile_of({stack: round(n * speed) for stack, n in USUAL.items()}))
        for (row, _), speed in zip(pairs(USUAL, USUAL), speeds, strict=True)
    ]
    found = lab.compare(stored(*runs), profile=True)
    assert (len(found.functions), clear(found)) == (4, [])


def test_a_slowdown_of_everything_is_not_taken_for_the_machines(stored, lab):
    slow = {stack: n * 3 // 2 for stack, n in USUAL.items()}
    found = lab.compare(stored(*pairs(USUAL, slow)), profile=True)
    assert clear(found) == [(name, "worse") for name in ("parse", "walk", "emit", "hash")]


def test_a_part_of_the_run_gives_shares_and_says_so(stored, lab):
    found = lab.compare(stored(*pairs(USUAL, SLOW, whole_run=False)), profile=True)
    first = found.functions[0]
    assert (first.name, first.outcome, first.unit) == ("hash", "higher", "share")
    assert first.change == pytest.approx(200 / 1100 - 0.1, abs=0.003)
    assert any("shares of the samples, not times" in note for note in found.profile_notes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("hash.isra.0", "app"), ("hash.constprop.1", "app")),
        (("hash(int) [clone .cold]", "app"), ("hash(int)", "app")),
        (("a::hash::h0123456789abcdef", "app"), ("a::hash::hfedcba9876543210", "app")),
        (("hash", "libh.so.1.2"), ("hash", "libh.so.2")),
        (("hash", "libh.so"), ("hash", "app")),
        (("__memmove_avx_unaligned_erms", "libc.so.6"), ("memmove", "libc-2.17.so")),
        (("JS:~hash /one/a.js:1:2", "[jit]"), ("JS:*hash /two/a.js:7:2", "[jit]")),
    ],
)
def test_a_function_is_one_function_in_two_builds(stored, lab, before, after):
    sides = (USUAL | {("main", Function(*function)): 300} for function in (before, after))
    usual, rebuilt = ({k: n for k, n in side.items() if k != "main walk hash"} for side in sides)
    found = lab.compare(stored(*pairs(usual, rebuilt)), profile=True)
    assert (len(found.functions), clear(found)) == (4, [])


def test_a_side_without_symbols_blames_nothing(stored, lab):
    found = lab.compare(stored(*pairs(USUAL, {(UNKNOWN,): 1000})), profile=True)
    assert ([f.name for f in found.functions], clear(found)) == ([UNKNOWN], [])
    assert any("lack symbols for app" in note for note in found.profile_notes)


def test_the_lack_of_perf_is_said_once(stored, cli):
    runs = [(row | {"sources": {"trace": "procfs"}}, None) for row, _ in pairs(USUAL, SLOW)]
    done = cli("compare", stored(*runs), "--profile")
    assert (done.out + done.err).count("install perf") == 1


def test_the_simulated_rates_of_blame():
    rates = calibrate(Scenario("ten pairs", functions=10), trials=40)
    assert rates.false_blame <= 0.05
    assert min(rates.first, rates.covered) >= 0.9


def test_the_report_ranks_and_draws_with_no_script(stored, cli, tmp_path):
    odd = {("main", ODD): 50}
    batch = stored(*pairs(USUAL, SLOW | odd))
    cli("report", batch, "-o", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "script" not in Markup(text).tags
    frames = re.findall(r'<svg class="([^"]*)" x=[^>]*><title>([^ ]*)', text)
    assert {name[:4] for style, name in frames if "bad" in style} == {"a;b\\", "hash"}


def test_the_batchs_page_ranks_zooms_and_searches(page, stored, lab):  # noqa: F811
    batch, address = stored(*pairs(USUAL, SLOW)), f"127.0.0.1:{free_port()}"

    def frame(name):
        return page.locator("#functions .flame svg", has_text=name)

    with serving(lab._connections, address, bytes):
        page.goto(f"http://{address}/batches/{batch}")
        expect(page.locator("#functions tr").nth(1)).to_contain_text(
            re.compile(r"hash.*worse", re.S)
        )
        expect(frame("hash (app)")).to_contain_text(re.compile(r"from 10\d.* to 20\d.* ms per run"))
        frame("walk (app)").locator("rect").click()
        expect(frame("walk (app)")).to_have_attribute("width", "100.0%")
        page.get_by_label("Search the graph").fill("hash")
        expect(page.locator("#functions .flame .found")).to_contain_text("hash (app)")
        page.get_by_role("link", name="Reset zoom").click()
        expect(frame("parse (app)")).to_have_count(1)
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("command", [("compare", "--profile"), ("profile",)])
@pytest.mark.parametrize("code", ["profile_unknown", "samples_lost"])
def test_a_warning_that_limits_the_profiles_is_passed_on_once(stored, cli, command, code):
    warned = {"warnings": [{"code": code, "message": "do without -s"}]}
    batch = stored(*((row | warned, profile) for row, profile in pairs(USUAL, SLOW)))
    done = cli(*command, batch)
    assert (done.out + done.err).count("do without -s") == 1
    assert f"In 12 runs, such as job {batch}.1: " in done.out + done.err
