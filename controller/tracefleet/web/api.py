"""The JSON API, under /api/v1."""

import math
from typing import TypeVar

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary
from tracefleet.web import query
from tracefleet.web.cache import Answer
from tracefleet.web.sources import BATCHES_A_PAGE, Sources
from tracefleet_shared.errors import InputError, UnreachableError

Value = TypeVar("Value")

_SUFFIXES = {"folded": "folded", "pprof": "pb.gz", "speedscope": "speedscope.json", "html": "html"}


def json_response(data: object, status: int = 200) -> Response:
    return Response(to_json(data, inf_nan_mode="null"), status, media_type="application/json")


def _now(answer: Answer[Value]) -> Value:
    """Return the value, or raise if it is stale or not read yet."""
    if answer.error:
        raise answer.error.with_traceback(None)
    if answer.value is None:
        raise UnreachableError("this is still being read; ask again in a moment")
    return answer.value


def _row(summary: Summary) -> dict[str, object]:
    left_out = ("kinds", "environment", "failed_gates", "limits")
    row = {name: getattr(summary, name) for name in Summary.__slots__ if name not in left_out}
    row["metrics"] = {
        name: {"value": summary.metrics.get(name), **kind._asdict()}
        for name, kind in summary.kinds.items()
    }
    return row


class Api:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def routes(self) -> list[Route]:
        return [
            Route("/hosts", self.hosts),
            Route("/queue", self.queue),
            Route("/timeline", self.timeline),
            Route("/batches", self.batches),
            Route("/batches/{batch}", self.batch),
            Route("/batches/{batch}/verdicts", self.verdicts),
            Route("/batches/{batch}/comparison", self.comparison),
            Route("/batches/{batch}/profile", self.profile),
            Route("/history/{name:path}", self.history),
            Route("/jobs/{job}", self.job),
        ]

    def hosts(self, _: Request) -> Response:
        return json_response(_now(self._sources.live()).hosts)

    def queue(self, _: Request) -> Response:
        return json_response(_now(self._sources.live()).queue)

    def timeline(self, _: Request) -> Response:
        return json_response(_now(self._sources.live()).timeline)

    def batches(self, request: Request) -> Response:
        listing = _now(self._sources.listing(page := query.number(request, "page", 1)))
        pages = max(math.ceil(listing.total / BATCHES_A_PAGE), 1)
        return json_response(
            {"total": listing.total, "page": page, "pages": pages, "batches": listing.batches}
        )

    def _batch(self, request: Request) -> Snapshot:
        return _now(self._sources.batch(request.path_params["batch"]))

    def batch(self, request: Request) -> Response:
        batch = self._batch(request)
        about = {"batch", "name", "operator", "submitted", "repeats", "paired", "labels"}
        return json_response(
            batch.manifest.model_dump(include=about)
            | {
                "template": batch.manifest.template_name,
                "counts": batch.counts,
                "hosts": batch.hosts,
                "varying": batch.varying,
                "metrics": list(batch.kinds),
            }
        )

    def verdicts(self, request: Request) -> Response:
        page = query.page_of(request, self._batch(request))
        return json_response(vars(page) | {"verdicts": [_row(row) for row in page.verdicts]})

    def comparison(self, request: Request) -> Response:
        batch = self._batch(request).manifest.batch
        study = _now(self._sources.study(batch, *query.comparison(request)))
        if study.comparison is None:
            raise InputError(study.obstacle)
        return json_response(study.comparison)

    def profile(self, request: Request) -> Response:
        batch = self._batch(request).manifest.batch
        form = request.query_params.get("format") or "json"
        runs = self._sources.runs_of_batch(batch, query.filters(request))
        content = _now(self._sources.profile(runs)).merged.export(form)
        if form == "json":
            return Response(content, media_type="application/json")
        saved = {"Content-Disposition": f'attachment; filename="{batch}.{_SUFFIXES[form]}"'}
        return Response(content, media_type="application/octet-stream", headers=saved)

    def history(self, request: Request) -> Response:
        name = request.path_params["name"]
        return json_response(_now(self._sources.history(name, query.metrics(request))))

    def job(self, request: Request) -> Response:
        return json_response(_now(self._sources.job(request.path_params["job"])).verdict)
