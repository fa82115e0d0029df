"""What a host does when it is woken: claim and run jobs until there is none for it."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import BusyError, InputError, UnreachableError
from tracefleet_shared.evidence.pair import Step
from tracefleet_shared.evidence.record import LAB_FAULTS, Cause, JobRef, Outcome
from tracefleet_shared.evidence.seal import SEAL
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.connection import LedgerError
from tracefleet_shared.queue.host_ledger import Claim, HostLedger
from tracefleet_shared.queue.pairing import Move
from tracefleet_shared.queue.rows import Advert, Lane, Obstacle, Standing
from tracefleet_shared.retry import persist
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.store import Store
from tracefleet_worker.host.agent.attempt import Attempt
from tracefleet_worker.host.agent.backoff import Backoff
from tracefleet_worker.host.agent.heartbeat import Heartbeat
from tracefleet_worker.host.agent.input_cache import InputCache
from tracefleet_worker.host.agent.operators import Operators
from tracefleet_worker.host.agent.outcomes import RETRIED, Reporter, refusal
from tracefleet_worker.host.agent.pair.line import partner_of
from tracefleet_worker.host.agent.pair.offers import Offers
from tracefleet_worker.host.agent.shipping import retention
from tracefleet_worker.host.agent.shipping.outbox import Outbox
from tracefleet_worker.host.agent.shipping.shipper import Parcel, Shipper
from tracefleet_worker.host.agent.warmups import Warmups
from tracefleet_worker.host.engine.failure import (
    RunEnded,
    UnrecoveredError,
)
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.locks import holder
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.locks.session import session, turn
from tracefleet_worker.host.engine.partner import Partner, Sealed
from tracefleet_worker.host.engine.preflight import disk_problem
from tracefleet_worker.host.engine.preparation.cache import BuildCache
from tracefleet_worker.host.engine.preparation.outside import UncacheableError
from tracefleet_worker.host.engine.recovery import quarantine
from tracefleet_worker.host.engine.recovery.replay import (
    BOTH_DIED,
    ensure_recovered,
    seal_interrupted,
)
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.engine.run import execute
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing import removal

_RUNS_BEHIND = 2
# Asks for a job that is this host's already: the answer was lost, or its offer was taken up.
_OWN = Move(Lane("", ""))


class Agent:
    def __init__(
        self,
        host: Host,
        advert: Advert,
        ledger: HostLedger,
        outbox: Outbox,
        heartbeat: Heartbeat,
        shipper: Shipper,
        reporter: Reporter,
        inputs: InputCache,
        store: Store,
        offers: Offers,
    ) -> None:
        self._host, self._advert, self._ledger, self._outbox = host, advert, ledger, outbox
        self._heartbeat, self._shipper = heartbeat, shipper
        self._reporter, self._inputs, self._store = reporter, inputs, store
        self._offers = offers
        self._token = secrets.token_hex(4)
        self._unreadable: set[str] = set()
        self._caught_up = False
        # Runs in the outbox that are not yet reported, as they wait for a seal.
        self._left_over: dict[str, Path] = {}
        self._backoff = Backoff()
        self._warmups = Warmups()
        self._operators = Operators(host.config, ledger)

    def work(self) -> None:
        """Claim and run jobs until there is none, or the worker is told to stop."""
        signals, pause = self._host.signals, partial(self._wait, lambda: False)
        try:
            while not signals.received and persist(
                self._step, "claiming", until=lambda: signals.received, longest=0.25, sleep=pause
            ):
                pass
        except (RunEnded, UnreachableError):
            pass
        except LedgerError as error:
            self._heartbeat.report(Obstacle(str(error)))

    def _wait(self, done: Callable[[], bool], seconds: float = float("inf")) -> None:
        self._host.loop.until(lambda: done() or self._host.signals.received, seconds)

    def _step(self) -> bool:
        """Report, then claim and run one job. Return True if there may be more to do."""
        if not self._caught_up:
            self._catch_up()
        for run in [run for run, path in self._left_over.items() if (path / SEAL).exists()]:
            self._reporter.found_sealed(run, self._left_over.pop(run))
        self._reporter.flush()
        self._wait(lambda: self._shipper.behind() < _RUNS_BEHIND)
        standing = self._ledger.standing()
        if standing.open_run and not standing.open_run.endswith(self._token):
            self._reporter.gave_up(
                standing.open_run, "counted", "the worker died before the run began"
            )
            return True
        if obstacle := self._obstacle():
            return self._stand_down(obstacle)
        if self._host.signals.received:
            return self._stand_down(None)
        manifests = self._manifests(standing)
        seen = standing, manifests, self._host.config.name, self._advert
        self._ledger.pass_over(policy.unsuited(*seen))
        lanes = policy.rank(*seen)
        due = [lane for lane in lanes if not self._backoff.reason(lane)]
        move = _OWN if standing.open_run else self._offers.choose(due, manifests)
        if not move and self._offers.withdraw():
            return True
        if not move and (pause := next(filter(None, map(self._backoff.reason, lanes)), None)):
            self._heartbeat.report(Obstacle(pause, busy=True))
            self._wait(lambda: False, Backoff.SHORTEST)
            return True
        try:
            return self._make(move) if move else self._stand_down(None)
        except UnrecoveredError as error:
            return self._stand_down(str(error))
        except BusyError as error:
            self._withdraw(str(error))
            self._wait_for_session()
        return True

    def _catch_up(self) -> None:
        """Account for what an earlier engine left, before anything new is claimed."""
        host = self._host
        if not all((path / SEAL).exists() for path in self._outbox.waiting().values()):
            with session(host, self._who(), wait=True), turn(host, wait=True):
                self._seal_left_over()
        self._left_over, self._caught_up = self._outbox.waiting(), True

    def _seal_left_over(self) -> None:
        check = self._host.loop.check
        with suppress(UnrecoveredError):
            ensure_recovered(self._host.state, check)
        # A power cut can take the journal and leave the run. On a full disk it has to wait.
        for run, path in self._outbox.waiting().items():
            with suppress(OSError):
                if not (path / SEAL).exists() and not seal_interrupted(path, BOTH_DIED, [], check):
                    self._outbox.drop(run)

    def _who(self, operator: str = "tracefleet", what: str = "the worker") -> Holder:
        return Holder.now(operator, what)

    def _obstacle(self) -> str | None:
        held = quarantine.current(self._host.state)
        return str(held) if held else self._operators.read_again() or self._make_room(0)

    def _make_room(self, extra: int) -> str | None:
        """Prune until a run and `extra` bytes fit on the disk; gives the problem if they do not."""
        host = self._host
        problem = partial(disk_problem, host.config, host.state, extra)
        if not problem():
            return None
        with host.state.window.closed(host.loop.lock), suppress(UnreachableError):
            removal.sweep(host.state, host.loop.check)
            retention.make_room(self._outbox, self._store, problem)
            with suppress(OSError, UncacheableError):
                BuildCache(host).evict(problem)
        return problem()

    def _withdraw(self, reason: str) -> None:
        """Take this host's offer back, and with it a job that has just taken the offer up."""
        if run := self._offers.withdraw():
            self._token = secrets.token_hex(4)
            self._reporter.gave_up(run, "free", reason)
            self._reporter.flush()

    def _stand_down(self, fault: str | None) -> bool:
        self._withdraw(fault or "the worker is stopping")
        if self._heartbeat.report(Obstacle(fault) if fault else None) and fault:
            self._ledger.release_groups()
        return False

    def _wait_for_session(self) -> None:
        """Wait without claiming a job, so that another host may take it meanwhile."""
        host, state = self._host, self._host.state
        rival = holder.current(state.session_holder, state.session_lock) or "another process"
        self._heartbeat.report(Obstacle(f"the session is held by {rival}", busy=True))
        with (
            host.loop.watching(self._end_wait_on_signal),
            session(host, self._who(), wait=True),
            turn(host, wait=True),
        ):
            pass

    def _end_wait_on_signal(self) -> None:
        if self._host.signals.received:
            raise RunEnded(Cause.SIGNAL, "the worker is stopping")

    def _manifests(self, standing: Standing) -> dict[str, Manifest]:
        manifests: dict[str, Manifest] = {}
        for batch in {lane.batch for lane in standing.lanes} - self._unreadable:
            try:
                manifests[batch] = self._ledger.manifest(batch)
            except (InputError, LedgerError) as error:
                self._pass_over(batch, error)
        return manifests

    def _pass_over(self, batch: str, error: Exception) -> None:
        logs.warning("passing over a batch", batch=batch, error=error)
        self._unreadable.add(batch)

    def _make(self, move: Move) -> bool:
        """Claim and run a job, or offer this host for one. False if it now waits for a partner."""
        host, lane = self._host, move.lane
        with session(host, self._who()), turn(host):
            ensure_recovered(host.state, host.loop.check)
            self._heartbeat.report(None)
            if move.is_offer:
                return bool(self._offers.make(lane, self._token))
            try:
                claim = self._ledger.claim(lane, self._token, move.partner, move.role)
            except LedgerError as error:
                claim = None
                self._pass_over(lane.batch, error)
            # Kept until now, so that a claim whose answer was lost is asked again.
            self._token = secrets.token_hex(4)
            self._offers.claimed(move, claim)
            if claim:
                like = Lane(ids.job_of(claim.run)[0], "", claim.job.needs)
                self._backoff.note(like, self._attempt(claim))
        return True

    def _attempt(self, claim: Claim) -> str | None:
        """Run a claimed job. Return the fault, if such jobs should be left alone for a while."""
        attempt = Attempt(self._host, self._ledger, claim.run)
        fault = None
        try:
            if claim.pairing:
                attempt.partner = partner_of(claim.pairing, self._advert, self._heartbeat.beat_soon)
            with self._heartbeat.attending(attempt), self._host.loop.watching(attempt.check):
                fault = self._execute(claim, attempt)
        except (RunEnded, UnreachableError) as error:
            self._reporter.gave_up(claim.run, "free", fault := str(error))
        except UnrecoveredError as error:
            self._left_over |= {claim.run: attempt.path} if attempt.path else {}
            self._reporter.gave_up(claim.run, "counted", fault := str(error))
        except InputError as error:
            self._outbox.drop(claim.run)
            self._reporter.gave_up(claim.run, refusal(error), str(error))
            fault = str(error) if refusal(error) == "broken" else None
        return fault

    def _execute(self, claim: Claim, attempt: Attempt) -> str | None:
        def on_directory(path: Path) -> None:
            self._outbox.add(claim.run, path)
            attempt.path = path

        batch, job = ids.job_of(claim.run)[0], claim.job
        manifest = self._ledger.manifest(batch)
        signer = self._operators.check(claim, manifest)
        request = Request(
            plan=manifest.plan_of(job),
            run=claim.run,
            operator=manifest.operator,
            permitted_by=signer,
            fetch=self._inputs.fetch,
            job=JobRef(batch=batch, number=job.number, repeat=job.repeat, attempt=claim.attempt),
            lease=attempt,
            partner=attempt.partner,
            on_directory=on_directory,
            cooldown=manifest.cooldown,
        )
        who = self._who(manifest.operator, f"job {ids.job(batch, job.number)} of {manifest.name}")
        with holder.announced(self._host.state.session_holder, who):
            # An input is cached, copied into the run and unpacked.
            self._make_room(3 * sum(file.size for file in request.plan.inputs))
            self._inputs.fill(request.plan)
            warmed, partner = self._warmups.of(batch), attempt.partner
            done: list[str] = []
            if partner and partner.role == "load":
                failed = self._follow_warm_ups(request, who, done, partner)
            else:
                # A case is warm only with the load's host that warmed it.
                done = warmed.setdefault(job.plan + (partner.host if partner else ""), done)
                failed = self._warm_up(request, who, done, manifest.warmup)
            if failed and failed.cause in LAB_FAULTS:
                self._reporter.gave_up(claim.run, RETRIED[failed.cause], failed.reason or "")
                return _passing_fault(failed)
            # After a failed warm-up, this run records that failure and measures nothing.
            request = replace(request, warmed_by=tuple(done), failed_warmup=failed)
            run = execute(self._host, request, who)
            if manifest.warmup:
                self._warmups.keep(batch, warmed)
        self._reporter.sealed(Parcel(claim.run, run.path, run.seal), run.record.outcome)
        return _passing_fault(run.record.outcome)

    def _warm_up(self, job: Request, who: Holder, done: list[str], count: int) -> Outcome | None:
        """Make and ship runs until `count` are `done`. Return the outcome of one that fails.

        They use the job's lease, but the ledger never hears of them, so none becomes its result.
        """
        while len(done) < count:
            run = self._warm_up_once(job, who, len(done) + 1)
            if run.record.outcome.cause:
                return _in_warm_up(run)
            done.append(run.request.run)
            if self._host.signals.received:
                raise RunEnded(Cause.SIGNAL, "the worker is stopping")
        return None

    def _follow_warm_ups(
        self, job: Request, who: Holder, done: list[str], partner: Partner
    ) -> Outcome | None:
        """Run the load of each warm-up that the workload's host begins. Return a lab's fault."""
        while number := partner.follow(self._host.loop):
            run = self._warm_up_once(job, who, number)
            if (outcome := run.record.outcome).cause in LAB_FAULTS:
                return _in_warm_up(run)
            done += [] if outcome.cause else [run.request.run]
            sealed = Sealed(run=run.request.run, seal=run.seal, outcome=outcome)
            partner.say(Step.SEALED, sealed.model_dump_json())
        return None

    def _warm_up_once(self, job: Request, who: Holder, number: int) -> Run:
        name = ids.new_run(*ids.job_of(job.run))
        note = partial(self._outbox.add, name)
        try:
            run = execute(self._host, replace(job, run=name, on_directory=note, warmup=number), who)
        except UnrecoveredError:
            self._left_over |= {r: p for r, p in self._outbox.waiting().items() if r == name}
            raise
        except InputError:
            self._outbox.drop(name)
            raise
        self._shipper.add(Parcel(name, run.path, run.seal))
        ensure_recovered(self._host.state, self._host.loop.check)
        return run


def _in_warm_up(run: Run) -> Outcome:
    outcome = run.record.outcome
    return outcome.model_copy(
        update={"reason": f"in the warm-up {run.request.run}: {outcome.reason}"}
    )


def _passing_fault(outcome: Outcome) -> str | None:
    return outcome.reason if outcome.cause in (Cause.TOOL_BUSY, Cause.STORE_UNREACHABLE) else None
