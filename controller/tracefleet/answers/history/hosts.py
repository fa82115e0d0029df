"""Tells a step in what was measured from a change in which hosts measured it."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from tracefleet.answers.history import steps
from tracefleet.answers.history.steps import SHORTEST, Values

# For each night, each host's value.
Nights = Sequence[Mapping[str, float]]

# With this many hosts that each run on a night or two, hosts are taken to be drawn at random.
_MANY_HOSTS = 10
# Two hosts' difference from one night to the next may hold a step, so it counts for less.
_ACROSS_NIGHTS = 0.05
# In standard errors: how clearly the hosts that ran on both sides must show a step.
_CONFIRMED = 4.0


class Step(NamedTuple):
    night: int
    before: float
    after: float


class Found(NamedTuple):
    # Each night's value without its hosts' offsets; None if its hosts are too rare to have one.
    adjusted: list[float | None]
    steps: list[Step]
    # Steps where the hosts were replaced, so that either may be the cause.
    confounded: list[Step]


def _known(nights: Nights) -> Nights:
    """The nights with only those hosts that ran often enough for an offset to be estimated."""
    seen = Counter(host for night in nights for host in night)
    rare = {host for host, count in seen.items() if count < SHORTEST}
    known = [{h: value for h, value in night.items() if h not in rare} for night in nights]
    if len(rare) >= _MANY_HOSTS and 2 * sum(map(bool, known)) < len(nights):
        return [{"": median(night.values())} for night in nights]
    return known


def _offsets(nights: Nights) -> dict[str, float]:
    """Fitted to the median differences between hosts on one night, or on neighbouring ones."""
    cells = [(at, host, value) for at, night in enumerate(nights) for host, value in night.items()]
    places = {host: at for at, host in enumerate(dict.fromkeys(host for _, host, _ in cells))}
    gaps = defaultdict(list)
    for (night, host, value), (next_night, other, next_value) in pairwise(cells):
        if host != other:
            (a, first), (b, second) = sorted([(places[host], value), (places[other], next_value)])
            gaps[a, b, night == next_night].append(second - first)
    links, pulls = np.zeros((len(places), len(places))), np.zeros(len(places))
    for (a, b, together), found in gaps.items():
        weight = len(found) * (1 if together else _ACROSS_NIGHTS)
        links[[a, b, a, b], [a, b, b, a]] += weight, weight, -weight, -weight
        pulls[[a, b]] += weight * median(found) * np.array([-1, 1])
    return dict(zip(places, np.linalg.lstsq(links, pulls)[0].tolist(), strict=True))


def _by_host(nights: Nights) -> dict[str, list[float]]:
    values = defaultdict(list)
    for night in nights:
        for host, value in night.items():
            values[host].append(value)
    return values


def _without(nights: Nights, offsets: Mapping[str, float]) -> Values:
    # Centred, so that values stay those of the average host.
    usual = fmean(offsets[host] for night in nights for host in night)
    return np.array([fmean([v - offsets[h] for h, v in n.items()]) + usual for n in nights])


def _within_hosts(before: Nights, after: Nights) -> tuple[float, float] | None:
    """The step that the hosts of both sides show, and its standard error."""
    ours, theirs = _by_host(before), _by_host(after)
    pairs = [(ours[h], theirs[h]) for h in ours if min(len(ours[h]), len(theirs[h])) >= 2]
    if sum(len(a) for a, _ in pairs) < SHORTEST or sum(len(b) for _, b in pairs) < SHORTEST:
        return None
    weights = [len(a) * len(b) / (len(a) + len(b)) for a, b in pairs]
    size = fmean([median(b) - median(a) for a, b in pairs], weights)
    centred = np.concatenate([np.array(side) - median(side) for pair in pairs for side in pair])
    return size, steps.noise_of(centred) / math.sqrt(sum(weights))


def _spans(found: steps.Fit) -> list[tuple[int, int, int]]:
    edges = [0, *found.steps, len(found.levels)]
    return list(zip(edges, edges[1:], edges[2:], strict=False))


def _step(found: steps.Fit, at: int) -> Step:
    return Step(at, float(found.levels[at - 1]), float(found.levels[at]))


def _adjusted(nights: Nights) -> tuple[Values, list[Step]]:
    values = _without(nights, _offsets(nights))
    found = steps.fit(values)
    if len({frozenset(night) for night in nights}) == 1:
        return values, [_step(found, at) for at in found.steps]
    # With the levels known, every night tells of its hosts' offsets.
    levels = zip(nights, found.levels, strict=True)
    left = _by_host([{h: v - level for h, v in night.items()} for night, level in levels])
    values = _without(nights, {host: median(left[host]) for host in left})
    found, confirmed = steps.fit(values), []
    for start, at, end in _spans(found):
        step = _step(found, at)
        # An error in an offset is a step too, when the mix of hosts changes for good.
        if within := _within_hosts(nights[start:at], nights[at:end]):
            size, error = within
            if size * np.sign(step.after - step.before) > _CONFIRMED * error:
                confirmed.append(step._replace(after=step.before + size))
    return values, confirmed


def _confounded(nights: Nights, confirmed: Sequence[Step]) -> list[Step]:
    if len({frozenset(night) for night in nights}) == 1:
        return []
    found = steps.fit(np.array([fmean(night.values()) for night in nights]))
    return [
        _step(found, at)
        for _, at, _ in _spans(found)
        if all(abs(step.night - at) >= SHORTEST for step in confirmed)
        and _within_hosts(nights[:at], nights[at:]) is None
    ]


def find(nights: Nights) -> Found:
    known = _known(nights)
    places = [at for at, night in enumerate(known) if night]
    adjusted: list[float | None] = [None] * len(nights)
    confirmed: list[Step] = []
    if places:
        values, found = _adjusted([known[at] for at in places])
        confirmed = [step._replace(night=places[step.night]) for step in found]
        for at, value in zip(places, values.tolist(), strict=True):
            adjusted[at] = value
    return Found(adjusted, confirmed, _confounded(nights, confirmed))
