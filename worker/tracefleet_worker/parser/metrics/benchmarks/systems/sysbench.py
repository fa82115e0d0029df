"""sysbench's report, for its built-in tests and for scripts, from 0.4 to 1.1."""

import re

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

EVENTS = Figure("events", "events/s", "higher")
MEAN = Figure("latency_mean", "ms")

_BANNER = r"sysbench \d+\.\d"
_STARTED = "Running the test with following options"
_END = r"^execution time \(avg/stddev\): "
_CHECKPOINT = "] Checkpoint report:"
# Checkpoints are at whole seconds, so a shorter period is only the run's winding down.
_SHORTEST_PERIOD = 0.5
_TESTS = {
    "cpu": r"^Prime numbers limit|^Maximum prime number|^CPU speed",
    "memory": r"^[\d.]+ Mi?B transferred",
    "fileio": r"^Extra file open flags|^File operations",
    "oltp": r"^(?:SQL|OLTP test) statistics",
}
# Each test's own figures, and where their values are printed. Sizes are in MiB, even as "MB".
_HEADLINES = {
    "cpu": {EVENTS: r"^events per second: (#)"},
    "memory": {Figure("bandwidth", "MiB/s", "higher"): r"transferred \((#) Mi?B/sec\)"},
    "fileio": {
        Figure("reads", "IOPS", "higher"): r"^(?:reads/s: |read: IOPS=)(#)",
        Figure("writes", "IOPS", "higher"): r"^(?:writes/s: |write: IOPS=)(#)",
        Figure("fsyncs", "IOPS"): r"^(?:fsyncs/s: |fsync: IOPS=)(#)",
        Figure("read_bandwidth", "MiB/s", "higher"): r"^read(?:, MiB/s:|: IOPS=\S+) (#)",
        Figure("write_bandwidth", "MiB/s", "higher"): r"^writ(?:ten, MiB/s:|e: IOPS=\S+) (#)",
    },
    "oltp": {
        Figure("transactions", "transactions/s", "higher"): r"^transactions: \d+ \((#) per sec",
        Figure("queries", "queries/s"): r"^(?:queries|read/write requests): \d+ \((#) per sec",
    },
}


def read(printout: Printout) -> Results | None:
    if not (runs := printout.sections(_STARTED)) and not first(f"^{_BANNER}", printout.text):
        return None
    results = Results()
    for run in runs:
        # In 1.1, fileio's report ends with the latencies.
        end = r"^sum: " if first("^fsync: IOPS=", run) else _END
        reports = re.split(end, run, flags=re.MULTILINE)[:-1]
        if len(reports) > run.count(_CHECKPOINT):
            _add(results, run, *_last_period(reports))
        else:
            results.incomplete = CUT_SHORT
        if _CHECKPOINT in run:
            results.caveats.append("sysbench reported at checkpoints, and the last period counts")
    if fatal := first(r"^FATAL: .*", printout.text):
        results.invalid = fatal[0]
    # `prepare` and `cleanup` print the banner too.
    return results if runs or fatal else None


def _last_period(reports: list[str]) -> tuple[str, float]:
    """The report that counts, and its seconds. A checkpoint resets all but the total time."""
    chosen, start = None, 0.0
    for report in reports:
        total = first(rf"^(?:total time|time elapsed): ({NUMBER})s", report)
        seconds = float(total[1]) - start if total else 0.0
        start += seconds
        if not (chosen and total) or seconds >= _SHORTEST_PERIOD:
            chosen = report, seconds
    return chosen or ("", 0.0)


def _add(results: Results, run: str, report: str, seconds: float) -> None:
    test = next((name for name, sign in _TESTS.items() if first(sign, run)), "sysbench")
    found = {
        figure: float(match[1])
        for figure, pattern in _HEADLINES.get(test, {}).items()
        if (match := first(pattern.replace("#", NUMBER), report))
    }
    events = first(r"^total number of events: (\d+)", report)
    if events and seconds and not found:
        found[EVENTS] = int(events[1]) / seconds
    if not any(found.values()):
        results.fail(test, "no event was completed")
    for figure, value in found.items():
        # A direction that the test does not use is printed as 0.
        if value or test != "fileio":
            results.add(test, figure, value)
    if test != "memory":
        _add_latencies(results, test, report)
    if errors := first(r"^(?:ignored errors|deadlocks): ([1-9]\d*)", run):
        results.faults.append(f"{test}: {int(errors[1]):,} errors were ignored")


def _add_latencies(results: Results, test: str, report: str) -> None:
    """A latency of 0.00 is below what sysbench prints, and is left out. Early 0.4 has seconds."""
    if (mean := first(rf"^avg: ({NUMBER})(s?)", report)) and float(mean[1]):
        results.add(test, MEAN, mean[1], mean[2])
    tail = first(rf"^(?:approx\. )?([\d.]+)(?:th)? percentile: ({NUMBER})(s?)", report)
    if tail and float(tail[2]):
        results.add(test, Figure(f"latency_p{float(tail[1]):g}", "ms", "lower"), tail[2], tail[3])
