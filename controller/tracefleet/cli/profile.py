"""`tracefleet profile`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console
from tracefleet_shared.errors import InputError
from tracefleet_shared.text import counted, one_line

if TYPE_CHECKING:
    from tracefleet.lab import Lab
    from tracefleet.results.profiles import MergedProfile

_FORMATS = ["table", "json", "folded", "pprof", "speedscope", "html"]


@click.command()
@click.argument("what", metavar="BATCH|JOB|RUN")
@click.option("--format", "form", type=click.Choice(_FORMATS), help="The default is table.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="The file to write, in place of stdout.",
)
@click.option(
    "--top", type=click.IntRange(1), default=30, show_default=True, help="Rows of the table."
)
@click.option("--host", multiple=True, metavar="NAME", help="Only this host's runs.")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="Only runs with this value.")
@click.option("--state", multiple=True, metavar="WORD", help="Such as good or faulty.")
@click.option("--warning", multiple=True, metavar="CODE", help="Only with this warning, or `any`.")
@click.option("--latest", is_flag=True, help="Leave out the jobs that a retry replaced.")
@console.json_option
@with_lab
def profile(
    lab: "Lab",
    what: str,
    form: str | None,
    output: Path,
    top: int,
    param: tuple[str, ...],
    as_json: bool,
    **filters: Any,
) -> int:
    """Tell in which functions the time went, or export a flame graph.

    Merges the usable runs' profiles, from the store alone. Exits 1 if there is none.
    """
    from tracefleet.results.selection import parameter_filter

    if as_json and form not in (None, "json"):
        raise InputError(f"--json and --format {form} ask for different things")
    form = "json" if as_json else form or "table"
    if form == "pprof" and str(output) == "-" and sys.stdout.isatty():
        raise InputError("pprof's format is binary; write it to a file, as with -o cpu.pb.gz")
    found = lab.profile(what, params=parameter_filter(param), **filters)
    if found.profile or form == "json":
        _write(output, _table(found, top) if form == "table" else found.export(form))
    for note in found.notes:
        console.note(note)
    return 0 if found.profile else 1


def _table(found: "MergedProfile", top: int) -> bytes:
    from rich.cells import cell_len

    from tracefleet_shared.profiles import caption, table_head, table_rows

    assert found.profile
    rows = [table_head(found.profile), *table_rows(found.profile, found.functions[:top])]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [one_line(f"{found.title}: {caption(found.profile)}."), ""]
    for *numbers, module, name in rows:
        padded = module + " " * (widths[-2] - cell_len(module))
        lines.append("  ".join([*map(str.rjust, numbers, widths), padded, name]))
    if (more := len(found.functions) - top) > 0:
        lines.append(f"{counted(more, 'more function')}; --top shows more, and --json all.")
    return "".join(f"{line}\n" for line in lines).encode()


def _write(output: Path, content: bytes) -> None:
    from tracefleet_shared.durable import write_file

    if str(output) == "-":
        click.echo(content, nl=False)
        return
    try:
        if output.exists() and not output.is_file():
            output.write_bytes(content)  # A pipe or a device is written to, not replaced.
        else:
            write_file(output.resolve(), [content])
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from error
    console.note(f"Wrote {output}")


COMMANDS = [profile]
