"""Fills the work folder: the job's inputs, then its prepare steps."""

import errno
import os
import tarfile
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import INPUTS, OUTPUT, Cause
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.plan import Input
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.preparation.steps import Steps
from tracefleet_worker.host.engine.run_state import Run

# Smaller inputs, such as sources, stay in the run as part of its evidence.
_KEPT_BYTES = 8 << 20
_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


def prepare(run: Run) -> None:
    for file in run.plan.inputs:
        _lay_out(run, file)
    _hand_over(run)
    if run.plan.prepare:
        steps = Steps(run)
        for number, step in enumerate(run.plan.prepare, 1):
            steps.take(number, step)


def _lay_out(run: Run, file: Input) -> None:
    archive = run.path / INPUTS / inputs.file_name(file.digest)
    archive.parent.mkdir(exist_ok=True)
    intact = False
    try:
        _fetch(run, file, archive)
        inputs.unpack(archive, run.work / file.path, run.host.loop.check)
        intact = True
    except (InputError, ValueError, tarfile.TarError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _BAD_NAME:
            raise
        raise RunEnded(Cause.INPUT_FAILED, f"the input {file.path} is unusable: {error}") from error
    finally:
        if not intact or file.size > _KEPT_BYTES:
            archive.unlink(missing_ok=True)


def _fetch(run: Run, file: Input, archive: Path) -> None:
    with archive.open("wb") as copy:
        for chunk in inputs.checked(run.request.fetch(file), file.digest, file.size):
            copy.write(chunk)
            run.host.loop.check()


def _hand_over(run: Run) -> None:
    user = run.cleared.user
    if user.separate:
        # Bottom up, so that the new owner cannot swap a path while root still walks the folder.
        for folder, _, files in os.walk(run.work, topdown=False):
            for path in (*(Path(folder, name) for name in files), Path(folder)):
                user.give(path)
            run.host.loop.check()
        user.give(run.path / OUTPUT)
