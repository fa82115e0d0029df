"""From a bundle in the store to its verdict, report, profile and log's tail in the store."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from tracefleet_shared import ids
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.evidence.log import TAIL_BYTES, log_size, read_log
from tracefleet_shared.evidence.verdict import DefinedBy, Verdict
from tracefleet_shared.signing import seals
from tracefleet_shared.signing.signers import Signers
from tracefleet_shared.spec.definitions import Definitions
from tracefleet_shared.store import RefusedError, Store, layout, runs
from tracefleet_shared.store.definitions import read_definitions
from tracefleet_shared.store.profiles import write_profile
from tracefleet_shared.stored import NewerFormatError
from tracefleet_worker.parser.files import read_record
from tracefleet_worker.parser.pool import scratch
from tracefleet_worker.parser.profile.cutting import for_storing
from tracefleet_worker.parser.profile.request import ProfileRequest
from tracefleet_worker.parser.qualify import Qualification, qualify

# What a verdict takes from the ledger and the batch, whatever its bundle says.
_GIVEN = {
    *("batch", "job", "repeat", "attempt", "run", "host", "operator", "template", "plan", "params"),
    *("seal", "bundle", "retry_of", "earlier_attempts"),
}


class UnreadableError(Exception):
    """This bundle could not be read, though the store and the disk work. Another try may do."""


class UnfitError(Exception):
    """This parser cannot judge this bundle, however often it tries."""


class _TimeIsUp(BaseException):
    """Not an Exception, which the parser would take for a fault of one file."""


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _TimeIsUp

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def judge(store: Store, given: Verdict, cpu_limit: float, signers: Path | None = None) -> Verdict:
    """Qualify the bundle of `given.run` against `given.seal`, by its batch's definitions.

    An UnreachableError or an OSError is a fault of the store or this machine, not of the bundle.
    """
    run, trusted = given.run or "", _signers(signers) if signers else None
    try:
        definitions = _definitions(store, run)
        with scratch.scratch_folder() as folder, _cpu_limit(cpu_limit):
            qualification = _qualify(store, given, trusted, folder, definitions, cpu_limit)
            size = log_size(folder)
            tail = read_log(folder, max(size - TAIL_BYTES, 0), TAIL_BYTES)
    except _TimeIsUp:
        cause = f"its bundle took more than the parser's --cpu-limit of {cpu_limit:g}s"
        raise UnfitError(cause) from None
    except NewerFormatError as error:
        raise UnfitError(str(error)) from error
    except (RefusedError, OSError, MemoryError) as error:
        store.check()
        scratch.check_disk()
        raise UnreadableError(f"its bundle cannot be read: {str(error) or 'no memory'}") from error
    store.replace(layout.report(run), qualification.html.encode())
    store.replace(layout.log(run), tail)
    if qualification.profile:
        write_profile(store, run, for_storing(qualification.profile))
    known = {name: getattr(given, name) for name in _GIVEN}
    if trusted and qualification.verdict.integrity == "valid":
        known["signed_by"] = qualification.verdict.host
    known["load_host"] = qualification.verdict.load_host or given.load_host
    return qualification.verdict.model_copy(update=known | {"log_bytes": size})


def _signers(path: Path) -> Signers:
    try:
        return Signers(path)
    except InputError as error:
        # This says nothing of the run, so its job waits until the file is mended.
        raise UnreachableError(f"the parser's signers cannot be read: {error}") from error


def _definitions(store: Store, job_or_run: str) -> Definitions:
    try:
        return read_definitions(store, ids.job_of(job_or_run)[0])
    except InputError as error:
        raise UnfitError(f"{error}; `reparse` replaces it with --template or --original") from error


def _qualify(
    store: Store,
    given: Verdict,
    signers: Signers | None,
    folder: Path,
    definitions: Definitions,
    cpu_limit: float,
) -> Qualification:
    problem, seal = None, given.seal
    try:
        commit = runs.download(store, given.run or "", folder)
        if commit.seal != seal:
            problem = "the commit marker names another seal than the host reported"
        elif signers:
            seals.check(signers, commit.signature, folder, read_record(folder), given)
    except NewerFormatError:
        raise
    except InputError as error:
        problem = str(error)
    # A profile that is slow to make must leave time for the verdict.
    profile = ProfileRequest(cpu_seconds=cpu_limit / 2)

    try:
        with ExitStack() as scratches:
            fetch = partial(_fetch_load_run, store, signers, scratches)
            return qualify(
                folder,
                seal=seal,
                problem=problem,
                definitions=definitions,
                profile=profile,
                fetch=fetch,
            )
    except InputError as error:
        raise UnfitError(f"the batch's definitions do not fit this run: {error}") from error


def _fetch_load_run(
    store: Store, signers: Signers | None, scratches: ExitStack, run: str, host: str
) -> Path:
    folder = scratches.enter_context(scratch.scratch_folder())
    try:
        commit = runs.download(store, run, folder)
    except NewerFormatError as error:
        raise UnfitError(str(error)) from error
    if signers:
        claim = Verdict(run=run, host=host)
        seals.check(signers, commit.signature, folder, read_record(folder), claim)
    return folder


def judge_again(store: Store, job: str, cpu_limit: float, signers: Path | None) -> Verdict:
    """Replace a job's verdict with a fresh one."""
    while True:
        stored = store.get(key := layout.verdict(job)) or b""
        verdict = judge(store, Verdict.decode(stored, key), cpu_limit, signers)
        supersede(store, job, stored, verdict)
        if not is_outdated(store, job, verdict):
            return verdict


def is_outdated(store: Store, job: str, verdict: Verdict) -> bool:
    """Whether the batch's definitions were replaced while the job was being judged.

    Ask once the verdict is stored: `reparse` lists the verdicts after it has stored the
    definitions, so at least one of the two sees the other.
    """
    if verdict.integrity is None:
        return False
    return verdict.definitions != DefinedBy.of(_definitions(store, job))


def record(store: Store, job: str, verdict: Verdict, *, shipped_again: bool) -> Verdict:
    """Store a job's verdict unless it has one; gives the one that stands."""
    key = layout.verdict(job)
    if store.create(key, [verdict.encode()]):
        return verdict
    stored = store.get(key) or b""
    with suppress(InputError):
        earlier = Verdict.decode(stored, key)
        # A verdict that was made while the store lacked the run gives way.
        if earlier.integrity == "valid" or not shipped_again:
            return earlier
    if shipped_again:
        supersede(store, job, stored, verdict)
    return verdict


def supersede(store: Store, job: str, stored: bytes, verdict: Verdict) -> None:
    """Replace a job's verdict, keeping the earlier one."""
    if (fresh := verdict.encode()) != stored:
        store.create(layout.earlier_verdict(job, stored), [stored])
        store.replace(layout.verdict(job), fresh)
