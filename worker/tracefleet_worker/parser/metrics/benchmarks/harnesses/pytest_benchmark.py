"""pytest-benchmark's `--benchmark-json`."""

from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first
from tracefleet_worker.parser.metrics.benchmarks.results import Figure, Results

TIME, MEDIAN_TIME = Figure("time", "s", "lower"), Figure("median_time", "s")


def read(printout: Printout) -> Results | None:
    documents = printout.objects("machine_info", "benchmarks")
    if not documents and first(r"^Name \(time in \w+\) ", printout.text):
        raise InputError(
            "pytest-benchmark's table lacks the tests' full names; "
            "write a file with --benchmark-json and read that"
        )
    if not documents:
        return None
    results = Results()
    for document in documents:
        for benchmark in document["benchmarks"]:
            results.add(benchmark["fullname"], TIME, benchmark["stats"]["mean"])
            results.add(benchmark["fullname"], MEDIAN_TIME, benchmark["stats"]["median"])
    return results
