"""Bencher Metric Format: benchmark, then measure, then `value`."""

import re
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, has
from tracefleet_worker.parser.metrics.benchmarks.results import (
    Figure,
    Results,
)

# Bencher's own measures, by their slugs.
_MEASURES = {
    "latency": Figure("latency", "ns", "lower"),
    "throughput": Figure("throughput", "ops/s", "higher"),
    "file-size": Figure("file-size", "B", "lower"),
    "build-time": Figure("build-time", "s", "lower"),
}


def read(printout: Printout) -> Results | None:
    documents = [document for document in printout.objects() if _is_report(document)]
    if not documents:
        return None
    results = Results()
    for document in documents:
        for name, measures in document.items():
            for measure, metric in measures.items():
                results.add(name, _figure(measure), metric["value"])
    return results


def _is_report(document: dict[str, Any]) -> bool:
    if not all(isinstance(measures, dict) for measures in document.values()):
        return False
    metrics = [metric for measures in document.values() for metric in measures.values()]
    return any(has(m, "value") for m in metrics) and all(isinstance(m, dict) for m in metrics)


def _figure(measure: str) -> Figure:
    """A measure may be given by its name or its slug, which must be one metric."""
    words = re.findall(r"\w+", measure.lower())
    slug = "-".join(words)
    if words[-1:] == ["bytes"]:
        return Figure(slug, "B", "lower", open=True)
    return _MEASURES.get(slug) or Figure(slug, "", open=True)
