"""Chooses the samples of a run that may be added up, and makes their profile."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import PROFILE_FAILED, Profile
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import VerdictWarning
from tracefleet_shared.spec.plan import Stage
from tracefleet_shared.text import listed, one_line
from tracefleet_worker.parser.budget import SECONDS, CpuBudget, OverBudgetError
from tracefleet_worker.parser.decoders.decoded import Trace
from tracefleet_worker.parser.profile.cutting import Frames, StackTally
from tracefleet_worker.parser.profile.functions import FunctionTable
from tracefleet_worker.parser.profile.request import Profiled, ProfileRequest
from tracefleet_worker.parser.profile.symbols import Symbols, read_symbols
from tracefleet_worker.perf_file.header import Event
from tracefleet_worker.perf_file.stacks import read_stacks

# In fewer samples than this, the unknown share says little.
_UNKNOWN_PERCENT, _FEWEST_UNKNOWN = 10, 20
_SYMBOLS_UNREADABLE = "symbols_unreadable"


class Sampled(NamedTuple):
    stage: Stage
    # Its perf.data files, by their paths in the run.
    traces: dict[str, Trace]
    # The process whose samples before its exec are left out.
    launcher: int | None


def make_profile(
    run: Path, record: RunRecord, stages: list[Sampled], request: ProfileRequest
) -> Profiled:
    """Whatever goes wrong, short of this machine's disk, is a warning."""
    try:
        with CpuBudget(request.cpu_seconds - SECONDS).spend():
            return _Maker(run, record, request).make(stages)
    except OSError:
        raise
    except InputError as error:
        cause = str(error)
    except OverBudgetError:
        cause = f"making it took more than {request.cpu_seconds:g} s of CPU time"
    except Exception as error:
        cause = f"the parser failed on it: {error!r}"
    return Profiled(None, [_warning(PROFILE_FAILED, None, f"there is no profile: {cause}")])


def _warning(code: str, value: float | None, message: str) -> VerdictWarning:
    return VerdictWarning(code=code, value=value, message=one_line(message[:1000]))


class _FirstEvent:
    """Keeps the stacks of one event of a file: the first declared that has samples."""

    def __init__(self, wanted: str | None) -> None:
        self.event: Event | None = None
        self.tally = StackTally()
        self.seen: dict[int, str] = {}
        self._wanted = wanted

    def add(self, event: Event, frames: Frames, samples: int, weight: int) -> None:
        if event is not self.event:
            self.seen[event.index] = event.name
            is_earlier = self.event is None or event.index < self.event.index
            if not is_earlier or self._wanted not in (None, event.name):
                return
            self.event, self.tally = event, StackTally()
        self.tally.add(frames, samples, weight)


class _Maker:
    def __init__(self, run: Path, record: RunRecord, request: ProfileRequest) -> None:
        self._run, self._record, self._request = run, record, request
        self._table, self._tally = FunctionTable(), StackTally()
        self._event: Event | None = None
        self._used: list[Sampled] = []
        self._left_out: list[str] = []
        self._warnings: list[VerdictWarning] = []

    def make(self, stages: list[Sampled]) -> Profiled:
        # A whole-run trace holds what the others saw, so it comes first.
        for sampled in sorted(stages, key=lambda sampled: not sampled.stage.is_whole_run):
            if self._request.stage in (None, sampled.stage.name) and self._fits(sampled.stage):
                self._add_stage(sampled)
            else:
                self._left_out.append(f"the stage {sampled.stage.name}")
        left_out = listed(self._left_out, separator=", ")
        if not (event := self._event):
            if left_out:
                raise InputError(f"no sample is of that stage and event; the run has {left_out}")
            return Profiled(None, self._warnings)
        if left_out and not (self._request.stage or self._request.event):
            names = listed([sampled.stage.name for sampled in self._used], separator=", ")
            message = (
                f"the profile is of {event.name} in {names}, and leaves out {left_out}, which "
                "cannot be added to it; `pattern-trace profile` takes --stage and --event"
            )
            self._warnings.append(_warning("profile_partial", len(self._left_out), message))
        if not any(warning.code == _SYMBOLS_UNREADABLE for warning in self._warnings):
            self._warn_of_unknown()
        stage, traces, _ = self._used[0]
        blank = Profile(
            event=event.name,
            unit="ns" if event.counts_nanoseconds else "events",
            whole_run=stage.is_whole_run
            and stage.scope == "process"
            and all(trace.complete for trace in traces.values()),
            call_graph=event.call_graph,
            functions=[],
            stacks=[],
        )
        return Profiled(self._tally.profile(blank, self._table.functions), self._warnings)

    def _fits(self, stage: Stage) -> bool:
        """Whether it samples the same tasks as the stages so far, and at other times."""
        windows = {s.name: (s.started_ns or 0, s.ended_ns or 1 << 64) for s in self._record.stages}
        start, end = windows[stage.name]
        return all(
            not used.is_whole_run
            and (used.scope, used.tool) == (stage.scope, stage.tool)
            and (end <= windows[used.name][0] or windows[used.name][1] <= start)
            for used, *_ in self._used
        )

    def _add_stage(self, sampled: Sampled) -> None:
        stage, traces, launcher = sampled
        identify = partial(self._table.identify, self._symbols(stage.name))
        is_used = False
        for name in traces:
            found = _FirstEvent(self._event.name if self._event else self._request.event)
            try:
                read_stacks(self._run / name, identify, found.add, launcher=launcher)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
            if found.event and self._take(found.event, found.tally):
                is_used = True
                del found.seen[found.event.index]
            self._left_out += [f"{n} in {stage.name}" for _, n in sorted(found.seen.items())]
        if is_used:
            self._used.append(sampled)

    def _take(self, event: Event, tally: StackTally) -> bool:
        if self._event is None:
            self._event, self._tally = event, tally
        elif event.call_graph == self._event.call_graph:
            self._tally.merge(tally)
        else:
            return False
        return True

    def _symbols(self, stage: str) -> Symbols | None:
        try:
            return read_symbols(self._run, stage)
        except InputError as error:
            message = f"the profile of {stage} is by module only: {error}"
            self._warnings.append(_warning(_SYMBOLS_UNREADABLE, None, message))
            return None

    def _warn_of_unknown(self) -> None:
        unknown: Counter[int] = Counter()
        unknown_samples = total = 0
        for frames, (samples, weight) in self._tally.stacks.items():
            total += weight
            if frames[-1] in self._table.remedies:
                unknown[frames[-1]] += weight
                unknown_samples += samples
        if unknown_samples < _FEWEST_UNKNOWN or 100 * unknown.total() <= _UNKNOWN_PERCENT * total:
            return
        by_remedy: dict[str, list[str]] = {}
        for number, weight in unknown.most_common(3):
            if not by_remedy or 100 * weight >= total:
                share = f"{self._table.functions[number].module} {100 * weight / total:.0f} %"
                by_remedy.setdefault(self._table.remedies[number], []).append(share)
        causes = ". ".join(f"{', '.join(shares)}: {remedy}" for remedy, shares in by_remedy.items())
        percent = round(100 * unknown.total() / total, 3)
        message = f"{percent:.0f} % of the profile is in no known function. {causes}"
        self._warnings.append(_warning("profile_unknown", percent, message))
