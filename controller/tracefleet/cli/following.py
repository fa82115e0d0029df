"""Shows a batch's progress while a command waits for it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from tracefleet.batches.progress import BatchStatus
from tracefleet.cli.tables.verdicts import print_verdicts
from tracefleet.lab import Lab
from tracefleet_shared import console
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_shared.text import one_line

_LISTED = 100


def activity(status: BatchStatus) -> str:
    """Such as `2 running, 14 queued; about 40s left`."""
    counts = ", ".join(f"{n:,} {state}" for state, n in status.counts.items() if n)
    left = [f"about {show_seconds(status.seconds_left)} left"] if status.seconds_left else []
    return one_line("; ".join([counts, *left, *status.waiting[:1]]))


@contextmanager
def progress_bar(*, tenths: bool = True) -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal; elsewhere, as in CI, a line for each tenth, or none."""
    if not sys.stderr.isatty():
        said = {0}

        def log(done: int, total: int, _: str) -> None:
            if tenths and (tenth := 10 * done // total) not in said:
                said.add(tenth)
                console.note(f"{done:,}/{total:,}")

        yield log
        return
    columns = (BarColumn(24), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total, description=text, refresh=True
        )


@contextmanager
def showing_progress(*, tenths: bool = True) -> Iterator[Callable[[BatchStatus], None]]:
    """An `on_progress` that draws a batch's progress, and says once why its jobs wait."""
    said: set[str] = set()

    def show(status: BatchStatus) -> None:
        draw(status.ended, status.jobs, activity(status))
        for reason in status.waiting if not sys.stderr.isatty() else ():
            if (kind := "".join(filter(str.isalpha, reason))[:40]) not in said:
                said.add(kind)
                console.note(f"waiting: {reason}")

    with progress_bar(tenths=tenths) as draw:
        yield show


def follow(lab: Lab, batch: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a batch, print how it went, and give the exit status."""
    try:
        with showing_progress() as show:
            status = lab.wait(batch, timeout, on_progress=show)
    except KeyboardInterrupt:
        console.note(
            f"No longer waiting. The batch goes on: `tracefleet wait {batch}` follows it, "
            f"and `tracefleet cancel {batch}` stops it."
        )
        raise
    if as_json:
        console.say_json(asdict(status))
    elif status.finished and status.jobs <= _LISTED:
        print_verdicts(lab.verdicts(status.batch), status.labels)
    elif status.finished:
        listing = f"`tracefleet verdicts {status.batch}` lists them"
        console.say(f"{status.good:,} of {status.jobs:,} jobs are good; {listing}")
    if status.growth and not as_json:
        console.note(one_line(f"The batch {status.batch}: {status.growth}"))
    if not status.finished:
        console.note(f"The batch {status.batch} has not finished: {activity(status)}")
    return 0 if status.all_good else 1
