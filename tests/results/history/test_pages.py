import re
from html import unescape
from urllib.parse import quote

import pytest

from tests.results.dashboard.test_dashboard import Markup, dashboard, showing
from tests.results.history.test_history import STEP, nights
from tests.results.stores import FAILED, HOSTILE, put, rate, run


@pytest.fixture
def get(store):
    with dashboard(store) as made:
        yield made


def dots(text):
    """Each dot's batch, style and height."""
    found = re.findall(r'"/batches/(\w+)"><circle class="dot (\w+)" cx="\S+" cy="(\S+)%"', text)
    return {batch: (style, 100 - float(y)) for batch, style, y in found}


def test_a_change_is_plotted_and_leads_to_its_comparison(store, get, cli):
    levels = [*STEP[:3], 50, *STEP[4:]]
    made = nights(store, levels, fields=lambda n: {"environment": {"kernel": f"6.{n // 12}"}})
    for path in "/history", f"/batches/{made[0]}":
        assert "/history/test" in Markup(showing(get, path, "commit=c")).addresses
    assert "commit=c19" in showing(get, "/batches", "commit=")
    text = showing(get, "/history/test", "<figure")
    drawn = dots(text)
    assert list(drawn) == made
    assert drawn.pop(made[3]) == ("warn", 100)
    heights = [y for _, y in drawn.values()]
    assert min(heights[:11]) > 30 + max(heights[11:])
    assert re.search(r">-\d+\.\d% commit=c12</text>", text)
    assert "<title>kernel: 6.0 to 6.1 on h1</title>" in text
    link = f"/batches/{made[12]}?baseline={made[11]}&metric=bandwidth"
    assert link in Markup(text).addresses
    showing(get, link, f"the change from {made[11]}")
    assert list(dots(get("/history/test?last=5").text)) == made[-5:]
    assert get("/api/v1/history/test").json == cli("history", "test", "--json").json


def test_odd_histories(store, get):
    put(store, [run(**FAILED)], name="broken")
    assert "nothing was measured" in showing(get, "/history/broken", "History of")
    put(store, [run(metrics={f"m{n}": rate(0) for n in range(13)})], name="one")
    assert showing(get, "/history/one", "<figure").count("<figure") == 12
    assert get("/history/one?page=2").text.count("<figure") == 1
    assert showing(get, "/history/one?metric=m1*", "<figure").count("<figure") == 4
    get("/api/v1/history/none", 404)
    get("/api/v1/history/one?metric=nope", 400)
    get("/history/one?last=0", 400)


def test_users_text_stays_text(store, get):
    name = "a/../b?c#<script>%41"
    for level in STEP:
        put(store, [run(metrics={HOSTILE: rate(level)})], name=name, labels={HOSTILE: HOSTILE})
    listed = showing(get, "/history", "<table")
    path = f"/history/{quote(name, safe='')}"
    assert path in Markup(listed).addresses
    text = showing(get, path, "<figure")
    assert f"History of {name}" in unescape(text)
    assert Markup(text).tags.count("script") == Markup(listed).tags.count("script") == 1
