"""Small file systems that only one command and its children see."""

import subprocess

from tests.harness.machine import need, need_root, skip_or_fail


def on_small_disk(folder, options="size=8m,nr_inodes=400"):
    """The start of an argv that runs the rest with a tmpfs at `folder`."""
    need_root()
    if subprocess.run([need("unshare"), "--mount", "true"], check=False).returncode:
        skip_or_fail("needs a mount namespace")
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o {options} none "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, folder]
