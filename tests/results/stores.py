"""Batches written straight into a store, as the submitter, the hosts and the pool leave them."""

import itertools
import secrets
from datetime import UTC, datetime, timedelta

from tracefleet_shared import ids
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.spec.template import Template
from tracefleet_shared.store import batches, layout, runs

HOSTILE = "=1+1<script>alert(1)</script>\"'&\x1b[31m\n\u202e\ufffe"
FAILED = {"capture": "failed", "analysis": "unusable", "reason": "it exited with 3"}
_START = datetime(2026, 1, 1, tzinfo=UTC)
_minutes = itertools.count()


def rate(value, **more):
    return {"value": value, "unit": "MB/s", "better": "higher"} | more


def run(value=100.0, host="h1", repeat=1, params=None, **fields):
    """The fields of a good verdict."""
    usual = {"capture": "succeeded", "integrity": "valid", "analysis": "usable"}
    given = {"host": host, "repeat": repeat, "params": params or {}}
    return usual | given | {"metrics": {"bandwidth": rate(value)}} | fields


def sides(before, after, **fields):
    """A paired batch's runs, with `mode` a and b; `fields` go to side b."""
    return [
        run(value, f"h{repeat % 2}", repeat, {"mode": mode}, **(fields if mode == "b" else {}))
        for repeat, pair in enumerate(zip(before, after, strict=True), 1)
        for mode, value in zip("ab", pair, strict=True)
    ]


def documents(rows, name="test", batch=None, declared=None, labels=None, body=None):
    """A manifest, jobs and verdicts; a row with `state="pending"` gets no verdict."""
    manifest = Manifest(
        batch=batch or ids.new_batch(),
        name=name,
        operator="ada",
        submitted=_START + timedelta(minutes=next(_minutes)),
        jobs=len(rows),
        labels=labels or {},
        template=Template(name="template", source="t.toml", body=body or {}, params=declared or {}),
    )
    jobs, verdicts = [], []
    for number, row in enumerate(rows, 1):
        job = Job(
            number,
            row["repeat"],
            "sha256:0",
            row["params"],
            (),
            row.get("only_on"),
            row.get("retry_of"),
        )
        jobs.append(job)
        if row.get("state") != "pending":
            made = {"run": ids.new_run(manifest.batch, number)} if row["capture"] else {}
            verdicts.append(Verdict.model_validate(row | made | identity_of(manifest, job)))
    return manifest, jobs, verdicts


def identity_of(manifest, job):
    """The fields of a verdict that come from its batch."""
    blank = Verdict.without_run(manifest, job, "done", "")
    return blank.model_dump(include=blank.model_fields_set - {"state", "reason"})


def put(store, rows, **about):
    manifest, jobs, verdicts = documents(rows, **about)
    batches.write_jobs(store, manifest.batch, 1, [job.encode() for job in jobs])
    batches.write_manifest(store, manifest)
    list(store.each(lambda verdict: write(store, verdict), verdicts))
    return manifest.batch


def write(store, verdict):
    store.replace(layout.verdict(verdict.job), verdict.encode())


def ship(store, folder, run_id, text="evidence"):
    """Seal and upload a small run; gives its seal."""
    path = folder / secrets.token_hex(4)
    (path / "logs").mkdir(parents=True)
    (path / "logs" / "out.txt").write_text(text)
    digest = seal.seal(path)
    runs.upload(store, path, run_id, "h1", digest)
    return digest
