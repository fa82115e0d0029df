"""wrk's and wrk2's report."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

REQUESTS, TRANSFER = Figure("requests", "requests/s", "higher"), Figure("transfer", "B/s")
MEAN, P99 = Figure("latency_mean", "ms", "lower"), Figure("latency_p99", "ms", "lower")


def read(printout: Printout) -> Results | None:
    if not (sections := printout.sections(r"Running \S+ test @ ")):
        return None
    results = Results()
    for section in sections:
        _add(results, section)
    return results


def _add(results: Results, section: str) -> None:
    total = first(r"^(\d+) requests in ", section)
    rate = first(rf"^Requests/sec: ({NUMBER})$", section)
    transfer = first(rf"^Transfer/sec: ({NUMBER})([KMGT]?)B$", section)
    if not (total and rate and transfer):
        results.incomplete = CUT_SHORT
        return
    results.add("wrk", REQUESTS, rate[1])
    results.add("wrk", TRANSFER, transfer[1], f"{transfer[2]}iB/s" if transfer[2] else "")
    # wrk2 may add a second distribution, which is not corrected for coordinated omission.
    for figure, label in ((MEAN, "Latency"), (P99, r"99(?:\.000)?%")):
        if latency := first(rf"^{label} ({NUMBER})(us|ms|s|m|h)\b", section):
            results.add("wrk", figure, latency[1], latency[2])
    requests, bad = int(total[1]), first(r"^Non-2xx or 3xx responses: (\d+)", section)
    if not requests:
        results.invalid = "no request was answered"
    elif bad and int(bad[1]) >= requests:
        results.invalid = f"all {requests:,} responses were errors"
    elif bad:
        results.faults.append(f"{int(bad[1]):,} of {requests:,} responses were errors")
    if errors := first(r"^Socket errors: .*[1-9].*", section):
        results.faults.append(errors[0])
