"""Finds the readers that recognise a file, and joins what they give."""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Finding
from tracefleet_shared.spec.outputs import AUTO
from tracefleet_shared.text import listed, one_line
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError
from tracefleet_worker.parser.evidence import Reading
from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, load
from tracefleet_worker.parser.metrics.benchmarks.results import (
    METRIC_LIMIT,
    TOO_MANY,
    Better,
    Results,
)

# None means that the printout is not in the reader's format.
Reader = Callable[[Printout], Results | None]

ENTRY_POINTS = "tracefleet.readers"
# CPU time beyond the budget's own, for all outputs of a run.
EXTRA_SECONDS = 25.0
FINDING_LIMIT = 100
BENCHMARK_ERROR = "benchmark_error"

_FOLDERS = {
    "harnesses": "cargo-bench go-test google-benchmark hyperfine jmh pyperf pytest-benchmark",
    "systems": "babelstream fio hpl intel-mlc stress-ng sysbench",
    "services": "iperf3 pgbench redis-benchmark wrk",
    "interchange": "bencher-metric-format github-action-benchmark",
}
BUILT_IN = {
    name: f"{__package__}.{folder}.{name.replace('-', '_')}:read"
    for folder, names in _FOLDERS.items()
    for name in names.split()
}


class UnrecognisedError(InputError):
    """The file is not in the format that was asked for, or in none that is known."""


class DamagedJsonError(UnrecognisedError):
    """The file's format cannot be told, since its JSON cannot be decoded."""


@dataclass
class Report:
    formats: list[str] = field(default_factory=list)
    readings: dict[str, Reading] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    # Why the figures cannot be used.
    problem: str | None = None
    complete: bool = True


def read_report(path: Path, wanted: str, better: Better, budget: CpuBudget) -> Report:
    """Read a file as the format `wanted`. An InputError says why it cannot be read."""
    try:
        with budget.spend():
            printout = load(path)
            found = _recognised(printout, wanted)
            report = _joined(found, better)
    except OverBudgetError as error:
        raise InputError(f"it takes too long to read: {error}") from error
    # Text that only looks like JSON does no harm to a report that is all text.
    if printout.damage and (printout.documents or printout.ends_in_json):
        return Report(report.formats, problem=printout.damage, complete=False)
    return report


def has_reader(name: str) -> bool:
    return name in BUILT_IN or name in _plug_ins()


def _plug_ins() -> dict[str, Reader]:
    return {point.name: _guarded(point) for point in entry_points(group=ENTRY_POINTS)}


def _guarded(point: EntryPoint) -> Reader:
    def read(printout: Printout) -> Results | None:
        try:
            results = point.load()(printout)
        except (InputError, OverBudgetError):
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"the reader {point.name!r} failed: {error!r}") from error
        if results is None or isinstance(results, Results):
            return results
        raise InputError(f"the reader {point.name!r} gave neither Results nor None")

    return read


def _recognised(printout: Printout, wanted: str) -> dict[str, Results]:
    built_in: dict[str, Reader] = {n: pkgutil.resolve_name(at) for n, at in BUILT_IN.items()}
    if wanted == AUTO:
        found = _tried(built_in.items(), printout) or _tried(sorted(_plug_ins().items()), printout)
    elif reader := built_in.get(wanted) or _plug_ins().get(wanted):
        found = _tried([(wanted, reader)], printout)
    else:
        raise InputError(
            f"this parser has no reader {wanted!r}; install the plug-in that provides it "
            "and parse again"
        )
    if found:
        return found
    if printout.damage:
        raise DamagedJsonError(printout.damage)
    if wanted != AUTO and (others := _tried(built_in.items(), printout)):
        raise UnrecognisedError(f"it holds results of {' and '.join(others)}")
    if not (printout.text or printout.documents):
        raise UnrecognisedError("it is empty")
    seen = f"it ends with {printout.text[-200:].splitlines()[-1]!r}" if printout.text else ""
    raise UnrecognisedError(f"it holds none; {seen or 'it is JSON of another kind'}")


def _tried(readers: Iterable[tuple[str, Reader]], printout: Printout) -> dict[str, Results]:
    found = {}
    for name, reader in readers:
        try:
            if results := reader(printout):
                found[name] = results
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            # Readers index a document freely, so a missing or ill-typed field ends up here.
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(f"it is not as {name} writes it: {cause[:200]}") from error
    return found


def _joined(found: dict[str, Results], better: Better) -> Report:
    report, problems, faults = Report(list(found)), [], []
    for name, results in found.items():
        readings = results.readings(better)
        own = [fault[:500] for fault in dict.fromkeys(results.faults)]
        faults += [f"{name}: {fault}" for fault in own]
        nothing = None if readings else listed(own, 3) or "it gave no result"
        if problem := results.invalid or results.incomplete or nothing:
            problems.append(f"{name}: {problem[:2000]}")
        report.complete &= not results.incomplete
        for reading in () if results.incomplete else readings:
            if report.readings.setdefault(one_line(reading.name), reading) is not reading:
                raise InputError(f"it gives {reading.name} twice; name one format")
    if len(report.readings) > METRIC_LIMIT:
        raise InputError(TOO_MANY)
    if len(faults) > FINDING_LIMIT:
        faults[FINDING_LIMIT:] = [f"and {len(faults) - FINDING_LIMIT:,} more errors"]
    report.findings = [
        Finding(kind=BENCHMARK_ERROR, severity="fault", message=one_line(fault)) for fault in faults
    ]
    report.problem = one_line("; ".join(problems)) or None
    return report
