"""stress-ng's `--metrics` and `--metrics-brief`, as text or with `--yaml`."""

import re

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    NUMBER,
    Figure,
    Results,
)

RATE = Figure("bogo_ops", "bogo ops/s", "higher")

_PREFIX = r"^(?:stress-ng\S*: )?(?:[\d:.]+ )?(\w+): \[\d+\] "
_ROW = rf"^([\w-]+) \d+(?: {NUMBER}){{3}} ({NUMBER})(?: {NUMBER})+$"
_OTHER = rf"^([\w-]+) ({NUMBER}) ([A-Za-z%].*?)(?: \((?:\w+ mean|average|total|max)\b[^()]*\))?$"
# "pec" is stress-ng's own misspelling.
_DATA_RATE = re.compile(r"(?:^|_)([kmg])b(?:sec|_(?:\w+_)?pe[rc]_sec)")
_MILLIONS = re.compile(r"(?:^|_)(?:million|mflops?|mfpops)_(?:\w+_)?per_sec")
_STANDARD = re.compile(r"bogo-ops.*|(?:wall-clock|user|system)-time|cpu-usage-per-instance|max-rss")


def read(printout: Printout) -> Results | None:
    results = Results()
    if first(r"^stress-ng\S*: .*\[\d+\] |^stressor bogo ops real time", printout.text):
        _add_text(results, printout.text)
    elif first(r"^stress-ng-version: |^- stressor: ", printout.text):
        _add_yaml(results, printout)
    else:
        return None
    return results


def _stressor(name: str) -> str:
    return name.replace("_", "-")


def _add_text(results: Results, printed: str) -> None:
    text = re.sub(_PREFIX, "", printed, flags=re.MULTILINE)
    rows = every(_ROW, text)
    stressors = {_stressor(row[1]) for row in rows}
    skipped = _listed(text, "skipped")
    for row in rows:
        if _stressor(row[1]) not in skipped:
            results.add(_stressor(row[1]), RATE, row[2])
    for other in every(_OTHER, text):
        if _stressor(other[1]) in stressors - skipped:
            # The YAML drops the wording's own hyphens, and writes its spaces as hyphens.
            _add_other(results, _stressor(other[1]), other[3].replace("-", ""), other[2])
    for line in every(rf"{_PREFIX}(?:stress-ng-)?([\w-]+):? (.*)", printed):
        if line[1] in ("fail", "error") or "finished prematurely" in line[3]:
            if _stressor(line[2]) in stressors:
                results.fail(_stressor(line[2]), line[3])
            else:
                results.faults.append(f"{line[2]} {line[3]}")
    for label in ("failed", "metrics untrustworthy"):
        for name in sorted(_listed(text, label)):
            results.fail(name, label)
    if "unsuccessful run completed" in text and not results.faults:
        results.invalid = "the run was unsuccessful"
    started = " ".join(line[1] for line in every(r"^dispatching hogs: (.*)", text))
    missing = set(map(_stressor, re.findall(r"\d+ ([\w-]+)", started))) - stressors - skipped
    if "successful run completed" not in text or (rows and missing):
        results.incomplete = CUT_SHORT
    elif not rows:
        results.incomplete = "it has no table of results; run stress-ng with --metrics-brief"


def _listed(text: str, label: str) -> set[str]:
    """The stressors in closing lines such as "failed: 2: clock (2)"."""
    names = " ".join(line[1] for line in every(rf"^{label}: \d+: (.*)", text))
    return set(map(_stressor, re.findall(r"([\w-]+) \(\d+\)", names)))


def _add_yaml(results: Results, printout: Printout) -> None:
    for entry in printout.sections(r"- stressor: |[\w-]+:$"):
        name = first(r"\A- stressor: (\S+)", entry)
        values = {pair[1]: pair[2] for pair in every(rf"^([\w-]+): ({NUMBER})$", entry)}
        if name and (rate := values.get("bogo-ops-per-second-real-time")):
            results.add(_stressor(name[1]), RATE, rate)
            for key, value in values.items():
                if not _STANDARD.fullmatch(key):
                    _add_other(results, _stressor(name[1]), key, value)
    if "..." not in printout.lines:
        results.incomplete = CUT_SHORT


def _add_other(results: Results, stressor: str, description: str, value: str) -> None:
    """Add one of the "miscellaneous metrics", under a name that text and YAML share."""
    name = "_".join(re.sub(r"[^a-z0-9 -]", "", description.lower()).replace("-", " ").split())
    if time := re.match(r"(nano|micro|milli)sec(?:ond)?s?_", name):
        results.add(stressor, Figure(name, "ns", "lower"), value, time[1])
    elif size := _DATA_RATE.search(name):
        results.add(stressor, Figure(name, "B/s", "higher"), value, f"{size[1].upper()}iB/s")
    elif _MILLIONS.search(name):
        results.add(stressor, Figure(name, "1/s"), value, "M/s")
    else:
        results.add(stressor, Figure(name, "1/s" if "per_sec" in name else ""), value)
