"""Readers of benchmarks' own reports. A site's reader imports what `__all__` lists."""

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout
from tracefleet_worker.parser.metrics.benchmarks.results import Figure, Results

__all__ = ["Figure", "Printout", "Results"]
