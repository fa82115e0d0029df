"""Small file systems that only one command and its children see."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.harness.machine import need, need_root, skip_or_fail, wait_for


def on_small_disk(folder, options="size=8m,nr_inodes=400"):
    """The start of an argv that runs the rest with a tmpfs at `folder`."""
    need_root()
    if subprocess.run([need("unshare"), "--mount", "true"], check=False).returncode:
        skip_or_fail("needs a mount namespace")
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, folder]


class LastingDisk:
    """A small disk at `folder` that outlives its users. This process sees it at `path`."""

    def __init__(self, shell, folder, options):
        holder = shell.start(*on_small_disk(folder, options), "sleep", "infinity", log="disk")
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", "the mount")
        self.path = Path(f"/proc/{holder.pid}/root{folder}")
        # The start of an argv that runs the rest with the disk.
        self.enter = [need("nsenter"), f"--target={holder.pid}", "--mount", "--wd"]

    def fill(self):
        with (self.path / "filler").open("ab", buffering=0) as filler:
            for step in (1 << 24, 1 << 20, 1 << 12):
                with suppress(OSError):
                    while True:
                        os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), step)

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)
