"""The checker against a search of every interleaving, which shares no code with it."""

from collections import Counter
from random import Random

import pytest

from tests.pto.kernels import checked, kinds, lines

BYTES = {"x": {0, 1}, "xy": {1, 2}, "y": {2, 3}, "src": {"src"}, "dst": {"dst"}}
BUFFER_PIPES = {"TLOAD": "MTE2", "TVEC": "V", "TSTORE_VEC": "MTE3"}
PIPES = ["S", "MTE2", "V", "MTE3"]


def effects(word, *names):
    """An op's pipe, and the bytes that it reads and writes."""
    tile = BYTES[names[0]]
    return {
        "load": ("MTE2", BYTES["src"], tile),
        "reload": ("MTE2", BYTES["dst"], tile),
        "store": ("MTE3", tile, BYTES["dst"]),
        "exp": ("V", tile, BYTES[names[-1]]),
        "poke": ("S", set(), {min(tile)}),
    }[word]


class Search:
    """Each instruction is unissued (0), queued (1), started (2) or finished (3)."""

    def __init__(self, program, arch):
        self.program, self.arch = program, arch
        self.pipes = [self.pipe_of(*instruction) for instruction in program]
        self.races, self.hangs = set(), False
        pending = [(0,) * len(program)]
        seen = set(pending)
        while pending:
            state = pending.pop()
            following = [self.moved(state, n) for n in range(len(state)) if self.may_move(state, n)]
            self.hangs |= not following and min(state) < 3
            pending += (each for each in following if each not in seen)
            seen.update(following)

    @staticmethod
    def pipe_of(word, *rest):
        if word in ("set", "wait"):
            return rest[word == "wait"]
        if word == "barrier":
            return "S" if rest[0] == "ALL" else rest[0]
        return BUFFER_PIPES[rest[0]] if word in ("get", "rls") else effects(word, *rest)[0]

    def may_move(self, state, n):
        word, *rest = self.program[n]
        own = [m for m in range(n) if self.pipes[m] == self.pipes[n]]
        if state[n] == 0:
            # The scalar unit goes on while what it wrote is still on its way.
            least = {"poke": 2, "set": 2}
            return all(
                state[m] >= (least.get(self.program[m][0], 3) if self.pipes[m] == "S" else 1)
                for m in range(n)
            )
        if state[n] == 2:
            return word not in ("set", "rls") or all(state[m] == 3 for m in own)
        if state[n] == 3 or any(state[m] < 2 for m in own):
            return False
        if word == "barrier":
            return all(state[m] == 3 for m in (range(n) if rest == ["ALL"] else own))
        if word == "wait":
            done = Counter(each for each, at in zip(self.program, state, strict=True) if at == 3)
            return done["set", *rest] > done["wait", *rest]
        if word == "get":
            releases = (m for m in range(n) if self.program[m][::2] == ("rls", rest[1]))
            return all(state[m] == 3 for m in releases)
        return True

    def moved(self, state, n):
        word = self.program[n][0]
        instant = state[n] == 1 and word in ("wait", "barrier", "get")
        if state[n] == 1 and self.is_op(n):
            running = (m for m in range(len(state)) if state[m] == 2 and self.is_op(m))
            self.races |= {(min(m, n), max(m, n)) for m in running if self.conflict(m, n)}
        return (*state[:n], 3 if instant else state[n] + 1, *state[n + 1 :])

    def is_op(self, n):
        return self.program[n][0] in ("load", "reload", "store", "exp", "poke")

    def conflict(self, m, n):
        (p, reads, writes), (q, its_reads, its_writes) = (effects(*self.program[k]) for k in (m, n))
        if p == q == "S":
            return False
        if p == q and p != "V":
            return bool(writes & its_writes)
        if p == q and self.arch == "a5":
            return False
        return bool(writes & (its_reads | its_writes) or reads & its_writes)


def random_program(random, arch):
    program, previous = [], None
    for _ in range(random.randint(2, 4)):
        word = random.choice(["load", "reload", "store", "exp", "exp", "poke"])
        op = (word, *random.choices(["x", "y", "xy"], k=1 + (word == "exp")))
        pipe, roll = effects(*op)[0], random.random()
        if previous and roll < 0.6:
            flag = previous, pipe, str(random.randrange(2))
            program += (
                [("set", *flag), ("wait", *flag)] if previous != pipe else [("barrier", pipe)]
            )
        elif roll < 0.7:
            program.append(("barrier", "ALL"))
        elif roll < 0.8:
            flag = *random.sample(PIPES, 2), "0"
            program += [("set", *flag), ("wait", *flag)]
        if arch == "a5" and pipe != "S" and random.random() < 0.4:
            held = next(k for k, v in BUFFER_PIPES.items() if v == pipe), str(random.randrange(2))
            program += [("get", *held), op, ("rls", *held)]
        else:
            program.append(op)
        previous = pipe
    flags = [n for n, (word, *_) in enumerate(program) if word in ("set", "wait")]
    if flags and random.random() < 0.5:
        taken = program.pop(random.choice(flags))
        if random.random() < 0.7:
            program.insert(random.randint(0, len(program)), taken)
    return program


@pytest.mark.parametrize("arch", ["a2a3", "a5"])
def test_checker_agrees_with_exhaustive_search(arch):
    random, outcomes = Random(7), Counter()
    for _ in range(250):
        program = random_program(random, arch)
        text = ";".join(map(" ".join, program))
        search, findings = Search(program, arch), checked(text, arch).findings
        races = {tuple(lines(f)) for f in findings if f.kind in ("raw", "war", "waw")}
        assert races <= search.races, text
        assert bool(races) == bool(search.races), text
        assert ("deadlock" in kinds(findings)) == search.hangs, text
        outcomes["hangs" if search.hangs else "races" if races else "neither"] += 1
    assert min(outcomes[each] for each in ("hangs", "races", "neither")) >= 20
