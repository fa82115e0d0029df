"""Plain tables. A cell is never cut or wrapped, and users' text in one stays text."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tracefleet_shared.text import one_line


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[int] = (),
    colours: Mapping[str, str] | None = None,
) -> None:
    """`right` lists the columns to align right; `colours` maps a cell's whole text to a colour."""
    columns = (
        Column(Text(one_line(title)), justify="right" if place in right else "left", no_wrap=True)
        for place, title in enumerate(header)
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        texts = (one_line("-" if cell is None else str(cell)) for cell in row)
        table.add_row(*(Text(text, (colours or {}).get(text, "")) for text in texts))
    # Wide enough for any table; the terminal wraps what it must.
    console = Console(width=1 << 24)
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().rstrip("\n").split("\n")))
