"""`tracefleet init`, `schema` and `completion`."""

from pathlib import Path

import click

from tracefleet_shared import console
from tracefleet_shared.errors import InputError

_STARTERS = Path(__file__).with_name("starters")
_PROGRAMS = (
    *("tracefleet", "tracefleet-worker", "experiment", "trace-status", "trace-run"),
    *("pattern-trace", "pto-sync"),
)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a commented template, batch and host file to start from."""
    starters = sorted(_STARTERS.glob("*.toml"))
    if taken := [str(folder / file.name) for file in starters if (folder / file.name).exists()]:
        raise InputError(
            f"nothing was written, so as to keep {', '.join(taken)}; name a new folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file in starters:
        (folder / file.name).write_bytes(file.read_bytes())
        console.say(str(folder / file.name))
    console.note(f"Next: `experiment run {folder / 'template.toml'}`.")


@click.command()
@click.argument("kind", type=click.Choice(["template", "batch", "host", "verdict", "run"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of a kind of file, for editors and other tools."""
    from tracefleet.cli.schemas import json_schema

    console.say_json(json_schema(kind))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print shell completion for all commands: eval "$(tracefleet completion bash)"."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    for program in _PROGRAMS:
        variable = f"_{program.replace('-', '_').upper()}_COMPLETE"
        console.say(completer(click.Command(program), {}, program, variable).source())


COMMANDS = [init, schema, completion]
