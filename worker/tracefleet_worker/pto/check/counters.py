"""Pairs the waits between cores with their signals, and checks the counters that carry them.

A counter belongs to the core that waits on it. Its nth wait needs the nth signal of each sender.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.tables import LANES, SCALAR_WRITES, Action, Tables, Work
from tracefleet_worker.pto.machine import COUNTER_IDS, CUBE_PIPES, MAX_COUNT
from tracefleet_worker.pto.trace import Site

_SIGNAL_BYTES = 400


class Counter(NamedTuple):
    """`id` is as the waiting core names it."""

    core: int
    family: str
    id: int


class Feed(NamedTuple):
    """One sender's signals to a counter, and the counter's waits, as numbers of instructions."""

    counter: Counter
    # None if no core of the launch could send.
    sender: int | None
    signals: list[int]
    waits: list[int]


class Problem(NamedTuple):
    rule: Literal["overflow", "leftover", "out_of_range", "doubt"]
    at: int
    feed: Feed | None = None
    other: int | None = None
    # For a doubt. It continues a sentence that starts with the instruction's name.
    why: str = ""


@dataclass
class Counters:
    feeds: list[Feed] = field(default_factory=list)
    # For a wait, its signals. One that lacks any is not listed.
    sources: dict[int, tuple[int, ...]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    # The order between the cores is not known, and each wait stands for a full barrier.
    unsure: bool = False

    def lacking(self, wait: int) -> Feed:
        """The feed that has too few signals for a wait."""
        return next(feed for feed in self.feeds if wait in feed.waits[len(feed.signals) :])


class _Wiring:
    """Who hears whom."""

    def __init__(self, run: Run, on_a5: bool) -> None:
        self.run, self.on_a5 = run, on_a5

    def cores(self, kind: str, block: int | None = None) -> list[int]:
        cores = enumerate(self.run.cores)
        return [
            n for n, core in cores if kind in ("mixed", core.kind) and block in (None, core.block)
        ]

    def peers(self, core: int, channel: str) -> list[int]:
        """Those that a core's signal reaches, who are also those that it hears on the channel."""
        kind, block = self.run.cores[core][:2]
        if channel.startswith("soft"):
            return self.cores(channel.removeprefix("soft_"))
        if channel in ("ffts0", "ffts1"):
            return self.cores(kind, None if channel == "ffts0" else block)
        return self.cores("vector" if kind == "cube" else "cube", block)

    def reached(self, core: int, channel: str, ident: int) -> list[Counter]:
        peers, cores = self.peers(core, channel), self.run.cores
        if channel != "intra":
            return [Counter(peer, *self.name(channel, ident)) for peer in peers]
        if cores[core].kind != "cube":
            return [
                Counter(peer, channel, ident + COUNTER_IDS * cores[core].subblock) for peer in peers
            ]
        subblock, ident = divmod(ident, COUNTER_IDS)
        return [Counter(peer, channel, ident) for peer in peers if cores[peer].subblock == subblock]

    def senders(self, counter: Counter, channel: str) -> list[int]:
        peers, cores = self.peers(counter.core, channel), self.run.cores
        if channel == "intra" and cores[counter.core].kind == "cube":
            return [peer for peer in peers if cores[peer].subblock == counter.id // COUNTER_IDS]
        return peers

    @staticmethod
    def name(channel: str, ident: int) -> tuple[str, int]:
        return (channel, 0) if channel.startswith("soft") else (channel.rstrip("012"), ident)

    def doubt(self, core: int, site: Site, ident: int) -> str:
        kind, launch, channel = self.run.cores[core].kind, self.run.launch, site.channel or ""
        if kind == "any":
            return "is in code that does both a cube core's and a vector core's work, with no guard"
        if site.pipe in ({"V"} if kind == "cube" else CUBE_PIPES):
            return f"names {site.pipe} on a {kind} core, which has no such pipe"
        if channel == "intra" and not self.on_a5:
            return "is an intra-block flag, which is documented only for A5"
        if channel == "intra" and kind == "vector" and COUNTER_IDS <= ident < 2 * COUNTER_IDS:
            return (
                f"names id {ident} on a vector core; ids from 16 are documented only for the cube"
            )
        if channel == "ffts1" and kind == "cube":
            return "has mode 1 on a cube core; it is documented only for vector cores"
        if channel.startswith("soft"):
            pair = 2 if launch.kind == "mixed" else 1
            each = {"soft_vector": pair, "soft_cube": 1}.get(channel, 2 * pair - 1)
            awaited = ident or launch.blocks * (each if channel == "soft_mixed" else 1)
            if awaited != each * launch.blocks:
                return f"waits for {awaited} cores in a launch of {each * launch.blocks} such cores"
        return ""


def pair_counters(tables: Tables, run: Run, work: Work) -> Counters:
    crossing = np.isin(tables.action, (Action.SEND, Action.RECEIVE))
    chosen = np.flatnonzero(crossing[run.sites]) if crossing.any() else np.zeros(0, np.int64)
    work.spend(10 * len(chosen) * len(run.cores))
    work.memory.keep(len(chosen) * (_SIGNAL_BYTES + 16 * len(run.cores)))
    found, wiring = Counters(unsure=run.launch.unsure), _Wiring(run, tables.manifest.arch == "a5")
    waits: defaultdict[Counter, list[int]] = defaultdict(list)
    signals: defaultdict[Counter, dict[tuple[str, int], list[int]]] = defaultdict(dict)
    # For a site and an id: the lists that such an instruction joins.
    joins: dict[tuple[int, int], list[list[int]]] = {}
    columns = chosen.tolist(), run.sites[chosen].tolist(), run.ids[chosen].tolist()
    for index, number, ident in zip(*columns, strict=True):
        if (number, ident) not in joins:
            work.memory.keep(_SIGNAL_BYTES * len(run.cores))
            site, core = tables.manifest.sites[number], int(tables.lane[number]) // LANES
            channel = site.channel or ""
            limit = COUNTER_IDS * (1 + (channel == "intra"))
            if not channel.startswith("soft") and not 0 <= ident < limit:
                found.problems.append(Problem("out_of_range", index))
                found.unsure = True
            elif why := wiring.doubt(core, site, ident):
                found.problems.append(Problem("doubt", index, why=why))
                found.unsure = True
            if site.kind == "await":
                joins[number, ident] = [waits[Counter(core, *wiring.name(channel, ident))]]
            else:
                reached = wiring.reached(core, channel, ident) or [Counter(-1, channel, ident)]
                joins[number, ident] = [signals[c].setdefault((channel, core), []) for c in reached]
        for each in joins[number, ident]:
            each.append(index)
    for counter in dict.fromkeys((*waits, *signals)):
        _feed(found, wiring, counter, waits, signals[counter])
    if found.unsure:
        found.feeds, found.sources = [], {}
        found.problems = [problem for problem in found.problems if problem.rule != "leftover"]
    return found


def _feed(
    found: Counters,
    wiring: _Wiring,
    counter: Counter,
    all_waits: Mapping[Counter, list[int]],
    signals: dict[tuple[str, int], list[int]],
) -> None:
    waits, channels = all_waits.get(counter, []), sorted({channel for channel, _ in signals})
    if counter.core < 0:
        sent = next(iter(signals.values()))
        found.problems.append(Problem("leftover", sent[0]))
        return
    twin = Counter(counter.core, "ffts", counter.id % COUNTER_IDS)
    if len(channels) > 1 or (counter.family == "intra" and waits and twin in all_waits):
        why = (
            f"uses id {counter.id} in two modes, and how one counter takes both is not documented"
            if len(channels) > 1
            else f"shares id {twin.id} with an FFTS flag; they may or may not share a counter"
        )
        found.problems.append(
            Problem("doubt", [*waits, *min(signals.values(), default=[])][0], why=why)
        )
        found.unsure = True
        return
    channel = channels[0] if channels else counter.family.replace("ffts", "ffts2")
    senders: Sequence[int | None] = wiring.senders(counter, channel) or [None]
    feeds = [
        Feed(counter, n, [] if n is None else signals.get((channel, n), []), waits) for n in senders
    ]
    found.feeds += feeds
    found.sources.update(
        zip(waits, zip(*(feed.signals for feed in feeds), strict=False), strict=False)
    )
    found.problems += (
        Problem("leftover", feed.signals[len(waits)], feed)
        for feed in feeds
        if len(feed.signals) > len(waits)
    )


def review(
    tables: Tables, run: Run, counters: Counters, clocks: Mapping[int, list[int]]
) -> Iterator[Problem]:
    """Problems that depend on timing. `clocks` holds one for each signal and wait that ran."""

    def lane(index: int) -> int:
        return int(tables.lane[run.sites[index]])

    @cache
    def ops_on(entry: int) -> list[int]:
        own = entry - SCALAR_WRITES * (entry % LANES == SCALAR_WRITES)
        chosen = (tables.lane == own) & (tables.action == Action.OP)
        return list(np.flatnonzero(chosen[run.sites]).tolist())

    def knows_more(clock: list[int], *others: list[int]) -> bool:
        """Whether a clock is past an op that none of the others is past."""
        return any(
            at > (best := max(rest)) and bisect_right(ops_on(n), at) > bisect_right(ops_on(n), best)
            for n, (at, *rest) in enumerate(zip(clock, *others, strict=True))
        )

    def starves(waits: list[int], entry: int, signal: list[int], wait: list[int]) -> bool:
        """Whether a wait's signal comes only after an earlier wait that it may rob of its count."""
        return bisect_right(waits, signal[entry]) > bisect_right(waits, wait[entry])

    for feed in counters.feeds:
        ran = [signal for signal in feed.signals if signal in clocks]
        late = (
            (signal, wait)
            for signal, wait in zip(ran[MAX_COUNT:], feed.waits, strict=False)
            if clocks[signal][lane(wait)] < wait
        )
        if (first := next(late, None)) and feed.counter.family == "ffts":
            yield Problem("overflow", first[0], feed, first[1])
        elif first:
            why = (
                f"may leave more than {MAX_COUNT} counts pending; this counter's width is not "
                "documented"
            )
            yield Problem("doubt", first[0], feed, first[1], why)
        for one, other in pairwise(ran[: len(feed.waits) + 1]):
            if lane(one) != lane(other) and knows_more(clocks[one], clocks[other]):
                why = (
                    "may overtake an earlier signal on its id from another pipe, and release "
                    "that one's wait"
                )
                yield Problem("doubt", other, feed, one, why)
                break
        for (one, other), (early, own) in zip(pairwise(feed.waits), pairwise(ran), strict=False):
            passed = other in clocks and lane(one) != lane(other) and clocks[other][lane(one)] < one
            if passed and (
                knows_more(clocks[own], clocks[early], clocks[other])
                or starves(feed.waits, lane(one), clocks[own], clocks[other])
            ):
                why = (
                    "may overtake an earlier wait on its id on another pipe, and take that one's "
                    "signal"
                )
                yield Problem("doubt", other, feed, one, why)
                break
