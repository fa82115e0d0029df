"""Downloads runs and checks them against their seals: `fetch` keeps them, `audit` does not."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tracefleet.results import records
from tracefleet_shared import ids
from tracefleet_shared.durable import write_file
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.bundle import Commit
from tracefleet_shared.evidence.record import RECORD, RunRecord
from tracefleet_shared.evidence.verdict import FileCheck, Verdict
from tracefleet_shared.signing import seals
from tracefleet_shared.signing.signers import Signers
from tracefleet_shared.store import MissingError, Store, batches, layout, runs
from tracefleet_shared.stored import NewerFormatError
from tracefleet_shared.text import listed, read_text

OnProgress = Callable[[int, int], object]
Status = Literal["intact", "damaged", "untrusted", "missing", "unreadable", "in the way", "no run"]

_NAMED = 3
_RECORD_LIMIT = 64 << 20
# What a verdict says of its run, which a signed run must bear out.
_CLAIMED = ("run", "job", "repeat", "host", "operator", "plan", "params")


@dataclass(frozen=True)
class Checked:
    # A run's id; a job's or a batch's when the trouble is with its record or its job list.
    id: str
    status: Status
    problem: str | None = None
    # Whether a verdict rests on this run.
    accepted: bool = False
    # Where `fetch` put it.
    path: str | None = None
    # The host whose signature was checked. None with no signers to check it against.
    signed_by: str | None = None

    @property
    def ok(self) -> bool:
        """True if the run is intact, or the job never had one."""
        return self.status in ("intact", "no run")


@dataclass(frozen=True)
class _Wanted:
    run: str
    accepted: bool
    # The seal that its verdict names.
    seal: str | None = None
    claimed: dict[str, Any] = field(default_factory=dict)
    # The workload's run, if this is that of its load.
    load_of: str | None = None


def _faults(files: FileCheck) -> str:
    faults = [files.problem] if files.problem else []
    for how in ("changed", "missing", "added"):
        if names := getattr(files, how):
            faults.append(f"{how}: {listed(names, _NAMED, ', ')}")
    return "; ".join(faults)


def _unpack(
    store: Store, signers: Signers | None, wanted: _Wanted, into: Path
) -> tuple[Checked, str | None]:
    """Download and check a run. Return its status, and its signature if it has one."""

    def outcome(status: Status, problem: object) -> tuple[Checked, None]:
        return Checked(wanted.run, status, str(problem), wanted.accepted), None

    try:
        commit = runs.download(store, wanted.run, into)
    except MissingError as error:
        return outcome("missing", error)
    except NewerFormatError as error:
        return outcome("unreadable", error)
    except InputError as error:
        return outcome("damaged", error)
    if commit.run != wanted.run:
        return outcome("damaged", f"its commit marker is that of the run {commit.run}")
    if wanted.seal and commit.seal != wanted.seal:
        return outcome("damaged", "its commit marker names another seal than its verdict does")
    if (found := seal.verify(into, commit.seal)).integrity != "valid":
        return outcome("damaged", _faults(found.files))
    return _origin(signers, wanted, commit, into), commit.signature


def _origin(signers: Signers | None, wanted: _Wanted, commit: Commit, path: Path) -> Checked:
    """The status of a run whose files match its seal."""
    intact = Checked(wanted.run, "intact", None, wanted.accepted)
    if not signers:
        return intact
    claim = Verdict(run=wanted.run, host=commit.host).model_copy(update=wanted.claimed)
    try:
        record = RunRecord.decode(read_text(path / RECORD, _RECORD_LIMIT), RECORD)
        seals.check(signers, commit.signature, path, record, claim)
    except InputError as error:
        status: Status = "unreadable" if isinstance(error, NewerFormatError) else "untrusted"
        return replace(intact, status=status, problem=str(error))
    return replace(intact, signed_by=record.host)


def _survey(
    store: Store, signers: Signers | None, batch: str, number: int | None
) -> Iterator[_Wanted | Checked]:
    """Each run of a batch or a job, from its records and then from the bundles that it has."""
    tags = records.list_tags(store, batch)
    tags = {n: tag for n, tag in tags.items() if number in (None, n)}
    accepted = set()
    # Not through the index, which would hide a record that has rotted since.
    for record in records.each_record(store, batch, tags, indexed=False):
        verdict, job = record.verdict, ids.job(batch, record.number)
        if record.damaged:
            yield Checked(job, "damaged", verdict.reason)
        elif verdict.run and (verdict.bundle or verdict.seal):
            accepted.add(verdict.run)
            claimed = {name: getattr(verdict, name) for name in _CLAIMED} | {"job": job}
            yield _Wanted(verdict.run, True, verdict.seal, claimed)
            if verdict.load_run and ids.is_run(verdict.load_run):
                accepted.add(load := verdict.load_run)
                theirs = {"host": verdict.load_host, "plan": verdict.plan, "params": verdict.params}
                yield _Wanted(load, True, verdict.load_seal, theirs, load_of=verdict.run)
        elif signers and (verdict.capture == "succeeded" or verdict.metrics):
            yield Checked(job, "untrusted", "its verdict has results, and names no sealed run")
        else:
            yield Checked(job, "no run", f"{verdict.state}: {verdict.reason}")
    for run in runs.committed(
        store, layout.bundles(batch) + (f"{batch}.{number}." if number else "")
    ):
        if ids.is_run(run) and run not in accepted:
            yield _Wanted(run, False)
    try:
        batches.read_manifest(store, batch)
        jobs = batches.read_jobs(store, batch)
    except NewerFormatError:
        raise
    except InputError as error:
        yield Checked(
            batch, "missing" if isinstance(error, MissingError) else "damaged", str(error)
        )
        return
    for one in jobs if number is None else [records.job_in(jobs, batch, number)]:
        if one.number not in tags:
            yield Checked(ids.job(batch, one.number), "no run", "pending")


def _named(
    store: Store, signers: Signers | None, reference: str
) -> tuple[list[_Wanted | Checked], bool]:
    """What a reference covers, and whether it names one run."""
    batch, number, run = batches.resolve_any(store, reference)
    found = list(_survey(store, signers, batch, number))
    if not run:
        return found, False
    if named := [
        one for one in found if isinstance(one, _Wanted) and run in (one.run, one.load_of)
    ]:
        return [*named], True
    raise MissingError(f"the store has no run {run}")


def _work(
    store: Store,
    items: Sequence[_Wanted | Checked],
    action: Callable[[_Wanted], Checked],
    on_progress: OnProgress | None,
) -> list[Checked]:
    wanted, done = [item for item in items if isinstance(item, _Wanted)], []
    for checked in store.each(action, wanted):
        done.append(checked)
        if on_progress:
            on_progress(len(done), len(wanted))
    return done + [item for item in items if isinstance(item, Checked)]


def fetch(
    store: Store,
    signers: Signers | None,
    reference: str,
    folder: Path,
    all_attempts: bool,
    on_progress: OnProgress | None,
) -> list[Checked]:
    items, one_run = _named(store, signers, reference)
    if not (all_attempts or one_run):
        items = [item for item in items if isinstance(item, Checked) or item.accepted]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    return _work(
        store, items, lambda wanted: _fetch_one(store, signers, wanted, folder), on_progress
    )


def _fetch_one(store: Store, signers: Signers | None, wanted: _Wanted, folder: Path) -> Checked:
    path = folder / wanted.run
    if os.path.lexists(path):
        return _already_there(store, signers, wanted, path)
    # Beside its place, so that one rename puts it there whole.
    with tempfile.TemporaryDirectory(prefix=".tracefleet-", dir=folder) as scratch:
        checked, signature = _unpack(store, signers, wanted, partial := Path(scratch, "run"))
        if not checked.ok:
            return checked
        try:
            partial.rename(path)
        except OSError:
            if not os.path.lexists(path):
                raise
            return _already_there(store, signers, wanted, path)
    return _placed(checked, path, signature)


def _already_there(store: Store, signers: Signers | None, wanted: _Wanted, path: Path) -> Checked:
    try:
        commit = runs.read_commit(store, wanted.run)
    except InputError:
        if not wanted.seal:
            raise
        # The copy that is here can still be checked against its verdict.
        commit = Commit(run=wanted.run, host="", seal=wanted.seal, unpacked_bytes=0)
    if not (path.is_dir() and seal.verify(path, wanted.seal or commit.seal).integrity == "valid"):
        problem = f"{path} exists and is not this run as it was sealed; move it away"
        return Checked(wanted.run, "in the way", problem, wanted.accepted)
    checked = _origin(signers, wanted, commit, path)
    return _placed(checked, path, commit.signature) if checked.ok else checked


def _placed(checked: Checked, path: Path, signature: str | None) -> Checked:
    """Put the signature beside a run that is in its place."""
    if signature:
        beside, content = seals.path_beside(path), signature.encode()
        try:
            write_file(beside, [content], replace=False)
        except FileExistsError:
            if not beside.is_file() or beside.read_bytes() != content:
                problem = f"{beside} exists and is not this run's signature; move it away"
                return replace(checked, status="in the way", problem=problem)
    return replace(checked, path=str(path))


def _every_batch(store: Store, signers: Signers | None) -> Iterator[_Wanted | Checked]:
    # Bundles count even when their batch's manifest is gone.
    owners = {
        ids.job_of(run)[0] for run in runs.committed(store, layout.BUNDLES) if ids.is_run(run)
    }
    for batch in sorted(owners.union(batches.batch_ids(store))):
        try:
            yield from _survey(store, signers, batch, None)
        except NewerFormatError as error:
            yield Checked(batch, "unreadable", str(error))


def audit(
    store: Store, signers: Signers | None, reference: str | None, on_progress: OnProgress | None
) -> list[Checked]:
    def check(wanted: _Wanted) -> Checked:
        with tempfile.TemporaryDirectory(prefix="tracefleet-audit-") as scratch:
            return _unpack(store, signers, wanted, Path(scratch))[0]

    items = (
        list(_every_batch(store, signers))
        if reference is None
        else _named(store, signers, reference)[0]
    )
    return [c for c in _work(store, items, check, on_progress) if c.status != "no run"]
