"""Drives the ledger directly, with no worker process."""

import secrets
from datetime import UTC, datetime

from tracefleet_shared import ids
from tracefleet_shared.queue import pairing, policy
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.rows import Advert, Lane
from tracefleet_shared.spec.manifest import Job, Manifest


def queue_batch(ledger, jobs, group=None, needs=lambda number: (), host=None, **keys):
    """`group` is the number of jobs in a repeat."""
    keys = {"name": "batch", "operator": "ada", "submitted": datetime.now(UTC)} | keys
    manifest = Manifest(batch=ids.new_batch(), jobs=jobs, **keys)
    listed = [
        Job(n, (n - 1) // (group or jobs) + 1, "plan", {}, needs(n), host)
        for n in range(1, jobs + 1)
    ]
    lanes = ledger.stage(manifest, 1, listed, [job.encode() for job in listed])
    assert ledger.admit(manifest, 1, listed, lanes)
    return manifest.batch


class PaperHost(HostLedger):
    def __init__(self, connection, name, **advert):
        super().__init__(connection, name, f"disk of {name}")
        self.advert, self.offered = Advert(**advert), None
        assert self.register(self.advert, 3600)

    def take(self, token=None):
        """Rank, and claim or offer itself, as a worker does."""
        while True:
            standing = self.standing()
            if self.offered and (standing.open_run or "").endswith(self.offered):
                offered, self.offered = self.offered, None
                if claim := self.claim(Lane("", ""), offered):
                    return claim
                self.release(standing.open_run, "counted", "its partner gave up first")
                continue
            manifests = {lane.batch: self.manifest(lane.batch) for lane in standing.lanes}
            self.pass_over(policy.unsuited(standing, manifests, self.host, self.advert))
            lanes = policy.rank(standing, manifests, self.host, self.advert)
            hosts = self.hosts() if any(lane.is_pair for lane in lanes) else []
            move = pairing.choose(lanes, manifests, self.host, hosts)
            if not move or move.is_offer:
                self.offered = move and secrets.token_hex(4)
                self.offer(move and move.lane, self.offered or "")
                return None
            claim = self.claim(move.lane, token or secrets.token_hex(4), move.partner, move.role)
            if claim or standing.open_run:
                return claim

    def work(self):
        """Take a job and have its result accepted."""
        if claim := self.take():
            assert self.accept(claim.run, "seal", "succeeded")
        return claim

    def fall_silent(self):
        self.connection.one("HSET", f"tf:host:{self.host}", "seen", 1)
