"""What a batch would do, found out with no side effect."""

import math
from dataclasses import dataclass

from tracefleet.batches.submission import each_hosts
from tracefleet.connections import Connections
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.queue import pairing, policy
from tracefleet_shared.queue.rows import HostRow, Lane
from tracefleet_shared.spec.batch import BatchFile, Case, check_size
from tracefleet_shared.spec.plan import LOAD_HOST, timed_seconds
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.spec.template import Planner

_SAMPLED_CASES = 200


@dataclass(frozen=True)
class PlannedCase:
    params: dict[str, Scalar]
    plan: str
    # None when no lab could be asked.
    hosts: list[str] | None


@dataclass(frozen=True)
class Preview:
    name: str
    template: str
    jobs: int
    repeats: int
    cases: list[PlannedCase]
    hosts: list[str] | None
    # None when there is nothing to go by; `basis` says what it rests on.
    seconds: float | None
    basis: str
    notes: list[str]


def preview(connections: Connections, file: BatchFile) -> Preview:
    known, measured, notes = _ask_lab(connections, file.name)
    spec, by_needs = file.spec, dict[tuple[str, ...], list[str]]()
    together = file.needs if spec.paired or spec.hosts.each else None

    def planned(case: Case) -> PlannedCase:
        needs = together or case.needs
        if needs not in by_needs:
            able = policy.eligible(spec.hosts, needs, known or ())
            if LOAD_HOST in needs:
                living = [h for h in known or () if h.alive]
                able = [h for h in able if pairing.has_partner(h, Lane("", "", needs), living)]
            by_needs[needs] = [host.name for host in able if host.alive]
        return PlannedCase(case.params, case.plan, None if known is None else by_needs[needs])

    cases = [planned(case) for case in file.cases]
    hosts = sorted({name for names in by_needs.values() for name in names})
    if known is not None and (unplaced := sum(not case.hosts for case in cases)):
        notes.append(f"no living host can run {unplaced:,} of the cases; their jobs would wait")
    copies = max(len(each_hosts(file, known or [])), 1) if spec.hosts.each else 1
    check_size(file.source, most := len(cases) * file.most_repeats * copies)
    jobs = len(cases) * file.repeats * copies
    if file.until:
        looks = ", ".join(map(str, file.until.looks))
        notes.append(f"it is looked at after {looks} repeats, and may grow to {most:,} jobs")
    each = measured or _mean_stage_seconds(file)
    group = len(cases) if spec.paired else 1
    at_once = max(len(hosts), copies)
    if LOAD_HOST in file.needs:
        at_once = min(at_once, max(sum(host.alive for host in known or ()) // 2, 1))
    rounds = math.ceil(jobs / group / at_once) * group
    return Preview(
        name=file.name,
        template=file.template.name,
        jobs=jobs,
        repeats=file.repeats,
        cases=cases,
        hosts=None if known is None else hosts,
        seconds=round(each * rounds, 1) if each else None,
        basis="the last batch of this name" if measured else "the stages alone, so a lower bound",
        notes=notes,
    )


def _ask_lab(
    connections: Connections, name: str
) -> tuple[list[HostRow] | None, float | None, list[str]]:
    """The lab's hosts, and the seconds that a job took when a batch of this name last ran."""
    if not connections.settings.redis_url:
        return None, None, ["no lab is set, so eligible hosts are unknown"]
    try:
        ledger = connections.ledger
        earlier = (
            r for r in ledger.batches(ledger.closed_batches(200)) if r.name == name and r.timed
        )
        return ledger.hosts(), next((r.busy_ms / r.timed / 1000 for r in earlier), None), []
    except UnreachableError as error:
        return None, None, [f"eligible hosts are unknown: {error}"]


def _mean_stage_seconds(file: BatchFile) -> float:
    planner, sample = Planner(file.template), file.cases[:: len(file.cases) // _SAMPLED_CASES + 1]
    return sum(timed_seconds(planner.plan(case.params).stages) for case in sample) / len(sample)
