"""Names every address that a trace's samples hold, module by module."""

from collections import defaultdict
from itertools import groupby

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.symbol_file import (
    NAME_LIMIT,
    SIZE_LIMIT,
    VALUE_LIMIT,
    Gap,
    count_values,
    encode_module,
    pack,
)
from tracefleet_shared.text import one_line
from tracefleet_worker.host.symbols.access import NoNamesError
from tracefleet_worker.host.symbols.binaries import Binaries, Named
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.jit import name_jit
from tracefleet_worker.host.symbols.kernel import name_kernel
from tracefleet_worker.host.symbols.request import Request, Trace
from tracefleet_worker.perf_file.mappings import Module
from tracefleet_worker.perf_file.stacks import hits

# Kept back from the limits, for what surrounds the modules.
_MARGIN = 8192


def name_trace(request: Request, trace: Trace, cache: Cache, deadline: Deadline) -> bytes:
    """The file to seal."""
    binaries, problem = Binaries(request, cache), None
    wanted: dict[Module, set[int]] = defaultdict(set)
    for path in trace.files:
        try:
            for module, found in hits(path).items():
                wanted[module] |= found
        except InputError as error:
            problem = one_line(f"{path.name} cannot be read: {error}")[:300]

    def name(module: Module, offsets: list[int]) -> Named:
        if deadline.passed():
            return {}, Gap.LIMIT
        try:
            if module.kind == "kernel":
                return name_kernel(module, offsets, request.before, cache)
            if module.kind == "jit":
                return name_jit(module.pid, offsets, request.before, request.rights)
            if module.kind == "vdso":
                return binaries.name_vdso(module, offsets)
            return binaries.name_file(module, offsets, trace.started_wall_ns)
        except NoNamesError as error:
            return {}, error.gap
        except MemoryError:
            return {}, Gap.LIMIT
        except OSError:
            return {}, Gap.UNREADABLE

    entries = []
    size = values = _MARGIN
    # The busiest come first, in case a limit is met.
    for module in sorted(wanted, key=lambda each: (-len(wanted[each]), each)):
        offsets = sorted(at for at in wanted[module] if 0 <= at < 1 << 64)
        names, gap = name(module, offsets)
        whole = encode_module(module, _spans(offsets, names), gap)
        for entry in (whole, encode_module(module, [], Gap.LIMIT)):
            grown = size + len(entry) + 1, values + count_values(entry) + 1
            if grown[0] <= SIZE_LIMIT and grown[1] <= VALUE_LIMIT:
                size, values = grown
                entries.append(entry)
                break
        else:
            return pack(entries, "the run's symbols are past the limit on their size")
    return pack(entries, problem)


def _spans(offsets: list[int], names: dict[int, bytes | None]) -> list[tuple[int, int, str]]:
    """Spans start and end at sampled offsets, so they show no address that the trace lacks."""
    spans = []
    for name, group in groupby(offsets, names.get):
        if name:
            held = list(group)
            spans.append((held[0], held[-1], name.decode(errors="replace")[:NAME_LIMIT]))
    return spans
