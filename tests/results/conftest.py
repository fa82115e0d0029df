import json
from dataclasses import dataclass

import pytest

from tracefleet import Lab
from tracefleet.cli import tracefleet
from tracefleet_shared import console
from tracefleet_shared.store import open_store


@pytest.fixture
def store(tmp_path):
    made = open_store((tmp_path / "store").as_uri())
    made.make()
    return made


@pytest.fixture
def lab(store):
    """With no Redis at all."""
    with Lab(store_url=store.url) as made:
        yield made


@dataclass
class Done:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(store, capsys):
    """`tracefleet` in this process."""

    def call(*argv, status=0):
        words = [*map(str, argv), "--store", store.url]
        found = console.exit_status(lambda: tracefleet.main(words, standalone_mode=False))
        done = Done(*capsys.readouterr())
        assert found == status, done
        return done

    return call
