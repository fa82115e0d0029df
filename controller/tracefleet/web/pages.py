"""The dashboard's pages. With Redis or the store down, each shows what it still can."""

import math
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from tracefleet.report import plots
from tracefleet.report.rendering import render
from tracefleet.results.profiles import is_traced
from tracefleet.results.selection import Filters
from tracefleet.web import query
from tracefleet.web.cache import Answer
from tracefleet.web.narrowing import LiveSelection, chosen
from tracefleet.web.profiles import Blamed, Shown, cases
from tracefleet.web.sources import BATCHES_A_PAGE, Sources
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.profiles.formats import FORMATS
from tracefleet_shared.render.pages import tone

Value = TypeVar("Value")

_FILTERS = ("host", "param", "state", "warning", "latest")
_FACTS = ("state", "capture", "integrity", "analysis", "result")
# Whoever can write to the store can forge a report, so it runs nothing and has no origin.
_SANDBOX = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'"
)


class StillReading(UnreachableError):
    def __init__(self) -> None:
        super().__init__("This is being read from the store. The page fills in by itself.")


def needed(answer: Answer[Value]) -> Value:
    if answer.value is None:
        raise (answer.error or StillReading()).with_traceback(None)
    return answer.value


def page(
    request: Request, template: str, *answers: Answer[Any], status: int = 200, **values: object
) -> Response:
    def link(**changes: object) -> str:
        """This page's address with some of its query changed."""
        kept = [(k, v) for k, v in request.query_params.multi_items() if k not in changes and v]
        return "?" + urlencode(kept + [(k, v) for k, v in changes.items() if v is not None])

    notices = {
        f"{answer.error}{'; what is shown is from before' * (answer.value is not None)}": None
        for answer in answers
        if answer.error
    }
    values |= {"asked": request.query_params, "trouble": request.app.state.sources.trouble()}
    text = render(template, notices=list(notices), link=link, **values)
    return HTMLResponse(text, status)


class Pages:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def routes(self) -> list[Route]:
        return [
            Route("/", self.lab),
            Route("/batches", self.batches),
            Route("/batches/", self.batches),
            # A name may hold slashes, so the longer path comes first.
            Route("/batches/{batch:path}/profile", self.profile),
            Route("/batches/{batch:path}", self.batch),
            Route("/jobs/{job:path}", self.job),
            Route("/runs/{run}/report", self.report),
            Route("/runs/{run}/log", self.log),
        ]

    def lab(self, request: Request) -> Response:
        live, store = self._sources.live(), self._sources.store_reachable()
        timeline = plots.timeline(live.value.timeline) if live.value else None
        store = Answer(None, store.error)
        return page(request, "lab.html", live, store, live=live.value, timeline=timeline)

    def batches(self, request: Request) -> Response:
        answer = self._sources.listing(number := query.number(request, "page", 1))
        listing = needed(answer)
        pages = max(math.ceil(listing.total / BATCHES_A_PAGE), 1)
        return page(request, "batches.html", answer, listing=listing, page=number, pages=pages)

    def batch(self, request: Request) -> Response:
        answer = self._sources.batch(request.path_params["batch"])
        batch, live = needed(answer), self._sources.live()
        name, rows, problem = batch.manifest.batch, self._sources.rows(batch), None
        placed = {} if rows.error else rows.value or {}
        try:
            jobs = chosen(batch, filters := query.filters(request), placed)
        except InputError as error:
            # The page stays, so that the filter can be mended where it was typed.
            jobs, problem = chosen(batch, filters := Filters(), placed), error
        study = self._sources.study(name, question := query.question(request, filters))
        blamed = Answer[Blamed]()
        if study.value:
            drawn = request.query_params.get("case", ""), *query.flame(request)
            blamed = self._sources.blamed(name, question, *drawn)
        queue = live.value.queue if live.value and not live.error else []
        given = [] if problem else request.query_params.multi_items()
        return page(
            request,
            "batch.html",
            *(answer, blamed, Answer(None, live.error)),
            status=400 if problem else 200,
            batch=batch,
            states=LiveSelection.states,
            progress=next((b for b in queue if b.batch == name), None),
            study=study.value,
            study_error=study.error,
            blamed=blamed.value,
            filter_problem=problem,
            filtering=urlencode([(key, text) for key, text in given if key in _FILTERS and text]),
            chosen=query.page_of(request, jobs),
            columns=query.columns(request, batch),
        )

    def profile(self, request: Request) -> Response:
        answer = self._sources.batch(request.path_params["batch"])
        batch = needed(answer)
        runs = self._sources.runs_of_batch(batch.manifest.batch, query.filters(request))
        shown = self._sources.flame(runs, *query.flame(request))
        return page(
            request,
            "batch_profile.html",
            *(answer, shown),
            batch=batch,
            shown=needed(shown),
            cases=cases(batch, request.query_params.getlist("param")),
            formats=FORMATS,
        )

    def job(self, request: Request) -> Response:
        answer = self._sources.job(request.path_params["job"])
        job = needed(answer)
        log = job.log and job.log.decode(errors="backslashreplace").replace("\r\n", "\n")
        words = {name: getattr(job.verdict, name) for name in _FACTS}
        now = None
        if job.verdict.state == "pending":
            now = self._sources.job_status(job.verdict.job or "")
            words["state"] = now.state if now and now.state != "done" else "pending"
        facts = [
            (name, word, tone(word)) for name, word in words.items() if word and word != "done"
        ]
        shown = Answer[Shown]()
        if job.verdict.usable and is_traced(job.verdict):
            runs = self._sources.runs_of_job(request.path_params["job"])
            shown = self._sources.flame(runs, *query.flame(request))
        return page(
            request,
            "job.html",
            *(answer, shown),
            job=job,
            v=job.verdict,
            facts=facts,
            now=now,
            log=log,
            shown=shown.value,
        )

    def report(self, request: Request) -> Response:
        report = self._sources.run_file(request.path_params["run"], "report")
        return HTMLResponse(report, headers={"Content-Security-Policy": _SANDBOX})

    def log(self, request: Request) -> Response:
        return PlainTextResponse(self._sources.run_file(request.path_params["run"], "log"))
