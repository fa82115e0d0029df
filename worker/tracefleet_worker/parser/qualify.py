"""Turns a run's directory into its verdict and reports."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tracefleet_shared import __version__, ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import PROFILE_FAILED, Profile
from tracefleet_shared.evidence.record import ANALYSIS, RunRecord
from tracefleet_shared.evidence.seal import verify
from tracefleet_shared.evidence.verdict import DefinedBy, FileCheck, Result, Verdict, VerdictWarning
from tracefleet_shared.evidence.warning_order import gravest_first
from tracefleet_shared.spec.definitions import Definitions
from tracefleet_shared.text import listed, one_line
from tracefleet_worker.parser.evidence import Evidence, add_profile, gather
from tracefleet_worker.parser.evidence.load_run import Fetch, linked, read_load_run
from tracefleet_worker.parser.files import read_record
from tracefleet_worker.parser.gates import apply_gates
from tracefleet_worker.parser.metrics import add_readings, metrics_of
from tracefleet_worker.parser.metrics.expectations import applicable, check_expectations
from tracefleet_worker.parser.profile.request import ProfileRequest
from tracefleet_worker.parser.report import html, markdown
from tracefleet_worker.parser.report.content import content, title_of
from tracefleet_worker.parser.warnings import warnings_of
from tracefleet_worker.parser.wording import file_faults
from tracefleet_worker.versions import PARSER

SUMMARY, MARKDOWN, HTML = "summary.json", "report.md", "report.html"


@dataclass(frozen=True)
class Qualification:
    verdict: Verdict
    markdown: str
    html: str
    profile: Profile | None = None


def qualify(
    run: Path,
    *,
    seal: str | None = None,
    problem: str | None = None,
    definitions: Definitions | None = None,
    profile: ProfileRequest | None = None,
    fetch: Fetch | None = None,
) -> Qualification:
    """Judge a run, even a damaged one, and write nothing. Call it on the main thread.

    `seal` is the digest that the ledger holds, and `problem` says why the run's bundle could not
    be unpacked whole. An OSError is a fault of this machine, and says nothing of the run.
    `definitions` replace those of the run's plan; an InputError means that they do not fit it.
    `fetch` gets the run of a load on another host, if that is not beside this one.
    """
    verdict, evidence = assess(run, seal, problem, definitions, profile, fetch)
    try:
        return _reported(verdict, evidence)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        if evidence and evidence.profile:
            message = one_line(f"there is no profile: it cannot be drawn: {error!r}")[:1000]
            warnings = [*verdict.warnings, VerdictWarning(code=PROFILE_FAILED, message=message)]
            with suppress(Exception):
                warned = verdict.model_copy(update={"warnings": warnings})
                return _reported(warned, replace(evidence, profile=None))
        return _reported(_failed(verdict, error), None)


def assess(
    run: Path,
    seal: str | None = None,
    problem: str | None = None,
    definitions: Definitions | None = None,
    profile: ProfileRequest | None = None,
    fetch: Fetch | None = None,
) -> tuple[Verdict, Evidence | None]:
    """As `qualify`, with no reports. There is no evidence if the run was not analysed."""
    verdict = _verified(run, seal, problem)
    verdict.definitions = DefinedBy.of(definitions) if definitions else None
    try:
        record = read_record(run)
    except InputError as error:
        verdict.reason = _integrity_fault(verdict) or one_line(str(error))
        return verdict, None
    _describe(verdict, record)
    if verdict.integrity == "valid" and (pair := record.pair) and pair.role == "load":
        judged = f"this is the load of the run {pair.run} on {pair.host}, and is judged with that"
        verdict.reason = _capture_fault(record) or one_line(judged)
        return verdict, None
    try:
        load_run = read_load_run(run, record, fetch) if verdict.integrity == "valid" else None
    except InputError as error:
        verdict.integrity, verdict.files = "invalid", FileCheck(problem=one_line(str(error)))
    if verdict.integrity != "valid" or (verdict.capture != "succeeded" and not record.workload):
        verdict.reason = _integrity_fault(verdict) or _capture_fault(record)
        return verdict, None
    if definitions:
        record = record.model_copy(update={"plan": definitions.applied_to(record.plan)})
    try:
        evidence = gather(run, record, load_run)
        add_readings(evidence)
        check_expectations(evidence)
        add_profile(evidence, profile or ProfileRequest())
        return _analysed(verdict, evidence), evidence
    except (OSError, MemoryError):
        raise
    except Exception as error:
        return _failed(verdict, error), None


def _failed(verdict: Verdict, error: Exception) -> Verdict:
    """A bug in the parser gives a verdict too, or the pool would retry the run for ever."""
    verdict.analysis = "unusable"
    verdict.reason = one_line(f"the parser failed on this run: {error!r}")[:1000]
    return verdict


def _verified(run: Path, seal: str | None, problem: str | None) -> Verdict:
    checked = verify(run, seal)
    if problem:
        checked.files.problem = one_line(problem)
    return Verdict(
        integrity="invalid" if problem else checked.integrity,
        analysis="not_run",
        files=checked.files,
        seal=checked.seal,
        versions={"parser": PARSER, "parser_release": __version__},
    )


def _integrity_fault(verdict: Verdict) -> str | None:
    return listed(file_faults(verdict.files)) or None


def _capture_fault(record: RunRecord) -> str | None:
    outcome = record.outcome
    if outcome.capture == "succeeded":
        return None
    return outcome.reason or outcome.cause or f"the capture ended as {outcome.capture}"


def _analysed(verdict: Verdict, evidence: Evidence) -> Verdict:
    verdict.gates = apply_gates(evidence)
    verdict.warnings = gravest_first([*warnings_of(evidence), *_nothing_expected(evidence)])
    verdict.metrics = metrics_of(evidence)
    verdict.simulated |= any(trace.simulated for _, _, trace in evidence.traces)
    judged = evidence.judgement.findings if evidence.judgement else []
    verdict.findings = [*judged, *evidence.findings]
    failed = [f"{gate.name}: {gate.detail}" for gate in verdict.gates if gate.status == "fail"]
    verdict.reason = _capture_fault(evidence.record) or listed(failed, 3) or None
    verdict.analysis = "unusable" if verdict.reason else "usable"
    verdict.result = _result(evidence, is_usable=verdict.usable)
    if verdict.usable and not verdict.good:
        worst = sorted(verdict.findings, key=lambda finding: finding.severity != "fault")
        causes = [finding.message for finding in worst if finding.severity != "advice"]
        verdict.reason = ": ".join([f"the result is {verdict.result}", *causes[:1]])
    return verdict


def _result(evidence: Evidence, *, is_usable: bool) -> Result | None:
    """The worst of what the subject's judge, the sources of metrics and the expectations say."""
    judged = evidence.judgement.result if evidence.judgement else None
    severities = {finding.severity for finding in evidence.findings}
    if judged == "faulty" or "fault" in severities:
        return "faulty"
    if "incomplete" in severities:
        return "incomplete"
    return judged or ("clean" if is_usable and applicable(evidence) else None)


def _nothing_expected(evidence: Evidence) -> list[VerdictWarning]:
    """A misspelt tag would otherwise switch the expectations off unseen."""
    if not (expected := evidence.record.plan.expect) or applicable(evidence):
        return []
    tags = listed(evidence.record.tags or ["none"], 10, ", ")
    message = one_line(
        f"no expectation was checked: all are for other tags than this host's ({tags})"
    )
    return [VerdictWarning(code="expectations_skipped", value=len(expected), message=message)]


def _reported(verdict: Verdict, evidence: Evidence | None) -> Qualification:
    title, blocks = title_of(verdict), list(content(verdict, evidence))
    profile = evidence.profile if evidence else None
    return Qualification(
        verdict, markdown.render(title, blocks), html.render(title, blocks), profile
    )


def _describe(verdict: Verdict, record: RunRecord) -> None:
    if job := record.job:
        verdict.batch, verdict.job = job.batch, ids.job(job.batch, job.number)
        verdict.repeat, verdict.attempt = job.repeat, job.attempt
    verdict.run, verdict.host, verdict.operator = record.run, record.host, record.operator
    if record.pair and record.pair.role == "workload":
        verdict.load_host = record.pair.host
    if pair := linked(record):
        verdict.load_run, verdict.load_seal = pair.run, pair.seal
    verdict.template, verdict.params = record.plan.template, record.plan.params
    verdict.plan, verdict.simulated = record.plan_digest, record.simulated
    verdict.started, verdict.ended = record.started, record.ended
    verdict.capture = record.outcome.capture
    verdict.state = "cancelled" if verdict.capture == "cancelled" else "done"
    verdict.sources = {stage.name: stage.source for stage in record.stages}
    verdict.environment = _environment(record)
    verdict.versions = record.versions | verdict.versions


def _environment(record: RunRecord) -> dict[str, str]:
    known = {
        "kernel": record.facts.kernel,
        "microcode": record.facts.microcode,
        "cpu": record.facts.cpu,
        # CPU times include daemons only in a cgroup.
        "containment": "cgroup" if record.contained else "none",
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
        folder = os.open(run / ANALYSIS, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for name, text in texts.items():
                _replace(folder, name, text.encode(errors="backslashreplace"))
        finally:
            os.close(folder)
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
