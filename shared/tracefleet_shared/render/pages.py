"""Renders templates. Every value is escaped, and its control characters are spelled out."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Literal

from markupsafe import Markup

from tracefleet_shared import __version__
from tracefleet_shared.render.charts import colour
from tracefleet_shared.text import counted, one_line, printable, told_apart

if TYPE_CHECKING:
    import jinja2

PACKAGE = "tracefleet_shared.render"

Tone = Literal["good", "bad", "warn", "active", "quiet"]
_TONES: dict[Tone, tuple[str, ...]] = {
    "good": ("succeeded", "valid", "usable", "clean", "pass", "better", "idle"),
    "bad": (
        *("failed", "interrupted", "invalid", "unsealed", "unusable", "faulty", "fail", "fault"),
        *("worse", "abandoned", "lost", "silent", "blocked"),
    ),
    "warn": (
        *("cancelled", "incomplete", "drained", "reserved", "stopped", "busy", "too few runs"),
        "hosts replaced",
    ),
    "active": ("uploading", "parsing", "running", "BUSY", "held", "higher", "lower", "advice"),
}


def tone(word: str | None) -> Tone:
    """The CSS class that colours a status word."""
    return next((name for name, words in _TONES.items() if word in words), "quiet")


def _shown(value: object) -> object:
    if value is None:
        return "-"
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _source(template: str) -> tuple[str, str, None]:
    """A template's text, its path for tracebacks, and no test of whether it has changed."""
    package, _, name = template.rpartition("/")
    path = files(package or PACKAGE) / "templates" / name
    return path.read_text(encoding="utf-8"), str(path), None


@cache
def environment() -> "jinja2.Environment":
    """The process's environment, which compiles each template once."""
    # A command that writes no page need not load Jinja.
    import jinja2

    made = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    theme = (files(PACKAGE) / "static" / "style.css").read_text(encoding="utf-8")
    made.globals.update(version=__version__, theme=Markup(theme))
    made.filters.update(
        tone=tone, colour=colour, counted=counted, line=one_line, told_apart=told_apart
    )
    return made


def render(template: str, **values: object) -> str:
    """Render `PACKAGE/NAME` from that package's `templates` folder. A bare name is a shared one."""
    return environment().get_template(template).render(values)
