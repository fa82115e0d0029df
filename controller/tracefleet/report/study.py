"""Works out the comparison and the plots for the page of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracefleet.answers.compare import sides
from tracefleet.answers.compare.comparison import Comparison, clearest_first, folded
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary, chosen_metrics, in_order, setting_text, spelled
from tracefleet.report import curves, plots
from tracefleet_shared.errors import InputError

_ROWS, _PLOTS, _CURVES, _CHANGES, _BASELINES = 16, 24, 4, 100, 200


@dataclass(frozen=True)
class Study:
    comparison: Comparison | None
    # Why there is no comparison.
    obstacle: str | None
    whiskers: list[plots.Whisker]
    # The changes that have no row, in a line.
    rest: str | None
    plots: list[plots.MetricPlot]
    # What the plots do not show.
    limits: list[str]
    scalings: list[curves.Scaling]
    # What could be chosen as the baseline, each as `NAME=VALUE`.
    baselines: list[str]


def study(
    batch: Snapshot, by: str | None, baseline: Snapshot | None, metrics: Sequence[str] = ()
) -> Study:
    """Compare and plot a batch. Raise InputError only if a comparison that was asked for fails."""
    comparison, obstacle = None, None
    try:
        comparison = _comparison(batch, by, baseline, metrics)
    except InputError as error:
        if by or baseline or metrics:
            raise
        obstacle = str(error)
    changes, rest = folded(comparison.changes if comparison else [])
    if len(changes) > _CHANGES:
        rest = f"These are {_CHANGES} of {len(changes):,} changes, the clear ones first."
        changes = clearest_first(changes)[:_CHANGES]
    rows, limits = _rows(batch, comparison.by if comparison else None)
    names = chosen_metrics(batch.kinds, metrics) or list(batch.kinds)
    if len(names) > _PLOTS:
        names = [*dict.fromkeys([*(c.metric for c in changes if c.metric in batch.kinds), *names])]
        limits.append(f"These are the first {_PLOTS} of {len(names):,} metrics.")
    made = (
        plots.metric_plot(n, batch.kinds[n], rows, batch.hosts)
        for n in names[:_PLOTS]
        if n in batch.kinds
    )
    drawn = [plot for plot in made if plot]
    if any(plot.thinned for plot in drawn):
        limits.append("Where runs are many, the dots are evenly spaced quantiles.")
    by = comparison.by if comparison else None
    return Study(
        *(comparison, obstacle, plots.whiskers(changes), rest, drawn, limits),
        scalings=_scalings(batch, by, drawn[:_CURVES]),
        baselines=_baselines(batch, by) if by else [],
    )


def _baselines(batch: Snapshot, by: str) -> list[str]:
    values = {s.params.get(by) for s in batch.summaries} if by in batch.varying else batch.hosts
    return [f"{by}={spelled(value)}" for value in sorted(values, key=in_order)[:_BASELINES]]


def _scalings(
    batch: Snapshot, by: str | None, drawn: Sequence[plots.MetricPlot]
) -> list[curves.Scaling]:
    runs = _plotted(batch)
    if not (name := curves.scaled_parameter(runs, batch.varying, by)):
        return []
    # One that changes only with `name` would cut each line into single points.
    steps = len(sides.by_setting(runs, [name]))
    others = [n for n in batch.varying if len(sides.by_setting(runs, [name, n])) > steps]
    made = (curves.scaling(plot.metric, plot.kind, name, others, runs) for plot in drawn)
    return [*filter(None, made)]


def _plotted(batch: Snapshot) -> list[Summary]:
    """The usable runs; simulated ones only if there are no others."""
    runs = [summary for summary in batch.summaries if summary.usable]
    return [run for run in runs if not run.simulated] or runs


def _comparison(
    batch: Snapshot, by: str | None, baseline: Snapshot | None, metrics: Sequence[str]
) -> Comparison:
    # A controller with no visitor need not load SciPy.
    from tracefleet.answers.compare.measure import compare

    return compare(batch.manifest.batch, chosen_sides(batch, by, baseline), metrics)


def chosen_sides(batch: Snapshot, by: str | None, baseline: Snapshot | None) -> sides.Sides:
    """What was asked for, or else the batch's baseline, or the parameter with the fewest values."""
    if baseline:
        return sides.by_batch(batch, baseline)
    if not by and not batch.varying:
        raise InputError("no parameter varies in this batch")
    by = by or next((name for name in batch.varying if name in batch.manifest.baseline), None)
    fewest = by or min(batch.varying, key=lambda n: len({s.params.get(n) for s in batch.summaries}))
    return sides.by_parameter(batch, fewest)


def _rows(batch: Snapshot, by: str | None) -> tuple[dict[str, list[Summary]], list[str]]:
    """Group the usable runs by setting, or by one parameter if there are too many settings."""
    runs, limits = _plotted(batch), []
    if len(runs) < sum(summary.usable for summary in batch.summaries):
        limits.append("Simulated runs are left out.")
    names = sorted(batch.varying, key=lambda name: name == by)
    groups = sides.by_setting(runs, names)
    if len(groups) > _ROWS and len(names) > 1:
        limits.append(f"Each row pools all values of {', '.join(names[:-1])}.")
        groups = sides.by_setting(runs, names := names[-1:])
    keys = list(groups)
    if len(keys) > _ROWS:
        limits.append(f"These are {_ROWS} of {len(keys):,} values of {names[0]}.")
    return {
        setting_text(dict(zip(names, key, strict=True))) or "all runs": groups[key]
        for key in plots.evenly(keys, _ROWS)
    }, limits
