"""The workload of the pto-sync template: record a kernel into a folder."""

from pathlib import Path
from typing import Any

import click

from tracefleet_shared.console import CONTEXT, run, say
from tracefleet_shared.text import counted
from tracefleet_worker.pto.options import kernel_options, request_of
from tracefleet_worker.pto.record import record


@click.command(context_settings=CONTEXT)
@kernel_options
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path))
def command(out: Path, **options: Any) -> None:
    """Record KERNEL as a trace in the folder OUT."""
    trace = record(request_of(**options))
    trace.write(out)
    executions = counted(len(trace.manifest.executions), "execution")
    say(f"recorded {counted(len(trace.sites), 'operation')} in {executions}")


if __name__ == "__main__":
    run(command)
