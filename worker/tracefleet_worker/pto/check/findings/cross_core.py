"""Findings on the signals between cores: deadlocks, counters, and what is in doubt."""

from tracefleet_shared.text import counted
from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.counters import Feed, Problem
from tracefleet_worker.pto.check.findings import (
    Findings,
    Location,
    SyncFinding,
    locate_instruction,
    setting_of,
    site_at,
)
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.pairing import NOBODY
from tracefleet_worker.pto.check.tables import LANES, Tables
from tracefleet_worker.pto.machine import COUNTER_IDS, MAX_COUNT
from tracefleet_worker.pto.trace import Manifest


def _name(run: Run, core: int | None) -> str:
    if core is None:
        return "no core of this launch"
    return run.label(core) or f"the {run.cores[core].kind} core"


def _counter_name(feed: Feed) -> str:
    family = feed.counter.family
    if family.startswith("soft"):
        return "the counter of a soft SYNCALL"
    return f"{'FFTS' if family == 'ffts' else 'intra-block'} id {feed.counter.id}"


def _times(instructions: list[int]) -> str:
    return counted(len(instructions), "time")


def _last_of(run: Run, core: int | None, own: list[int]) -> list[int]:
    """The instruction to show for a core: the last of `own`, or else the last that it has."""
    if own or core is None:
        return own[-1:]
    return [run.cores[core].end - 1] * (run.cores[core].start < run.cores[core].end)


class CrossCoreReporter:
    def __init__(self, tables: Tables, analysis: Analysis, findings: Findings) -> None:
        self.tables, self.analysis, self.findings = tables, analysis, findings
        self.manifest: Manifest = tables.manifest
        self.run, self.counters = analysis.run, analysis.pairing.counters

    def report_deadlocks(self) -> list[int]:
        """Report the causes of a deadlock between cores; return the waits that cause others."""
        stuck, local = self.analysis.replayed.stuck, []
        unset = [index for index in stuck if not self._sources(index)]
        for index in unset:
            if site_at(self.manifest, self.run, index).channel:
                self._never_signalled(index)
            else:
                local.append(index)
        if unset or not stuck:
            return local
        circle = self._circle(stuck)
        if len({self.run.core_at(index) for index in circle}) == 1:
            own = [n for n in circle if not site_at(self.manifest, self.run, n).channel]
            if len(own) == len(circle):
                return [min(circle)]
        self._circular(circle)
        return []

    def _sources(self, wait: int) -> tuple[int, ...]:
        partner = self.analysis.pairing.partner[wait]
        return self.counters.sources.get(wait, () if partner == NOBODY else (partner,))

    def _circle(self, stuck: list[int]) -> list[int]:
        """Waits of which each holds up the set that the one before it needs."""
        heads = {int(self.tables.lane[self.run.sites[index]]): index for index in stuck}
        halts = self.analysis.replayed.halts

        def holder(signal: int) -> int | None:
            lane = int(self.tables.lane[self.run.sites[signal]])
            if heads.get(lane, signal) < signal:
                return heads[lane]
            own = [
                index for other, index in sorted(heads.items()) if other // LANES == lane // LANES
            ]
            return own[0] if own and signal >= halts[lane // LANES] else None

        path = [stuck[0]]
        while True:
            held = (holder(signal) for signal in self._sources(path[-1]))
            following = next((index for index in held if index is not None), path[-1])
            if following in path:
                return path[path.index(following) :]
            path.append(following)

    def _add(
        self,
        kind: str,
        cause: str | None,
        indices: list[int],
        cores: list[int | None],
        message: str,
        fix: str,
    ) -> None:
        """The first of `indices` is the instruction at fault."""
        site = site_at(self.manifest, self.run, indices[0])
        if not self.findings.wants(
            kind, key := (cause, site.place, message if kind == "cross_core" else "")
        ):
            return
        locations = [self._locate(index) for index in indices]
        finding = SyncFinding(
            kind=kind,
            severity="incomplete" if kind == "cross_core" else "fault",
            message=message,
            fix=fix,
            cause=cause,
            locations=locations,
            pipes=[location.pipe for location in locations if location.pipe],
            cores=[_name(self.run, core) for core in dict.fromkeys(cores) if core is not None],
            id=int(self.run.ids[indices[0]]),
            **setting_of(self.run, indices[0]),
        )
        self.findings.add(key, finding)

    def _locate(self, index: int) -> Location:
        return locate_instruction(self.manifest, self.run, index)

    def _never_signalled(self, wait: int) -> None:
        feed, run = self.counters.lacking(wait), self.run
        waiter, sender = _name(run, feed.counter.core), _name(run, feed.sender)
        # A signal that nobody awaits is most likely the one that was meant.
        spare = [
            each.at
            for each in self.counters.problems
            if each.rule == "leftover" and run.core_at(each.at) == feed.sender
        ]
        sent = (
            f"{sender} signals it {_times(feed.signals)}"
            if feed.sender is not None
            else f"{sender} can signal it"
        )
        self._add(
            "deadlock",
            "never_signalled",
            [wait, *_last_of(run, feed.sender, feed.signals or spare[:1])],
            [feed.counter.core, feed.sender],
            f"{waiter} waits for ever on {_counter_name(feed)}: it waits {_times(feed.waits)}, "
            f"and {sent}",
            "signal once for each wait, with the same id, on every core that the wait depends on",
        )

    def _circular(self, circle: list[int]) -> None:
        start = next(
            n for n, wait in enumerate(circle) if site_at(self.manifest, self.run, wait).channel
        )
        circle = circle[start:] + circle[:start]
        cores: list[int | None] = [self.run.core_at(index) for index in circle]
        waits = " and ".join(
            f"{_name(self.run, core)} at {self._locate(index)}"
            for core, index in zip(cores[:4], circle, strict=False)
        )
        self._add(
            "deadlock",
            "circular_wait",
            circle[:4],
            cores[:4],
            f"{waits} wait for ever: each signal comes after the wait of its own core",
            "signal before waiting on one side; in a loop, prime the id before the first trip",
        )

    def report_problems(self) -> None:
        for problem in self.counters.problems:
            self._problem(problem)

    def _problem(self, problem: Problem) -> None:
        run, (rule, at, feed, other, why) = self.run, problem
        name, sender = site_at(self.manifest, run, at).name, _name(run, run.core_at(at))
        receiver = feed.counter.core if feed else None
        indices, cores = [at, *[other] * (other is not None)], [run.core_at(at), receiver]
        shown = [index for index in indices if index is not None]
        if rule == "doubt":
            self._add(
                "cross_core", None, shown, cores, f"{name} {why}", "review the hand-over by hand"
            )
        elif rule == "out_of_range":
            message = (
                f"{name} names id {run.ids[at]}, and a core has {COUNTER_IDS} for sync between "
                "cores"
            )
            self._add(
                "event_id", rule, shown, cores, message, "reuse an id whose counts are all taken"
            )
        elif feed is None:
            message = f"{name} on {sender} signals a core that this launch does not have"
            self._add("leftover_count", None, shown, cores, message, "remove it, or check --launch")
        elif rule == "overflow":
            self._add(
                "counter_overflow",
                None,
                shown,
                cores,
                f"{sender} may signal {_counter_name(feed)} more than {MAX_COUNT} times before "
                f"{_name(run, receiver)} takes a count; a counter holds {MAX_COUNT}",
                f"make the sender wait for a credit at least once in {MAX_COUNT} signals",
            )
        else:
            self._add(
                "leftover_count",
                None,
                [at, *_last_of(run, receiver, feed.waits)],
                cores,
                f"{sender} sends {counted(len(feed.signals), 'signal')} on {_counter_name(feed)} "
                f"and {_name(run, receiver)} waits {_times(feed.waits)}; the rest leaks into "
                "the next kernel",
                "wait once for each signal before the kernel returns, or signal less often",
            )
