"""Real files from many machines, against the values in the corpus's own SOURCES.tsv."""

import csv
import os
import re
from pathlib import Path

import pytest

from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.inspection import inspect

# Without the variable, conftest.py leaves this file out.
CORPUS = os.environ["TRACEFLEET_CORPUS"]


def each_in(folder):
    with Path(CORPUS, "SOURCES.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row["file"].startswith(folder)]
    assert rows, f"TRACEFLEET_CORPUS is {CORPUS}, whose SOURCES.tsv lists nothing in {folder}"
    return pytest.mark.parametrize("row", rows, ids=[row["file"] for row in rows])


@each_in("perf-data/")
def test_perf_data(row):
    found = inspect(Path(CORPUS, row["file"]))
    assert found["complete"]
    assert found["samples"] == found["records"]["SAMPLE"]
    assert not any(channel["backward_steps"] for channel in found["channels"])
    for kind, count in re.findall(r"\b([A-Z_]+)=(\d+)", row["expected"] + row["what is special"]):
        total = sum(found["records"].values())
        assert (total if kind == "TOTAL" else found["records"][kind]) == int(count)


@each_in("perf-stat/")
def test_perf_stat(row):
    found = inspect(Path(CORPUS, row["file"]))
    events = found["events"]
    assert found["complete"]
    keys = {"json rows": "rows", "not counted": "not_counted"}
    keys |= {"<not counted> lines": "not_counted", "<not supported> lines": "not_supported"}
    for claim in row["expected"].split("; "):
        if summed := re.fullmatch(r"(?:/(.*)/|(.*):) rows=(\d+) sum=([\d.]+)", claim):
            pattern = summed[1] or re.escape(summed[2])
            chosen = [event for name, event in events.items() if re.fullmatch(pattern, name)]
            assert sum(event["rows"] for event in chosen) == int(summed[3])
            assert sum(event["total"] or 0 for event in chosen) == pytest.approx(float(summed[4]))
            continue
        what, value = claim.split("=")
        if what in keys:
            assert sum(event[keys[what]] for event in events.values()) == int(value)
        elif what == "blocks":
            assert found["blocks"] == int(value)
        else:
            assert events[what.removeprefix("first ")]["first"] == int(value)


@each_in("stream/")
def test_stream(row):
    path = Path(CORPUS, row["file"])
    if "should refuse" in row["what is special"]:
        with pytest.raises(InputError, match="not reference STREAM"):
            inspect(path)
        return
    runs = inspect(path)["runs"]
    rate, unit, *counts = re.findall(r"(?<==)[\d.]+|\w(?=B/s)", row["expected"])
    assert runs[0]["rates"]["Triad"] == pytest.approx(float(rate) * {"M": 1, "G": 1000}[unit])
    claimed = [run for run in runs if run["validation"] in ("passed", "vacuous")]
    assert [len(runs), len(claimed)] == [int(count) for count in counts[:2]]
    assert runs[0]["validated"] == (counts[2] == "0" and "inf" not in row["what is special"])
