"""What else changed from night to night: the hosts, what they run, the template, parameters."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from tracefleet.answers.history.model import Mark
from tracefleet.answers.history.night import Night
from tracefleet.answers.summary import spelled
from tracefleet_shared.text import shortened

# A nightly build has another one every night.
_EXPECTED = "binary"

# Names of hosts, by the number of a night.
Hosts = dict[int, list[str]]


def _turnover(nights: Sequence[Night]) -> tuple[Hosts, Hosts]:
    """The hosts that are new, and those that are gone. Those that take turns are neither."""
    ran = defaultdict(list)
    for at, night in enumerate(nights):
        for host in night.environments:
            ran[host].append(at)
    came, went = defaultdict(list), defaultdict(list)
    for host, places in sorted(ran.items()):
        pause = max((b - a - 1 for a, b in pairwise(places)), default=0)
        if places[0] > 2 * pause:
            came[places[0]].append(host)
        if len(nights) - 1 - places[-1] > 2 * pause:
            went[places[-1] + 1].append(host)
    return dict(came), dict(went)


def _hosts(nights: Sequence[Night], came: Hosts, went: Hosts) -> Iterator[Mark]:
    places = came.keys() | went.keys()
    # Where hosts are made for one night, a new one is no news.
    if len(places) > max(3, len(nights) / 2):
        return
    for at in places:
        parts = (("new", came.get(at)), ("gone", went.get(at)))
        text = "; ".join(f"{word}: {', '.join(hosts)}" for word, hosts in parts if hosts)
        yield Mark(nights[at].batch, "hosts", shortened(text, 200))


def _environments(nights: Sequence[Night], came: Hosts) -> Iterator[Mark]:
    """Each host against its own last night, and a new one against the lab's."""
    last: dict[str, dict[str, str]] = {}
    for at, (earlier, night) in enumerate(pairwise(nights), 1):
        last |= earlier.environments
        moved = defaultdict(list)
        for host, environment in sorted(night.environments.items()):
            if host not in last and host not in came.get(at, ()):
                continue
            others = [last[host]] if host in last else earlier.environments.values()
            for key, value in environment.items():
                before = sorted({other[key] for other in others if key in other})
                if before and value not in before and key != _EXPECTED:
                    moved[key, ", ".join(before), value].append(host)
        for (key, old, new), hosts in moved.items():
            text = f"{shortened(old, 60)} to {shortened(new, 60)} on {', '.join(hosts)}"
            yield Mark(night.batch, key, shortened(text, 200))


def _settings(nights: Sequence[Night], unmarked: Collection[str]) -> Iterator[Mark]:
    for earlier, night in pairwise(nights):
        if earlier.template != night.template:
            yield Mark(night.batch, "template", f"{earlier.template} to {night.template}")
        old, new = earlier.cases[0].params, night.cases[0].params
        for name in old | new:
            if name not in unmarked and old.get(name) != new.get(name):
                before, after = (shortened(spelled(side.get(name)), 60) for side in (old, new))
                yield Mark(night.batch, f"parameter {name}", f"{before} to {after}")


def marks_of(nights: Sequence[Night], unmarked: Collection[str]) -> list[Mark]:
    """In order of time. Each night has a case; `unmarked` names parameters to pass over."""
    order = {night.batch: at for at, night in enumerate(nights)}
    came, went = _turnover(nights)
    found = [
        *_hosts(nights, came, went),
        *_environments(nights, came),
        *_settings(nights, unmarked),
    ]
    return sorted(found, key=lambda mark: order[mark.batch])
