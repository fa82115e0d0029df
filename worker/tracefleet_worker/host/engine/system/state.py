"""The host's state folder, which all of its users share."""

import os
import pwd
import stat
from pathlib import Path

from tracefleet_shared.durable import sync
from tracefleet_shared.spec.host import FALLBACK_STATE_DIR, HostConfig
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.window import Window


class State:
    def __init__(self, config: HostConfig) -> None:
        self.folder = folder = config.state_dir
        self.runs = config.runs_dir or folder / "runs"
        self.work = folder / "work"
        # Builds hold their own path, so all runs with a cached step work at the same one.
        self.cached_work = self.work / f"cached-{os.geteuid()}"
        self.builds = folder / f"builds-{os.geteuid()}"
        self.session_lock = config.session_lock or folder / "session.lock"
        # Commands nested in one session take turns through this one. It also guards the journal.
        self.run_lock = folder / "run.lock"
        self.window = Window(config.lease_lock or folder / "lease.lock")
        self.session_holder = folder / "session.holder"
        self.run_holder = folder / "run.holder"
        self.lease_holder = folder / "lease.holder"
        self.journal = folder / "journal"
        self.quarantine = folder / "quarantine.json"

    def create(self) -> None:
        try:
            # A folder that an administrator named and made keeps the rights that it was given.
            for folder in (self.folder, self.window.path.parent, self.session_lock.parent):
                if folder == FALLBACK_STATE_DIR or not folder.is_dir():
                    make_shared(folder)
        except OSError as error:
            raise PreflightError(
                f"cannot make {error.filename}: {error.strerror}; "
                "make it, or set state_dir in the host's file"
            ) from error


def make_shared(folder: Path) -> None:
    """Make a folder like /tmp, where anyone adds entries and only their owner removes them."""
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            pass
        else:
            folder.chmod(0o1777)
            sync(folder.parent)
    if os.geteuid() == 0:
        # A folder's owner could swap root's run for another, so root takes the folder over.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if (status := os.fstat(descriptor)).st_uid != 0:
                os.fchown(descriptor, 0, -1)
                os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | 0o1777)
        finally:
            os.close(descriptor)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
