"""`go test -bench`, plain or with `-json`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    NUMBER,
    Figure,
    Results,
)

_FIGURES = {
    "ns/op": Figure("time", "ns", "lower"),
    "MB/s": Figure("bytes_per_second", "B/s", "higher"),
    "B/op": Figure("allocated", "B", "lower"),
    "allocs/op": Figure("allocations", "", "lower"),
}
_NAME = re.compile(r"Benchmark(?![a-z])\S*")
_VALUES = re.compile(rf"\d+((?: (?:{NUMBER}|NaN|[+-]Inf) \S+)+)")
_END = re.compile(r"PASS$|FAIL\b|ok \S")
_SUFFIX = re.compile(r"(.*?)(-\d+)?")


def read(printout: Printout) -> Results | None:
    lines = [*printout.lines, *_lines_of_events(printout)]
    results, package, name, is_running = Results(repeats=True), "", "", False
    rows: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
    errors = []
    for line in lines:
        word, _, rest = line.partition(" ")
        # What a benchmark prints may come between its name and its values.
        name, tail = (word, rest) if _NAME.fullmatch(word) else (name, line)
        if name and (values := _VALUES.fullmatch(tail)):
            rows[package].append((name, values[1].split()))
            name, is_running = "", True
        elif word == "pkg:":
            package, is_running = f"{rest}.", True
        elif word == "goos:":
            is_running = True
        elif failure := re.search(r"--- FAIL: (\S+)", line):
            rows[package].append((failure[1], []))
        elif _END.match(line):
            name, is_running = "", False
        if line.startswith("panic: ") or word == "FAIL":
            errors.append(line)
    has_values = any("/" in "".join(values) for found in rows.values() for _, values in found)
    if not has_values and not any(line.startswith("goarch: ") for line in lines):
        return None
    for package, found in rows.items():
        _add_package(results, package, found)
    # A failed benchmark explains the closing FAIL lines.
    results.faults += [line for line in errors if not (results.faults and line.startswith("FAIL"))]
    if is_running:
        results.incomplete = f"{CUT_SHORT}: no PASS or FAIL follows the last result"
    return results


def _lines_of_events(printout: Printout) -> Iterator[str]:
    printed = defaultdict(list)
    for event in printout.objects("Action", "Output"):
        printed[event.get("Package")].append(event["Output"])
    for pieces in printed.values():
        yield from (" ".join(line.split()) for line in "".join(pieces).splitlines())


def _add_package(results: Results, package: str, rows: list[tuple[str, list[str]]]) -> None:
    stable = _stable_names({name for name, values in rows if values})
    for name, values in rows:
        part = package + stable.get(name, name)
        if not values:
            results.fail(part, "it failed")
        for value, unit in zip(values[::2], values[1::2], strict=True):
            if figure := _FIGURES.get(unit):
                results.add(part, figure, value, unit if figure.unit == "B/s" else "")
            else:
                results.add(part, Figure(unit, unit, open=True), value)


def _stable_names(names: set[str]) -> dict[str, str]:
    """Each name without its -GOMAXPROCS, unless `-cpu` ran it with several values.

    With one CPU there is no suffix, and a sub-benchmark's own name may end like one.
    """
    split = {name: match.groups("") for name in names if (match := _SUFFIX.fullmatch(name))}
    suffixes = {suffix for _, suffix in split.values()}
    if len(suffixes) > 1:
        suffixes = {suffix for base, suffix in split.values() if "/" not in base}
    variants = Counter(base for base, _ in split.values())
    return {
        name: base for name, (base, end) in split.items() if end in suffixes and variants[base] == 1
    }
