"""Fills in the templates. Every value is escaped, and its control characters are spelled out."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from tracefleet.answers import summary
from tracefleet.report.plots import COLOURS
from tracefleet.results.selection import STATES
from tracefleet_shared import __version__
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_shared.text import counted, printable

STATIC = Path(__file__).with_name("static")

_TONES = {
    "good": ("succeeded", "valid", "usable", "clean", "pass", "better", "idle"),
    "bad": (
        *("failed", "interrupted", "invalid", "unsealed", "unusable", "faulty", "incomplete"),
        *("fail", "fault", "worse", "abandoned", "lost", "silent", "blocked"),
    ),
    "warn": ("cancelled", "drained", "reserved", "stopped", "busy", "too few runs"),
    "active": ("running", "BUSY", "held", "higher", "lower"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


def _shown(value: object) -> object:
    if value is None:
        return "-"
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(version=__version__, states=STATES, colours=COLOURS)
    environment.filters.update(
        tone=lambda word: _TONE_OF.get(word, "quiet"),
        commas=lambda count: f"{count:,}",
        utc=lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else "-",
        number=summary.number_text,
        spelled=summary.spelled,
        setting=summary.setting_text,
        shortened=summary.shortened,
        counted=counted,
        seconds=show_seconds,
    )
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
