"""The JSON API, under /api/v1."""

import math
from itertools import chain
from typing import TypeVar

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary
from tracefleet.results import export
from tracefleet.web import query
from tracefleet.web.cache import Answer
from tracefleet.web.narrowing import PLACES, chosen
from tracefleet.web.sources import BATCHES_A_PAGE, Sources
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.store import MissingError

Value = TypeVar("Value")

_DOWNLOADS = {"csv": "text/csv", "json": "application/json"}
_SUFFIXES = {"folded": "folded", "pprof": "pb.gz", "speedscope": "speedscope.json", "html": "html"}


def json_response(data: object, status: int = 200) -> Response:
    return Response(to_json(data, inf_nan_mode="null"), status, media_type="application/json")


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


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
            Route("/batches/", self.batches),
            # A name may hold slashes, so the longer paths come first.
            Route("/batches/{batch:path}/verdicts", self.verdicts),
            Route("/batches/{batch:path}/verdicts.{form}", self.download),
            Route("/batches/{batch:path}/comparison", self.comparison),
            Route("/batches/{batch:path}/profile", self.profile),
            Route("/batches/{batch:path}", self.batch),
            Route("/history/{name:path}", self.history),
            Route("/jobs/{job:path}", self.job),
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

    def _chosen(self, request: Request, batch: Snapshot) -> list[Summary]:
        filters, rows = query.filters(request), self._sources.rows(batch)
        if set(filters["state"]).isdisjoint(PLACES):
            # The store alone can answer.
            return chosen(batch, filters, {} if rows.error else rows.value or {})
        return chosen(batch, filters, _now(rows))

    def verdicts(self, request: Request) -> Response:
        page = query.page_of(request, self._chosen(request, self._batch(request)))
        return json_response(vars(page) | {"verdicts": [_row(row) for row in page.verdicts]})

    def download(self, request: Request) -> Response:
        if (form := request.path_params["form"]) not in _DOWNLOADS:
            raise MissingError(f"verdicts come as {' or '.join(_DOWNLOADS)}, and not as {form}")
        batch = self._batch(request)
        numbers = [summary.number for summary in self._chosen(request, batch)]
        pieces = export.FORMATS[form](self._sources.verdicts(batch, numbers))
        # An error can still be reported before the first piece; after it, the download breaks off.
        first = next(pieces, "")
        return StreamingResponse(
            chain([first], pieces),
            media_type=_DOWNLOADS[form],
            headers=_saved_as(f"{batch.manifest.batch}.{form}"),
        )

    def comparison(self, request: Request) -> Response:
        batch = self._batch(request).manifest.batch
        study = _now(self._sources.study(batch, query.question(request, query.filters(request))))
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
        saved = _saved_as(f"{batch}.{_SUFFIXES[form]}")
        return Response(content, media_type="application/octet-stream", headers=saved)

    def history(self, request: Request) -> Response:
        name = request.path_params["name"]
        return json_response(_now(self._sources.history(name, query.metrics(request))))

    def job(self, request: Request) -> Response:
        return json_response(_now(self._sources.job(request.path_params["job"])).verdict)
