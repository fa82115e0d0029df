"""pto-sync: check a PTO kernel's pipeline sync, or insert it, with no device."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from tracefleet_shared.console import CONTEXT, json_option, note, run, say, say_json
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.options import kernel_options, request_of

if TYPE_CHECKING:
    from tracefleet_worker.pto.check.outcome import Outcome

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group(context_settings=CONTEXT)
@click.version_option(package_name="tracefleet")
def command() -> None:
    """Find races and hangs between the pipes and cores of a PTO kernel, with no device."""


@command.command("check")
@kernel_options
@click.option("--report", type=_FILE, metavar="FILE.html", help="Write a page with drawings.")
@json_option
def check_command(report: Path | None, as_json: bool, **options: Any) -> int:
    """Check KERNEL, a C++ or .pto file. Exit 0 only when it is clean.

    Integer arguments of a .pto kernel that --arg does not set are swept over 0, 1, 2, 3 and 5.
    A C++ kernel is compiled with g++ and run on this machine.
    """
    from tracefleet_worker.pto.check import check
    from tracefleet_worker.pto.check.report import as_page
    from tracefleet_worker.pto.record import record

    request = request_of(**options)
    if report and report.resolve() == request.kernel.resolve():
        raise InputError(f"--report {report}: that is the kernel itself")
    outcome = check(record(request))
    if report:
        report.write_text(as_page(outcome), encoding="utf-8")
    return _conclude(outcome, as_json)


@command.command("insert")
@kernel_options
@click.option("-o", "--out", required=True, type=_FILE, metavar="OUT", help="The file to write.")
@click.option(
    "--style",
    type=click.Choice(["events", "bufid"]),
    default="events",
    show_default=True,
    help="Flags and barriers, or A5's get_buf and rls_buf.",
)
@json_option
def insert_command(
    out: Path, style: Literal["events", "bufid"], as_json: bool, **options: Any
) -> int:
    """Add sync to KERNEL, a .pto file, and check the result. Exit 0 only when that is clean."""
    from tracefleet_worker.pto.insert import insert

    inserted = insert(request_of(**options), style, out.name)
    out.write_text(inserted.text, encoding="utf-8")
    note(f"wrote {out} with {inserted.added} more statements")
    return _conclude(inserted.outcome, as_json, out=str(out), added=inserted.added)


def _conclude(outcome: "Outcome", as_json: bool, **more: object) -> int:
    from tracefleet_worker.pto.check.report import as_text

    manifest = outcome.tables.manifest
    if as_json:
        say_json(
            {
                "schema_version": 1,
                "kernel": manifest.kernel,
                "arch": manifest.arch,
                "result": outcome.result,
                "findings": [finding.model_dump(mode="json") for finding in outcome.findings],
                "advice": [finding.model_dump(mode="json") for finding in outcome.advice],
                "notes": outcome.notes,
                "entries": list(dict.fromkeys(each.entry for each in manifest.executions)),
                "executions": len(manifest.executions),
                "operations": outcome.operations,
                **more,
            }
        )
    else:
        say(as_text(outcome))
    return int(outcome.result != "clean")


def main() -> None:
    run(command)
