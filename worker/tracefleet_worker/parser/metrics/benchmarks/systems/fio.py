"""fio's JSON, or else its normal output, of versions 2 and 3."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    Figure,
    Results,
    converted,
)

BANDWIDTH, IOPS = Figure("bandwidth", "B/s", "higher"), Figure("iops", "IOPS", "higher")
MEAN, P99 = Figure("clat_mean", "ns", "lower"), Figure("clat_p99", "ns", "lower")

_DIRECTIONS = ("read", "write", "trim", "mixed")
_JOB = r"(.+): \(groupid=(\d+), jobs=\d+\): err= ?(\d+)"
_DIRECTION = r"(?:read|write|trim|mixed) ?: (?:IOPS|io)="
# With unified_rw_reporting=both, fio 3.33 prints this whatever was done.
_EMPTY = "mixed: IOPS=0, BW=0 "
_RATES = (
    r"(read|write|trim|mixed) ?: (?:IOPS=(?P<iops>[\d.]+[kM]?), BW=(?P<bw>[\d.]+)(?P<unit>\w+/s)"
    r"|io=.*?, bw= ?(?P<old_bw>[\d.]+) ?(?P<old_unit>[KMG]?)i?B/s, iops= ?(?P<old_iops>\d+[KM]?))"
)


class _Flow(NamedTuple):
    """One direction of one job, in the figures' units. A latency that was not measured is 0."""

    direction: str
    bandwidth: float
    iops: float
    mean: float
    p99: float


class _Job(NamedTuple):
    name: str
    group: int
    error: int
    flows: list[_Flow]


def read(printout: Printout) -> Results | None:
    results, text = Results(), printout.text
    if documents := printout.objects("fio version"):
        reports = [list(_json_jobs(document)) for document in documents]
    elif first(rf"^fio-\d+\.\d|^{_JOB}", text):
        *whole, rest = re.split(r"^Run status group.*", text, flags=re.MULTILINE)
        reports = [jobs for report in whole if (jobs := list(_text_jobs(report)))]
        if first(rf"^Starting \d+ |^{_JOB}", rest):
            results.incomplete = f"{CUT_SHORT}: it has no run status"
    else:
        return None
    latest: dict[str, list[_Job]] = {}
    for report in reports:
        named = _by_name(report)
        if again := sorted(named.keys() & latest.keys()):
            results.caveats.append(f"fio reported {again[0]} several times, and the last counts")
        latest |= named
        for name, jobs in named.items():
            if error := next((job.error for job in jobs if job.error), 0):
                results.fail(name, f"the job ended with error {error}")
    burns_cpu = "cpuio" in f"{text}{documents}"
    for name, jobs in latest.items():
        # fio may give error 0 for a job that it could not set up.
        if not (burns_cpu or all(job.flows for job in jobs)):
            results.fail(name, "the job did no I/O")
        _add(results, name, [flow for job in jobs for flow in job.flows])
    # A job that cannot start has no section of its own.
    if not results.faults:
        results.faults += [line[0] for line in every(r"^fio: pid=\d+, (?:err=|got sig).*", text)]
    if not (results.faults or documents):
        results.faults += _unreported(text)
    if ended := first(r"fio: terminating on signal \d+", text):
        results.invalid = ended[0]
    return results


def _unreported(text: str) -> Iterator[str]:
    """A fault if fio complained and left jobs out. With no complaint, they may have stats=0."""
    counts = every(r"^Starting (\d+) (?:threads? and (\d+) )?(?:thread|process)", text)
    started = sum(int(count[1]) + int(count[2] or 0) for count in counts)
    reported = sum(int(job[1]) for job in every(r"\(groupid=\d+, jobs=(\d+)\)", text))
    if reported < started and (complaint := first(r"^fio: (.*)", text)):
        yield f"{started - reported} of {started} jobs gave no report: {complaint[1]}"


def _by_name(jobs: list[_Job]) -> dict[str, list[_Job]]:
    """A group's jobs of one name ran together. The same name in a later group becomes NAME#2."""
    groups: dict[str, dict[int, list[_Job]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        groups[job.name][job.group].append(job)
    return {
        name + (f"#{index}" if index > 1 else ""): clones
        for name, found in groups.items()
        for index, (_, clones) in enumerate(sorted(found.items()), 1)
    }


def _add(results: Results, name: str, flows: list[_Flow]) -> None:
    for direction in _DIRECTIONS:
        if not (own := [flow for flow in flows if flow.direction == direction]):
            continue
        iops = sum(flow.iops for flow in own)
        weights = [flow.iops for flow in own] if iops else None
        values = {
            BANDWIDTH: sum(flow.bandwidth for flow in own),
            IOPS: iops,
            MEAN: statistics.fmean([flow.mean for flow in own], weights),
            # Percentiles cannot be merged, so this is the worst job's.
            P99: max(flow.p99 for flow in own),
        }
        for figure, value in values.items():
            if value or figure.better == "higher":
                results.add(name, figure._replace(name=f"{direction}.{figure.name}"), value)


def _json_jobs(document: dict[str, Any]) -> Iterator[_Job]:
    for job in document["client_stats"] if "client_stats" in document else document["jobs"]:
        if job["jobname"] != "All clients":
            used = [key for key in _DIRECTIONS if key in job and job[key]["io_bytes"]]
            flows = [_json_flow(key, job[key]) for key in used]
            yield _Job(job["jobname"], job["groupid"], job["error"], flows)


def _json_flow(direction: str, flow: dict[str, Any]) -> _Flow:
    clat, unit = (flow["clat_ns"], "ns") if "clat_ns" in flow else (flow["clat"], "us")
    percentiles = {float(key): value for key, value in clat.get("percentile", {}).items()}
    mean, p99 = (converted(value, unit, "ns") for value in (clat["mean"], percentiles.get(99, 0)))
    bandwidth = flow["bw_bytes"] if "bw_bytes" in flow else converted(flow["bw"], "KiB/s", "B/s")
    return _Flow(direction, bandwidth, flow["iops"], mean, p99)


def _text_jobs(report: str) -> Iterator[_Job]:
    for section in Printout(report).sections(_JOB):
        if heading := re.match(_JOB, section):
            texts = Printout(section).sections(_DIRECTION)
            flows = [_text_flow(text) for text in texts if not text.startswith(_EMPTY)]
            yield _Job(heading[1], int(heading[2]), int(heading[3]), flows)


def _text_flow(text: str) -> _Flow:
    if not (rates := re.match(_RATES, text)):
        raise ValueError(f"no rates in {text.splitlines()[0]!r}")
    if coarse := re.search(r"IOPS=\d[kM]|BW=\d[kKMGT]\S+", rates[0]):
        raise InputError(f"{coarse[0]} has one digit; raise significant_figures, or write JSON")
    # Version 2 writes KB for KiB.
    old_unit = f"{rates['old_unit']}iB/s" if rates["old_unit"] else ""
    bandwidth = converted(rates["bw"] or rates["old_bw"], rates["unit"] or old_unit, "B/s")
    count = rates["iops"] or rates["old_iops"]
    iops = converted(count[:-1], count[-1], "ops") if count[-1].isalpha() else float(count)
    latencies = (
        first(r"^clat \((\w+)\):.* avg= ?([\d.]+)", text),
        first(r"^clat percentiles \((\w+)\):(?:\n\|.*)*? 99\.0+th=\[ ?(\d+)\]", text),
    )
    mean, p99 = (converted(found[2], found[1], "ns") if found else 0 for found in latencies)
    return _Flow(rates[1], bandwidth, iops, mean, p99)
