"""A search's steps and its answer, for a terminal."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tracefleet.answers.bisect.bisection import Bisection, Step
from tracefleet.answers.summary import spelled
from tracefleet.batches.drivers.commits import SHORT
from tracefleet.batches.progress import BatchStatus
from tracefleet.cli.following import showing_progress
from tracefleet.cli.tables.comparison import print_section
from tracefleet.report.comparison import function_sections
from tracefleet_shared import console
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import counted, one_line


@contextmanager
def showing_steps(
    spell: Callable[[Scalar], str],
) -> Iterator[tuple[Callable[[Step], None], Callable[[BatchStatus], None]]]:
    """An `on_step` that prints a line, and an `on_progress` that draws a bar until then."""
    bar, drawing = ExitStack(), list[Callable[[BatchStatus], None]]()

    def on_progress(status: BatchStatus) -> None:
        if not drawing:
            drawing.append(bar.enter_context(showing_progress(tenths=False)))
        drawing[0](status)

    def on_step(step: Step) -> None:
        bar.close()
        drawing.clear()
        pair = f"{spell(step.before)} to {spell(step.after)}"
        size = step.change and f"{step.change.size_text} in {counted(step.repeats, 'repeat')}"
        console.note(
            one_line(f"{step.purpose:<7}  {pair}  {step.outcome:<9}  {size or step.problem}")
        )

    with bar:
        yield on_step, on_progress


def print_bisection(found: Bisection) -> None:
    def named(value: Scalar | None) -> str:
        text = spelled(value)
        return f"{text[:SHORT]} {found.subjects[text]}" if text in found.subjects else text

    last, mark = found.steps[-1], " (simulated)" * found.simulated
    if found.reason or not (change := last.change):
        lines = [f"No culprit{mark}: {found.reason}"]
    else:
        lines = [
            f"First changed:  {named(found.first_changed)}",
            f"Last unchanged: {named(found.last_unchanged)}",
            f"{change.metric}: {change.size_text}, {change.outcome}{mark}",
        ]
    lines += [f"note: {note}" for note in found.notes]
    for line in lines:
        console.say(one_line(line))
    console.say()
    for section in function_sections(found.functions):
        print_section(section)
    for remark in found.profile_notes:
        (console.say if found.functions else console.note)(one_line(remark))
    console.note(f"`tracefleet verdicts {last.batch}` lists the last step's runs.")
