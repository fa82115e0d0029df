"""Google Benchmark's JSON and console output."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    NUMBER,
    Figure,
    Results,
)
from tracefleet_worker.parser.metrics.quantities.units import PREFIXES

TIME, CPU_TIME = Figure("time", "ns", "lower"), Figure("cpu_time", "ns")
MEAN_TIME = Figure("mean_time", "ns")
_RATES = {
    "bytes_per_second": Figure("bytes_per_second", "B/s", "higher"),
    "items_per_second": Figure("items_per_second", "1/s", "higher"),
}
_NOT_COUNTERS = {"iterations", "real_time", "cpu_time", "threads", "repetitions"}

_HEADER = r"Benchmark Time CPU Iterations\b"
_ROW = re.compile(rf"(.+?) ({NUMBER}) ([num]?s) ({NUMBER}) [num]?s (\d+)(?: (.*))?")
_COUNTER = re.compile(rf"({NUMBER})([kKMGTP]i?|[munpf]|)(?:/s|s)?")
# Before 1.5, rates had no name.
_OLD_RATE = re.compile(rf"(?:^| )({NUMBER})([kMGT]?)(B| items)/s")
_SMALL = {"m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15, "": 1}

Row = dict[str, Any]


def read(printout: Printout) -> Results | None:
    results = Results(repeats=True)
    if documents := printout.objects("context", "benchmarks"):
        rows = [row for document in documents for row in document["benchmarks"]]
    elif tables := printout.sections(_HEADER):
        rows = [row for table in tables for row in _console_rows(table)]
        if _is_cut(list(_console_rows(tables[-1])), printout.open_line):
            results.incomplete = CUT_SHORT
    else:
        return None
    for name, kinds in _by_benchmark(rows, results).items():
        for row in kinds.get("median") or kinds.get("") or kinds.get("mean", []):
            _add(results, name, row)
        for row in kinds.get("mean", []):
            results.add(name, MEAN_TIME, row["real_time"], row.get("time_unit", "ns"))
    if "Library was built as DEBUG" in printout.text or any(
        document["context"].get("library_build_type") == "debug" for document in documents
    ):
        results.caveats.append("Google Benchmark was built for debugging, which may affect times")
    return results


def _by_benchmark(rows: list[Row], results: Results) -> dict[str, dict[str, list[Row]]]:
    """Each benchmark's rows by their aggregate's name, which is "" for a repetition."""
    names = {row["name"] for row in rows}
    found: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    summarised = None
    for row in rows:
        if row.get("error_occurred"):
            results.fail(row["name"], row.get("error_message", "it failed"))
        elif "real_time" in row and not row.get("skipped"):
            base, _, kind = row["name"].rpartition("_")
            # The console and old JSON do not mark aggregates. They follow the mean.
            if kind == "mean" and f"{base}_stddev" in names:
                summarised = (base, row["iterations"])
            if "aggregate_name" in row:
                base, kind = row["run_name"], row["aggregate_name"]
            elif "run_type" in row or summarised != (base, row["iterations"]):
                base, kind = row["name"], ""
            found[base][kind].append(row)
    return found


def _add(results: Results, name: str, row: Row) -> None:
    results.add(name, TIME, row["real_time"], row.get("time_unit", "ns"))
    results.add(name, CPU_TIME, row["cpu_time"], row.get("time_unit", "ns"))
    for key, value in row.items():
        if type(value) in (int, float) and key not in _NOT_COUNTERS and not key.endswith("_index"):
            label = f"counter_{key}" if key in (TIME.name, MEAN_TIME.name) else key
            results.add(name, _RATES.get(key) or Figure(label, "", open=True), value)


def _console_rows(table: str) -> Iterator[Row]:
    header, *lines = table.split("\n")
    columns = [word for word in header.split()[4:] if word != "UserCounters..."]
    for line in lines:
        name, is_error, message = line.partition(" ERROR OCCURRED: ")
        if is_error:
            yield {"name": name, "error_occurred": True, "error_message": message.strip("'")}
        elif row := _ROW.fullmatch(line):
            keys = ("name", "real_time", "time_unit", "cpu_time", "iterations")
            yield _counters(row[6] or "", columns) | dict(zip(keys, row.groups(), strict=False))


def _counters(text: str, columns: list[str]) -> Row:
    words = text.split()
    named = dict(word.split("=", 1) for word in words if "=" in word)
    found = {}
    for key, printed in (dict(zip(columns, words, strict=False)) or named).items():
        if counter := _COUNTER.fullmatch(printed):
            found[key] = _scaled(counter[1], counter[2], is_binary=key == "bytes_per_second")
    for value, prefix, what in _OLD_RATE.findall(text):
        key = "bytes_per_second" if what == "B" else "items_per_second"
        found[key] = _scaled(value, prefix, is_binary=True)
    return found


def _scaled(value: str, prefix: str, *, is_binary: bool) -> float:
    if prefix in _SMALL:
        return float(value) * _SMALL[prefix]
    # Older versions print G for 2^30 bytes.
    is_binary |= prefix.endswith("i")
    return float(value) * float(PREFIXES[prefix[0].upper() + "i" * is_binary])


def _is_cut(rows: list[Row], open_line: str) -> bool:
    """The console has no closing line, so only an unfinished row or summary shows a cut."""
    names = [row["name"] for row in rows if "real_time" in row]
    if len(names) > 1 and names[-2] in (names[-1], names[-1].removesuffix("_mean")):
        return True
    if not open_line or first(r"'$|_RMS .*%$|_cv .*%", open_line):
        return False
    if not _ROW.fullmatch(open_line):
        return True
    family = [row for row in rows if row["name"].split("/")[0] == names[-1].split("/")[0]]
    is_open = first(r"(?:bytes|items)_\w*(?:=[^ /]*/?)?$", open_line)
    return bool(is_open) or len(rows[-1]) < len(family[0])
