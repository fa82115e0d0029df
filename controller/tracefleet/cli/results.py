"""The commands that read results from the store."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console
from tracefleet_shared.errors import InputError
from tracefleet_shared.text import counted

if TYPE_CHECKING:
    from tracefleet.answers.compare.comparison import Comparison
    from tracefleet.lab import Lab
    from tracefleet.results.bundles import Checked
    from tracefleet_shared.evidence.verdict import Verdict

_LISTED_BATCHES = 20

by_option = click.option(
    "--by",
    metavar="NAME[=VALUE]",
    help="The parameter to compare by, or `host`; VALUE is the baseline.",
)
baseline_option = click.option("--baseline", metavar="BATCH", help="Compare with another batch.")


class Percentage(click.ParamType[float]):
    name = "percent"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from tracefleet_shared.spec.syntax.units import fraction

        try:
            return fraction(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


gate_option = click.option(
    "--fail-on-regression",
    "tolerance",
    type=Percentage(),
    help="Exit 1 on a clear loss of more than this, on more failed runs, or on too few to tell.",
)


format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "markdown"]),
    help="Markdown suits a pull request or a job's summary.",
)


def _chosen_format(form: str | None, as_json: bool) -> str:
    if as_json and form not in (None, "json"):
        raise InputError(f"--json and --format {form} ask for different things")
    return "json" if as_json else form or "table"


def _print_batches(lab: "Lab", limit: int | None, as_json: bool) -> None:
    from tracefleet.answers.summary import labels_text
    from tracefleet.cli.tables.plain import print_table

    # One more tells whether the list is cut.
    listed = lab.batches(limit and limit + 1)
    found = listed[:limit]
    if as_json:
        console.say_json(
            [asdict(b) | {"submitted": b.submitted and b.submitted.isoformat()} for b in found]
        )
    elif not found:
        console.note("The store has no batch yet; `tracefleet submit` queues one.")
    else:
        header = ("batch", "name", "operator", "submitted (UTC)", "jobs", "good", "pending")
        labelled = any(b.labels for b in found)
        rows = (
            (
                *(b.batch, b.name, b.operator, b.submitted and f"{b.submitted:%Y-%m-%d %H:%M}"),
                *(b.jobs, b.good, b.pending, *[labels_text(b.labels)] * labelled),
                b.problem or "simulated" * b.simulated,
            )
            for b in found
        )
        print_table((*header, *["labels"] * labelled, ""), rows, right=(4, 5, 6))
    if len(listed) > len(found):
        console.note(f"These are the newest {limit}; `tracefleet batches --all` lists all.")


@click.command()
@click.option("--limit", type=click.IntRange(1), default=_LISTED_BATCHES, show_default=True)
@click.option("--all", "every", is_flag=True, help="List every batch.")
@console.json_option
@with_lab
def batches(lab: "Lab", limit: int, every: bool, as_json: bool) -> None:
    """List the batches in the store, newest first."""
    _print_batches(lab, None if every else limit, as_json)


@click.command()
@click.argument("batch", required=False)
@click.option(
    "--format", "form", type=click.Choice(["table", "json", "jsonl", "csv", "junit"]), default=None
)
@click.option("--host", multiple=True, metavar="NAME", help="Only this host's jobs.")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="Only jobs with this value.")
@click.option(
    "--state", multiple=True, metavar="WORD", help="Such as pending, failed, invalid or not_good."
)
@click.option("--warning", multiple=True, metavar="CODE", help="Only with this warning, or `any`.")
@click.option("--latest", is_flag=True, help="Hide the jobs that a retry replaced.")
@click.option("--metric", multiple=True, metavar="GLOB", help="Metrics for the table to show.")
@console.json_option
@with_lab
def verdicts(
    lab: "Lab",
    batch: str | None,
    form: str | None,
    param: tuple[str, ...],
    metric: tuple[str, ...],
    as_json: bool,
    **filters: Any,
) -> int:
    """Print a batch's verdicts, from the store alone.

    Exits 1 if one that it lists is not good. With no BATCH, lists the batches.
    """
    from tracefleet.cli.tables.verdicts import print_verdicts
    from tracefleet.results.export import FORMATS, as_junit
    from tracefleet.results.selection import parameter_filter

    form = _chosen_format(form, as_json)
    if batch is None:
        if form not in ("table", "json") or param or metric or any(filters.values()):
            raise InputError("name a batch; `tracefleet batches` lists them")
        _print_batches(lab, _LISTED_BATCHES, form == "json")
        return 0
    filters["params"] = parameter_filter(param)
    manifest, jobs, found = lab._listing(batch, **filters)
    seen = set[bool]()

    def noted() -> "Iterator[Verdict]":
        for verdict in found:
            seen.add(verdict.good)
            yield verdict

    if form == "table":
        print_verdicts(noted(), manifest.labels, metric)
    else:
        pieces = (
            as_junit(noted(), manifest.name, jobs) if form == "junit" else FORMATS[form](noted())
        )
        # These formats are UTF-8, whatever the terminal is.
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        sys.stdout.buffer.flush()
    if not seen:
        console.note("No job of the batch passes these filters.")
        # To ask for failures and find none is good news; a mistyped host is not.
        del filters["state"], filters["warning"]
        seen = {verdict.good for verdict in lab.iter_verdicts(batch, **filters)}
    return 0 if seen == {True} else 1


def _report_checks(checked: "list[Checked]", as_json: bool, done: str) -> int:
    from tracefleet.cli.tables.plain import print_table

    counts = Counter(one.status for one in checked)
    if as_json:
        console.say_json([asdict(one) for one in checked])
    elif rows := [(one.id, one.status, one.problem) for one in checked if not one.ok]:
        print_table(("id", "status", "problem"), rows, colours={"damaged": "red", "missing": "red"})
    intact, without = counts.pop("intact", 0), counts.pop("no run", 0)
    others = [f"{count:,} {status}" for status, count in counts.items()]
    others += [f"{counted(without, 'job')} with no run"] if without else []
    (console.note if as_json else console.say)(
        "; ".join([f"{counted(intact, 'run')} {done}", *others])
    )
    return 1 if counts else 0


@click.command()
@click.argument("what", metavar="BATCH|JOB|RUN")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path), default=".")
@click.option("--all-attempts", is_flag=True, help="Also runs that were sealed but not accepted.")
@console.json_option
@with_lab
def fetch(lab: "Lab", what: str, folder: Path, all_attempts: bool, as_json: bool) -> int:
    """Download runs into DIR/RUN, and verify them."""
    from tracefleet.cli.following import progress_bar

    with progress_bar() as draw:
        checked = lab.fetch(
            what, folder, all_attempts=all_attempts, on_progress=lambda n, of: draw(n, of, "runs")
        )
    paths = [one.path for one in checked if one.path]
    place = paths[0] if len(paths) == 1 else folder
    return _report_checks(checked, as_json, f"verified in {place}") or int(not paths)


@click.command()
@click.argument("what", metavar="[BATCH|JOB|RUN]", required=False)
@console.json_option
@with_lab
def audit(lab: "Lab", what: str | None, as_json: bool) -> int:
    """Hash stored bundles again and report damage; all of them unless told."""
    from tracefleet.cli.following import progress_bar

    with progress_bar() as draw:
        checked = lab.audit(what, on_progress=lambda done, total: draw(done, total, "runs"))
    return _report_checks(checked, as_json, "intact")


@click.command()
@click.argument("batch")
@by_option
@baseline_option
@click.option("--metric", "metrics", multiple=True, metavar="GLOB", help="Only these metrics.")
@click.option("--confidence", type=Percentage(), default="95%", show_default=True)
@gate_option
@click.option("--require-clear", is_flag=True, help="Exit 1 too if such a loss is not ruled out.")
@click.option("--profile", is_flag=True, help="Also rank the functions that gained or lost time.")
@format_option
@console.json_option
@with_lab
def compare(
    lab: "Lab",
    batch: str,
    tolerance: float | None,
    require_clear: bool,
    form: str | None,
    as_json: bool,
    **how: Any,
) -> int:
    """Tell what a parameter changes, or what changed since another batch."""
    form = _chosen_format(form, as_json)
    comparison = lab.compare(batch, **how)
    if require_clear and tolerance is None and (tolerance := comparison.within) is None:
        raise InputError("--require-clear needs a margin, such as --fail-on-regression 2%")
    return show_comparison(comparison, tolerance, form, require_clear)


def show_comparison(
    comparison: "Comparison", tolerance: float | None, form: str, require_clear: bool = False
) -> int:
    """Print a comparison, and return the exit status."""
    from tracefleet.cli.tables.comparison import print_comparison
    from tracefleet.report.comparison import as_markdown

    gate = None if tolerance is None else comparison.gate(tolerance, require_clear=require_clear)
    if form == "json":
        console.say_json(asdict(comparison) | {"gate": gate and asdict(gate)})
    elif form == "markdown":
        click.echo(as_markdown(comparison, gate).encode())
    else:
        print_comparison(comparison, gate)
    return 0 if comparison.measured and (gate is None or gate.passed) else 1


@click.command()
@click.argument("batch")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="report.html",
    show_default=True,
    help="The file to write, or - for stdout.",
)
@by_option
@baseline_option
@console.json_option
@with_lab
def report(
    lab: "Lab", batch: str, output: Path, by: str | None, baseline: str | None, as_json: bool
) -> None:
    """Write a batch's plots, comparison and verdicts as one HTML file."""
    from tracefleet_shared.durable import write_file

    page = lab.report(batch, by=by, baseline=baseline).encode()
    if str(output) == "-":
        click.echo(page, nl=False)
        return
    try:
        if output.exists() and not output.is_file():
            output.write_bytes(page)  # A pipe or a device is written to, not replaced.
        else:
            write_file(output.resolve(), [page])
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    if as_json:
        console.say_json({"path": str(output), "bytes": len(page)})
    else:
        console.note(f"Wrote {output}")


@click.command()
@click.argument("name")
@click.option("--metric", "metrics", multiple=True, metavar="GLOB", help="Only these metrics.")
@format_option
@console.json_option
@with_lab
def history(
    lab: "Lab", name: str, metrics: tuple[str, ...], form: str | None, as_json: bool
) -> int:
    """Tell what changed over the batches of one name, and when.

    Exits 1 if they measured nothing.
    """
    from pydantic_core import to_json

    from tracefleet.cli.tables.history import print_history
    from tracefleet.report.history import as_markdown

    form = _chosen_format(form, as_json)
    found = lab.history(name, metrics=metrics)
    if form == "json":
        click.echo(to_json(found, indent=2, inf_nan_mode="null"))
    elif form == "markdown":
        click.echo(as_markdown(found).encode())
    else:
        print_history(found)
    return 0 if found.series else 1


COMMANDS = [verdicts, batches, compare, history, report, fetch, audit]
