"""pgbench's summary."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

TPS, LATENCY = Figure("tps", "tps", "higher"), Figure("latency_mean", "ms", "lower")

_ABORTED = r"Run was aborted.*|[Cc]lient \d+ (?:script \d+ )?aborted.*"
# Before version 14, a rate that includes connecting comes first.
_TPS = rf"^tps = ({NUMBER}) \((?:excluding|without|including reconnection)[^)\n]*\)"


def read(printout: Printout) -> Results | None:
    sections = printout.sections("transaction type: ")
    if not sections and not first(r"^pgbench(?: \(\d|: (?:error|fatal):)", printout.text):
        return None
    results = Results()
    for section in sections:
        _add(results, section)
    if len(every(r"^pgbench \(\d", printout.text)) > len(sections):
        results.incomplete = CUT_SHORT
    if aborted := first(rf"{_ABORTED}|^pgbench: (?:error|fatal):.*", printout.text):
        results.invalid = aborted[0]
    return results


def _count(section: str, what: str) -> int:
    found = first(rf"^number of {what}: (\d+)", section)
    return int(found[1]) if found else 0


def _add(results: Results, section: str) -> None:
    done = _count(section, "transactions actually processed")
    failed = _count(section, "failed transactions")
    goal = first(r"actually processed: \d+/(\d+)", section)
    planned = int(goal[1]) if goal else 0
    if tps := first(_TPS, section):
        results.add("pgbench", TPS, tps[1])
    else:
        results.incomplete = f"{CUT_SHORT}: it has no tps"
    if latency := first(rf"^latency average ?[:=] ({NUMBER}) ms", section):
        results.add("pgbench", LATENCY, latency[1])
    if not done and "actually processed" in section:
        results.invalid = "no transaction succeeded"
    elif done + failed + _count(section, "transactions skipped") < planned:
        results.invalid = f"only {done:,} of {planned:,} transactions were processed"
    elif failed:
        results.faults.append(f"{failed:,} of {done + failed:,} transactions failed")
