import os

import pytest

from tests.parser.runs import Run
from tracefleet_worker.parser.inspection import inspect

# The corpus is no part of a checkout. Its tests exist only where the variable names one.
collect_ignore = [] if os.environ.get("TRACEFLEET_CORPUS") else ["decoders/test_corpus.py"]


@pytest.fixture
def echo(tmp_path):
    return Run(tmp_path / "run")


@pytest.fixture
def run(echo):
    return echo.with_stages()


@pytest.fixture(scope="session")
def inspected(tmp_path_factory):
    """What `pattern-trace inspect` finds in some text or bytes."""
    path = tmp_path_factory.mktemp("inspected") / "file"

    def inspect_content(content, decoder=None):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return inspect(path, decoder)

    return inspect_content
