"""Ids. The run `3f9a1c07be42.17.8d02c4e1` is of job `3f9a1c07be42.17` in batch `3f9a1c07be42`."""

import hashlib
import re
import secrets

BATCH = r"[0-9a-f]{12}"
_RUN = re.compile(rf"({BATCH})\.(\d{{1,9}})\.[0-9a-f]{{8}}")


def new_batch() -> str:
    return secrets.token_hex(6)


def job(batch: str, number: int) -> str:
    return f"{batch}.{number}"


def new_run(batch: str, number: int) -> str:
    """A new run's id, which names the attempt too. A run by hand is job 1 of a batch of its own."""
    return f"{job(batch, number)}.{secrets.token_hex(4)}"


def run_alone(run: str) -> str:
    """The id under which a run is pushed when its batch is known nowhere, or was deleted.

    It follows from the run's, so a second push adds nothing.
    """
    return f"{job(hashlib.sha256(run.encode()).hexdigest()[:12], 1)}.{run[-8:]}"


def is_run(text: str) -> bool:
    return bool(_RUN.fullmatch(text))


def job_of(reference: str) -> tuple[str, int]:
    """The batch and the number in the id of a job or a run."""
    batch, number = reference.split(".")[:2]
    return batch, int(number)
