from tests.parser.runs import gates
from tracefleet_worker.parser import metrics
from tracefleet_worker.parser.evidence import Reading


def test_a_source_builds_on_earlier_ones_and_cannot_replace_them(run, monkeypatch):
    def source(evidence):
        yield Reading("cpi", 1 / evidence.readings["ipc"].value, better="lower")
        yield Reading("ipc", -1.0)
        yield Reading("undefined", float("nan"))

    before = run.verdict().metrics
    monkeypatch.setattr(metrics, "SOURCES", (*metrics.SOURCES, source))
    after = run.verdict().metrics
    cpi = after.pop("cpi")
    assert (cpi.value, cpi.better) == (1 / before["ipc"].value, "lower")
    assert after == before


def test_any_sources_declared_metric_must_have_a_value(echo, monkeypatch):
    missing = Reading("size", None, declared=True, fault="there is no r.json")
    monkeypatch.setattr(metrics, "SOURCES", (lambda _: [missing],))
    verdict = echo.verdict()
    assert gates(verdict, "fail") == {"metrics_found": "size: there is no r.json"}
    assert verdict.metrics["size"].value is None
