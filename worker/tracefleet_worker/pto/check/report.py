"""An outcome for people: as plain text, as Markdown and as HTML."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracefleet_shared.text import counted, one_line
from tracefleet_worker.pto.check import drawings
from tracefleet_worker.pto.check.drawings import FAULT_COLOUR, escape
from tracefleet_worker.pto.check.findings import Location, SyncFinding
from tracefleet_worker.pto.check.outcome import Outcome
from tracefleet_worker.pto.check.timeline import Timeline, estimate

CAVEAT = (
    "This judges pipeline sync on the inputs that were tried, and says nothing about numerical "
    "results. The model of the pipes has not been confirmed on a device."
)
_ESTIMATE = "Costs are round guesses from each op's bytes. Read the shape, not the numbers."
_TONES = {"fault": FAULT_COLOUR, "incomplete": "#d18b21", "advice": "#3b82d6"}
_LANE_HEADS = ("pipe", "ops", "busy", "bubbles", "idle in bubbles")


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


def _seen(finding: SyncFinding) -> str:
    setting = _setting(finding.entry, finding.core, finding.inputs)
    times = f"{finding.count:,} times, first " if finding.count > 1 else ""
    return f"seen {times}in {setting}" if setting else ""


def _title(finding: SyncFinding) -> str:
    return finding.kind + (f" ({finding.cause.replace('_', ' ')})" if finding.cause else "")


def _position(location: Location) -> str:
    return str(location) + "".join(f", from {caller}" for caller in location.callers)


def as_text(outcome: Outcome) -> str:
    lines = []
    for finding in (*outcome.findings, *outcome.advice):
        lines.append(f"{finding.severity}: {_title(finding)}: {finding.message}")
        lines += (f"  {_position(each)}: {each.text}" for each in finding.locations)
        lines += filter(str.strip, [f"  {_seen(finding)}", f"  fix: {finding.fix}"])
        lines.append("")
    lines += (f"note: {note}" for note in outcome.notes)
    return "\n".join(map(one_line, [*lines, headline(outcome)]))


class Report(NamedTuple):
    markdown: str
    html: str


def render(outcome: Outcome) -> Report:
    timeline = estimate(outcome.tables, outcome.shown)
    graph = drawings.dependency_graph(outcome.tables, outcome.shown)
    return Report(
        "\n".join(_markdown(outcome, timeline, graph)) + "\n",
        "\n".join(_html(outcome, timeline, graph)) + "\n",
    )


def _shown(outcome: Outcome, timeline: Timeline) -> str:
    execution = outcome.shown.stream.execution
    phases = ", ".join(
        f"{name} {(end - begin) / timeline.total:.0%}" for name, begin, end in timeline.phases()
    )
    setting = _setting(execution.entry, execution.core, execution.inputs)
    stuck = " It stops at a deadlock." if outcome.shown.replayed.stuck else ""
    return f"{setting}: about {timeline.total:,} cycles; {phases}.{stuck} {_ESTIMATE}"


def _lane_rows(timeline: Timeline) -> Iterator[tuple[str, ...]]:
    for pipe, ops, busy, bubbles, idle in timeline.lanes:
        shares = f"{busy / timeline.total:.0%}", f"{idle / timeline.total:.0%}"
        yield pipe, f"{ops:,}", shares[0], f"{bubbles:,}", shares[1]


def _md(text: object) -> str:
    """Nothing from a kernel may become markup, a link or a table's border."""
    inert = re.sub(
        r"[\\`*\[\]|#!~$@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)",
        r"\\\g<0>",
        one_line(str(text)),
    )
    return inert.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown(outcome: Outcome, timeline: Timeline, graph: drawings.Graph) -> Iterator[str]:
    yield from ("## Pipeline sync", "", f"**{_md(headline(outcome))}**", "", CAVEAT)
    for note in outcome.notes:
        yield from ("", f"Note: {_md(note)}")
    for heading, findings in (("Findings", outcome.findings), ("Advice", outcome.advice)):
        yield from ("", f"### {heading}", "") if findings else ()
        for finding in findings:
            yield f"- **{_md(_title(finding))}**: {_md(finding.message)}"
            yield from (f"  - at {_md(_position(at))}: {_md(at.text)}" for at in finding.locations)
            yield from [f"  - {_md(_seen(finding))}"] if _seen(finding) else []
            yield f"  - fix: {_md(finding.fix)}"
    if not timeline.lanes:
        return
    yield from ("", "### Timeline (an estimate)", "", f"For {_md(_shown(outcome, timeline))}", "")
    for row in (_LANE_HEADS, ("---", *["---:"] * 4), *_lane_rows(timeline)):
        yield f"| {' | '.join(row)} |"
    yield from (
        "",
        "### Dependency graph",
        "",
        "| from | to | kind | ordered |",
        "|---|---|---|---|",
    )
    names = [_md(f"{node.op} on {node.pipe}, {node}") for node in graph.nodes]
    for edge in sorted(graph.edges, key=lambda edge: not edge.races)[:100]:
        ordered = "**no**" if edge.races else "yes"
        yield f"| {names[edge.source]} | {names[edge.target]} | {edge.kind} | {ordered} |"


def _html(outcome: Outcome, timeline: Timeline, graph: drawings.Graph) -> Iterator[str]:
    yield f"<section><h2>Pipeline sync</h2><p><strong>{escape(headline(outcome))}</strong></p>"
    yield from (f'<p style="opacity:.75">{escape(note)}</p>' for note in (CAVEAT, *outcome.notes))
    for heading, findings in (("Findings", outcome.findings), ("Advice", outcome.advice)):
        yield from [f"<h3>{heading}</h3>", *map(_card, findings)] if findings else []
    if timeline.lanes:
        yield f"<h3>Timeline (an estimate)</h3><p>For {escape(_shown(outcome, timeline))}</p>"
        yield drawings.draw_timeline(outcome.tables, outcome.shown, timeline)
        yield _caption("A thin line is a bubble: the pipe waits. A red outline marks a racing op.")
        yield "<table>"
        for tag, row in (("th", _LANE_HEADS), *(("td", row) for row in _lane_rows(timeline))):
            cell = f'<{tag} style="text-align:right;padding:.15em .8em">'
            yield f"<tr>{''.join(f'{cell}{text}</{tag}>' for text in row)}</tr>"
        yield "</table><h3>Dependency graph</h3>"
        yield drawings.draw_graph(graph)
        more = f" Left out: {counted(graph.left_out, 'op')}." if graph.left_out else ""
        yield _caption(
            "Each box is an op and its line. A solid arrow carries data, a dashed one guards the "
            f"reuse of bytes, and one that points up reaches a later trip. Red is unordered.{more}"
        )
    yield "</section>"


def _caption(text: str) -> str:
    return f'<p style="opacity:.75;font-size:.9em">{text}</p>'


def _card(finding: SyncFinding) -> str:
    lines = "".join(
        f'<div style="margin:.2em 0"><span style="opacity:.75">{escape(_position(at))}</span> '
        f"<code>{escape(at.text)}</code></div>"
        for at in finding.locations
    )
    return (
        f'<div style="border-left:4px solid {_TONES[finding.severity]};padding:.1em .9em;'
        f'margin:1em 0;overflow-wrap:anywhere"><div><strong>{escape(_title(finding))}</strong> '
        f"{escape(finding.message)}</div>"
        f'<div style="font-size:.9em;margin:.4em 0">{lines}'
        f'<div style="opacity:.75">{escape(_seen(finding))}</div></div>'
        f"<div><strong>Fix:</strong> {escape(finding.fix)}</div></div>"
    )


def as_page(outcome: Outcome) -> str:
    """The HTML as a file that stands alone."""
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>{escape(headline(outcome))}</title>"
        "<style>:root{color-scheme:light dark}"
        "body{font:15px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
        f"</style>\n{render(outcome).html}</html>\n"
    )
