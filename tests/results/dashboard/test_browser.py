"""Reports, and the dashboard of a lab of real processes, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.machine import free_port, need
from tests.parser.runs import Run
from tests.pto.kernels import kernel, trace_of
from tracefleet_shared.store import layout
from tracefleet_worker.pto.check import judge

SCRIPT = "<script>document.title='ran'</script>"
WORKLOAD = 'until [ -e "$0" ]; do sleep 0.05; done; echo "$2"; echo "rate $1.$$"'
TEMPLATE = {
    "params": {"size": {"type": "int"}},
    "metrics": {"rate": {"pattern": r"rate ([\d.]+)", "better": "higher"}},
}


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"))
        expect.set_options(timeout=60_000)
        yield browser.new_page()
        browser.close()


@pytest.mark.parametrize(
    ("scheme", "blue"), [("light", "rgb(37, 104, 200)"), ("dark", "rgb(106, 167, 255)")]
)
def test_reports_share_the_theme_and_fit_a_phone(page, tmp_path, scheme, blue):
    trace_of(kernel("load x; exp x y")).write(tmp_path)
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    for html in (judge(tmp_path).html, Run(tmp_path / "run").with_stages().qualified().html):
        page.set_content(html)
        expect(page.locator("rect.c0").first).to_have_css("fill", blue)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_judgement_leaves_the_page_around_it_alone(page, tmp_path):
    trace_of(kernel("load x; exp x y")).write(tmp_path)
    page.set_content(f'<p id="mine" class="card bad">mine</p>{judge(tmp_path).html}')
    expect(page.locator("#mine")).to_have_css("color", "rgb(0, 0, 0)")
    expect(page.locator("#mine")).to_have_css("border-top-width", "0px")


def test_a_batch_is_followed_from_the_queue_to_its_answer(page, fleet, tmp_path):
    address, requests = f"127.0.0.1:{free_port()}", []
    page.on("request", lambda request: requests.append(request.url))
    fleet.host()
    fleet.parser()
    controller = fleet.controller("--listen", address)
    fleet.ready()
    page.goto(f"http://{address}/")
    expect(page.locator("#queue")).to_contain_text("Nothing is queued")

    argv = ["sh", "-c", WORKLOAD, tmp_path / "go", "{{ size }}", SCRIPT]
    batch = fleet.submit(argv, TEMPLATE, repeats=3, matrix={"size": [1000, 2000]})
    for words in ("h1", "BUSY", "held"):
        expect(page.locator("#hosts")).to_contain_text(words)
    expect(page.locator("#timeline .run")).to_have_count(1)
    hosts, queue, timeline = (
        page.request.get(f"http://{address}/api/v1/{name}").json()
        for name in ("hosts", "queue", "timeline")
    )
    assert (hosts[0]["lease"], queue[0]["batch"], timeline[0]["outcome"]) == (
        True,
        batch,
        "running",
    )
    page.locator("#queue a").click()
    expect(page.locator("#heading")).to_contain_text("5 queued, 1 running")
    expect(page.locator("#verdicts td", has_text="queued")).to_have_count(5)
    page.get_by_label("state").select_option("running")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#verdicts tr").last).to_contain_text(re.compile(r"h1[\s\S]*running"))
    expect(page.locator("#verdicts tr")).to_have_count(2)
    api = f"http://{address}/api/v1/batches/{batch}/verdicts"
    [row] = page.request.get(f"{api}?state=pending&host=h1").json()["verdicts"]
    assert (row["state"], row["now"]) == ("pending", "running")
    page.locator("#verdicts td a").click()
    expect(page.locator("#verdict")).to_contain_text("This job is running on h1")
    page.goto(f"http://{address}/batches/{batch}")

    (tmp_path / "go").touch()
    expect(page.locator("#verdicts td", has_text="usable")).to_have_count(6)
    expect(page.locator("#comparison tr", has_text="rate").first).to_contain_text("better")
    expect(page.locator("#plots figure").first.locator("circle")).to_have_count(6)
    page.get_by_label("parameter=value").fill("size=2000")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#verdicts td", has_text="usable")).to_have_count(3)

    page.locator("#verdicts td a").first.click()
    expect(page.locator("#log")).to_contain_text(SCRIPT)
    expect(page.frame_locator("iframe").locator("h1")).to_contain_text("on h1")
    controller.terminate()
    expect(page.locator("#pulse")).to_contain_text("does not answer")
    controller.wait()

    fleet.controller("--listen", address)
    fleet.ready()
    run = fleet.api.verdicts(batch)[0].run
    fleet.store.replace(layout.report(run), f"<title>forged</title>{SCRIPT}".encode())
    page.goto(f"http://{address}/runs/{run}/report")
    assert page.title() == "forged"
    assert all(url.startswith(f"http://{address}/") for url in requests)
