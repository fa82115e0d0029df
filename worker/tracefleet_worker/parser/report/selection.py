"""Chooses which metrics to show when a suite has too many to read."""

from tracefleet_shared.evidence.verdict import Metric


def foremost(metrics: dict[str, Metric], most: int) -> dict[str, Metric]:
    """At most `most`, in their own order. Missing, automatic and directed ones are kept first."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        metric = metrics[name]
        return metric.value is not None, not metric.automatic, not metric.better

    kept = set(sorted(metrics, key=rank)[:most])
    return {name: metric for name, metric in metrics.items() if name in kept}
