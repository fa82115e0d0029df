import json
import threading
from contextlib import closing, contextmanager
from html.parser import HTMLParser
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.machine import free_port, wait_for
from tests.results.stores import FAILED, HOSTILE, documents, put, rate, run, sides
from tracefleet import UnreachableError
from tracefleet.answers.summary import Summary
from tracefleet.connections import Connections
from tracefleet.report import plots
from tracefleet.web import cache
from tracefleet.web.server import serving
from tracefleet_shared.settings import Settings
from tracefleet_shared.store import layout


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]


@contextmanager
def dashboard(store, redis_url=None):
    port = free_port()

    def get(path, status=200, method="GET", **headers):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        assert status in (None, answer.status), (answer.status, text)
        data = json.loads(text) if "json" in answer.getheader("Content-Type") else None
        return SimpleNamespace(text=text, json=data, headers=answer.headers)

    get.address = f"http://127.0.0.1:{port}"
    with (
        closing(Connections(Settings(redis_url, store.url, None, "ada"))) as connections,
        serving(connections, f"127.0.0.1:{port}", lambda: b"tracefleet_parsers 0\n"),
    ):
        yield get


@pytest.fixture
def get(store):
    """A dashboard that has no Redis."""
    with dashboard(store) as made:
        yield made


def showing(get, path, words):
    return wait_for(lambda: words in (text := get(path, None).text) and text, words)


def test_pages_and_api_tell_of_a_batch_from_the_store_alone(get, store):
    rows = sides([10, 20] * 30, [20, 41] * 30)
    rows[0] |= FAILED
    batch = put(store, [row | {"simulated": True} for row in rows])
    text = showing(get, "/batches/test?page=3", "capture failed")
    assert all(words in text for words in ("Page 3 of 3", ">better<", "simulated host", "No Redis"))
    api = f"/api/v1/batches/{batch}"
    assert get(api).json["counts"]["good"] == 119
    page = get(f"{api}/verdicts?param=mode%3Db&per_page=7&page=2").json
    assert (page["total"], page["pages"], page["verdicts"][0]["job"]) == (60, 9, f"{batch}.16")
    assert page["verdicts"][0]["metrics"]["bandwidth"]["value"] == 41
    assert get(f"{api}/comparison?by=mode%3Db").json["changes"][0]["outcome"] == "worse"
    assert get(f"/api/v1/jobs/{batch}.1").json["capture"] == "failed"
    assert get("/api/v1/batches").json["batches"][0]["batch"] == batch
    assert "tracefleet_parsers" in get("/metrics").text


def test_bad_requests_get_a_clear_answer(get, store):
    put(store, sides([1, 2], [3, 4]))
    for path, status, words in [
        ("/batches/none", 404, "no batch"),
        ("/batches/%00", 404, "no batch"),
        ("/batches/test?page=0", 400, "a whole number"),
        ("/batches/test?state=odd", 400, "is not a state"),
        ("/jobs/test.9", 404, "no job 9"),
        ("/runs/x/report", 404, "no report"),
        ("/api/v1/batches/test/verdicts?per_page=1001", 400, "per_page must be"),
        ("/api/v1/batches/test/comparison?by=odd", 400, "no parameter"),
        ("/api/v1/none", 404, '"error"'),
    ]:
        assert words in get(path, status).text
    get("/batches/test", 405, method="POST")


def test_every_file_that_a_page_names_is_served(get):
    files = {name for name in Markup(get("/batches").text).addresses if name.startswith("/static/")}
    assert files == {"/static/icon.svg", "/static/live.js", "/static/style.css"}
    assert all(get(name).text for name in files)


def test_the_cache_drops_what_was_asked_for_longest_ago():
    shelf = cache.Shelf("the store", 2, 1)
    a, b, again, _ = (shelf.at(key, str) for key in "abac")
    assert shelf.at("a", str) is a is again
    assert shelf.at("b", str) is not b


def test_a_foreign_host_header_is_refused(get):
    for host in ("lab.example", "127.0.0.1.example", "localhost.example:80", "a@localhost", ""):
        get("/metrics", 403, Host=host)
    for host in ("localhost:9", "127.0.0.1", "[::1]:8787"):
        get("/metrics", 200, Host=host)


def test_users_text_stays_text(get, store, lab):
    odd = {
        "host": HOSTILE,
        "metrics": {HOSTILE: rate(1, unit=HOSTILE)},
        "warnings": [{"code": HOSTILE, "message": HOSTILE}],
        "findings": [{"kind": HOSTILE, "severity": "fault", "message": HOSTILE}],
    }
    rows = [run(params={HOSTILE[4:]: value}, **odd) for value in ("a", HOSTILE)]
    batch = put(store, [*rows, rows[0] | FAILED | {"reason": HOSTILE}], name=HOSTILE)
    failed = lab.verdicts(batch)[2]
    store.replace(layout.log(failed.run), HOSTILE.encode() + b"\xff")
    store.replace(layout.report(failed.run), HOSTILE.encode())
    pages = [showing(get, f"/batches/{batch}?host={quote(HOSTILE)}", "too few runs")]
    pages += [showing(get, path, "alert(1)") for path in ("/batches", f"/jobs/{failed.job}")]
    pages += [get(f"/batches/{quote('<script>')}", 404).text]
    for text in pages:
        assert Markup(text).tags.count("script") == 1
        assert all(address[0] in "/?" for address in Markup(text).addresses)
        assert "\u202e" not in text
    assert "script" not in Markup(lab.report(batch)).tags
    assert get(f"/runs/{failed.run}/report").headers["Content-Security-Policy"][:8] == "sandbox;"


def test_outages_are_shown_and_pass(store, redis_server, tmp_path):
    put(store, [run()], name="kept")
    with dashboard(store, redis_server.url) as get:
        showing(get, "/healthz", '{"redis":"ok","store":"ok"}')
        showing(get, "/batches/kept", "succeeded")
        redis_server.kill()
        assert "Hosts" in showing(get, "/", "is unreachable")
        assert "Redis" in get("/api/v1/hosts", 503).json["error"]
        assert get("/healthz", 503).json["store"] == "ok"
        (tmp_path / "store").rename(tmp_path / "away")
        assert "succeeded" in showing(get, "/batches/kept", "has gone")
        assert "has gone" in showing(get, "/healthz", "has gone")
        showing(get, "/batches", "has gone")
        (tmp_path / "store").touch()
        assert "succeeded" in showing(get, "/batches/kept", "The store file:")
        (tmp_path / "store").unlink()
        (tmp_path / "away").rename(tmp_path / "store")
        redis_server.start()
        showing(get, "/healthz", '{"redis":"ok","store":"ok"}')


def test_a_source_that_hangs_is_asked_once_and_reported(monkeypatch):
    monkeypatch.setattr(cache, "_OVERDUE_SECONDS", 0)
    release, calls, hasty = threading.Event(), [], cache.Patience(0, 0)

    def read(earlier):
        calls.append(earlier)
        if earlier:
            release.wait()
        return len(calls)

    kept = cache.Kept("the store", read, 0)
    assert kept.wait() == 1
    assert isinstance(wait_for(lambda: kept.get(hasty).error), UnreachableError)
    assert [kept.get(hasty).value for _ in range(5)] == [1] * 5
    wait_for(lambda: calls == [None, 1])
    release.set()
    wait_for(lambda: kept.get(hasty).value > 1)


def test_a_report_needs_no_other_file(cli, store, tmp_path):
    rows = sides([10, 20, 11, 21], [20, 41, 23, 42])
    batch = put(store, [*rows, rows[0] | FAILED])
    cli("report", batch, "-o", tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    assert Markup(text).addresses == []
    assert Markup(text).tags.count("circle") == len(rows) + 1
    assert all(words in text for words in (">better<", "capture failed", "exited with 3"))
    assert "cannot write" in cli("report", batch, "-o", tmp_path / "no/r.html", status=2).err


def test_a_report_of_a_batch_with_nothing_to_show(lab, store):
    assert "no parameter varies" in lab.report(put(store, [run(state="pending")]))
    pending = [row | {"state": "pending"} for row in sides([1], [1])]
    assert "No usable run" in lab.report(put(store, pending))


@given(st.lists(st.floats(-1e149, 1e149), min_size=1, max_size=4))
def test_every_dot_lies_on_its_axis(values):
    runs = [Summary.of(verdict) for verdict in documents([run(value) for value in values])[2]]
    plot = plots.metric_plot("bandwidth", runs[0].kinds["bandwidth"], {"all": runs}, ["h1"])
    assert all(0 <= dot.x <= 100 for dot in plot.strips[0].dots)
    assert 2 <= len(plot.ticks) <= 7
