import pytest

from tests.results.stores import put
from tracefleet_shared.store.profiles import write_profile


@pytest.fixture
def stored(store, lab):
    """Stores a batch from pairs of a verdict's fields and a profile."""

    def put_all(*pairs):
        batch = put(store, [row for row, _ in pairs])
        for verdict, (_, profile) in zip(lab.verdicts(batch), pairs, strict=True):
            if profile:
                write_profile(store, verdict.run, profile)
        return batch

    return put_all
