"""Redis and S3 servers on loopback: real ones where installed, else fakeredis and moto."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import boto3
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.harness.machine import clean_env, free_port, wait_for


class Server:
    """Keeps its port and its data over `kill` and `start`."""

    process = None

    def __init__(self):
        # Not pytest's folder, whose path is too long for a unix socket.
        self.folder = Path(tempfile.mkdtemp(prefix="tf-"))
        self.port = free_port()
        self.env = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            env = clean_env(self.folder) | self.env
            self.process = subprocess.Popen(
                self.argv(), stdout=log, stderr=log, cwd=self.folder, env=env
            )

        def up():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
            return self.answers()

        wait_for(up, type(self).__name__, timeout=120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class RedisServer(Server):
    def __init__(self, *extra, real=None):
        super().__init__()
        self.program = shutil.which("redis-server") or shutil.which("valkey-server")
        self.real = bool(self.program) if real is None else real
        self.password = secrets.token_hex(8)
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        lines = ["bind 127.0.0.1", f"port {self.port}", f"requirepass {self.password}"]
        lines += ['save ""', "appendonly yes", "appendfsync always", *extra]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def argv(self):
        program = (
            [self.program] if self.real else [sys.executable, "-m", "tracefleet.local.memory_redis"]
        )
        return [*program, str(self.folder / "redis.conf")]

    def command(self, *words):
        with closing(redis.Redis.from_url(self.url, protocol=2, decode_responses=True)) as client:
            return client.execute_command(*words)

    def answers(self):
        with suppress(redis.RedisError):
            return self.command("PING")
        return False


class S3Server(Server):
    def __init__(self, real=None):
        super().__init__()
        self.real = bool(shutil.which("weed")) if real is None else real
        self.inner_ports = [free_port() for _ in range(3)]
        self.bucket = "evidence"
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(12),
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def argv(self):
        if not self.real:
            return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        master, volume, filer = self.inner_ports
        return [
            *("weed", "server", f"-dir={self.folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *(f"-master.port={master}", f"-volume.port={volume}", f"-filer.port={filer}"),
            *("-s3", f"-s3.port={self.port}", "-s3.port.iceberg=0", "-master.telemetry=false"),
            *("-volume.max=0", "-master.volumeSizeLimitMB=1024", "-volume.preStopSeconds=0"),
            f"-filer.localSocket={self.folder}/f.sock",
            f"-s3.localSocket={self.folder}/s.sock",
            "-s3.iam.readOnly=false",
        ]

    def key_with(self, policy):
        """The variables of a new key that has only these rights."""
        name = secrets.token_hex(4)
        with self.client("iam") as iam:
            iam.create_user(UserName=name)
            made = iam.create_policy(PolicyName=name, PolicyDocument=policy)["Policy"]
            iam.attach_user_policy(UserName=name, PolicyArn=made["Arn"])
            key = iam.create_access_key(UserName=name)["AccessKey"]
        return {
            "AWS_ACCESS_KEY_ID": key["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
        }

    def client(self, service="s3"):
        return closing(
            boto3.Session().client(
                service,
                endpoint_url=self.env["AWS_ENDPOINT_URL"],
                aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
                aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
                region_name="us-east-1",
                config=Config(retries={"total_max_attempts": 1}),
            )
        )

    def answers(self):
        with (
            suppress(OSError, BotoCoreError, ClientError),
            socket.create_connection(("127.0.0.1", self.port)),
            self.client() as client,
        ):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=self.bucket)
            # SeaweedFS stalls its second write while it sets volumes up.
            for key in ("warm/1", "warm/2", "warm/3"):
                client.put_object(Bucket=self.bucket, Key=key, Body=os.urandom(4096))
            return True
        return False

    def new_url(self):
        return f"s3://{self.bucket}/{secrets.token_hex(4)}"


class Proxy:
    """A line to a server on loopback that can be cut, stalled or slowed."""

    def __init__(self, target):
        self._target = target
        self.port = free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets = set()
        self._closed = threading.Event()
        self._flowing = threading.Event()
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self._refusing, self.delay = False, 0
        self._flowing.set()

    def stall(self):
        """As in a partition: nothing is refused, and what was sent arrives once it is mended."""
        self._flowing.clear()

    def cut(self):
        self._refusing = True
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._closed.set()
        self.cut()
        self._flowing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _serve(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._sockets |= {near, far}
            if not self._refusing:
                back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
                back.start()
                self._pump(near, far)
                back.join()
            self._sockets -= {near, far}

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                self._closed.wait(self.delay)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class MovingAddress(Proxy):
    """As with DNS or a virtual IP: after `move`, open connections stay with the old server."""

    def move(self, target):
        self._target = target
