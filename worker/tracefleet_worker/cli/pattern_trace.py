"""`pattern-trace`: qualifies a run, shows its profile, or decodes one loose file."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NoReturn

import click

from tracefleet_shared import __version__, console
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.text import counted, one_line

_DEFAULT = "qualify"


class _RunByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names, "--version"):
            args = [_DEFAULT, *args]
        return super().parse_args(ctx, args)


@click.group(
    cls=_RunByDefault,
    context_settings=console.CONTEXT,
    subcommand_metavar="RUN | profile RUN | inspect FILE",
)
@click.version_option(__version__)
def pattern_trace() -> None:
    """Qualify the run in the directory RUN, show its profile, or decode one loose file.

    `pattern-trace RUN` is short for `pattern-trace qualify RUN`.
    """


@pattern_trace.command(_DEFAULT)
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--seal", metavar="DIGEST", help="The digest that SHA256SUMS must have.")
@click.option(
    "--template",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Judge it by this file's outputs, metrics and expectations, in place of its own.",
)
@console.json_option
def qualify_run(run: Path, seal: str | None, template: Path | None, as_json: bool) -> int:
    """Check a run, print its verdict, and write its analysis/ folder.

    Exits 0 if the verdict is good, 1 if it is not, and 2 if RUN is no run.
    """
    from tracefleet_shared.spec.definitions import Definitions
    from tracefleet_worker.cli.verdict_text import print_verdict
    from tracefleet_worker.parser.files import check_is_run
    from tracefleet_worker.parser.qualify import qualify, write_analysis

    check_is_run(run)
    definitions = Definitions.load(template) if template else None
    qualification = qualify(run, seal=_digest(seal), definitions=definitions)
    if as_json:
        console.say_json(qualification.verdict.model_dump(mode="json"))
    else:
        print_verdict(qualification.verdict)
    if not write_analysis(run, qualification):
        console.note(f"{run}: analysis/ cannot be written, so there is no report")
    elif not as_json:
        console.note(f"Report:    {run / 'analysis' / 'report.html'}")
    return 0 if qualification.verdict.good else 1


def _digest(given: str | None) -> str | None:
    if given is None:
        return None
    digits = given.strip().lower().removeprefix("sha256:")
    if len(digits) != 64 or digits.strip("0123456789abcdef"):
        raise InputError(f"--seal {given}: write it as sha256: and 64 hexadecimal digits")
    return f"sha256:{digits}"


@pattern_trace.command("profile")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["table", "json", "folded", "pprof", "speedscope", "html"]),
    help="The default is table.",
)
@click.option("--stage", metavar="NAME", help="Of this trace stage alone.")
@click.option("--event", metavar="NAME", help="Of this event, if several were sampled.")
@console.json_option
def profile_run(
    run: Path, format: str | None, stage: str | None, event: str | None, as_json: bool
) -> int:
    """Show in which functions a run's samples fell.

    Exits 0 if the run is usable and has a profile, 1 if not, and 2 if RUN is no run.
    """
    from tracefleet_shared.evidence.profile import why_no_profile
    from tracefleet_worker.cli.profile_text import print_profile
    from tracefleet_worker.parser.files import check_is_run
    from tracefleet_worker.parser.profile.request import ProfileRequest
    from tracefleet_worker.parser.qualify import assess

    if as_json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} ask for different things; give one")
    check_is_run(run)
    verdict, evidence = assess(run, profile=ProfileRequest(stage, event))
    if not (evidence and evidence.profile):
        raise TracefleetError(why_no_profile(verdict))
    print_profile(evidence.profile, verdict, "json" if as_json else format or "table")
    return 0 if verdict.usable else 1


@pattern_trace.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--decoder",
    metavar="NAME",
    help="perf-data, perf-stat, packets, stream, a benchmark's format or a plug-in; "
    "by default the content decides.",
)
@click.option(
    "--better",
    type=click.Choice(["higher", "lower"]),
    help="The direction of a benchmark's figures, where its format has none.",
)
@console.json_option
def inspect_file(
    file: Path, decoder: str | None, better: Literal["higher", "lower"] | None, as_json: bool
) -> int:
    """Decode a benchmark's output, perf.data, perf stat output or a packet file.

    Exits 0 if the file is whole, 1 if it is cut short or damaged or the benchmark reported an
    error, and 2 if it cannot be decoded.
    """
    from tracefleet_worker.parser.inspection import inspect

    description = inspect(file, decoder, better)
    if as_json:
        console.say_json(description)
    else:
        console.say("\n".join(map(one_line, _lines(description))))
    has_error = "metrics" in description and (description["problem"] or description["findings"])
    return 0 if description.get("complete", True) and not has_error else 1


def _lines(description: dict[str, Any]) -> Iterator[str]:
    from tracefleet_worker.parser.wording import SIMULATED, number

    if description.get("simulated"):
        yield SIMULATED
    for key in ("format", "samples", "lost", "complete", "problem", "seconds"):
        if (value := description.get(key)) is not None:
            shown = ("yes" if value else "no") if isinstance(value, bool) else value
            yield f"{key.title() + ':':<10}{shown if isinstance(shown, str) else number(shown)}"
    for channel in description.get("channels", ()):
        rate = f"{number(channel['rate'])} {channel['unit']}/s"
        yield f"  {channel['name']}: {counted(channel['samples'], 'sample')}, {rate}"
    for name, event in description.get("events", {}).items():
        total = "not counted" if event["total"] is None else f"{event['total']:,} {event['unit']}"
        shared = event["running_percent"]
        notes = f" (multiplexed, {shared:g} %)" * (shared < 100)
        notes += " (a dead counter: it reads all ones)" * bool(event["stuck"])
        yield f"  {name}: {total.rstrip()}{notes}"
    for index, run in enumerate(description.get("runs", ()), 1):
        rates = (f"{kernel} {number(rate)} MB/s" for kernel, rate in run["rates"].items())
        yield f"  run {index}: {', '.join([*rates, 'validation ' + run['validation']])}"
    yield from (f"Error:    {finding['message']}" for finding in description.get("findings", ()))
    yield from (f"Warning:  {warning}" for warning in description.get("warnings", ()))
    for name, metric in description.get("metrics", {}).items():
        value = f"{number(metric['value'])} {metric['unit']}".rstrip()
        yield f"  {name}: {value}" + (f" ({metric['better']} is better)" * bool(metric["better"]))


def main() -> NoReturn:
    # The parser uses no BLAS, whose threads would start with NumPy and spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    console.run(pattern_trace)
