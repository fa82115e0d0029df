"""`compare --profile`, from stored profiles to the table, the JSON and the pages."""

import pytest

from tests.results.stores import run
from tests.shared.test_profiles import profile_of

USUAL = {"main parse": 400, "main walk": 300, "main walk hash": 100, "main emit": 200}
SLOW = USUAL | {"main walk hash": 200}


def pairs(before, after, count=6, **fields):
    """Runs of the modes a and b, whose counts differ a little from repeat to repeat."""
    return [
        (
            run(repeat=repeat, params={"mode": mode}),
            profile_of(
                {stack: n + (repeat * (place + len(stack))) % 5 for stack, n in stacks.items()},
                **fields,
            ),
        )
        for repeat in range(1, count + 1)
        for place, (mode, stacks) in enumerate((("a", before), ("b", after)))
    ]


def clear(comparison):
    return [(f.name, f.outcome) for f in comparison.functions if f.clear]


def test_the_function_that_got_slower_comes_first(stored, cli):
    batch = stored(*pairs(USUAL, SLOW))
    found = cli("compare", batch, "--profile", "--json").json
    first, *rest = found.pop("functions")
    assert (first["name"], first["outcome"], first["unit"]) == ("hash", "worse", "s")
    assert 0.05 < first["low"] < 0.1 < first["high"] < 0.15
    assert first["change"] == pytest.approx(0.1, abs=0.003)
    assert [f["outcome"] for f in rest] == ["no clear difference"] * 3
    assert "95% confidence over 4 intervals" in found.pop("profile_notes")[0]
    assert found == cli("compare", batch, "--json").json
    lines = cli("compare", batch, "--profile").out.splitlines()
    row = lines[lines.index("Functions of mode=b, in ms per run") + 2]
    assert row.split()[-3:] == ["worse", "app", "hash"]
