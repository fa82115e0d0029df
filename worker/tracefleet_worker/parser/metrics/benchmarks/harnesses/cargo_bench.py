"""`cargo bench`: libtest's lines, and Criterion's in its own or the bencher format."""

import re

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    NUMBER,
    Figure,
    Results,
)

TIME = Figure("time", "ns", "lower")
BYTES = Figure("bytes_per_second", "B/s", "higher")
ITEMS = Figure("items_per_second", "1/s", "higher")

_TEST = re.compile(r"test (.+?) \.\.\.(?: (.*))?")
_BENCH = re.compile(r"bench: ([\d,.]+) (\w+)/iter \(\+/- [\d,.]+\)(?: = ([\d,]+) MB/s)?")
# The middle one of three estimates. A change from the baseline has a % and does not match.
_ESTIMATE = rf"\[{NUMBER} \S+ ({NUMBER}) (\S+) {NUMBER} \S+\]"
_TIME = re.compile(rf"(.*?) ?time: {_ESTIMATE}")
_THROUGHPUT = re.compile(rf"thrpt: {_ESTIMATE}")
_STARTED = re.compile(r"Benchmarking (.+): Warming up for .*")


def read(printout: Printout) -> Results | None:
    if not first(rf"bench: [\d,.]+ \w+/iter|time: {_ESTIMATE}|^{_STARTED.pattern}", printout.text):
        return None
    results = Results()
    is_whole = _libtest(printout, results) & _criterion(printout, results)
    if crash := first(r"^(?:thread .* panicked at .*|error: bench failed.*)", printout.text):
        results.faults.append(crash[0])
    elif not is_whole:
        results.incomplete = CUT_SHORT
    return results


def _libtest(printout: Printout, results: Results) -> bool:
    """Add libtest's results. Return whether all that started also ended."""
    name, is_running = None, False
    for line in printout.lines:
        if re.fullmatch(r"running \d+ tests?", line) or line.startswith("test result:"):
            is_running = line.startswith("running")
        # What a benchmark prints may come between its name and its result.
        test = _TEST.fullmatch(line)
        name, outcome = (test[1], test[2] or "") if test else (name, line)
        if name and (bench := _BENCH.search(outcome)):
            results.add(name, TIME, bench[1].replace(",", ""), bench[2])
            if bench[3]:
                results.add(name, BYTES, bench[3].replace(",", ""), "MB/s")
        elif name and outcome == "FAILED":
            results.fail(name, "it failed")
        elif not re.match(r"ok$|ignored\b", outcome):
            continue
        name = None
    return not (
        is_running or name or re.fullmatch(r"test (?!result:)[^.]*\.{0,2}", printout.open_line)
    )


def _criterion(printout: Printout, results: Results) -> bool:
    """Add Criterion's results. Return whether all that started also ended."""
    name, previous, is_running = "", "", False
    for line in printout.lines:
        if line.startswith("Benchmarking "):
            is_running = True
        elif "time: [" in line and (time := _TIME.fullmatch(line)):
            # A long name has a line of its own.
            name, is_running = time[1] or previous, False
            results.add(name, TIME, time[2], time[3])
        elif name and (rate := _THROUGHPUT.fullmatch(line)):
            results.add(name, ITEMS if "elem" in rate[2] else BYTES, rate[1], rate[2])
        previous = line
    return not (is_running or first(r"(?:time|thrpt):[^\]]*$", printout.open_line))
