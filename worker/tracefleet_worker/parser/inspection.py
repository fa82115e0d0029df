"""Decodes one loose file, telling its format from its content."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence import packets
from tracefleet_shared.evidence.verdict import Metric
from tracefleet_shared.spec.outputs import AUTO
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.budget import CpuBudget
from tracefleet_worker.parser.decoders import PERF_STAT, find_decoder
from tracefleet_worker.parser.decoders.decoded import ChannelSummary, Counters, StreamRun, Trace
from tracefleet_worker.parser.decoders.lines import TEXT_LIMIT, read_lines
from tracefleet_worker.parser.decoders.stream import decode_lines
from tracefleet_worker.parser.metrics.benchmarks import readers
from tracefleet_worker.parser.metrics.benchmarks.printout import GZIP
from tracefleet_worker.parser.metrics.benchmarks.results import Better
from tracefleet_worker.perf_file.header import MAGICS

Description = dict[str, Any]

STREAM = "stream"
_BY_MAGIC = {packets.MAGIC: "packets"} | dict.fromkeys([*MAGICS, b"PERFFILE"], "perf-data")
_ARCHIVES = (GZIP, b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PK\x03\x04")


class _NoStreamError(InputError):
    pass


def inspect(path: Path, decoder: str | None = None, better: Better = None) -> Description:
    """What the file holds, as JSON data; an InputError if it is none of the known formats."""
    if not path.is_file():
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        if decoder and readers.has_reader(decoder):
            return _of_benchmark(path, decoder, better)
        return _decoded(path, decoder) if decoder else _recognised(path, better)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _recognised(path: Path, better: Better) -> Description:
    with path.open("rb") as file:
        magic = file.read(8)
    if magic in _BY_MAGIC:
        return _decoded(path, _BY_MAGIC[magic])
    if not magic:
        raise InputError("it is empty")
    if magic.startswith(GZIP):
        with suppress(InputError):
            return _of_benchmark(path, AUTO, better)
    if magic.startswith(_ARCHIVES):
        raise InputError("it is compressed; unpack it first")
    return _of_text(path, better)


def _of_text(path: Path, better: Better) -> Description:
    """Decode text as the output of perf stat, STREAM, a benchmark, or several of these."""
    found: list[Description] = []
    refusals = []
    for decoder in (PERF_STAT, STREAM):
        try:
            found.append(_decoded(path, decoder))
        except InputError as error:
            refusals.append(error)
    try:
        benchmark = _of_benchmark(path, AUTO, better)
        # A line such as "3 bytes payload" passes for a counter, but perf also gives the time.
        counted = [each for each in found if each.get("seconds")]
        found = [*(each for each in found if "runs" in each), benchmark, *counted]
    except readers.UnrecognisedError as error:
        if not found and isinstance(error, readers.DamagedJsonError):
            raise
    except InputError:
        # A file that is too large for every decoder is refused with the higher limit.
        if not found and path.stat().st_size <= TEXT_LIMIT:
            raise
    if not found:
        counters, rates = refusals
        if not isinstance(rates, _NoStreamError):
            raise rates
        raise InputError(
            "it is no known benchmark's report, "
            f"it is not perf.data, a packet file or STREAM output, and {counters}"
        )
    problem = next(filter(None, (description["problem"] for description in found)), None)
    merged = {key: value for description in found for key, value in description.items()}
    return merged | {"complete": all(each["complete"] for each in found), "problem": problem}


def _of_benchmark(path: Path, wanted: str, better: Better) -> Description:
    try:
        report = readers.read_report(path, wanted, better, CpuBudget(readers.EXTRA_SECONDS))
    except readers.UnrecognisedError as error:
        if wanted == AUTO:
            raise
        raise InputError(f"expected results of {wanted}, but {error}") from error
    readings = report.readings.items()
    return {
        "format": ", ".join(report.formats),
        "complete": report.complete,
        "problem": report.problem,
        "metrics": {
            name: Metric(value=r.value, unit=one_line(r.unit), better=r.better).model_dump()
            for name, r in readings
        },
        "findings": [finding.model_dump() for finding in report.findings],
        "warnings": [f"{name}: {doubt}" for name, r in readings for doubt in r.doubts.values()],
    }


def _decoded(path: Path, decoder: str) -> Description:
    if decoder == STREAM:
        if not (runs := decode_lines(read_lines(path))):
            raise _NoStreamError("it holds no run of STREAM")
        return _of_stream(runs)
    match find_decoder(decoder)(path):
        case Trace() as trace:
            return _of_trace(trace)
        case Counters() as counters:
            return _of_counters(counters)
    raise InputError(f"the decoder {decoder!r} finds no data in it")


def _of_trace(trace: Trace) -> Description:
    return {
        "format": trace.format,
        "samples": trace.samples,
        "lost": trace.lost,
        "complete": trace.complete,
        "problem": trace.damage or trace.cut,
        "simulated": trace.simulated,
        "clocks": sorted(trace.clocks),
        "throttles": trace.throttles,
        "undecoded_bytes": trace.undecoded_bytes,
        "records": trace.records,
        "channels": [_of_channel(channel) for channel in trace.channels],
    }


def _of_channel(channel: ChannelSummary) -> Description:
    keys = ("name", "kind", "unit", "samples", "first_ns", "last_ns", "rate", "backward_steps")
    return {key: getattr(channel, key) for key in keys}


def _of_counters(counters: Counters) -> Description:
    return {
        "format": counters.format,
        "complete": not counters.problem,
        "problem": counters.problem,
        "seconds": counters.seconds,
        "blocks": counters.blocks,
        "events": {name: asdict(event) for name, event in counters.events.items()},
    }


def _of_stream(runs: list[StreamRun]) -> Description:
    problems = (f"run {n} {run.problem}" for n, run in enumerate(runs, 1) if run.problem)
    problem = next(problems, None)
    return {
        "format": STREAM,
        "complete": not problem,
        "problem": problem,
        "runs": [asdict(run) | {"validated": run.validated} for run in runs],
    }
