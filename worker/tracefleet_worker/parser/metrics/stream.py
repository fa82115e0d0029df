"""STREAM's rate for each kernel: the median, if the output holds several runs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from tracefleet_worker.parser.evidence import Evidence, Reading


def read(evidence: Evidence) -> Iterator[Reading]:
    rates = defaultdict(list)
    for run in evidence.output.stream_runs:
        for kernel, rate in run.rates.items():
            if rate is not None:
                rates[f"stream_{kernel.lower()}"].append(rate)
    for name, values in rates.items():
        yield Reading(name, statistics.median(values), "MB/s", "higher", evidence.is_controlled)
