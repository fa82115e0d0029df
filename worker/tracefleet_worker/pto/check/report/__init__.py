"""Writes the outcome of a check as plain text, Markdown and HTML."""

from collections.abc import Iterator
from typing import NamedTuple

from tracefleet_shared.render import pages
from tracefleet_shared.render.markdown import escaped, table
from tracefleet_shared.text import counted, one_line
from tracefleet_worker.pto.check.findings import Location, SyncFinding
from tracefleet_worker.pto.check.outcome import Outcome
from tracefleet_worker.pto.check.report.graph import Graph, dependency_graph, laid_out
from tracefleet_worker.pto.check.report.lanes import lanes_of
from tracefleet_worker.pto.check.report.timeline import Timeline, estimate

CAVEAT = (
    "This judges pipeline sync on the inputs that were tried, and says nothing about numerical "
    "results. The model of the pipes has not been confirmed on a device."
)
_ESTIMATE = "Costs are round guesses from each op's bytes. Read the shape, not the numbers."


def headline(outcome: Outcome) -> str:
    manifest = outcome.tables.manifest
    found = f"{counted(len(outcome.findings), 'finding')}; " if outcome.findings else ""
    return (
        f"{manifest.kernel} on {manifest.arch}: {outcome.result} ({found}"
        f"{counted(outcome.operations, 'operation')} in "
        f"{counted(len(manifest.executions), 'execution')})"
    )


def _setting(entry: str | None, core: str | None, inputs: dict[str, str]) -> str:
    on = [f"{core} core"] if core in ("cube", "vector") else []
    return ", ".join([*filter(None, [entry]), *on, *(f"{k}={v}" for k, v in inputs.items())])


def _position(location: Location) -> str:
    core = f" on {location.core}" if location.core else ""
    return str(location) + "".join(f", from {caller}" for caller in location.callers) + core


class _Card(NamedTuple):
    """A finding in the words that every format shows."""

    severity: str
    title: str
    message: str
    # Position and source text.
    lines: list[tuple[str, str]]
    seen: str
    fix: str


def _card(finding: SyncFinding) -> _Card:
    title = finding.kind + (f" ({finding.cause.replace('_', ' ')})" if finding.cause else "")
    lines = [(_position(location), location.text) for location in finding.locations]
    lines += dict.fromkeys((str(t.assigned), t.assigned.text) for t in finding.tiles if t.assigned)
    setting = _setting(finding.entry, finding.core, finding.inputs)
    times = f"{finding.count:,} times, first " if finding.count > 1 else ""
    seen = f"seen {times}in {setting}" if setting else ""
    return _Card(finding.severity, title, finding.message, lines, seen, str(finding.fix))


def _groups(outcome: Outcome) -> dict[str, list[_Card]]:
    return {"Findings": [*map(_card, outcome.findings)], "Advice": [*map(_card, outcome.advice)]}


def as_text(outcome: Outcome) -> str:
    lines = []
    for card in map(_card, (*outcome.findings, *outcome.advice)):
        lines.append(f"{card.severity}: {card.title}: {card.message}")
        lines += (f"  {position}: {text}" for position, text in card.lines)
        lines += filter(str.strip, [f"  {card.seen}", f"  fix: {card.fix}"])
        lines.append("")
    lines += (f"note: {note}" for note in outcome.notes)
    return "\n".join(map(one_line, [*lines, headline(outcome)]))


class Report(NamedTuple):
    markdown: str
    html: str


def render(outcome: Outcome) -> Report:
    """The report as a section of a larger document."""
    timeline = estimate(outcome.tables, outcome.shown)
    graph = dependency_graph(outcome.tables, outcome.shown)
    html = pages.render(
        f"{__package__}/section.html",
        headline=headline(outcome),
        notes=[CAVEAT, *outcome.notes],
        groups=_groups(outcome),
        summary=_summary(outcome, timeline) if timeline.lanes else "",
        lanes=lanes_of(outcome.tables, outcome.shown, timeline),
        usage=_usage(timeline),
        graph=laid_out(graph),
        left_out=graph.left_out,
    )
    return Report("\n".join(_markdown(outcome, timeline, graph)) + "\n", html)


def as_page(outcome: Outcome) -> str:
    """The report as an HTML file that stands alone."""
    section = render(outcome).html
    return pages.render(f"{__package__}/page.html", title=headline(outcome), section=section)


def _summary(outcome: Outcome, timeline: Timeline) -> str:
    run = outcome.shown.run
    phases = ", ".join(
        f"{name} {(end - begin) / timeline.total:.0%}" for name, begin, end in timeline.phases()
    )
    alone = run.cores[0].execution.core if len(run.cores) == 1 else None
    setting = _setting(run.launch.entry, alone, run.launch.inputs)
    if alone is None:
        setting += f", a {run.launch.kind} launch of {counted(run.launch.blocks, 'block')}"
    stuck = " It stops at a deadlock." if outcome.shown.replayed.stuck else ""
    return f"{setting}: about {timeline.total:,} cycles; {phases}.{stuck} {_ESTIMATE}"


def _usage(timeline: Timeline) -> tuple[list[str], list[list[str]], range]:
    """The head, rows and numeric columns of the table of how busy each pipe is."""
    total = timeline.total
    rows = [
        [pipe, f"{ops:,}", f"{busy / total:.0%}", f"{bubbles:,}", f"{idle / total:.0%}"]
        for _, pipe, ops, busy, bubbles, idle in timeline.lanes
    ]
    return ["pipe", "ops", "busy", "bubbles", "idle in bubbles"], rows, range(1, 5)


def _markdown(outcome: Outcome, timeline: Timeline, graph: Graph) -> Iterator[str]:
    yield f"## Pipeline sync\n\n**{escaped(headline(outcome))}**\n\n{CAVEAT}"
    yield from (f"\nNote: {escaped(note)}" for note in outcome.notes)
    for heading, cards in _groups(outcome).items():
        yield from [f"\n### {heading}\n"] if cards else []
        for card in cards:
            yield f"- **{escaped(card.title)}**: {escaped(card.message)}"
            details = [*(f"at {position}: {text}" for position, text in card.lines), card.seen]
            yield from (f"  - {escaped(text)}" for text in (*details, f"fix: {card.fix}") if text)
    if not timeline.lanes:
        return
    yield f"\n### Timeline (an estimate)\n\nFor {escaped(_summary(outcome, timeline))}\n"
    yield table(*_usage(timeline))
    names = [escaped(f"{node.op} on {node.pipe}, {node}") for node in graph.nodes]
    rows = [
        (names[edge.source], names[edge.target], edge.kind, "**no**" if edge.races else "yes")
        for edge in sorted(graph.edges, key=lambda edge: not edge.races)[:100]
    ]
    yield f"\n### Dependency graph\n\n{table(('from', 'to', 'kind', 'ordered'), rows)}"
