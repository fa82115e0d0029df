"""What kernels and file servers really do, on stand-ins: late settings and NFS's flock."""

import errno
import fcntl
import os
import signal
import threading

import pytest

from tests.harness.machine import alive
from tests.harness.shell import engine_of
from tracefleet_shared.spec.host import HostConfig
from tracefleet_worker.flock import lock_file, try_lock
from tracefleet_worker.host.engine import controls
from tracefleet_worker.host.engine.controls.file import File
from tracefleet_worker.window import Window


class LateKernel:
    """Like cpufreq, it notes a request at once and shows the newest one a little later."""

    def __init__(self, folder, monkeypatch):
        self.path = folder / "scaling_max_freq"
        self.path.write_text("3000\n")
        self.requested, self.delay, self.timers = "3000", 0.05, []
        monkeypatch.setattr(File, "write", lambda _, target, value: self.request(value))
        config = HostConfig(controls={"max": {"kind": "file", "path": self.path}})
        self.baseline = controls.baseline(config, "max", "2000")

    def request(self, value):
        self.requested = value
        if self.delay:
            self.timers.append(threading.Timer(self.delay, self.show))
            self.timers[-1].start()

    def show(self):
        self.path.write_text(f"{self.requested}\n")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    yield (made := LateKernel(tmp_path, monkeypatch))
    for timer in made.timers:
        timer.join()


def test_a_setting_that_shows_late_is_waited_for_when_set_and_when_restored(kernel):
    controls.apply(kernel.baseline)
    assert controls.restore([kernel.baseline]) == []
    record = kernel.baseline.record
    assert [*record.read_back.values(), *record.restored.values()] == ["2000", "3000"]


def test_a_setting_that_has_not_shown_yet_is_still_taken_back(kernel):
    kernel.delay = None
    with pytest.raises(controls.ControlError, match="reads '3000', not '2000'"):
        controls.apply(kernel.baseline)
    assert controls.restore([kernel.baseline]) == []
    assert kernel.requested == "3000"


@pytest.fixture
def nfs(monkeypatch):
    """The NFS client makes a flock a byte-range lock, which goes by how the file was opened."""
    local = fcntl.flock

    def flock(descriptor, mode):
        access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if access == (os.O_RDONLY if mode & fcntl.LOCK_EX else os.O_WRONLY):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        local(descriptor, mode)

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.usefixtures("nfs")
def test_both_kinds_of_lock_work_on_nfs(tmp_path):
    window = Window(tmp_path / "lease.lock")
    with window.opened(fcntl.flock), lock_file(window.path) as rival:
        assert not try_lock(rival, fcntl.LOCK_SH)
    with window.closed(fcntl.flock), lock_file(window.path) as rival:
        assert (try_lock(rival), try_lock(rival, fcntl.LOCK_SH)) == (False, True)


@pytest.mark.usefixtures("nfs")
def test_on_nfs_a_lock_that_cannot_be_written_says_so(tmp_path):
    with lock_file(tmp_path) as lock, pytest.raises(OSError, match="right to write") as caught:
        try_lock(lock)
    assert caught.value.filename == str(tmp_path)


def test_a_real_time_signal_to_the_engine_leaves_the_host_restored(bench):
    held = bench.hold()
    engine_of(held).send_signal(signal.SIGRTMIN + 3)
    assert held.wait(60) == 1
    assert (bench.knob.read_text(), alive(held.workload)) == ("on\n", False)
    verdict = bench.json("experiment", "show", *bench.runs(), status=1)
    assert f"killed by signal {signal.SIGRTMIN + 3}" in verdict["reason"]
