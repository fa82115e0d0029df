import os
import shutil

import pytest

from tests.harness.servers import RedisServer, S3Server
from tests.vm.guest import Guest
from tests.vm.lab import GuestLab

PROGRAMS = ("qemu-system-x86_64", "socat", "ssh", "mke2fs", "redis-server")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    assert os.geteuid() == 0, "needs root, to make the guest's disk"
    assert not (missing := [p for p in PROGRAMS if not shutil.which(p)]), f"needs {missing}"
    folder = tmp_path_factory.mktemp("vm")
    with RedisServer() as redis, S3Server() as s3, pytest.MonkeyPatch.context() as patch:
        for name, value in s3.env.items():
            patch.setenv(name, value)
        guest = Guest(folder, (redis.port, s3.port))
        print(f"\nThe guest's console and journal are in {folder}")
        try:
            guest.install()
            guest.boot()
            print(guest.sh("uname -sr; systemctl --version | sed -n 1p"))
            with GuestLab(folder, guest, redis.url, s3.new_url(), s3.env) as made:
                made.outside = [made.parser(), made.controller()]
                made.ready().install_host()
                made.add_controls()
                yield made
        finally:
            guest.close()
