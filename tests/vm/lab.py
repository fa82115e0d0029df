"""A lab whose host is the guest. Redis, S3, a parser and a controller run on this machine."""

import json
from contextlib import contextmanager
from textwrap import dedent

from tests.harness.fleet import Fleet
from tests.harness.shell import toml
from tests.vm import image
from tests.vm.guest import PATIENCE, SERVERS
from tracefleet_shared.store import runs

UNIT = "tracefleet-host"
CGROUP = f"/sys/fs/cgroup/system.slice/{UNIT}.service"
THP = "/sys/kernel/mm/transparent_hugepage/enabled"
# An ordinary file, for a setting that survives a reboot.
KNOB = "/var/lib/knob"
# QEMU keeps what is written to the first register, and ignores writes to the second.
KEPT, IGNORED = 0x1A0, 0xC0000108
_MSR = {"kind": "msr", "cpu": {"vendor": "AuthenticAMD", "family": 15}, "mask": 0x200}
CONTROLS = {
    "thp": {"kind": "file", "path": THP},
    "msr": _MSR | {"address": KEPT, "values": {"on": 0, "off": 0x200}},
    "deaf": _MSR | {"address": IGNORED, "values": {"on": 0, "off": 0x200}},
    "knob": {"kind": "file", "path": KNOB, "persistent": True},
}
WANTED = {"thp": "never", "msr": "off", "knob": "off"}
# Says that it runs, waits while /run/hold exists, and then leaves a line as proof of its end.
_HELD = (
    'touch /dev/shm/held; while [ -e /run/hold ]; do sleep 1; done; echo $TRACEFLEET_RUN >> "$1"'
)
FINISHED = "/home/bench/finished"


class GuestLab(Fleet):
    def __init__(self, folder, guest, redis_url, store_url, env):
        super().__init__(folder, redis_url, store_url, env)
        self.guest = guest
        settings = {"TRACEFLEET_REDIS_URL": redis_url, "TRACEFLEET_STORE_URL": store_url} | env
        self._settings = "".join(f"{name}={value}\n" for name, value in settings.items())

    def write_settings(self, name):
        """The docs' command for `lab.env`, with this lab's addresses and keys."""
        first_line = image.documented(3)[1].partition("\n")[0].replace("lab.env", name)
        self.guest.sh(f"{first_line}\n{self._settings.replace('127.0.0.1', SERVERS)}END")

    def install_host(self):
        self.write_settings("lab.env")
        for command in image.documented(4):
            self.guest.sh(f"cd {image.CLONE}; {command}")
        self.wait_for_host()

    def add_controls(self):
        self.guest.sh(image.commands_after("docs/hosts.md", "MSR controls need")[0])
        self.guest.sh("cat >> /etc/tracefleet/host.toml", toml({"controls": CONTROLS}))
        self.guest.sh(f"echo on > {KNOB}; sync; systemctl restart {UNIT}")
        self.wait_for_host()

    def wait_for_host(self):
        self.wait_until_ready(UNIT)

    def wait_until_ready(self, unit):
        this_start = f"_SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID {unit})"
        self.guest.wait_until(f"""journalctl {this_start} | grep -q '"event": "ready"'""")

    def job(self, script, workload=None, **tables):
        """The verdict and the record of one job on the guest's worker."""
        workload = {"argv": ["sh", "-c", dedent(script)]} | (workload or {})
        [verdict] = self.verdicts(self.submit(template={"workload": workload} | tables), PATIENCE)
        assert verdict.run, verdict.reason
        return verdict, self.record(verdict.run)

    def fetched(self, run):
        if not (folder := self.folder / "fetched" / run).exists():
            folder.mkdir(parents=True)
            runs.download(self.store, run, folder)
        return folder

    def record(self, run):
        return json.loads((self.fetched(run) / "run.json").read_text())

    def output(self, verdict):
        return (self.fetched(verdict.run) / "workload.log").read_text()

    def by_hand(self, prefix, tables):
        """The verdict of `experiment run` in the guest, after the words in `prefix`."""
        self.guest.write("/var/tmp/by-hand.toml", toml({"name": "by-hand"} | tables))
        command = "/opt/tracefleet/bin/experiment run /var/tmp/by-hand.toml --wait --json"
        # A verdict that is not good is still a verdict.
        script = f'cd /; said=$({prefix} {command}) || [ -n "$said" ]; printf %s "$said"'
        return json.loads(self.guest.sh(script))

    def controls(self):
        """As the guest's own tools read them."""
        thp, msr, knob = self.guest.sh(
            f"grep -o '\\[.*]' {THP}; rdmsr {KEPT:#x}; cat {KNOB}"
        ).split()
        return {"thp": thp.strip("[]"), "msr": int(msr, 16), "knob": knob}

    @contextmanager
    def holding(self, controls=WANTED):
        """Submit a job that sets the controls, and keep it in mid-run. Gives its batch."""
        self.guest.sh(f"rm -f /dev/shm/held {FINISHED}; touch /run/hold")
        batch = self.submit(["sh", "-c", _HELD, "sh", FINISHED], {"controls": controls})
        self.guest.wait_until("[ -e /dev/shm/held ]")
        yield batch
        self.guest.sh("rm -f /run/hold")

    def leftovers(self):
        """The processes of the jobs' user, and the cgroups of runs."""
        return self.guest.sh(f"pgrep -a -u bench || true; find {CGROUP} -name 'run-*'")
