"""sysbench's report, for its built-in tests and for scripts, from 0.4 to 1.1."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

EVENTS = Figure("events", "events/s", "higher")
MEAN = Figure("latency_mean", "ms")

_BANNER = r"sysbench \d+\.\d"
_STARTED = "Running the test with following options"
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
        if first(r"^execution time \(avg/stddev\): |^fsync: IOPS=(?s:.*)^sum: ", run):
            _add(results, run)
        else:
            results.incomplete = CUT_SHORT
    if fatal := first(r"^FATAL: .*", printout.text):
        results.invalid = fatal[0]
    # `prepare` and `cleanup` print the banner too.
    return results if runs or fatal else None


def _add(results: Results, run: str) -> None:
    test = next((name for name, sign in _TESTS.items() if first(sign, run)), "sysbench")
    found = {
        figure: float(match[1])
        for figure, pattern in _HEADLINES.get(test, {}).items()
        if (match := first(pattern.replace("#", NUMBER), run))
    }
    events = first(r"^total number of events: (\d+)", run)
    seconds = first(rf"^(?:total time|time elapsed): ({NUMBER})s", run)
    if events and seconds and not found:
        found[EVENTS] = int(events[1]) / float(seconds[1])
    if not any(found.values()):
        results.fail(test, "no event was completed")
    for figure, value in found.items():
        # A direction that the test does not use is printed as 0.
        if value or test != "fileio":
            results.add(test, figure, value)
    if test != "memory":
        _add_latencies(results, test, run)
    if errors := first(r"^(?:ignored errors|deadlocks): ([1-9]\d*)", run):
        results.faults.append(f"{test}: {int(errors[1]):,} errors were ignored")


def _add_latencies(results: Results, test: str, run: str) -> None:
    """A latency of 0.00 is below what sysbench prints, and is left out."""
    if (mean := first(rf"^avg: ({NUMBER})", run)) and float(mean[1]):
        results.add(test, MEAN, mean[1])
    tail = first(rf"^(?:approx\. )?([\d.]+)(?:th)? percentile: ({NUMBER})", run)
    if tail and float(tail[2]):
        results.add(test, Figure(f"latency_p{float(tail[1]):g}", "ms", "lower"), tail[2])
