"""The timeline and the dependency graph as inline SVG that suits a light or a dark page."""

import html
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracefleet_shared.text import one_line
from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import Location, locate_site
from tracefleet_worker.pto.check.races import kind_of
from tracefleet_worker.pto.check.tables import READ, Tables
from tracefleet_worker.pto.check.timeline import Timeline
from tracefleet_worker.pto.machine import PIPES, Pipe

_COLOURS: dict[Pipe, str] = {
    "S": "#8a8f98",
    "MTE2": "#3b82d6",
    "MTE1": "#22a3b3",
    "M": "#9268d4",
    "FIX": "#c9699f",
    "V": "#3da35d",
    "MTE3": "#d18b21",
}
FAULT_COLOUR = "#e5484d"
_WIDTH, _LEFT, _LANE, _TOP = 900, 52, 28, 24
_MAX_BARS = 160
MAX_NODES = 40


def escape(text: object) -> str:
    return html.escape(one_line(str(text)))


def _svg(width: int, height: int, label: str, parts: list[str]) -> str:
    return (
        f'<svg role="img" aria-label="{label}" viewBox="0 0 {width} {height}" width="{width}" '
        'style="max-width:100%;height:auto;display:block" font-family="system-ui,sans-serif" '
        f'font-size="12" fill="currentColor">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _rect(x: float, y: float, width: float, height: float, style: str, title: str = "") -> str:
    tip = f"<title>{escape(title)}</title>" if title else ""
    box = f'x="{x:.1f}" y="{y:.1f}" width="{max(width, 0.6):.1f}" height="{height}"'
    return f"<rect {box} {style}>{tip}</rect>"


class _Panel(NamedTuple):
    """A stretch of time and where it is drawn."""

    begin: int
    end: int
    x: float
    width: float

    def span(self, begin: int, end: int) -> tuple[float, float]:
        scale = self.width / max(1, self.end - self.begin)
        begin, end = max(begin, self.begin), min(end, self.end)
        return self.x + (begin - self.begin) * scale, (end - begin) * scale


def _panels(timeline: Timeline) -> list[_Panel]:
    """A long run shows its start and its end, at one scale."""
    width = _WIDTH - _LEFT - 2
    if len(timeline.ends) <= _MAX_BARS:
        return [_Panel(0, timeline.total, _LEFT, width)]
    ends, half = np.sort(timeline.ends), (width - 28) / 2
    length = int(min(ends[_MAX_BARS // 4], timeline.total - ends[-_MAX_BARS // 4]))
    length = min(max(length, 1), timeline.total // 2)
    tail = _Panel(timeline.total - length, timeline.total, _LEFT + half + 28, half)
    return [_Panel(0, length, _LEFT, half), tail]


def draw_timeline(tables: Tables, analysis: Analysis, timeline: Timeline) -> str:
    bottom = _TOP + _LANE * len(timeline.lanes)
    racing = {int(tables.operand_site[operand]) for pair in analysis.races for operand in pair}
    panels, parts = _panels(timeline), []
    for panel in panels:
        for name, begin, end in timeline.phases():
            x, width = panel.span(begin, end)
            if width > 0:
                shade = 0.03 if name == "steady state" else 0.1
                parts.append(_rect(x, 0, width, bottom, f'opacity="{shade}"', name))
            if width > 6 * len(name):
                parts.append(_text(x + width / 2, 15, name, "middle"))
        parts.append(_text(panel.x, bottom + 15, f"{panel.begin:,}"))
        parts.append(_text(panel.x + panel.width, bottom + 15, f"{panel.end:,} cycles", "end"))
    if len(panels) > 1:
        parts.append(_text(panels[1].x - 14, (_TOP + bottom) / 2, "…", "middle"))
    for row, lane in enumerate(timeline.lanes):
        y = _TOP + row * _LANE
        parts.append(_text(_LEFT - 8, y + 17, lane.pipe, "end", ' font-weight="600"'))
        for panel in panels:
            parts += _lane(tables, timeline, lane.pipe, panel, y, racing)
    return _svg(_WIDTH, bottom + 22, "Estimated timeline of the pipes", parts)


def _lane(
    tables: Tables, timeline: Timeline, pipe: Pipe, panel: _Panel, y: int, racing: set[int]
) -> Iterator[str]:
    own = np.flatnonzero(tables.pipe[timeline.sites] == PIPES.index(pipe))
    first = int(np.searchsorted(timeline.ends[own], panel.begin, side="right"))
    previous = int(timeline.ends[own[first - 1]]) if first else None
    for op in own[first : first + 2 * _MAX_BARS]:
        begin, end, site = int(timeline.starts[op]), int(timeline.ends[op]), int(timeline.sites[op])
        if previous is not None and (gap := panel.span(previous, begin))[1] > 0:
            title = f"bubble: {pipe} idles for about {begin - previous:,} cycles"
            yield _rect(gap[0], y + 12, gap[1], 3, 'opacity="0.4"', title)
        if begin >= panel.end:
            break
        x, width = panel.span(begin, end)
        where = locate_site(tables.manifest, tables.manifest.sites[site])
        outline = f' stroke="{FAULT_COLOUR}" stroke-width="2"' if site in racing else ""
        style = f'rx="2" fill="{_COLOURS[pipe]}"{outline}'
        yield _rect(x, y + 3, width - 1, 21, style, f"{where.op} at {where}")
        if width > 7.2 * len(where.op) + 6:
            yield _text(x + width / 2, y + 17.5, where.op, "middle", ' fill="#fff" font-size="11"')
        previous = end


class Edge(NamedTuple):
    source: int
    target: int
    kind: str
    races: bool


class Graph(NamedTuple):
    """Ops of the source in the order in which they first run, and what depends on what."""

    nodes: list[Location]
    edges: list[Edge]
    left_out: int


def dependency_graph(tables: Tables, analysis: Analysis) -> Graph:
    sites = tables.manifest.sites
    used, firsts = analysis.used, analysis.firsts
    ops = [sites[n] for n in used[np.argsort(firsts)].tolist() if sites[n].kind == "op"]
    places = {(site.place, site.name): site for site in ops}

    def key(operand: int) -> tuple[int, str]:
        site = sites[tables.operand_site[operand]]
        return site.place, site.name

    racing = {key(operand) for pair in analysis.races for operand in pair}
    kept = set(sorted(places, key=lambda place: place not in racing)[:MAX_NODES])
    numbers = {place: n for n, place in enumerate(each for each in places if each in kept)}
    edges: dict[tuple[int, int], Edge] = {}
    for pair in (*analysis.edges, *analysis.races):
        if all(key(operand) in numbers for operand in pair):
            source, target = (numbers[key(operand)] for operand in pair)
            kind = kind_of(*(tables.operand_mode[operand] != READ for operand in pair))
            edge = Edge(source, target, kind, pair in analysis.races)
            rival = edges.get((source, target), edge)
            edges[source, target] = min(edge, rival, key=lambda e: (not e.races, e.kind))
    nodes = [locate_site(tables.manifest, places[place]) for place in numbers]
    # A write after a write follows from the reads in between, unless it races.
    telling = [edge for edge in edges.values() if edge.races or edge.kind != "waw"]
    return Graph(nodes, sorted(telling), len(places) - len(nodes))


_COLUMN, _ROW, _BOX, _HEAD = 214, 40, 140, 34


def draw_graph(graph: Graph) -> str:
    pipes = [pipe for pipe in PIPES if any(node.pipe == pipe for node in graph.nodes)]
    width, height = _COLUMN * len(pipes) + 40, _HEAD + _ROW * len(graph.nodes) + 6
    columns = {pipe: 20 + _COLUMN * (number + 0.5) for number, pipe in enumerate(pipes)}
    parts = []
    for pipe, x in columns.items():
        parts.append(_rect(x - _BOX / 2 - 6, 0, _BOX + 12, height, 'rx="6" opacity="0.05"'))
        parts.append(_text(x, 19, pipe, "middle", ' font-weight="600"'))
    centres = [
        (columns[node.pipe or "S"], _HEAD + _ROW * row + 14.0)
        for row, node in enumerate(graph.nodes)
    ]
    parts += (_arrow(edge, centres) for edge in sorted(graph.edges, key=lambda edge: edge.races))
    for node, (x, y) in zip(graph.nodes, centres, strict=True):
        style = f'rx="5" fill="{_COLOURS[node.pipe or "S"]}"'
        parts.append(_rect(x - _BOX / 2, y - 13, _BOX, 26, style, f"{node}: {node.text}"))
        label = f"{node.op[:14]} :{node.line}"
        parts.append(_text(x, y + 4, label, "middle", ' fill="#fff" pointer-events="none"'))
    return _svg(width, height, "Dependency graph of the kernel's ops", parts)


def _arrow(edge: Edge, centres: list[tuple[float, float]]) -> str:
    """Edges within a trip attach low on a box, and edges to a later trip high."""
    (x1, y1), (x2, y2) = centres[edge.source], centres[edge.target]
    forward = edge.target > edge.source
    out = (1 if forward else -1) if x1 == x2 else (1 if x2 > x1 else -1)
    into = out if x1 == x2 else -out
    x1, y1 = x1 + out * _BOX / 2, y1 + (6 if edge.target >= edge.source else -6)
    x2, y2 = x2 + into * _BOX / 2, y2 + (6 if forward and out != into else -6)
    bend = min(44, 22 + abs(y2 - y1) / 12) if out == into else max(26, abs(x2 - x1) / 2)
    paint = f'color="{FAULT_COLOUR}"' if edge.races else 'opacity="0.55"'
    dashes = "" if edge.kind == "raw" else ' stroke-dasharray="5 3"'
    tail = x2 + into * 7
    return (
        f"<g {paint}><title>{edge.kind.upper()}{', unordered' if edge.races else ''}</title>"
        f'<path d="M{x1:.0f} {y1:.0f}C{x1 + out * bend:.0f} {y1:.0f} {x2 + into * bend:.0f} '
        f'{y2:.0f} {tail:.0f} {y2:.0f}" fill="none" stroke="currentColor" '
        f'stroke-width="{2 if edge.races else 1.3}"{dashes}/>'
        f'<path d="M{x2:.0f} {y2:.0f}L{tail:.0f} {y2 - 4:.0f}v8z" fill="currentColor"/></g>'
    )
