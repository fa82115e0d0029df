"""docker-compose.yml as a project of its own, with a user's shell outside the containers."""

import json
import os

import pytest

from tests.compose import packages
from tests.compose.engine import run
from tests.harness.machine import ROOT, free_port
from tests.harness.shell import Shell
from tracefleet import Lab

# All that a URL, a shell, compose or redis.conf would make something of.
PASSWORD = "--a/b@c:d#e?f%41;g&h $i ${j} \"k\" 'l' \\m é"
S3_SECRET = "a/b+c$d-secret"


class ComposeLab(Shell):
    """`api` is a `Lab` on the published ports; this process takes the shell's settings for it."""

    def __init__(self, folder, project, command, images):
        super().__init__(folder)
        self.project, self.image, self.work = project, f"{project}-lab", folder / "work"
        self.dashboard, redis, s3 = free_port(), free_port(), free_port()
        self.env |= {
            "TRACEFLEET_REDIS_URL": f"redis://127.0.0.1:{redis}/0",
            "TRACEFLEET_REDIS_PASSWORD": PASSWORD,
            "TRACEFLEET_STORE_URL": "s3://tracefleet/lab",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3}",
            "AWS_ACCESS_KEY_ID": "tracefleet",
            "AWS_SECRET_ACCESS_KEY": S3_SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "no_proxy": "127.0.0.1",
        }
        self._compose_env = os.environ | {
            "TRACEFLEET_REDIS_PASSWORD": PASSWORD,
            "TRACEFLEET_S3_SECRET": S3_SECRET,
            "TRACEFLEET_REDIS_PORT": str(redis),
            "TRACEFLEET_S3_PORT": str(s3),
            "TRACEFLEET_DASHBOARD_PORT": str(self.dashboard),
            "TRACEFLEET_WORK": str(self.work),
        }
        self.work.mkdir()
        if os.geteuid() == 0:
            os.chown(self.work, 4321, 4321)
        self._compose = (
            *(*command, "--project-name", project, "--env-file", os.devnull),
            *("-f", ROOT / "docker-compose.yml", "-f", self._override(images)),
        )

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        for name, value in self.env.items():
            self._patch.setenv(name, value)
        self.api = Lab()
        return self

    def __exit__(self, *_):
        super().__exit__()
        self.api.close()
        self._patch.undo()

    def _override(self, images):
        """All that differs from a user's lab: the images, and a lease that lapses sooner."""
        usual = (ROOT / "deploy/compose-host.toml").read_text()
        host_file = self.write("host.toml", f'lease_ttl = "10s"\n{usual}')
        host = {"volumes": [f"{host_file}:/etc/tracefleet/compose-host.toml:ro"]}
        bases = {"PYTHON_IMAGE": images["python"], "FETCH_IMAGE": images["fetch"]}
        services = {
            "controller": {"build": {"args": bases | dict.fromkeys(packages.proxies())}},
            "redis": {"image": images["redis"]},
            "seaweedfs": {"image": images["seaweedfs"]},
            "host-1": host,
            "host-2": host,
        }
        self._compose_env |= packages.proxies()
        return self.write("override.yml", json.dumps({"services": services}))

    def compose(self, *arguments):
        return run(*self._compose, *arguments, env=self._compose_env)

    def up(self, *arguments, perf=False):
        more = ("-f", ROOT / "docker-compose.perf.yml") if perf else ()
        self.compose(*more, "up", "--wait", "--wait-timeout", "180", *arguments)

    def inside(self, service, *argv):
        return self.compose("exec", "-T", service, *argv)

    def containers(self, *services):
        ids = self.compose("ps", "--all", "--quiet", *services).split()
        return json.loads(run("docker", "inspect", *ids))

    def submit(self, name, argv, workload=None, **keys):
        template = {"name": name, "workload": {"argv": argv} | (workload or {})}
        batch = {"template": self.write(f"{name}-template.toml", template)} | keys
        return self.api.submit(self.write(f"{name}.toml", batch)).batch

    def good_verdicts(self, batch):
        status, verdicts = self.api.wait(batch, 120), self.api.verdicts(batch)
        assert status.all_good, (status, [verdict.reason for verdict in verdicts])
        return verdicts

    def pulled(self, batch, status=0):
        """The verdicts as the command gives them, with a Redis password that would be refused."""
        assert self.api.wait(batch, 120).finished
        wrong = {"TRACEFLEET_REDIS_PASSWORD": "wrong"}
        return self.json("tracefleet", "verdicts", batch, env=wrong, status=status)

    def output_of(self, verdict):
        return b"".join(self.api.logs(verdict.job)).decode()

    def hold_a_run_on(self, host, other):
        """Submit four jobs, and return once `host` is in a run that will not end by itself."""
        self.inside(host, "touch", "/dev/shm/hold")
        self.api.drain(other)
        script = "[ ! -e /dev/shm/hold ] || { touch /dev/shm/held; sleep 600; }"
        batch = self.submit(f"held-on-{host}", ["sh", "-c", script], repeats=4)
        held = "until [ -e /dev/shm/held ]; do sleep 0.1; done; rm /dev/shm/hold /dev/shm/held"
        self.inside(host, "timeout", "60", "sh", "-c", held)
        self.api.resume(other)
        return batch
