"""Reduces one batch to the little that a history needs of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from statistics import median
from typing import NamedTuple

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Kind, Summary
from tracefleet_shared.spec.syntax.fields import Scalar

# Keeps sums of squares finite.
_LARGEST = 1e40


class Reading(NamedTuple):
    """The median of one metric's runs, and each host's own."""

    metric: str
    kind: Kind
    runs: int
    value: float
    hosts: dict[str, float]


class Case(NamedTuple):
    params: dict[str, Scalar]
    simulated: bool
    readings: list[Reading]


class Night(NamedTuple):
    batch: str
    submitted: datetime
    labels: dict[str, str]
    template: str | None
    finished: bool
    varying: list[str]
    cases: list[Case]
    # By host, as its last run found it.
    environments: dict[str, dict[str, str]]


def _counted(batch: Snapshot) -> list[Summary]:
    """The usable runs; of a job and its retries, only the last such."""
    first: dict[int, int] = {}
    counted: dict[int, Summary] = {}
    for job, summary in zip(batch.jobs, batch.summaries, strict=True):
        first[job.number] = first.get(job.retry_of or 0, job.number)
        if summary.usable:
            counted[first[job.number]] = summary
    return list(counted.values())


def _readings(runs: Iterable[Summary]) -> list[Reading]:
    found: dict[tuple[str, Kind], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for name, value in run.metrics.items():
            if run.kinds[name].controlled and abs(value) <= _LARGEST:
                found[name, run.kinds[name]][run.host or ""].append(value)
    readings = []
    for (name, kind), hosts in found.items():
        every = [value for values in hosts.values() for value in values]
        own = {host: median(hosts[host]) for host in sorted(hosts)}
        readings.append(Reading(name, kind, len(every), median(every), own))
    return readings


def _cases(runs: Sequence[Summary]) -> list[Case]:
    groups = defaultdict(list)
    for run in runs:
        groups[frozenset(run.params.items()), run.simulated].append(run)
    return [Case(dict(g[0].params), g[0].simulated, _readings(g)) for g in groups.values()]


def night_of(batch: Snapshot) -> Night:
    manifest, runs = batch.manifest, _counted(batch)
    return Night(
        batch=manifest.batch,
        submitted=manifest.submitted,
        labels=manifest.labels,
        template=manifest.template_name,
        finished=not (batch.counts["pending"] or batch.growing),
        varying=batch.varying,
        cases=_cases(runs),
        environments={run.host or "": dict(run.environment) for run in runs},
    )
