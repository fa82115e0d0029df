"""`doctor` tells a store whose conditional create is atomic from one whose is not."""

import threading
import time

import pytest

from tracefleet.connections import Connections
from tracefleet.service.doctor import examine
from tracefleet_shared.settings import Settings
from tracefleet_shared.store.file import FileStore


class LooksThenWrites(FileStore):
    def create(self, key, chunks):
        if self.exists(key):
            return False
        time.sleep(0.05)
        self.replace(key, b"".join(chunks))
        return True


class StoresTheLoser(FileStore):
    lock = threading.Lock()

    def create(self, key, chunks):
        taken_before = self.exists(key)
        time.sleep(0.05)
        with self.lock:
            won = not self.exists(key)
            if not taken_before:
                self.replace(key, b"".join(chunks))
        return won


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        (FileStore, "ok", "one of 4 writers won"),
        (LooksThenWrites, "fail", "were told they won"),
        (StoresTheLoser, "fail", "lost a race was stored"),
    ],
)
def test_racing_creates(kind, status, words, redis_server, tmp_path):
    connections = Connections(Settings.find(redis_url=redis_server.url))
    connections.store = store = kind(tmp_path)
    checks = {check.name: check for check in examine(connections)}
    assert checks["store conditional create"].status == "ok"
    assert checks["store racing creates"].status == status
    assert words in checks["store racing creates"].detail
    assert store.list("doctor/") == {}
    connections.close()
