"""The dashboard's list of names, and the history of one."""

import math

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tracefleet.report import history as words
from tracefleet.report import trends
from tracefleet.web import query
from tracefleet.web.pages import needed, page
from tracefleet.web.sources import Sources

_PLOTS_A_PAGE, _LAST = 12, 200


class HistoryPages:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def routes(self) -> list[Route]:
        return [Route("/history", self.names), Route("/history/{name:path}", self.history)]

    def names(self, request: Request) -> Response:
        answer = self._sources.names()
        return page(request, "names.html", answer, names=needed(answer))

    def history(self, request: Request) -> Response:
        last, number = query.number(request, "last", _LAST), query.number(request, "page", 1)
        answer = self._sources.history(request.path_params["name"], query.metrics(request))
        history = needed(answer)
        plots, total = trends.plots(history, last, number, _PLOTS_A_PAGE)
        return page(
            request,
            "history.html",
            answer,
            history=history,
            heading=words.heading(history),
            steps=[(*pair, trends.comparison_link(*pair)) for pair in words.steps_of(history)],
            remarks=words.remarks(history),
            plots=plots,
            last=last,
            page=number,
            pages=max(math.ceil(total / _PLOTS_A_PAGE), 1),
        )
