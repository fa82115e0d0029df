import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness.machine import free_port, wait_for
from tests.results.history.test_history import nights
from tracefleet import InputError, UnreachableError
from tracefleet.answers.history.news import Told, untold
from tracefleet.service.webhook import Webhook
from tracefleet_shared.store import layout

TEMPLATE = {"metrics": {"bandwidth": {"pattern": r"(\d+)", "unit": "MB/s", "better": "higher"}}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, status = self.server, self.server.status
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.tries.append(message)
        if status is None:
            server.released.wait()
            return
        if status == 200:
            server.accepted.append(message)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """It answers with `status`, or with None not at all."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.tries, server.accepted = 200, [], []
        server.released = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/s3cret"
        server.told = lambda event: [m for m in server.accepted if m["event"] == event]
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


def night(fleet, value, **keys):
    batch = fleet.submit(["echo", str(value)], TEMPLATE, name="test", **keys)
    # Unlike `wait`, this leaves all the work to the controller.
    wait_for(lambda: batch in fleet.api._connections.ledger.closed_batches(0), "the batch")
    return batch


def test_each_batch_and_each_new_change_is_told_once(fleet, receiver):
    fleet.store.make()
    nights(fleet.store, [2] * 8 + [1] * 12)
    fleet.host()
    fleet.parser()
    controllers = [fleet.controller(env={"TRACEFLEET_WEBHOOK_URL": receiver.url}) for _ in "ab"]
    fleet.ready()
    made = [night(fleet, 80, labels={"commit": f"<!here> c{n}"}) for n in range(3)]
    [change] = wait_for(lambda: receiver.told("change"), "the change")
    [step] = change["changes"]
    assert (step["metric"], step["batch"], step["outcome"]) == ("bandwidth", made[0], "worse")
    assert step["change"] == pytest.approx(-0.2, abs=0.01)
    assert step["labels"] == {"commit": "<!here> c0"}
    assert f"worse, since {made[0]} (commit=&lt;!here&gt; c0)" in change["text"]
    assert fleet.store.exists(layout.history_index("test"))

    # Messages of one kind come in order, so the next shows that none was sent in between.
    made += [night(fleet, value) for value in (80, 80, 80, 40, 40, 40)]
    wait_for(lambda: receiver.told("change")[1:] and receiver.told("batch")[8:], "the messages")
    assert [[c["batch"] for c in m["changes"]] for m in receiver.told("change")] == [
        [made[0]],
        [made[6]],
    ]
    assert [(m["batch"], m["all_good"]) for m in receiver.told("batch")] == [
        (b, True) for b in made
    ]
    assert not any("s3cret" in controller.log.read_text() for controller in controllers)


def test_a_dead_receiver_delays_nothing_and_misses_nothing(fleet, receiver):
    options = "--webhook-url", receiver.url, "--webhook-events", "batch"
    receiver.status = None
    fleet.host()
    fleet.parser()
    controller = fleet.controller(*options)
    fleet.ready()
    made = [night(fleet, 1)]
    wait_for(lambda: receiver.tries, "a request")
    made.append(night(fleet, 1))
    # Only a controller ends a job that no host can take.
    made.append(night(fleet, 1, hosts={"tags": ["none"]}, deadline="1s"))
    receiver.status = 503
    receiver.released.set()
    wait_for(lambda: "posting each batch is held up" in controller.log.read_text(), "the warning")
    controller.terminate()
    assert controller.wait() == 0
    assert "s3cret" not in controller.log.read_text()

    receiver.status = 200
    fleet.controller(*options)
    wait_for(lambda: receiver.accepted[2:], "the messages", timeout=120)
    assert [(m["batch"], m["good"]) for m in receiver.accepted] == [
        *zip(made, (1, 1, 0), strict=True)
    ]
    assert receiver.tries[0]["id"] == receiver.accepted[0]["id"]


def test_what_is_worth_another_try(receiver, caplog):
    for receiver.status in 302, 404:
        Webhook(receiver.url).post({"id": "1"})
    assert caplog.messages == ["the webhook refused a message"] * 2
    for receiver.status in 429, 500:
        with pytest.raises(UnreachableError, match=f"answered {receiver.status}"):
            Webhook(receiver.url).post({"id": "1"})
    assert len(receiver.tries) == 4
    with pytest.raises(UnreachableError, match="refused"):
        Webhook(f"http://127.0.0.1:{free_port()}/").post({"id": "1"})


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1/",
        "file:///",
        "http:///",
        "http://127.0.0.1:x/",
        "http://u:p@127.0.0.1/",
        "http://[/",
    ],
)
def test_a_wrong_address_is_refused_and_not_shown(url):
    with pytest.raises(InputError, match="the webhook's address must be") as raised:
        Webhook(f"{url}s3cret")
    assert "s3cret" not in str(raised.value)


def test_a_change_that_moves_a_little_is_no_news(store, lab):
    nights(store, [1] * 15 + [0.9] * 5 + [0.8] * 15)
    found = lab.history("test")
    [series] = found.series
    first, second = series.changes

    def news(*told):
        return [change for _, change in untold(found, [Told.of(series, c) for c in told])]

    assert news() == [first, second]
    assert news(first, second) == []
    assert news(replace(first, submitted=series.points[13].submitted)) == [second]
    assert news(replace(first, submitted=series.points[2].submitted)) == [first, second]
    assert news(replace(first, change=0.1)) == [first, second]
