"""Renders the controller's templates, with the filters that only they use."""

from urllib.parse import quote

from tracefleet.answers import summary
from tracefleet_shared.render import pages
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_shared.text import shortened

pages.environment().filters.update(
    commas=lambda count: f"{count:,}",
    utc=lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC" if time else "-",
    number=summary.number_text,
    spelled=summary.spelled,
    spelled_values=lambda settings: [summary.spelled(v) for s in settings for v in s.values()],
    shortened=shortened,
    seconds=show_seconds,
    history_link=lambda name: f"/history/{quote(name, safe='')}",
)


def render(template: str, **values: object) -> str:
    return pages.render(f"{__package__}/{template}", **values)
