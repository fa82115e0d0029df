"""The store's keys. They are made of ids and digests only, never of users' text."""

import hashlib
from datetime import UTC, datetime

from tracefleet_shared import ids
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.syntax.fields import composed

BATCHES = "batches/"
BUNDLES = "bundles/"
INPUTS = "inputs/"
JOB_LISTS = "jobs/"
NAMES = "names/"
EARLIER_VERDICTS = "history/"
_TIME = "%Y%m%dT%H%M%S%f"


def manifest(batch: str) -> str:
    return f"{BATCHES}{batch}.json"


def job_lists(batch: str) -> str:
    return f"{JOB_LISTS}{batch}/"


def job_list(batch: str, first: int) -> str:
    """The jobs that were submitted, or added at one time, numbered from `first`."""
    return f"{job_lists(batch)}{first}.jsonl"


def stop(batch: str) -> str:
    """Why a growing batch stopped. Until this exists, it may get more jobs."""
    return f"{job_lists(batch)}stopped.txt"


def permit(batch: str) -> str:
    """The operator's signature, which is replaced when it is renewed."""
    return f"{job_lists(batch)}permit.json"


def _short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def named(name: str) -> str:
    return f"{NAMES}{_short_digest(composed(name))}/"


def name_entry(name: str, submitted: datetime, batch: str) -> str:
    """The last key under a name is its newest batch."""
    return f"{named(name)}{submitted:{_TIME}}-{batch}"


def entry_of(key: str) -> tuple[datetime, str] | None:
    """The time and the batch in a name entry; None for any other key."""
    time, _, batch = key.rpartition("/")[2].partition("-")
    try:
        return datetime.strptime(time, _TIME).replace(tzinfo=UTC), batch
    except ValueError:
        return None


def deleted(batch: str) -> str:
    """All that is left of a deleted batch. It tells a deletion from a loss, which is mended."""
    return f"deleted/{_short_digest(batch)}"


def contents(batch: str) -> list[str]:
    """The prefixes of all that a batch owns, but for its manifest and its name entry."""
    folders = (f"{folder}/{batch}/" for folder in ("reports", "history"))
    return [job_lists(batch), index(batch), verdicts(batch), bundles(batch), *folders]


def input_archive(digest: str) -> str:
    return f"{INPUTS}{inputs.file_name(digest)}"


def bundles(batch: str) -> str:
    return f"{BUNDLES}{batch}/"


def bundle(run: str) -> str:
    return f"{bundles(ids.job_of(run)[0])}{run}/bundle.tar.zst"


def commit(run: str) -> str:
    return f"{bundles(ids.job_of(run)[0])}{run}/commit.json"


def verdicts(batch: str) -> str:
    return f"verdicts/{batch}/"


def verdict(job: str) -> str:
    return f"{verdicts(ids.job_of(job)[0])}{job}.json"


def definitions(batch: str) -> str:
    """Beside the verdicts, where every release's policies let operators write and parsers read."""
    return f"{verdicts(batch)}definitions.json"


def kept_definitions(batch: str, digest: str) -> str:
    return f"{verdicts(batch)}definitions-{digest.removeprefix('sha256:')}.json"


def earlier_verdict(job: str, content: bytes) -> str:
    digest = hashlib.sha256(content).hexdigest()[:16]
    return f"{EARLIER_VERDICTS}{ids.job_of(job)[0]}/{job}/{digest}.json"


def report(run: str) -> str:
    return f"reports/{ids.job_of(run)[0]}/{run}.html"


def log(run: str) -> str:
    return f"reports/{ids.job_of(run)[0]}/{run}.log"


def profile(run: str) -> str:
    return f"reports/{ids.job_of(run)[0]}/{run}.profile.json.zst"


def index(batch: str) -> str:
    """A cache of the batch's verdicts, which may be deleted at any time."""
    return f"indexes/{batch}.jsonl.zst"


def history_index(name: str) -> str:
    """A cache of the medians of a name's batches, which may be deleted at any time."""
    return f"indexes/{named(name)}medians-1.json.zst"
