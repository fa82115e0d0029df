"""`experiment`: one run on this host."""

import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracefleet_shared import console
from tracefleet_shared.errors import BusyError, InputError
from tracefleet_worker.cli.host_options import host_config_from, host_option, wait_option

if TYPE_CHECKING:
    from tracefleet_shared.spec.plan import Plan
    from tracefleet_worker.host.engine.host import Host
    from tracefleet_worker.host.engine.request import Request

# How long a signal lets the judging of a sealed run go on.
_JUDGING_GRACE = 5.0


@click.group(context_settings=console.CONTEXT)
@click.version_option(package_name="tracefleet")
def experiment() -> None:
    """Run an experiment on this host, or check a run."""


@experiment.command()
@click.argument("template")
@console.set_option
@click.option("--dry-run", is_flag=True, help="Print the plan and its digest; do nothing.")
@click.option("--expect-digest", metavar="DIGEST", help="Refuse to run any other plan.")
@wait_option
@host_option
@console.json_option
def run(
    template: str,
    assignments: tuple[str, ...],
    dry_run: bool,
    expect_digest: str | None,
    wait: bool,
    host_config: Path | None,
    as_json: bool,
) -> int:
    """Run TEMPLATE (a .toml file or a built-in) once, then print its verdict."""
    from tracefleet_shared import ids
    from tracefleet_shared.settings import Settings
    from tracefleet_shared.spec import inputs
    from tracefleet_shared.spec.params import typed
    from tracefleet_shared.spec.template_file import TemplateFile, find_template
    from tracefleet_worker.host.engine.recovery.guardian import guard
    from tracefleet_worker.host.engine.request import Request

    config = host_config_from(host_config)
    file = TemplateFile(find_template(template, Path()))
    plan = file.plan(typed(console.pairs(assignments, "--set")))
    if expect_digest is not None and plan.digest not in (expect_digest, f"sha256:{expect_digest}"):
        raise InputError(
            f"the plan's digest is {plan.digest}, not {expect_digest}: the template, a parameter "
            "or a file has changed; look at it again with --dry-run"
        )
    if dry_run:
        _print_plan(plan, as_json)
        return 0
    request = Request(
        plan=plan,
        run=ids.new_run(ids.new_batch(), 1),
        operator=Settings.find().operator,
        fetch=lambda wanted: inputs.archive(file.paths[wanted.digest]),
        on_progress=_progress,
    )
    return guard(config, lambda host: _run_and_judge(host, request, wait, as_json))


def _progress(text: str) -> None:
    # The terminal may have hung up, and the run must still clean up.
    with suppress(OSError):
        if sys.stderr.isatty():
            console.note(f"... {text}")


def _print_plan(plan: "Plan", as_json: bool) -> None:
    if as_json:
        console.say_json({"digest": plan.digest} | plan.model_dump(mode="json"))
    else:
        console.say(plan.model_dump_json(indent=2, exclude_defaults=True))
        console.say(f"Digest: {plan.digest}")


def _run_and_judge(host: "Host", request: "Request", wait: bool, as_json: bool) -> int:
    from tracefleet_shared.evidence.record import Cause
    from tracefleet_worker.host.engine.failure import RunEnded
    from tracefleet_worker.host.interactive import run_experiment

    made = run_experiment(host, request, wait)
    _leave_when_stopped(host, made.path)
    with ExitStack() as quiet:
        with suppress(RunEnded):
            quiet.enter_context(host.state.window.closed(host.loop.lock))
        if key := host.config.signing_key:
            _sign(key, made.path, made.seal)
        status = _judge(made.path, as_json, seal=made.seal, write=True)
    return BusyError.exit_status if made.record.outcome.cause == Cause.TOOL_BUSY else status


def _sign(key: Path, run: Path, seal: str) -> None:
    from tracefleet_shared.durable import write_file
    from tracefleet_shared.signing import seals
    from tracefleet_shared.signing.keys import SigningKey

    try:
        if signature := seals.sign(SigningKey(key), run, seal):
            write_file(seals.path_beside(run), [signature.encode()])
    except (InputError, OSError) as error:
        # Only the worker's user can read the key, and others may work by hand too.
        console.note(f"warning: the run is not signed: {error}")


def _leave_when_stopped(host: "Host", run: Path) -> None:
    """Exit soon after a stop signal. The host is restored, and judging can be done again."""
    stopped = threading.Event()
    host.signals.on_stop = stopped.set

    def leave() -> None:
        if not host.signals.received:
            stopped.wait()
        time.sleep(_JUDGING_GRACE)
        with suppress(OSError):
            console.note(f"stopped; the run is sealed, and `experiment show {run}` judges it")
        os._exit(1)

    threading.Thread(target=leave, daemon=True).start()


def _judge(path: Path, as_json: bool, *, seal: str | None = None, write: bool = False) -> int:
    from tracefleet_worker.cli.verdict_text import print_verdict
    from tracefleet_worker.parser.qualify import qualify, write_analysis

    qualification = qualify(path, seal=seal)
    verdict = qualification.verdict
    if write and not write_analysis(path, qualification):
        console.note("warning: the report could not be written")
    if as_json:
        console.say_json(verdict.model_dump(mode="json") | {"path": str(path.absolute())})
    else:
        print_verdict(verdict)
        console.say(f"Path:      {path}")
    return 0 if verdict.good else 1


@experiment.command()
@click.argument("run", type=click.Path(path_type=Path))
@console.json_option
def show(run: Path, as_json: bool) -> int:
    """Check the run in the directory RUN afresh, and print its verdict. Writes nothing."""
    from tracefleet_shared.evidence.record import RECORD
    from tracefleet_shared.evidence.seal import SEAL

    if not any((run / name).exists() for name in (RECORD, SEAL)):
        raise InputError(f"{run} is not a run's directory: it has no {RECORD} or {SEAL}")
    return _judge(run, as_json)


@experiment.command()
@click.argument("name", required=False)
@console.json_option
def templates(name: str | None, as_json: bool) -> None:
    """List the built-in templates, or print the one called NAME as a start for your own."""
    from tracefleet_shared.spec.syntax.fields import as_text
    from tracefleet_shared.spec.template_file import TemplateFile, builtin_names, find_template

    files = [TemplateFile(find_template(n, Path())) for n in ([name] if name else builtin_names())]
    if as_json:
        keys = {"name", "description", "params"}
        console.say_json([file.head.model_dump(include=keys, exclude_none=True) for file in files])
    elif name:
        from tracefleet_shared.spec.syntax.reading import FILE_LIMIT
        from tracefleet_shared.text import read_text

        console.say(read_text(files[0].path, FILE_LIMIT).rstrip())
    else:
        for head in (file.head for file in files):
            params = (
                key if param.default is None else f"{key}={as_text(param.default)}"
                for key, param in head.params.items()
            )
            console.say(f"{head.name}\n    {head.description}\n    {' '.join(params)}")


@experiment.command()
@click.option("--force", is_flag=True, help="Accept the host as it is if restoring fails again.")
@host_option
def recover(force: bool, host_config: Path | None) -> int:
    """Restore what an earlier run left behind, and lift the quarantine."""
    from tracefleet_shared.settings import Settings
    from tracefleet_worker.host.engine.recovery.guardian import guard
    from tracefleet_worker.host.interactive import lift_quarantine

    def body(host: "Host") -> None:
        done = lift_quarantine(host, Settings.find().operator, force)
        console.note("The host takes runs again." if done else "There was nothing to recover.")

    return guard(host_config_from(host_config), body)


def main() -> None:
    console.run(experiment)
