import subprocess

import pytest

from tests.harness.machine import need


class Keys:
    """Keys that the real ssh-keygen makes, signs with and checks."""

    def __init__(self, folder):
        self.folder, self._program = folder, need("ssh-keygen")
        folder.mkdir()

    def keygen(self, *options, data=b""):
        argv = [self._program, *map(str, options)]
        return subprocess.run(argv, input=data, capture_output=True, check=False, env={})

    def make(self, name, *options):
        if not (path := self.folder / name).exists():
            assert not self.keygen("-t", "ed25519", "-N", "", *options, "-f", path).returncode
        return path

    def public(self, name):
        return self.make(name).with_name(f"{name}.pub").read_text().strip()

    def listing(self, *names, file="allowed", options=""):
        lines = [f"{name} {options} {self.public(name)}\n" for name in names]
        (path := self.folder / file).write_text("".join(lines))
        return path

    def sign(self, name, data, namespace="tracefleet", *options):
        done = self.keygen(
            "-Y", "sign", "-n", namespace, "-f", self.make(name), *options, data=data
        )
        assert not done.returncode, done.stderr
        return done.stdout.decode()

    def accepts(self, listing, name, signature, data, namespace="tracefleet"):
        (path := self.folder / "checked.sig").write_text(signature)
        options = ("-f", listing, "-I", name, "-n", namespace, "-s", path)
        return not self.keygen("-Y", "verify", *options, data=data).returncode


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")
