"""A lab of separate worker processes."""

from tests.harness.machine import wait_for
from tests.harness.shell import Shell
from tracefleet import Lab
from tracefleet_shared.store import open_store


class Fleet(Shell):
    """`api` is a `Lab`. For an S3 store, this process needs the server's AWS_* variables too."""

    def __init__(self, folder, redis_url, store_url=None, env=None):
        super().__init__(folder)
        self.redis_url, self.store_url = redis_url, store_url or (folder / "store").as_uri()
        self.env |= {"TRACEFLEET_REDIS_URL": redis_url, "TRACEFLEET_STORE_URL": self.store_url}
        self.env |= env or {}
        self.api = Lab(redis_url, self.store_url, operator="ada")
        self.store = open_store(self.store_url)
        self._starting = []

    def __exit__(self, *_):
        super().__exit__()
        self.api.close()
        self.store.close()

    def _service(self, *argv, **options):
        self._starting.append(self.start(*argv, **options))
        return self._starting[-1]

    def host(self, name="h1", env=None, program=None, **keys):
        file = self.host_file(name, **{"perf": ""} | keys)
        argv = [*(program or ["tracefleet-worker"]), "host", "--host-config", file]
        return self._service(*argv, log=name, env=env)

    def parser(self, *options, env=None):
        return self._service("tracefleet-worker", "parser", *options, log="parser", env=env)

    def controller(self, *options, env=None):
        return self._service("tracefleet", "controller", *options, log="controller", env=env)

    def ready(self):
        """Wait for every service that was started since the last call."""

        def up(process):
            assert process.poll() is None, process.log.read_text()
            return '"event": "ready"' in process.log.read_text()

        while self._starting:
            wait_for(lambda: up(self._starting[0]), "a service to start")
            del self._starting[0]
        return self

    def batch(self, argv=("true",), template=None, **keys):
        """A batch file, with a template around `argv` and the further tables in `template`."""
        name = keys.setdefault("name", "batch")
        tables = {"name": "test", "workload": {"argv": argv}} | (template or {})
        return self.write(
            f"{name}.toml", {"template": self.write(f"{name}-template.toml", tables)} | keys
        )

    def submit(self, *arguments, **keys):
        return self.api.submit(self.batch(*arguments, **keys)).batch

    def verdicts(self, batch, timeout=120):
        status = self.api.wait(batch, timeout)
        assert status.finished, status
        return self.api.verdicts(batch)

    def state_of(self, host):
        return next((found.state for found in self.api.hosts() if found.name == host), None)
