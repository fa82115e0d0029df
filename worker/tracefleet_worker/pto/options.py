"""The command-line options that say what to record. The workload and `pto-sync` share them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

from tracefleet_shared.console import pairs
from tracefleet_worker.pto.machine import ARCHS, LAUNCH_KINDS, Arch, LaunchKind
from tracefleet_worker.pto.request import TIME_LIMIT, Request

Command = Callable[..., Any]

_OPTIONS = [
    click.argument("kernel", type=click.Path(path_type=Path)),
    click.option(
        "--arch", required=True, type=click.Choice(ARCHS, case_sensitive=False), help="The chip."
    ),
    click.option(
        "--call",
        default="",
        metavar="EXPR",
        help="C++: the call to make, with PTR for each buffer. .pto: the function to run.",
    ),
    click.option(
        "--arg", "args", multiple=True, metavar="NAME=VALUE", help="Set a scalar argument."
    ),
    click.option(
        "-I", "--include", "includes", multiple=True, metavar="DIR", help="C++: a header folder."
    ),
    click.option(
        "-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="C++: a macro."
    ),
    click.option(
        "--blocks",
        default=0,
        type=click.IntRange(0, 1 << 20),
        metavar="N",
        help="Blocks in the launch. Without it, 1 and 2 are tried.",
    ),
    click.option(
        "--launch",
        default="auto",
        type=click.Choice(["auto", *LAUNCH_KINDS]),
        # The template sets it this way, because older hosts would refuse the option.
        envvar="PTO_SYNC_LAUNCH",
        show_default=True,
        help="The cores of a block: a cube core and two vector cores (mixed), or one core.",
    ),
    click.option(
        "--time-limit",
        default=TIME_LIMIT,
        type=click.IntRange(1, 86_400),
        metavar="SECONDS",
        show_default=True,
        help="How long the kernel may run.",
    ),
]


def kernel_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def request_of(
    kernel: Path,
    arch: Arch,
    call: str,
    args: tuple[str, ...],
    includes: tuple[str, ...],
    defines: tuple[str, ...],
    blocks: int,
    time_limit: int,
    launch: LaunchKind | Literal["auto"] = "auto",
) -> Request:
    """Build a request. From a template, an option may be empty or hold several assignments."""
    return Request(
        kernel=kernel,
        arch=arch,
        call=call,
        args=pairs(_assignments(args), "--arg"),
        includes=tuple(Path(folder) for folder in includes if folder),
        defines=_assignments(defines),
        blocks=blocks,
        time_limit=time_limit,
        launch=None if launch == "auto" else launch,
    )


def _assignments(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Split at spaces and commas outside brackets, but keep a value like `unsigned int` whole."""
    word = r"""(?:\([^()]*\)|<[^<>]*>|"[^"]*"|[^\s,])+"""
    found: list[str] = []
    for text in texts:
        for number, part in enumerate(re.findall(word, re.sub(r"\s*=\s*", "=", text))):
            if number and "=" in found[-1] and "=" not in part and not part.isupper():
                found[-1] += f" {part}"
            else:
                found.append(part)
    return tuple(found)
