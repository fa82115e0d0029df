"""Intel's Memory Latency Checker."""

import re

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    Figure,
    Results,
)

LATENCY, BANDWIDTH = Figure("latency", "ns", "lower"), Figure("bandwidth", "MB/s", "higher")

_VALUE = r"\d+\.\d+"


def read(printout: Printout) -> Results | None:
    if not (runs := printout.sections(r"Intel\(R\) Memory Latency Checker")):
        return None
    results = Results()
    for run in runs:
        if idle := first(rf"^Each iteration took .*\( ?({_VALUE}) ns\)", run):
            results.add("idle", LATENCY, idle[1])
        sections = Printout(run).sections("Measuring ")
        if not (idle or sections) or not all(_add(results, part, run) for part in sections):
            results.incomplete = CUT_SHORT
    if "Unable to modify prefetchers" in printout.text:
        results.caveats.append("MLC could not turn prefetchers off, and used random access")
    if error := first(r"^(?:Error|ERROR|Exiting\b|.*alloc\w* failed).*", printout.text):
        results.invalid = error[0]
    return results


def _add(results: Results, section: str, run: str) -> bool:
    """Add a section's figures. Return whether it is whole."""
    heading = section.partition("\n")[0].lower()
    if "idle latenc" in heading:
        return _add_matrix(results, "idle", LATENCY, section)
    if "between nodes" in heading:
        return _add_matrix(results, "nodes", BANDWIDTH, section)
    if "loaded latenc" in heading:
        points = every(rf"^(\d+) ({_VALUE}) ({_VALUE})$", section)
        for point in points:
            # Only full load is judged: the other points would dilute the gate.
            for figure, value in ((LATENCY, point[2]), (BANDWIDTH, point[3])):
                kind = figure._replace(better=None) if point is not points[0] else figure
                results.add(f"loaded.delay_{int(point[1])}", kind, value)
        has_own_delays = first(r"^Command line parameters:.* -[dg]", run)
        return bool(points and (has_own_delays or int(points[-1][1]) == 20000))
    if "memory bandwidths" in heading:
        kind_of_test = "max" if "maximum" in heading else "peak"
        rows = every(rf"^(\w[\w: -]{{0,40}}?) ?: ?({_VALUE})$", section)
        for row in rows:
            traffic = re.sub(r"\W+", "_", row[1].lower())
            results.add(f"{kind_of_test}.{traffic}", BANDWIDTH, row[2])
        return bool(rows) and (rows[0][1] != "ALL Reads" or "triad" in "".join(r[1] for r in rows))
    if "cache-to-cache" in heading:
        rows = every(rf"^(Local|Remote) Socket (\w+)->\w+ (HITM?) latency ({_VALUE})$", section)
        for row in rows:
            results.add(f"c2c.{'_'.join(row.groups()[:3]).lower()}", LATENCY, row[4])
        for table in Printout(section).sections(r"Remote Socket .* homed in"):
            home = "writer" if "homed in writer" in table else "reader"
            if not _add_matrix(results, f"c2c.remote_{home}_homed", LATENCY, table):
                return False
        if single := first(rf"^Latency = .*\( ?({_VALUE}) ns\)", section):
            results.add("c2c", LATENCY, single[1])
        return bool(rows or single)
    return True


def _add_matrix(results: Results, name: str, figure: Figure, section: str) -> bool:
    header = first(r"^(?:Writer )?(?:Numa [Nn]ode|Socket)((?: \d+)+)$", section)
    rows = [row[0].split() for row in every(rf"^\d+(?: (?:{_VALUE}|-))*(?: \d+\.?)?$", section)]
    if not (header and rows):
        return False
    columns = header[1].split()
    for source, *values in rows:
        if len(values) != len(columns) or not re.fullmatch(f"{_VALUE}|-", values[-1]):
            return False
        for target, value in zip(columns, values, strict=True):
            if value != "-":
                results.add(f"{name}.{source}_to_{target}", figure, value)
    return True
