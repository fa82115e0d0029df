"""Coverage-guided fuzzing of all that reads untrusted bytes. It needs `pip install atheris`.

    python -m tests.fuzz.fuzz_decoders TARGET FOLDER -max_total_time=600

FOLDER keeps the inputs found, and may hold real files to start from. A finding is any exception
but the refusal that the reader documents, any warning, a hang, or memory past libFuzzer's limit.
"""

import io
import json
import shutil
import sys
import tarfile
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris
import zstandard

with atheris.instrument_imports(include=["tracefleet_worker", "tracefleet_shared"]):
    from tracefleet_shared.errors import InputError
    from tracefleet_shared.evidence import bundle
    from tracefleet_shared.evidence.symbols import SealedSymbols
    from tracefleet_shared.stored import DamagedError
    from tracefleet_worker.parser.decoders import packets, stream  # noqa: F401
    from tracefleet_worker.parser.decoders.perf_data import decoder as perf_data  # noqa: F401
    from tracefleet_worker.parser.decoders.perf_stat import decoder as perf_stat  # noqa: F401
    from tracefleet_worker.parser.inspection import inspect
    from tracefleet_worker.parser.profile.symbols import Symbols

from tests.parser.perf_files import ID, USUAL, PerfFile
from tests.parser.runs import counters, packet_file, trace_rows


def decode(data, scratch, decoder):
    (scratch / "file").write_bytes(data)
    with suppress(InputError):
        json.dumps(inspect(scratch / "file", decoder), allow_nan=False)


def unpack(data, scratch):
    """The input is a plain tar with its checksums mended, or few changes would get past them."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    mended = [
        block[:148] + b"%06o\0 " % tarfile.calc_chksums(block)[0] + block[156:]
        if len(block) == 512 and block[257:262] == b"ustar"
        else block
        for block in blocks
    ]
    chunk = (
        data if data.startswith(zstandard.FRAME_HEADER) else zstandard.compress(b"".join(mended))
    )
    with suppress(DamagedError):
        bundle.unpack([chunk], scratch / "run", 1 << 20)
    assert [path.name for path in scratch.iterdir()] == ["run"]
    shutil.rmtree(scratch / "run")


def symbols(data, _):
    """The input is plain JSON, or else packed as it is in a run."""
    packed = data if data.startswith(zstandard.FRAME_HEADER) else zstandard.compress(data)
    with suppress(InputError):
        sealed = SealedSymbols.unpack(packed, "symbols")
        found = Symbols(sealed)
        for entry in sealed.modules:
            found.why_unnamed(entry.module).encode()
            for first, last, _ in entry.spans:
                for offset in (first - 1, first, last, last + 1):
                    (found.name(entry.module, offset) or "").encode()


def symbol_seeds():
    for kind, name in (("jit", "JS:*f a.js:1"), ("kernel", "read"), ("file", "_ZN1a1bIiEEvT_")):
        entry = {"module": [kind, "/a", "ab", 1, 2, 3], "spans": [[1, 2, name]], "gap": "stripped"}
        yield (seed := json.dumps({"modules": [entry], "problem": None}).encode())
        yield zstandard.compress(seed)


def tar_seeds():
    for layout in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w", format=layout) as tar:
            for name in ("a/b", "c" * 120, "analysis/d"):
                member = tarfile.TarInfo(name)
                member.size = 3
                tar.addfile(member, io.BytesIO(b"abc"))
        yield file.getvalue()[:5120]
        yield zstandard.compress(file.getvalue())


def perf_seeds():
    for order in "<>":
        perf = PerfFile(order).event(USUAL | ID, [1]).event(USUAL | ID, [2])
        data = b"".join(
            perf.record(9, perf.pack("5Q", 0, 0, n, 1 + n % 2, n % 3)) for n in range(5)
        )
        data += perf.record(2, bytes(16)) + perf.record(13, bytes(8)) + perf.record(71, bytes(40))
        yield perf.whole(data)
        yield perf.piped(data + perf.record(81, zstandard.compress(data)))


TEXTS = [
    "1\b2\x1b[1G\x1b[2K#a-1,7,,cycles,1,100.00\n\x1b[A\x1b7\x1b]0;t\x07\r\x1b[2P\x1b8\x1b[2J\n",
    counters(),
    '{"interval" : 1.5, "counter-value" : "1,000000", "event" : "a", "pcnt-running" : 5.00}\n',
    " Performance counter stats for 'x':\nS0 2 1,234.50 msec a (5.00%)\n1.0 seconds time elapsed",
    "Function Rate (GB/s) Avg time Min time Max time\nCopy: 1.0 2 3 4\nSolution Validates\n",
    "[0] STREAM version $Revision: 1.8 $\n[0] SCALAR value used for this run is 0.4\n",
    '03:04:05 a: 1.000500000,7,cycles\n{\n"counter-value": "1",\n"event": "a"\n}\n',
]
TARGETS = {
    "perf-data": (lambda *args: decode(*args, "perf-data"), perf_seeds()),
    "packets": (lambda *args: decode(*args, "packets"), [packet_file(trace_rows(count=4))]),
    "text": (lambda *args: decode(*args, None), [text.encode() for text in TEXTS]),
    "bundle": (unpack, tar_seeds()),
    "symbols": (symbols, symbol_seeds()),
}


def main():
    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of {', '.join(TARGETS)}.")
    check, seeds = TARGETS[sys.argv.pop(1)]
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)
    scratch = Path(tempfile.mkdtemp(prefix="fuzz-"))
    warnings.simplefilter("error")
    atheris.Setup([*sys.argv, "-timeout=10"], lambda data: check(data, scratch))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
