"""Runs the guide's own commands: a real repository, compiler and perf."""

import re

import pytest

from tests.bisection.repository import state_of
from tests.harness.machine import ROOT, need
from tests.test_docs import GUIDE, blocks


@pytest.mark.timeout(600)
def test_the_guide_ends_with_the_commit_and_the_function(fleet):
    for program in ("git", "make", "cc", "perf"):
        need(program)
    fleet.host(perf="perf"), fleet.parser(), fleet.ready()
    (fleet.folder / "examples").symlink_to(ROOT / "examples")
    *setup, comparing, bisecting = blocks(GUIDE, "sh")
    for block in setup:
        fleet.run("sh", "-ec", block)
    before = state_of(fleet.folder / "tally")
    assert re.search(r"^wall_time .* worse$", fleet.run("sh", "-ec", comparing).stdout, re.M)

    said = fleet.run("sh", "-ec", bisecting, timeout=450)
    assert re.match(r"First changed: +\w{12} Use less memory\n", said.stdout)
    assert said.stdout.partition("\n")[0] in GUIDE.read_text()
    assert re.search(r"function\n.* worse +tally +find\n", said.stdout)
    assert re.search(r"skipped .* prepare step 1", said.stderr)
    assert state_of(fleet.folder / "tally") == before
