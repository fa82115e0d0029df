"""The ledger as the parser pool uses it, and the tally of a request to reparse."""

from collections.abc import Sequence

from tracefleet_shared import __version__
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.queue.rows import JobRow
from tracefleet_shared.spec.manifest import Job

HOLD_SECONDS = 15.0
_REQUEST_SECONDS = 7 * 86400


class ParserLedger(Ledger):
    def hold(self, job: str, parser: str) -> tuple[Job, JobRow] | None:
        """Take or renew the right to judge a job; None if it is another's, or judged."""
        answer = self.connection.run("hold", job, parser, HOLD_SECONDS)
        return (Job.decode(answer[1]), JobRow.model_validate_json(answer[0])) if answer else None

    def put_back(self, job: str, parser: str, trouble: str, *, counted: bool) -> None:
        self.connection.run("put_back", job, parser, trouble[:600], int(counted))

    def judged(self, job: str, verdict: Verdict) -> None:
        self.connection.run("judged", job, verdict.state, int(verdict.good))

    def mark_rejudged(self, batch: str) -> None:
        self.connection.run("mark_rejudged", batch)

    def rejudged(self, job: str, verdict: Verdict) -> None:
        self.connection.run("rejudged", job, verdict.state)

    def parser_seen(self, name: str, seconds: float) -> None:
        self.connection.run("parser_seen", name, __version__, seconds)

    def request_reparse(self, request: str, jobs: Sequence[str]) -> None:
        key = f"tf:reparse:{request}"
        for step in policy.in_steps(jobs):
            self.connection.read(("SADD", key, *jobs[step]), ("EXPIRE", key, _REQUEST_SECONDS))

    def reparses_left(self, request: str, most: int) -> tuple[int, list[str]]:
        """How many jobs of a request are still to be judged, and some of them."""
        key = f"tf:reparse:{request}"
        count, some = self.connection.read(("SCARD", key), ("SRANDMEMBER", key, most))
        return count, some

    def wants_reparse(self, request: str, job: str) -> bool:
        return bool(self.connection.one("SISMEMBER", f"tf:reparse:{request}", job))

    def reparsed(self, request: str, job: str) -> None:
        self.connection.one("SREM", f"tf:reparse:{request}", job)

    def reparse_failed(self, request: str, job: str, cause: str) -> None:
        key = f"tf:reparse:{request}:failed"
        self.connection.read(("HSET", key, job, cause[:600]), ("EXPIRE", key, _REQUEST_SECONDS))

    def reparse_failures(self, request: str) -> dict[str, str]:
        """The jobs that kept their earlier verdicts, each with the cause."""
        return dict(self.connection.one("HGETALL", f"tf:reparse:{request}:failed"))
