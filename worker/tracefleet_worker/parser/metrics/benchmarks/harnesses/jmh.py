"""JMH's JSON (`-rf json`), or else its console output."""

import re
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    Figure,
    Results,
)

ALLOCATED = Figure("allocated", "B", "lower")

_MODES = {"Throughput": "thrpt", "Average": "avgt", "Sampling": "sample", "Single": "ss"}
# Java prints the locale's decimal mark, and no grouping.
_SCORE = r'^Result(?: "[^"]*")?:\s(?:N = \d+\n)?(?:mean = )?(\d+[.,]\d+)[^\n]*? (ops/\w+|\w+/op)\b'


def read(printout: Printout) -> Results | None:
    results = Results()
    if rows := printout.rows("benchmark", "mode", "primaryMetric"):
        for row in rows:
            _add_row(results, row)
    elif sections := printout.sections("# Benchmark mode: "):
        for section in sections:
            _add_section(results, section)
        if "# Run complete" not in sections[-1]:
            results.incomplete = CUT_SHORT
    else:
        return None
    return results


def _part(benchmark: str, params: dict[str, str], mode: str) -> str:
    values = ",".join(f"{key}={value}" for key, value in sorted(params.items()))
    return f"{benchmark}[{values}].{mode}" if values else f"{benchmark}.{mode}"


def _score(mode: str) -> Figure:
    return Figure("", "ops/s", "higher") if mode == "thrpt" else Figure("", "ns", "lower")


def _add_row(results: Results, row: dict[str, Any]) -> None:
    part, score = _part(row["benchmark"], row.get("params", {}), row["mode"]), row["primaryMetric"]
    results.add(part, _score(row["mode"]), score["score"], score["scoreUnit"])
    for key, metric in row.get("secondaryMetrics", {}).items():
        if key.endswith("gc.alloc.rate.norm"):
            results.add(part, ALLOCATED, metric["score"])


def _add_section(results: Results, section: str) -> None:
    if not (benchmark := first(r"^# Benchmark: (.*)", section)):
        results.incomplete = CUT_SHORT
        return
    mode = _MODES[section.split()[3].rstrip(",")]
    printed = first(r"^# Parameters: \((.*)\)$", section)
    pairs = re.split(r", (?=\w+ =)", printed[1]) if printed else []
    params = {key: value.strip() for key, _, value in (pair.partition(" =") for pair in pairs)}
    part = _part(benchmark[1], params, mode)
    if failure := first(r"<(?:failure|forked VM failed)[^>]*>", section):
        results.fail(part, failure[0])
    elif score := first(_SCORE, section):
        results.add(part, _score(mode), score[1].replace(",", "."), score[2])
    else:
        results.incomplete = f"{part} has no exact score on the console; write JSON with -rf json"
    if allocated := first(r'gc\.alloc\.rate\.norm":\n(\d+[.,]\d+) ', section):
        results.add(part, ALLOCATED, allocated[1].replace(",", "."))
