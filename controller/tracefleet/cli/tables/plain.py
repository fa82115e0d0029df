"""Plain tables. A cell is never cut or wrapped, and users' text in one stays text."""

from collections.abc import Iterable, Mapping, Sequence

import click
from rich.cells import cell_len

from tracefleet_shared.text import one_line


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Iterable[int] = (),
    colours: Mapping[str, str] | None = None,
) -> None:
    """`right` lists the columns to align right; `colours` maps a cell's whole text to a colour."""
    cells = [
        [one_line("-" if cell is None else str(cell)) for cell in row] for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    right, colours, lines = set(right), colours or {}, []
    for number, row in enumerate(cells):
        line = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            shown = click.style(cell, bold=True) if not number else cell
            if number and cell in colours:
                shown = click.style(cell, fg=colours[cell])
            line.append(padding + shown if column in right else shown + padding)
        lines.append("  ".join(line).rstrip())
    click.echo("\n".join(lines))
