"""redis-benchmark and valkey-benchmark: the full report, `-q` and `--csv`."""

import re

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    NUMBER,
    Figure,
    Results,
)

REQUESTS = Figure("requests", "requests/s", "higher")
_LATENCIES = {
    "avg": Figure("latency_mean", "ms"),
    "p50": Figure("latency_p50", "ms"),
    "p99": Figure("latency_p99", "ms", "lower"),
}

_ERROR = r"(?:Error from server|Could not connect to (?:Redis|Valkey|server) at).*"
_QUIET = rf"^(?!throughput summary)(.+): ({NUMBER}) requests per second(?:, p50=({NUMBER}) msec)?$"
_HEADING = r".*====== (.+) ======$"
# Before 6.2 the CSV has no header, so only the built-in tests tell it from other CSV.
_OLD_CSV = r'^"(?:PING_\w+|[GS]ET|INCR|[LR]P(?:USH|OP)|S(?:ADD|POP)|[HM]SET)\b[^"]*","[\d.]+"$'


def read(printout: Printout) -> Results | None:
    results, text = Results(), printout.text
    if first(r'^"test","rps"', text) or first(_OLD_CSV, text):
        _add_csv(results, printout)
    elif first(rf"{_QUIET}|^\d+ requests completed in |: rps=\S+ \(overall", text):
        for line in every(_QUIET, text):
            _add(results, line[1], line[2], {"p50": line[3]} if line[3] else {})
        for section in printout.sections(f"(?=.*======$){_HEADING}"):
            _add_section(results, section)
        # A progress line stays only if no result replaced it.
        is_open = printout.open_line and not first(r"(?:second|msec|\.\d{3})$", printout.open_line)
        if is_open or ": rps=" in printout.lines[-1]:
            results.incomplete = CUT_SHORT
    elif "Error from server" not in text:
        return None
    if error := first(rf"{_ERROR}|^Error: (?:Connection|Server closed).*", text):
        results.invalid = error[0]
    return results


def _add_csv(results: Results, printout: Printout) -> None:
    columns: list[str] = []
    for line in every(r'^".*', printout.text):
        # A command's own quotes are not escaped, so this is not for a CSV reader.
        cells = line[0][1:-1].rsplit('","', len(columns) + 1 if columns else -1)
        if cells[:2] == ["test", "rps"]:
            columns = [cell.removesuffix("_latency_ms") for cell in cells[2:]]
        elif line[0].endswith('"') and len(cells) == len(columns) + 2:
            _add(results, cells[0], cells[1], dict(zip(columns, cells[2:], strict=True)))
        else:
            results.incomplete = CUT_SHORT


def _add_section(results: Results, section: str) -> None:
    title = re.sub(_HEADING, r"\1", section.partition("\n")[0])
    rate = first(rf"^(throughput summary: )?({NUMBER}) requests per second$", section)
    table = first(r"^(avg min .* max)\n(.*)", section)
    columns, values = (table[1].split(), table[2].split()) if table else ([], [])
    if not rate or len(columns) != len(values) or (rate[1] and not table):
        results.incomplete = f"{CUT_SHORT}: {title} has no summary"
    else:
        _add(results, title, rate[2], dict(zip(columns, values, strict=True)))


def _add(results: Results, title: str, rate: str, latencies: dict[str, str]) -> None:
    if "(needed to benchmark" in title:
        return
    name = re.sub(r" \((?:first \d+ elements|\d+ keys)\)$", "", title)
    name = "PING_MBULK" if name == "PING_BULK" else name
    results.add(name, REQUESTS, rate)
    for key, figure in _LATENCIES.items():
        if key in latencies:
            results.add(name, figure, latencies[key])
