from itertools import combinations
from random import Random

import numpy as np
import pytest

from tracefleet_worker.pto.check import cells
from tracefleet_worker.pto.check.tables import Work
from tracefleet_worker.pto.record.operands import Tensor, footprint


def random_view(random):
    rank = random.randint(1, 3)
    shape = tuple(random.randint(1, 5) for _ in range(rank))
    strides = tuple(random.choice([0, 1, 1, 3, 8, 8, 8, 16, -8, 40]) for _ in range(rank))
    return Tensor("p", 16, shape, strides), 2 * random.randint(-20, 60)


def bytes_of(view, address):
    starts = (address + 2 * np.dot(index, view.strides) for index in np.ndindex(view.shape))
    return {int(start) + byte for start in starts for byte in range(2)}


@pytest.mark.parametrize("few_runs", [0, cells.FEW_RUNS], ids=["folded", "flat"])
def test_operands_share_a_cell_exactly_when_they_share_a_byte(few_runs, monkeypatch):
    monkeypatch.setattr(cells, "FEW_RUNS", few_runs)
    random = Random(3)
    for _ in range(100):
        views = [random_view(random) for _ in range(8)]
        regions, shifts = zip(*(footprint(view) for view, _ in views), strict=True)
        addresses = np.array([address for _, address in views]) + shifts
        sizes, cell, _ = cells.cut(list(zip(regions, addresses[:, None], strict=True)), Work())
        access = np.repeat(np.arange(8), sizes)
        for a, b in combinations(range(8), 2):
            shared = bytes_of(*views[a]) & bytes_of(*views[b])
            assert bool(set(cell[access == a]) & set(cell[access == b])) == bool(shared)
            if shared and few_runs:
                span = cells.shared_bytes(regions[a], addresses[a], regions[b], addresses[b])
                assert span == (min(shared), max(shared) + 1)


def test_blocks_of_a_large_matrix_cost_no_more_than_their_number():
    block, _ = footprint(Tensor("p", 16, (4096, 64), (8192, 1)))
    addresses = np.array([r * 4096 * 16384 + c * 128 for r in range(100) for c in range(128)])
    work = Work()
    before = work.left
    _, covered, _ = cells.cut([(block, addresses)], work)
    assert len(set(covered)) == len(covered) == len(addresses)
    assert before - work.left < 10 * len(addresses)
