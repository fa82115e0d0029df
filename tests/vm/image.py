"""The guest's disk: Debian from this machine's apt sources, with tracefleet installed."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from tests.compose import packages
from tests.compose.engine import run
from tests.harness.machine import ROOT

PACKAGES = (
    *("linux-image-cloud-amd64", "systemd-sysv", "udev", "kmod", "dbus", "e2fsprogs", "procps"),
    *("openssh-server", "python3-venv", "linux-perf", "msr-tools", "hyperfine", "sysbench"),
)
CLONE = "/root/tracefleet"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tracefleet-vm"


def debian(folder):
    """An archive of Debian with PACKAGES. It is made once, and kept in CACHE."""
    system = Path("/etc/os-release").read_text() + repr(PACKAGES)
    archive = CACHE / f"debian-{hashlib.sha256(system.encode()).hexdigest()[:12]}.tar"
    if not archive.exists():
        apt, made = packages.Apt(folder / "apt"), folder / "debian.tar"
        packages.bootstrap(apt, made, PACKAGES)
        CACHE.mkdir(parents=True, exist_ok=True)
        shutil.move(made, partial := archive.with_suffix(".partial"))
        partial.rename(archive)
    return archive


def commands_after(page, words):
    """The root commands in the first block after these words in a page of the docs."""
    text = (ROOT / page).read_text().partition(words)[2]
    block = re.search(r"```console\n(.*?)```", text, re.DOTALL)[1]
    return [command.strip() for command in re.split(r"(?m)^# ", block)[1:]]


def documented(step):
    """The commands of one numbered step of "From empty machines to a shared lab"."""
    return commands_after("docs/lab.md", f"\n**{step}. ")


def build(folder, public_key):
    """Make `disk`, `vmlinuz` and `initrd.img` in `folder`."""
    root = folder / "root"
    root.mkdir()
    run("tar", "--extract", "--file", debian(folder), "--directory", root, "--numeric-owner")
    _install(root)
    _configure(root, public_key)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "6G")
    shutil.rmtree(root)


def _install(root):
    """Run the docs' pip command in a chroot, where it is many times quicker than emulated."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).is_file():
            (copy := root / CLONE.lstrip("/") / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    packages.write_settings(root, [])
    for name in ("etc/resolv.conf", "etc/hosts"):
        shutil.copy(f"/{name}", root / name)
    env = {"PATH": "/usr/sbin:/usr/bin", "PIP_NO_CACHE_DIR": "1"} | packages.proxies()
    run("chroot", root, "sh", "-ec", f"cd {CLONE}; {documented(3)[0]}", env=env)
    # These may hold credentials, and the guest has no use for them.
    for name in ("etc/pip.conf", "etc/apt/apt.conf.d/90machine", "etc/resolv.conf"):
        (root / name).unlink()


def _configure(root, public_key):
    files = {
        "etc/hostname": "guest\n",
        "etc/hosts": "127.0.0.1 localhost guest\n",
        "etc/fstab": "/dev/vda / ext4 defaults 0 1\n",
        "etc/systemd/network/lab.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n",
        "root/.ssh/authorized_keys": public_key,
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    run("chroot", root, "systemctl", "enable", "systemd-networkd")
    # Their work would only slow the guest down.
    timers = ("apt-daily", "apt-daily-upgrade", "dpkg-db-backup", "e2scrub_all", "fstrim")
    run("chroot", root, "systemctl", "mask", *(f"{name}.timer" for name in timers))
