"""The shared templates and chart macros."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tracefleet_shared.render import charts, pages

TEXT = '"><script>&\x1b'


def drawn(call, **values):
    source = '{% import "charts.html" as charts %}{{ charts.' + call + " }}"
    return ElementTree.fromstring(pages.environment().from_string(source).render(values).strip())


@pytest.mark.parametrize(
    "call",
    [
        "dots(text, [strip], ticks)",
        "lanes(text, lanes)",
        "steps(text, steps)",
        "graph(text, 9, 9, 1, {text: 1}, [box], [arrow])",
    ],
)
def test_text_in_a_chart_stays_text(call):
    ticks, mark = [TEXT, TEXT], charts.Mark(1, TEXT)
    bar = charts.Bar(0, 1, "c0", TEXT, TEXT, TEXT)
    chart = drawn(
        call,
        text=TEXT,
        ticks=ticks,
        strip=charts.Strip(TEXT, [charts.Dot(0, 0, "c0", TEXT)], mark),
        lanes=charts.Lanes([charts.Lane(TEXT, [bar], TEXT)], ticks, [bar], [mark]),
        steps=charts.Steps([(TEXT, [(0, 0)])], ticks, ticks),
        box=charts.Box(0, 0, "c0", TEXT, TEXT),
        arrow=charts.Arrow([(0, 0)] * 4, "bad", TEXT),
    )
    assert '"><script>&\\x1b' in "".join(chart.itertext())
    assert chart.findall(".//script") == chart.findall(".//*[@style]") == []


def test_a_value_lies_on_the_grid_line_of_its_tick():
    axis = charts.Axis(0, 2900)
    chart = drawn("lanes('', lanes)", lanes=charts.Lanes([], axis.ticks("B")))
    labels = [tick.text for tick in chart.find("div[@class='ticks']")]
    lines = [float(line.get("x1").rstrip("%")) for line in chart.iter("line")]
    assert labels == ["0", "1k", "2k", "3k B"]
    assert lines == [axis.at(value) for value in (0, 1000, 2000, 3000)]


def test_a_template_is_compiled_once():
    first = pages.environment().get_template("charts.html")
    assert pages.environment().get_template("charts.html") is first


@pytest.mark.parametrize("name", ["worker", "experiment", "pattern_trace", "pto_sync"])
def test_help_does_not_load_jinja(name):
    code = f"from tracefleet_worker.cli.{name} import main; main()"
    argv = [sys.executable, "-X", "importtime", "-c", code, "--help"]
    imports = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert "jinja2" not in imports
