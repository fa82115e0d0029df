"""A search's steps and its answer, for a terminal."""

from tracefleet.answers.bisect.bisection import Bisection, Step
from tracefleet.answers.summary import spelled
from tracefleet.batches.drivers.commits import SHORT
from tracefleet.cli.tables.comparison import print_functions
from tracefleet_shared import console
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import counted, one_line


def step_line(step: Step, of_commits: bool) -> str:
    before, after = (spelled(v)[: SHORT if of_commits else None] for v in (step.before, step.after))
    size = step.change and f"{step.change.size_text} in {counted(step.repeats, 'repeat')}"
    return one_line(
        f"{step.purpose:<7}  {before} to {after}  {step.outcome:<9}  {size or step.problem}"
    )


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
    if found.functions:
        print_functions(found.functions, found.profile_notes)
    elif found.first_changed is not None:
        console.note("\n".join(found.profile_notes))
    console.note(f"`tracefleet verdicts {last.batch}` lists the last step's runs.")
