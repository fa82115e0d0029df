"""Three cores against a search of every interleaving, which shares no code with the checker."""

from collections import Counter
from random import Random

import pytest

from tests.pto.cores import cluster, judged, names
from tests.pto.kernels import kinds

CORES = ("cube", "first", "second")
STORE_PIPES = {"cube": "FIX", "first": "MTE3", "second": "MTE3"}


def pipe_of(core, word, *rest):
    fixed = {"load": "MTE2", "store": STORE_PIPES[core], "await": "S"}
    return fixed.get(word) or ("S" if rest[0] == "ALL" else rest[0])


class Search:
    """A state is the set of finished instructions. Whatever can start has started."""

    def __init__(self, programs):
        self.all = {
            (c, n): tuple(each.split()) for c in CORES for n, each in enumerate(programs[c])
        }
        self.pipes = {key: pipe_of(key[0], *words) for key, words in self.all.items()}
        self.races, self.hangs = set(), False
        pending, seen = [frozenset()], set()
        while pending:
            done = pending.pop()
            started = [key for key in self.all if key not in done and self.has_started(key, done)]
            self.races |= {frozenset((a, b)) for a in started for b in started if self.clash(a, b)}
            following = [done | {key} for key in started if self.may_finish(key, done)]
            self.hangs |= not following and len(done) < len(self.all)
            pending += (each for each in following if each not in seen)
            seen.update(following)

    def unfinished(self, key, done):
        return [(key[0], n) for n in range(key[1]) if (key[0], n) not in done]

    def has_started(self, key, done):
        return not any(
            self.all[other][0] in ("await", "receive", "barrier")
            and self.pipes[other] in ("S", self.pipes[key])
            for other in self.unfinished(key, done)
        )

    def may_finish(self, key, done):
        word, *rest = self.all[key]
        if word in ("signal", "send", "barrier"):
            pipes = {self.pipes[other] for other in self.unfinished(key, done)}
            return not pipes if rest[0] == "ALL" else self.pipes[key] not in pipes
        return word in ("load", "store") or self.count(key[0], int(rest[-1]), done) > 0

    def count(self, core, ident, done):
        """The value of a core's counter. Ids from 4 are for mode 1."""

        def finished(who, words, number):
            own = (self.all[key] for key in done if key[0] == who)
            return sum(w[0] in words and int(w[1 + (w[0] != "await")]) == number for w in own)

        taken = finished(core, ("await", "receive"), ident)
        if any(words[0] == "receive" for words in self.all.values()):
            if core == "cube":
                return finished(CORES[1 + ident // 16], ("send",), ident % 16) - taken
            return finished("cube", ("send",), ident + 16 * (core == "second")) - taken
        senders = CORES[1:] if core == "cube" or ident >= 4 else CORES[:1]
        return min(finished(who, ("signal",), ident) for who in senders) - taken

    def leaves_counts(self):
        """Whether, once all has run, a core has taken fewer counts than one sender gave it."""
        left = Counter()
        for (core, _), (word, *rest) in self.all.items():
            if word == "signal":
                reached = CORES[1:] if core == "cube" or rest[2] == "1" else CORES[:1]
                left.update((core, to, int(rest[1])) for to in reached)
            elif word == "send":
                second, ident = divmod(int(rest[1]), 16)
                to = CORES[1 + second] if core == "cube" else "cube"
                left[core, to, ident + 16 * (core == "second")] += 1
            elif word in ("await", "receive"):
                left.subtract((sender, core, int(rest[-1])) for sender in CORES)
        return any(count > 0 for count in left.values())

    def clash(self, a, b):
        one, other = self.all[a], self.all[b]
        words = {one[0], other[0]}
        return a != b and words in ({"store"}, {"load", "store"}) and one[1] == other[1]


def hand_over(random, arch, sender, receiver):
    """For each core, the instructions by which one core tells another that it is done."""
    ident, pipe = random.randrange(2), random.choice([STORE_PIPES[sender]] * 3 + ["MTE2"])
    if arch == "a2a3" and "cube" not in (sender, receiver):
        return {core: [f"signal {pipe} 4 1", "await 4"] for core in CORES[1:]}
    if arch == "a2a3":
        signal, wait = [f"signal {pipe} {ident} 2"], [f"await {ident}"]
        return {core: signal if (core == "cube") == (sender == "cube") else wait for core in CORES}
    if "cube" not in (sender, receiver):
        return {}
    offset = {core: 16 * (core == "cube" and "second" in (sender, receiver)) for core in CORES}
    held = random.choice(["S", "MTE2", STORE_PIPES[receiver]])
    return {
        sender: [f"send {pipe} {ident + offset[sender]}"],
        receiver: [f"receive {held} {ident + offset[receiver]}"],
    }


def random_programs(random, arch):
    programs, previous = {core: [] for core in CORES}, None
    for _ in range(random.randint(2, 4)):
        core = random.choice(CORES)
        if previous == core and random.random() < 0.7:
            programs[core].append("barrier ALL")
        elif previous not in (None, core) and random.random() < 0.85:
            for each, more in hand_over(random, arch, previous, core).items():
                programs[each] += more
        programs[core].append(f"{random.choice(['load', 'store'])} {random.choice('aab')}")
        previous = core
    program = programs[random.choice(CORES)]
    if program and random.random() < 0.5:
        taken = program.pop(random.randrange(len(program)))
        if random.random() < 0.7 or taken.startswith(("load", "store")):
            program.insert(random.randint(0, len(program)), taken)
    if program and random.random() < 0.3:
        repeated = [each for each in program if not each.startswith(("load", "store"))]
        program += random.sample(repeated, min(1, len(repeated)))
    return programs


def compare(arch, count, seed=7):
    random, outcomes = Random(seed), Counter()
    for _ in range(count):
        programs = random_programs(random, arch)
        findings = judged(cluster(*map(";".join, programs.values())), arch).findings
        if "cross_core" in kinds(findings):
            outcomes["in doubt"] += 1
            continue
        search = Search(programs)
        races = {
            frozenset((core, int(n)) for core, n in map(str.split, names(finding)))
            for finding in findings
            if finding.kind in ("raw", "war", "waw")
        }
        assert races <= search.races, programs
        assert ("deadlock" in kinds(findings)) == search.hangs, programs
        assert bool(races) == bool(search.races) or search.hangs, programs
        assert ("leftover_count" in kinds(findings)) == search.leaves_counts(), programs
        outcomes["hangs" if search.hangs else "races" if races else "neither"] += 1
        outcomes["with counts left"] += search.leaves_counts()
    return outcomes


@pytest.mark.parametrize("arch", ["a2a3", "a5"])
def test_checker_agrees_with_exhaustive_search_on_three_cores(arch):
    outcomes = compare(arch, 150)
    assert min(outcomes[each] for each in ("hangs", "races", "neither", "with counts left")) >= 3
    assert outcomes["in doubt"] <= 15
