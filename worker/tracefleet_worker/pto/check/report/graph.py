"""Finds which ops of a kernel depend on which, and lays them out in a column for each pipe."""

from typing import NamedTuple

import numpy as np

from tracefleet_shared.render.charts import Arrow, Box
from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import Location, locate_site
from tracefleet_worker.pto.check.findings.races import kind_of
from tracefleet_worker.pto.check.report.lanes import STYLES
from tracefleet_worker.pto.check.tables import READ, Tables
from tracefleet_worker.pto.machine import PIPES

MAX_NODES = 40
# In pixels.
_COLUMN, _ROW, _BOX, _HEAD = 214, 40, 140, 34


class Edge(NamedTuple):
    source: int
    target: int
    kind: str
    races: bool


class Graph(NamedTuple):
    """The source's ops in the order of their first run, and the dependences between them."""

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
    races = {(race.first.operand, race.second.operand) for race in analysis.races.values()}
    for pair in (*analysis.edges, *sorted(races)):
        if all(key(operand) in numbers for operand in pair):
            source, target = (numbers[key(operand)] for operand in pair)
            kind = kind_of(*(tables.operand_mode[operand] != READ for operand in pair))
            edge = Edge(source, target, kind, pair in races)
            rival = edges.get((source, target), edge)
            edges[source, target] = min(edge, rival, key=lambda e: (not e.races, e.kind))
    nodes = [locate_site(tables.manifest, places[place]) for place in numbers]
    # A write after a write follows from the reads in between, unless it races.
    telling = [edge for edge in edges.values() if edge.races or edge.kind != "waw"]
    return Graph(nodes, sorted(telling), len(places) - len(nodes))


def laid_out(graph: Graph) -> dict[str, object]:
    """The arguments of the `graph` macro."""
    pipes = [pipe for pipe in PIPES if any(node.pipe == pipe for node in graph.nodes)]
    columns = {pipe: 20 + _COLUMN * (number + 0.5) for number, pipe in enumerate(pipes)}
    boxes = []
    for row, node in enumerate(graph.nodes):
        pipe, title, label = (
            node.pipe or "S",
            f"{node}: {node.text}",
            f"{node.op[:14]} :{node.line}",
        )
        boxes.append(Box(columns[pipe], _HEAD + _ROW * row + 14, STYLES[pipe], title, label))
    return {
        "width": _COLUMN * len(pipes) + 40,
        "height": _HEAD + _ROW * len(boxes) + 6,
        "box": _BOX,
        "columns": columns,
        "boxes": boxes,
        "arrows": [_arrow(edge, boxes) for edge in sorted(graph.edges, key=lambda e: e.races)],
    }


def _arrow(edge: Edge, boxes: list[Box]) -> Arrow:
    """Route an edge. One within a trip attaches low on a box, and one to a later trip high."""
    (x1, y1), (x2, y2) = boxes[edge.source][:2], boxes[edge.target][:2]
    forward = edge.target > edge.source
    out = (1 if forward else -1) if x1 == x2 else (1 if x2 > x1 else -1)
    into = out if x1 == x2 else -out
    x1, y1 = x1 + out * _BOX / 2, y1 + (6 if edge.target >= edge.source else -6)
    x2, y2 = x2 + into * _BOX / 2, y2 + (6 if forward and out != into else -6)
    bend = min(44, 22 + abs(y2 - y1) // 12) if out == into else max(26, abs(x2 - x1) / 2)
    return Arrow(
        [(x1, y1), (x1 + out * bend, y1), (x2 + into * bend, y2), (x2, y2)],
        ("bad" if edge.races else "quiet") + ("" if edge.kind == "raw" else " dashed"),
        edge.kind.upper() + (", unordered" if edge.races else ""),
    )
