"""Questions asked of a stored batch's page, in headless Chromium."""

import json
import re
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.harness.servers import Proxy
from tests.results.dashboard.test_browser import page  # noqa: F401 (a fixture)
from tests.results.dashboard.test_dashboard import dashboard, showing
from tests.results.stores import FAILED, documents, put, rate, run, sides, write
from tracefleet_shared.store import layout, open_store
from tracefleet_shared.text import told_apart

LONG = "-O2 -march=native -fno-omit-frame-pointer -funroll-loops -DBLOCK="


@pytest.fixture
def visit(page, store):  # noqa: F811
    with dashboard(store) as get:

        def go(path):
            page.goto(get.address + path)
            return page

        go.get = get
        yield go


def grid():
    """Rates that grow with `threads`; `fast` doubles them."""
    return [
        run(value, repeat=repeat, params={"mode": mode, "threads": threads})
        | {"metrics": {"bandwidth": rate(value), "other": rate(7 + repeat)}}
        for repeat in range(1, 5)
        for mode, factor in (("slow", 1), ("fast", 2))
        for threads in (1, 4, 16)
        if (value := 100 * threads * factor + repeat)
    ]


def test_metric_baseline_and_filters_are_chosen_on_the_page(visit, store, cli):
    batch = put(store, grid(), name="team/nightly")
    tab = visit("/batches/team/nightly")
    rows = tab.locator("#comparison tr", has_text="paired")
    expect(rows).to_have_count(6)
    expect(tab.locator("#comparison")).to_contain_text("comes from pairs")
    expect(tab.locator("#scaling figure").first.locator("circle")).to_have_count(6)
    expect(tab.locator("#scaling")).to_contain_text("by threads, on a logarithmic axis")

    tab.get_by_label("baseline value").select_option("mode=slow")
    tab.get_by_label("metric").select_option("bandwidth")
    tab.get_by_role("button", name="Compare").click()
    expect(rows.filter(has_text="better")).to_have_count(3)
    for text, count in (("threads=4", 1), ("threads=16", 2)):
        tab.get_by_label("parameter=value").fill(text)
        tab.get_by_role("button", name="Filter").click()
        expect(rows).to_have_count(count)
    expect(rows.filter(has_text="better")).to_have_count(2)
    expect(tab.locator("#comparison")).to_contain_text("16 of 24 jobs")

    for form in ("csv", "json"):
        with tab.expect_download() as saved:
            tab.get_by_role("link", name=form.upper()).click()
        filters = ("--param", "threads=4", "--param", "threads=16")
        expected = cli("verdicts", batch, *filters, "--format", form).out
        assert saved.value.path().read_text() == expected
    assert len(json.loads(expected)) == 16

    for typo, words in (("thread=4", "no parameter 'thread'"), ("threads", "has no value")):
        tab.get_by_label("parameter filter 1").fill(typo)
        tab.get_by_role("button", name="Filter").click()
        expect(tab.locator("#verdicts [role=alert]")).to_contain_text(words)
        expect(rows).to_have_count(3)


def test_names_with_slashes_retries_and_filters_that_leave_nothing(visit, store):
    batch = put(store, [run() | FAILED, run(retry_of=1), run(state="pending")], name="a/b")
    get = visit.get
    assert f'href="/jobs/{batch}.2"' in showing(get, "/jobs/a/b.1", "retried as")
    assert "retried as" in showing(get, "/batches/a%2Fb", "succeeded")
    assert get("/api/v1/batches/a/b").json["batch"] == batch
    assert get("/api/v1/batches/a/b/verdicts?latest=1").json["total"] == 2
    assert get("/api/v1/batches/a/b/verdicts.json?host=none").json == []
    assert "no Redis" in get("/api/v1/batches/a/b/verdicts?state=running", 400).text
    get("/api/v1/batches/a/b/verdicts.xml", 404)
    showing(get, "/batches/a/b?host=none", "passes these filters")


def test_an_update_keeps_scrolling_focus_and_half_made_choices(visit, store):
    wide = {f"parameter_{n}": "x" * 30 for n in range(8)}
    rows = [run(host="h5", params=wide), run(host="h1", params=dict.fromkeys(wide, "y"))]
    batch = put(store, [rows[0], rows[1] | {"state": "pending"}])
    tab = visit(f"/batches/{batch}")
    card = tab.locator("#verdicts .card")
    card.evaluate("card => { card.scrollLeft = 150 }")
    tab.get_by_label("host").select_option("h5")
    tab.get_by_label("parameter=value").fill("half")
    write(store, documents(rows, batch=batch)[2][1])
    expect(tab.locator("#verdicts td", has_text="usable")).to_have_count(2)
    expect(tab.get_by_label("host").locator("option")).to_have_count(3)
    expect(tab.get_by_label("host")).to_have_value("h5")
    expect(tab.get_by_label("parameter=value")).to_have_value("half")
    expect(tab.get_by_label("parameter=value")).to_be_focused()
    assert card.evaluate("card => card.scrollLeft") == 150


def test_a_phone_shows_failures_and_outcomes_and_tells_settings_apart(visit, store):
    rows = [
        row | {"params": row["params"] | {"flags": f"{LONG}{block}"}}
        for block in (16, 32)
        for row in sides([10, 11, 12, 13], [20, 22, 24, 27])
    ]
    put(store, [*rows, *(row | FAILED for row in rows)])
    tab = visit("/batches")
    tab.set_viewport_size({"width": 390, "height": 800})

    def fits(locator):
        expect(locator.first).to_be_visible()
        boxes = [one.bounding_box() for one in locator.all()]
        return all(box["width"] and box["x"] + box["width"] <= 390 for box in boxes)

    assert fits(tab.locator(".progress .bad"))
    visit("/batches/test?by=mode")
    assert fits(tab.locator("#comparison td", has_text=re.compile("better|%")))
    assert fits(tab.locator("#verdicts td", has_text="unusable"))
    for block in (16, 32):
        expect(tab.locator("#comparison td", has_text=f"BLOCK={block}")).to_have_count(1)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390


@given(st.lists(st.text("ab", max_size=6).map(("x" * 20).join)))
def test_different_texts_get_different_labels(texts):
    assert len(set(told_apart(texts, 24).values())) == len(set(texts))


def test_a_long_log_opens_at_its_end(visit, store, lab):
    [verdict] = lab.verdicts(put(store, [run()]))
    store.replace(layout.log(verdict.run), b"line\n" * 2000)
    log = visit(f"/jobs/{verdict.job}").locator("#log pre")
    expect(log).to_be_visible()
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") <= 1


def test_the_badge_tells_of_a_store_that_refuses_or_hangs_and_of_redis(
    page,  # noqa: F811
    s3,
    redis_server,
    monkeypatch,
):
    put(store := open_store(s3.new_url()), [run()])
    with closing(Proxy(s3.port)) as line:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{line.port}")
        with dashboard(store, redis_server.url) as get:
            page.goto(f"{get.address}/batches/test")
            badge, verdicts = page.locator("#pulse"), page.locator("#verdicts")
            expect(verdicts).to_contain_text("succeeded")
            for fault in (line.cut, line.stall):
                expect(badge).to_have_text("live")
                fault()
                expect(badge).to_have_text("no answer from the store")
                expect(page.locator("#notices")).to_contain_text("from before")
                expect(verdicts).to_contain_text("succeeded")
                line.mend()
            redis_server.kill()
            expect(badge).to_have_text("no answer from Redis")
