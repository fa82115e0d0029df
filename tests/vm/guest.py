"""A virtual machine under software emulation, and commands in it over SSH."""

import shlex
import subprocess

from tests.compose.engine import run, succeeds
from tests.harness.machine import free_port, wait_for
from tests.vm import image

# Where the guest finds the servers that the check has started on this machine's loopback.
SERVERS = "10.0.2.100"
PATIENCE = 900
# x86-64-v2, without which NumPy dies of an illegal instruction.
CPU = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt"


class Guest:
    """`ports` are those of the servers. The guest can reach nothing else."""

    def __init__(self, folder, ports):
        self.folder, self._ports, self._ssh_port = folder, ports, free_port()
        self._qemu = None

    def install(self):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key")
        image.build(self.folder, (self.folder / "key.pub").read_text())

    def boot(self):
        network = ["user", "restrict=on", "ipv6=off", "model=virtio-net-pci"]
        network += [f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22"]
        network += [
            f"guestfwd=tcp:{SERVERS}:{port}-cmd:socat - TCP:127.0.0.1:{port}"
            for port in self._ports
        ]
        argv = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", CPU, "-smp", "1"),
            *("-m", "1536", "-nodefaults", "-display", "none", "-nic", ",".join(network)),
            *("-kernel", "vmlinuz", "-initrd", "initrd.img", "-device", "virtio-rng-pci"),
            *("-append", "root=/dev/vda console=ttyS0 quiet mitigations=off"),
            *("-drive", "file=disk,format=raw,if=virtio"),
            *("-chardev", "file,id=log,path=console.log,append=on", "-serial", "chardev:log"),
        ]
        with (self.folder / "qemu.log").open("ab") as log:
            self._qemu = subprocess.Popen(
                argv,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Linux shares the CPUs out by session, and a starved guest would lose its lease.
                start_new_session=True,
            )

        def up():
            assert self._qemu.poll() is None, (self.folder / "qemu.log").read_text()
            return succeeds(*self._ssh("true"))

        wait_for(up, f"the guest to boot; see {self.folder}/console.log", PATIENCE)

    def cut_power(self):
        """Whatever the guest's kernel has not yet written to its disk is lost."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()

    def close(self):
        """Keep its journal, and remove its disk."""
        try:
            if self._qemu and succeeds(*self._ssh("true")):
                (self.folder / "journal.log").write_text(self.sh("journalctl --no-pager"))
        finally:
            self.cut_power()
            (self.folder / "disk").unlink(missing_ok=True)

    def _ssh(self, script):
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 30,
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "LogLevel": "error",
            "StrictHostKeyChecking": "accept-new",
            "UserKnownHostsFile": self.folder / "known_hosts",
            # One connection serves all commands, and ends with the guest.
            "ControlMaster": "auto",
            "ControlPath": self.folder / "ssh",
            "ControlPersist": "yes",
        }
        return [
            *("ssh", "-F", "none", "-i", str(self.folder / "key"), "-p", str(self._ssh_port)),
            *(f"-o{name}={value}" for name, value in options.items()),
            *("root@127.0.0.1", f"set -e; PATH=/opt/tracefleet/bin:$PATH; {script}"),
        ]

    def sh(self, script, text=""):
        """The output of a script that runs as root, with `text` as its input. It must succeed."""
        return run(*self._ssh(script), input=text)

    def write(self, path, text):
        self.sh(f"cat > {shlex.quote(path)}", text)

    def wait_until(self, test):
        """Wait for a shell command to succeed."""
        self.sh(f"until {test}; do sleep 1; done")
