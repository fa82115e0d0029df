"""github-action-benchmark's custom JSON: an array of name, unit and value."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout
from tracefleet_worker.parser.metrics.benchmarks.results import Results, open_figure


def read(printout: Printout) -> Results | None:
    if not (rows := printout.rows("name", "unit", "value")):
        return None
    results = Results()
    for row in rows:
        unit = row["unit"].strip()
        results.add(row["name"], open_figure("", unit), row["value"], unit)
    return results
