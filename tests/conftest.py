import os
import signal

import pytest
from hypothesis import settings

from tests.harness.fleet import Fleet
from tests.harness.machine import clean_env, need, skip_or_fail
from tests.harness.servers import RedisServer, S3Server
from tests.harness.shell import Shell

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    kept = {
        k: v for k, v in os.environ.items() if k in ("TRACEFLEET_CORPUS", "TRACEFLEET_NO_SKIPS")
    }
    env = clean_env(tmp_path_factory.mktemp("home")) | kept
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - env.keys():
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session", autouse=True)
def _hearing_signals():
    # Under nohup or in a script's background these are ignored, and children would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as made:
        yield made


@pytest.fixture
def redis_server():
    """Real where installed, else fakeredis."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def real_redis(redis_server):
    if not redis_server.real:
        skip_or_fail("needs redis-server or valkey-server on PATH")
    return redis_server


@pytest.fixture(scope="session")
def _s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(_s3_server, monkeypatch):
    """SeaweedFS where installed, else moto; `s3.new_url()` is an empty store."""
    for name, value in _s3_server.env.items():
        monkeypatch.setenv(name, value)
    return _s3_server


@pytest.fixture
def real_s3(s3):
    need("weed")
    return s3


@pytest.fixture
def fleet(tmp_path, redis_server):
    """A lab with a file:// store and no worker yet."""
    with Fleet(tmp_path, redis_server.url) as made:
        yield made


@pytest.fixture
def s3_fleet(tmp_path, redis_server, s3):
    with Fleet(tmp_path, redis_server.url, s3.new_url(), s3.env) as made:
        yield made
