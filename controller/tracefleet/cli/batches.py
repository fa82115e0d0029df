"""The commands that queue, watch and steer batches."""

import codecs
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console
from tracefleet_shared.errors import TracefleetError
from tracefleet_shared.text import counted, one_line, printable

if TYPE_CHECKING:
    from tracefleet.batches.preview import Preview
    from tracefleet.batches.progress import BatchStatus
    from tracefleet.batches.submission import Submission
    from tracefleet.lab import Lab

_CASES_SHOWN = 40
_LOG_DELAY = "from the start of its measured window, the log comes with the verdict"

file_argument = click.argument("file", type=click.Path(path_type=Path))
wait_option = click.option("--wait", is_flag=True, help="Wait, and print the verdicts.")
timeout_option = click.option(
    "--timeout", type=console.Duration(), help="Stop waiting after this long."
)


def _values(assignments: tuple[str, ...]) -> dict[str, object]:
    from tracefleet_shared.spec.params import typed

    return typed(console.pairs(assignments, "--set"))


def _announce(
    lab: "Lab", made: "Submission", wait: bool, as_json: bool, timeout: float | None = None
) -> int:
    what = f"Queued {counted(made.queued, 'job')} in" if made.queued else "Nothing new to queue in"
    console.note(f"{what} the batch {made.batch} ({made.name}).")
    if wait:
        from tracefleet.cli.following import follow

        return follow(lab, made.batch, timeout, as_json)
    console.say_json(asdict(made)) if as_json else console.say(made.batch)
    for reason in lab.status(made.batch).waiting if made.queued else ():
        console.note(f"waiting: {reason}")
    return 0


@click.command()
@file_argument
@console.set_option
@console.json_option
@with_lab
def plan(lab: "Lab", file: Path, assignments: tuple[str, ...], as_json: bool) -> None:
    """Show a batch's jobs, eligible hosts and expected time; queue nothing."""
    preview = lab.plan(file, _values(assignments))
    if as_json:
        console.say_json(vars(preview) | {"cases": [vars(case) for case in preview.cases]})
    else:
        _print_preview(preview)
    for remark in preview.notes:
        console.note(f"note: {remark}")


def _print_preview(preview: "Preview") -> None:
    from tracefleet.cli.tables.plain import print_table
    from tracefleet_shared.spec.syntax.fields import as_text
    from tracefleet_shared.spec.syntax.units import show_seconds

    def hosts(names: list[str] | None) -> str:
        if names is None:
            return "unknown"
        return counted(len(names), "host") if len(names) > 4 else ", ".join(names) or "none"

    cases = preview.cases
    print_table(
        (*cases[0].params, "plan", "hosts"),
        (
            (*map(as_text, c.params.values()), c.plan[7:19], hosts(c.hosts))
            for c in cases[:_CASES_SHOWN]
        ),
    )
    if len(cases) > _CASES_SHOWN:
        console.say(f"... and {len(cases) - _CASES_SHOWN:,} more; --json lists all")
    sizes = f"{counted(len(cases), 'case')}, {counted(preview.repeats, 'repeat')}"
    console.say(f"\n{preview.name}: {counted(preview.jobs, 'job')} of {preview.template} ({sizes})")
    expected = f"{show_seconds(preview.seconds)}, from {preview.basis}" if preview.seconds else None
    console.say(f"Expected time: {expected or 'unknown until a batch of this name has run'}")


@click.command()
@file_argument
@console.set_option
@wait_option
@timeout_option
@click.option("--key", help="Makes this safe to repeat: the same key gives the same batch.")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Add a label.")
@click.option("--repeats", type=click.IntRange(min=1), help="In place of the file's repeats.")
@console.json_option
@with_lab
def submit(
    lab: "Lab",
    file: Path,
    assignments: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    key: str | None,
    labels: tuple[str, ...],
    repeats: int | None,
    as_json: bool,
) -> int:
    """Queue a batch, and print its id."""
    given = console.pairs(labels, "--label")
    made = lab.submit(file, _values(assignments), key=key, labels=given, repeats=repeats)
    return _announce(lab, made, wait or timeout is not None, as_json, timeout)


@click.command()
@click.argument("batch", required=False)
@console.json_option
@with_lab
def status(lab: "Lab", batch: str | None, as_json: bool) -> None:
    """Show progress and why jobs wait: of the queue, a batch or a job."""
    found = [lab.status(batch)] if batch else lab.queue()
    if as_json:
        console.say_json(asdict(found[0]) if batch else [asdict(entry) for entry in found])
    else:
        _print_status(found)


def _print_status(found: "list[BatchStatus]") -> None:
    from tracefleet.answers.summary import labels_text
    from tracefleet.cli.following import activity
    from tracefleet.cli.tables.plain import print_table

    if not found:
        console.note("The queue is empty.")
        return
    labelled = any(s.labels for s in found)
    rows = (
        (
            *(s.batch, s.name, s.operator, f"{s.ended}/{s.jobs}", s.good),
            *[labels_text(s.labels)] * labelled,
            activity(s),
        )
        for s in found
    )
    header = ("batch", "name", "operator", "ended", "good", *["labels"] * labelled, "now")
    print_table(header, rows, right=(3, 4))
    for reason in found[0].waiting[1:] if len(found) == 1 else ():
        console.say(f"also waiting: {reason}")
    for entry in found:
        if entry.growth and (len(found) == 1 or not entry.finished):
            console.say(one_line(f"{entry.batch}: {entry.growth}"))
    if job := found[0].job:
        load = f", with its load on {job.load_host}" if job.load_host else ""
        where = f" on {job.host}{load} (attempt {job.attempt})" if job.host else ""
        console.say(f"\n{job.job}: {job.state}{where}" + (f": {job.reason}" if job.reason else ""))


@click.command()
@click.argument("batch")
@timeout_option
@console.json_option
@with_lab
def wait(lab: "Lab", batch: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a batch; exit 1 unless it finished with every verdict good."""
    from tracefleet.cli.following import follow

    return follow(lab, batch, timeout, as_json)


@click.command()
@click.argument("job")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@console.json_option
@with_lab
def logs(lab: "Lab", job: str, follow: bool, as_json: bool) -> None:
    """Print a job's output (BATCH.NUMBER). It pauses in the measured window."""
    texts = codecs.iterdecode(lab.logs(job, follow=follow), "utf-8", "backslashreplace")
    now = None
    # A finished job's log needs no Redis.
    with suppress(TracefleetError):
        found = lab.status(job)
        now = found.job or lab.status(f"{found.batch}.1").job
    if now and now.state != "done" and not (now.state == "cancelled" and now.run):
        console.note(f"{now.job} is {now.state}: {now.reason or _LOG_DELAY}")
    if as_json:
        console.say_json({"job": job, "log": "".join(texts)})
        return
    for text in texts:
        click.echo(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text, nl=False)


@click.command()
@click.argument("batch")
@console.json_option
@with_lab
def cancel(lab: "Lab", batch: str, as_json: bool) -> None:
    """Cancel a batch, or one job (BATCH.NUMBER)."""
    found = lab.cancel(batch)
    console.say_json(asdict(found)) if as_json else _print_status([found])


@click.command()
@click.argument("batch")
@click.option("--missing", is_flag=True, help="Only queue what Redis has lost.")
@wait_option
@console.json_option
@with_lab
def retry(lab: "Lab", batch: str, missing: bool, wait: bool, as_json: bool) -> int:
    """Queue again what gave no usable run or was lost, or one job (BATCH.NUMBER)."""
    return _announce(lab, lab.retry(batch, missing_only=missing), wait, as_json)


@click.command()
@click.argument("batch")
@click.option("--repeats", type=click.IntRange(min=1), required=True, help="How many to add.")
@wait_option
@console.json_option
@with_lab
def extend(lab: "Lab", batch: str, repeats: int, wait: bool, as_json: bool) -> int:
    """Add repeats of every case to a batch."""
    return _announce(lab, lab.extend(batch, repeats), wait, as_json)


@click.command()
@click.argument("run")
@click.option("--host", help="Run it on this host; by default, where its batch could.")
@wait_option
@console.json_option
@with_lab
def rerun(lab: "Lab", run: str, host: str | None, wait: bool, as_json: bool) -> int:
    """Queue a run's recorded plan again, as a new batch."""
    return _announce(lab, lab.rerun(run, host=host), wait, as_json)


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@wait_option
@console.json_option
@with_lab
def push(lab: "Lab", run: Path, wait: bool, as_json: bool) -> int:
    """Send a run made with `experiment run` to the store and the parser pool."""
    return _announce(lab, lab.push(run), wait, as_json)


@click.command()
@click.argument("batch")
@click.option(
    "--template",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="From now on, use this file's outputs, metrics and expectations, but not its [analysis].",
)
@click.option("--original", is_flag=True, help="Go back to those that the runs were planned with.")
@console.json_option
@with_lab
def reparse(lab: "Lab", batch: str, template: Path | None, original: bool, as_json: bool) -> int:
    """Have the pool judge a batch's bundles again; earlier verdicts are kept."""
    from tracefleet.cli.following import progress_bar

    with progress_bar() as draw:
        count = lab.reparse(
            batch,
            template=template,
            original=original,
            on_progress=lambda done, total: draw(done, total, "reparsing"),
        )
    judged = lab.verdicts(lab.status(batch).batch)
    good = sum(verdict.good for verdict in judged)
    if as_json:
        console.say_json(
            {"batch": judged[0].batch, "reparsed": count, "jobs": len(judged), "good": good}
        )
    else:
        console.say(
            f"Judged {counted(count, 'bundle')} again; {good:,} of {len(judged):,} jobs are good."
        )
        if used := next((verdict.definitions for verdict in judged if verdict.definitions), None):
            console.say(
                f"Outputs, metrics and expectations are those of {printable(used.file)}; "
                "[analysis] is still each run's own. --original goes back."
            )
    return 0 if good == len(judged) else 1


COMMANDS = [plan, submit, status, wait, logs, cancel, retry, extend, rerun, push, reparse]
