"""Parses a request's query: filters, paging and the comparison."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import METRIC_COLUMNS, Summary, chosen_metrics
from tracefleet.results.selection import Filters, parameter_filter
from tracefleet.web.sources import Question
from tracefleet_shared.errors import InputError

_MOST_A_PAGE = 1000


@dataclass(frozen=True)
class Page:
    total: int
    page: int
    pages: int
    verdicts: Sequence[Summary]


def _all(request: Request, name: str) -> list[str]:
    """The values of a query parameter, without the empty ones that a form sends."""
    return [value for value in request.query_params.getlist(name) if value]


def number(request: Request, name: str, default: int, most: int = 10**9) -> int:
    given = request.query_params.get(name) or str(default)
    if not (given.isdecimal() and len(given) <= 10 and 1 <= int(given) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}")
    return int(given)


def metrics(request: Request) -> list[str]:
    return _all(request, "metric")


def question(request: Request, filters: Filters) -> Question:
    by, baseline = (request.query_params.get(name) or None for name in ("by", "baseline"))
    return Question(by, baseline, metrics(request), filters)


def columns(request: Request, batch: Snapshot) -> list[str]:
    """The metrics for the table of verdicts. The comparison reports a name that is wrong."""
    with suppress(InputError):
        if chosen := chosen_metrics(batch.kinds, _all(request, "metric")):
            return chosen[:METRIC_COLUMNS]
    return list(batch.kinds)[:1]


def filters(request: Request) -> Filters:
    return Filters(
        host=_all(request, "host"),
        params=parameter_filter(_all(request, "param")),
        state=_all(request, "state"),
        warning=_all(request, "warning"),
        latest=request.query_params.get("latest", "") not in ("", "0", "false"),
    )


def flame(request: Request) -> tuple[str, str]:
    """The frame to zoom to, and the text to search for."""
    return request.query_params.get("zoom", ""), request.query_params.get("search", "").strip()


def page_of(request: Request, chosen: Sequence[Summary]) -> Page:
    page, size = number(request, "page", 1), number(request, "per_page", 50, _MOST_A_PAGE)
    pages = max(math.ceil(len(chosen) / size), 1)
    return Page(len(chosen), page, pages, chosen[(page - 1) * size : page * size])
