"""What tables, plots and comparisons need of a verdict, and how they spell values."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.evidence.warning_order import OF_HOST, gravest_first
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import shortened

# How many metrics a table of verdicts shows for a glob.
METRIC_COLUMNS = 8


class Kind(NamedTuple):
    """What describes a metric, apart from its value."""

    unit: str
    better: Literal["higher", "lower"] | None
    controlled: bool
    automatic: bool = False


@dataclass(slots=True)
class Summary:
    job: str
    state: str
    repeat: int | None
    attempt: int | None
    retry_of: str | None
    run: str | None
    host: str | None
    started: datetime | None
    ended: datetime | None
    capture: str | None
    integrity: str | None
    analysis: str | None
    result: str | None
    usable: bool
    good: bool
    simulated: bool
    reason: str | None
    warnings: tuple[str, ...]
    findings: tuple[str, ...]
    params: Mapping[str, Scalar]
    # Only the finite ones; `kinds` names them all.
    metrics: Mapping[str, float]
    kinds: Mapping[str, Kind]
    environment: Mapping[str, str]
    failed_gates: tuple[str, ...] = ()
    # By code, the messages of the warnings that may be true of the whole host.
    limits: Mapping[str, str] = field(default_factory=dict)
    load_host: str | None = None
    # Where Redis has a job that is `pending`, such as `running`. Only the dashboard asks.
    now: str | None = None

    @classmethod
    def of(cls, verdict: Verdict) -> "Summary":
        v, metrics = verdict, verdict.metrics.items()
        made_by = {key: v.versions[key] for key in ("engine", "parser") if key in v.versions}
        return cls(
            job=v.job or "",
            state=v.state,
            repeat=v.repeat,
            attempt=v.attempt,
            retry_of=v.retry_of,
            run=v.run,
            host=v.host,
            load_host=v.load_host,
            started=v.started,
            ended=v.ended,
            capture=v.capture,
            integrity=v.integrity,
            analysis=v.analysis,
            result=v.result,
            usable=v.usable,
            good=v.good,
            simulated=v.simulated,
            reason=v.reason,
            warnings=tuple(dict.fromkeys(warning.code for warning in gravest_first(v.warnings))),
            findings=tuple(finding.kind for finding in v.findings),
            params=v.params,
            metrics={
                name: metric.value
                for name, metric in metrics
                if metric.value is not None and math.isfinite(metric.value)
            },
            kinds={name: Kind(m.unit, m.better, m.controlled, m.automatic) for name, m in metrics},
            environment=v.environment | made_by,
            failed_gates=tuple(gate.name for gate in v.gates if gate.status == "fail"),
            limits={w.code: w.message for w in v.warnings if w.code in OF_HOST},
        )

    def place(self, *, of_hosts: bool) -> str:
        """The hosts that it ran on, but for the workload's if that is what is compared."""
        return " + ".join(filter(None, (None if of_hosts else self.host, self.load_host)))

    @property
    def number(self) -> int:
        return int(self.job.rpartition(".")[2])

    @property
    def fault(self) -> str:
        """In a few words, why the evidence does not hold."""
        if not (self.capture or self.integrity):
            return self.state
        if self.integrity != "valid":
            return f"integrity {self.integrity}"
        if self.capture != "succeeded":
            return f"capture {self.capture}"
        return f"analysis {self.analysis}"


def varying(summaries: Sequence[Summary]) -> list[str]:
    """The parameters that do not have one value throughout."""
    first = summaries[0].params if summaries else {}
    names = dict.fromkeys(name for summary in summaries for name in summary.params)
    return [n for n in names if any(s.params.get(n) != first.get(n) for s in summaries)]


def kinds_of(summaries: Iterable[Summary]) -> dict[str, Kind]:
    """Every metric: those with a better direction first, and the automatic ones last."""
    kinds: dict[str, Kind] = {}
    for summary in summaries:
        for name, kind in summary.kinds.items():
            kinds.setdefault(name, kind)
    return dict(sorted(kinds.items(), key=lambda item: (item[1].automatic, not item[1].better)))


def chosen_metrics(known: Collection[str], asked: Iterable[str]) -> list[str]:
    """The metrics that names or globs stand for. A metric's own name is never read as a glob."""
    chosen: dict[str, None] = {}
    for name in asked:
        found = [name] if name in known or not known else [n for n in known if _matches(n, name)]
        if not found:
            raise InputError(f"no run has the metric {name!r}; {suggest(name, known)}")
        chosen |= dict.fromkeys(found)
    return list(chosen)


def _matches(name: str, glob: str) -> bool:
    # Brackets are common in benchmarks' names, so they stand for themselves.
    return fnmatchcase(name, glob.replace("[", "[[]"))


def spelled(value: Scalar | None) -> str:
    """A parameter's value as a batch file spells it."""
    if value is None:
        return "-"
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_spelled(value: Scalar | None, given: Scalar) -> bool:
    """Whether `given`, perhaps typed on a command line, means `value`."""
    if isinstance(value, bool | str | None) or isinstance(given, bool):
        return value is not None and spelled(value) == spelled(given)
    try:
        return value == (int(given) if str(given).isdecimal() else float(given))
    except ValueError:
        return False


def in_order(value: Scalar | None) -> tuple[bool, float, str]:
    """A sort key for values of mixed types."""
    return (True, 0, spelled(value)) if isinstance(value, str | None) else (False, value, "")


def setting_text(setting: Mapping[str, Scalar | None]) -> str:
    return " ".join(f"{name}={spelled(value)}" for name, value in setting.items())


def labels_text(labels: Mapping[str, str]) -> str:
    return shortened(" ".join(f"{key}={shortened(text, 40)}" for key, text in labels.items()), 100)


def number_text(value: float | None) -> str:
    """About four significant digits."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
