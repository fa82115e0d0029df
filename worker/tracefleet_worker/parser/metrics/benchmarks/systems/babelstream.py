"""BabelStream's table, as text or with `--csv`."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import NUMBER, Figure, Results

BANDWIDTH = Figure("bandwidth", "MB/s", "higher")

_HEADER = r"Function (?:Max )?([KMGT]i?B)(?:ytes)?/s|function,num_times,.*?([kmgt]i?b)(?:ytes)?_per"
_KERNEL = r"^(Copy|Mul|Add|Triad|Dot|Nstream)"
_ROW = rf"{_KERNEL}(?: |,\d+,\d+,\d+,)({NUMBER})(?:(?: {NUMBER}){{3}}$|,)"


def read(printout: Printout) -> Results | None:
    runs = printout.sections("(?:BabelStream|GPU-STREAM)$")
    if not (runs := runs or printout.sections("(?i:function,num_times,)")):
        return None
    results = Results()
    for run in runs:
        _add(results, run)
    if failure := first(r"^.*(?:Validation failed|FAILED validation).*", printout.text):
        results.invalid = failure[0]
    return results


def _add(results: Results, run: str) -> None:
    # --triad-only prints no table.
    if triad := first(r"^Bandwidth \((Gi?B/s)\): (\d+\.\d{3})", run):
        results.add("Triad", BANDWIDTH, triad[2], triad[1])
        return
    header, rows = first(f"(?i)^(?:{_HEADER})", run), every(_ROW, run)
    kernels = {row[1] for row in rows}
    last = "Triad" if run.startswith("GPU-STREAM") else "Dot"
    is_suite = "Running kernels" in run or "Copy" in kernels
    if not (header and rows) or (is_suite and not kernels & {last, "Nstream"}):
        results.incomplete = "the run ended before its table did"
        return
    unit = (header[1] or header[2]).upper().replace("I", "i")
    for row in rows:
        results.add(row[1], BANDWIDTH, row[2], f"{unit}/s")
