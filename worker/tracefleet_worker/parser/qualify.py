"""From a run's directory to its verdict and reports."""

import os
import secrets
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path

from tracefleet_shared import __version__, ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import ANALYSIS, RunRecord
from tracefleet_shared.evidence.seal import verify
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_worker.parser.files import read_record
from tracefleet_worker.versions import PARSER

SUMMARY, MARKDOWN, HTML = "summary.json", "report.md", "report.html"


@dataclass(frozen=True)
class Qualification:
    verdict: Verdict
    markdown: str
    html: str


def qualify(run: Path, *, seal: str | None = None, problem: str | None = None) -> Qualification:
    checked = verify(run, seal)
    verdict = Verdict(
        integrity=checked.integrity, files=checked.files, seal=checked.seal, analysis="not_run"
    )
    if problem:
        verdict.integrity, checked.files.problem = "invalid", problem
    try:
        record = read_record(run)
    except InputError as error:
        verdict.reason = str(error)
    else:
        _describe(verdict, record)
        verdict.reason = checked.files.problem or record.outcome.reason
        if verdict.integrity == "valid":
            verdict.analysis = "usable" if verdict.capture == "succeeded" else "unusable"
    verdict.versions |= {"parser": PARSER, "parser_release": __version__}
    text = verdict.model_dump_json(indent=2)
    return Qualification(verdict, text, f"<pre>{escape(text)}</pre>")


def _describe(verdict: Verdict, record: RunRecord) -> None:
    if job := record.job:
        verdict.batch, verdict.job = job.batch, ids.job(job.batch, job.number)
        verdict.repeat, verdict.attempt = job.repeat, job.attempt
    verdict.run, verdict.host, verdict.operator = record.run, record.host, record.operator
    verdict.template, verdict.params = record.plan.template, record.plan.params
    verdict.plan, verdict.simulated = record.plan_digest, record.simulated
    verdict.started, verdict.ended = record.started, record.ended
    verdict.capture = record.outcome.capture
    verdict.state = "cancelled" if verdict.capture == "cancelled" else "done"
    verdict.sources = {stage.name: stage.source for stage in record.stages}
    verdict.environment = _environment(record)
    verdict.versions = dict(record.versions)


def _environment(record: RunRecord) -> dict[str, str]:
    known = {
        "kernel": record.facts.kernel,
        "microcode": record.facts.microcode,
        "cpu": record.facts.cpu,
        "binary": record.workload.sha256 if record.workload else None,
        **{f"tool:{name}": tool.sha256 or tool.version for name, tool in record.tools.items()},
    }
    return {key: value for key, value in known.items() if value}


def write_analysis(run: Path, qualification: Qualification) -> bool:
    """Write `analysis/`, following no link. False if the run's directory does not allow it."""
    texts = {
        SUMMARY: qualification.verdict.model_dump_json(indent=2) + "\n",
        MARKDOWN: qualification.markdown,
        HTML: qualification.html,
    }
    try:
        with suppress(FileExistsError):
            (run / ANALYSIS).mkdir()
        with ExitStack() as stack:
            folder = os.open(run / ANALYSIS, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            for name, text in texts.items():
                _replace(folder, name, text.encode(errors="backslashreplace"))
    except OSError:
        return False
    return True


def _replace(folder: int, name: str, content: bytes) -> None:
    # No fsync: these files are recomputed whenever they are wanted.
    partial = f".{secrets.token_hex(8)}.partial"
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(partial, dir_fd=folder)
        raise
