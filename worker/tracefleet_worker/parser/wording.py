"""Phrases that the verdict, the terminal and the reports have in common."""

import math

from tracefleet_shared.evidence.verdict import FileCheck, Metric, Verdict

SIMULATED = "SIMULATED: a stand-in tool or control took part; this run says nothing of hardware"
UNCONTROLLED = "partly outside the controls"


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    if abs(value) < 1 or abs(value) >= 1e18:
        return f"{value:.4g}"
    return f"{value:,.3f}".rstrip("0").rstrip(".") if abs(value) < 1e6 else f"{value:,.0f}"


def milliseconds(nanoseconds: float) -> str:
    return f"{number(nanoseconds / 1e6)} ms"


def metric_text(metric: Metric) -> str:
    text = f"{number(metric.value)} {metric.unit}".rstrip()
    return text if metric.controlled else f"{text} ({UNCONTROLLED})"


def integrity_text(verdict: Verdict) -> str:
    files, word = verdict.files, verdict.integrity or "none"
    if files and files.listed:
        return f"{word} ({files.verified}/{files.listed} files verified)"
    return word


def file_faults(files: FileCheck | None) -> list[str]:
    if not files:
        return []
    kinds = {"changed": files.changed, "missing": files.missing, "added": files.added}
    named = [f"{kind}: {name}" for kind, names in kinds.items() for name in names]
    return [files.problem, *named] if files.problem else named


def analysis_text(verdict: Verdict) -> str:
    applied = [gate.status for gate in verdict.gates if gate.status != "not_applicable"]
    word = verdict.analysis or "none"
    return f"{word} ({applied.count('pass')}/{len(applied)} gates passed)" if applied else word
