"""HPL's results, alone or within HPCC's."""

from collections import defaultdict

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

BEST = Figure("rate", "GFLOP/s", "higher")
EACH = Figure("rate", "GFLOP/s")

_ROW = rf"(W[RC]\S*) (\d+) (\d+) (\d+) (\d+) {NUMBER} ({NUMBER})(?: |$)"


def read(printout: Printout) -> Results | None:
    text = printout.text
    if not first(r"^HPLinpack \d|^T/V N NB P Q Time Gflops", text):
        return None
    results, sections = Results(), printout.sections(_ROW)
    passed = defaultdict(list)
    for section in sections:
        variant, size, block, rows, columns, _, rate = section.split()[:7]
        part = f"hpl[{variant},N={size},NB={block},{rows}x{columns}]"
        checks = {check[1] for check in every(r"^\|\|Ax-b\|\|.* (PASSED|FAILED)", section)}
        if checks == {"PASSED"}:
            passed[part].append(float(rate))
        else:
            results.fail(part, "its residual check " + ("failed" if checks else "is missing"))
    if passed:
        # The size and the grid are chosen to suit the host, so the headline names neither.
        results.add("hpl", BEST, max(map(max, passed.values())))
    for part, rates in passed.items() if len(passed) > 1 else ():
        results.add(part, EACH, max(rates))
    if skipped := first(r"^[1-9]\d* tests skipped because of illegal input values", text):
        results.faults.append(skipped[0])
    if not first(r"^Finished \d+ tests", sections[-1] if sections else text):
        results.incomplete = CUT_SHORT
    if first("^Success=0$", text):
        results.invalid = "HPCC reports Success=0"
    return results
