"""The subjects that `analysis.subject` can name, and the function that judges each."""

import pkgutil
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Judgement

# A subject's name to "module:function", imported when first wanted. The function takes the run's
# output folder and gives a Judgement, or raises InputError for missing or damaged traces.
JUDGES: dict[str, str] = {"pto-sync": "tracefleet_worker.pto.check:judge"}


def judge(subject: str, folder: Path) -> Judgement:
    if subject not in JUDGES:
        raise InputError(f"this parser cannot judge the subject {subject!r}; upgrade tracefleet")
    judgement: Judgement = pkgutil.resolve_name(JUDGES[subject])(folder)
    return judgement
