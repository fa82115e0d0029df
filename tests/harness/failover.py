"""A primary Redis with a replica, which can trade places again and again."""

from tests.harness.machine import wait_for
from tests.harness.servers import RedisServer


def _state(server):
    return server.command("INFO", "replication")


class Replicated:
    """Enter `replica` to start it. `addresses` are the `MovingAddress`es that name the primary."""

    def __init__(self, primary):
        self.primary, self.addresses = primary, []
        lines = (f"masterauth {primary.password}", "repl-diskless-sync-delay 0")
        self.replica = RedisServer(*lines, f"requirepass {primary.password}")
        self.replica.url = primary.url.replace(f":{primary.port}/", f":{self.replica.port}/")
        with (primary.folder / "redis.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        primary.command("CONFIG", "SET", *" ".join(lines).split())

    def revive(self):
        if self.primary.process.poll() is not None:
            self.primary.start()

    def follow(self):
        self.replica.command("REPLICAOF", "127.0.0.1", self.primary.port)

    def catch_up(self):
        """Wait until the replica has all that was written so far."""
        self._link()
        offset = _state(self.primary)["master_repl_offset"]
        wait_for(lambda: _state(self.replica)["master_repl_offset"] >= offset, "the last writes")

    def _link(self):
        wait_for(lambda: _state(self.replica)["master_link_status"] == "up", "the replica")

    def fail_over(self, *, crash):
        """A crash can lose the last writes. Otherwise the replica first catches up."""
        old, new = self.primary, self.replica
        self.revive()
        self._link()
        if crash:
            old.kill()
        else:
            old.command("CLIENT", "PAUSE", 10_000, "WRITE")
            self.catch_up()
        new.command("REPLICAOF", "NO", "ONE")
        self.primary, self.replica = new, old
        for address in self.addresses:
            address.move(new.port)
        if crash:
            old.start()
        self.follow()
        old.command("CLIENT", "UNPAUSE")
