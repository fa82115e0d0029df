"""pyperf's and pyperformance's JSON, or else their console output."""

import statistics
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first, has
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

_FIGURES = {
    "second": Figure("time", "s", "lower"),
    "byte": Figure("memory", "B", "lower"),
    "integer": Figure("count", "", open=True),
}
# pyperf's kB and MB are binary.
_SIZES = {"byte": "B", "bytes": "B", "kB": "KiB", "MB": "MiB", "KiB": "KiB", "MiB": "MiB"}
_MEAN = rf"^(?:(.+): )?Mean \+- std dev: ({NUMBER}) (\w+) \+- {NUMBER} \w+$"


def read(printout: Printout) -> Results | None:
    results = Results()
    suites = [
        suite
        for suite in printout.objects("benchmarks", "version")
        if isinstance(suite["benchmarks"], list)
        and any(has(benchmark, "runs") for benchmark in suite["benchmarks"])
    ]
    for suite in suites:
        for benchmark in suite["benchmarks"]:
            _add(results, benchmark, suite.get("metadata", {}))
    if not suites and "Mean +- std dev: " not in printout.text:
        return None
    for section in [] if suites else printout.sections(r"### .* ###$") or [printout.text]:
        heading = first(r"\A### (.*) ###$", section)
        for mean in every(_MEAN, section):
            name = mean[1] or (heading[1] if heading else "timeit")
            figure = _FIGURES["byte" if mean[3] in _SIZES else "second"]
            results.add(name, figure, mean[2], _SIZES.get(mean[3], mean[3]))
    if not suites and printout.open_line and not first(_MEAN, printout.open_line):
        results.incomplete = CUT_SHORT
    for failure in every(r"^ERROR: Benchmark (\S+) (failed|timed out)", printout.text):
        results.fail(failure[1], f"it {failure[2]}")
    return results


def _add(results: Results, benchmark: dict[str, Any], inherited: dict[str, Any]) -> None:
    runs = benchmark["runs"]
    metadata = inherited | benchmark.get("common_metadata", {}) | benchmark.get("metadata", {})
    metadata |= runs[0].get("metadata", {})
    # A calibration run has no values. Old versions call them samples.
    if values := [value for run in runs for value in run.get("values", run.get("samples", []))]:
        figure = _FIGURES[metadata.get("unit", "second")]
        results.add(metadata["name"], figure, statistics.fmean(values))
    else:
        results.fail(metadata["name"], "it was calibrated but not measured")
