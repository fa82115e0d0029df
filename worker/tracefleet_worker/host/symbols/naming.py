"""Names every address that a trace's samples hold, module by module."""

from collections import defaultdict
from itertools import groupby

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.symbols import (
    NAME_LIMIT,
    SIZE_LIMIT,
    VALUE_LIMIT,
    Gap,
    ModuleSymbols,
    SealedSymbols,
    Span,
    count_values,
    module_key,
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


def name_trace(request: Request, trace: Trace, cache: Cache, deadline: Deadline) -> SealedSymbols:
    sealed, binaries = SealedSymbols(), Binaries(request, cache)
    wanted: dict[Module, set[int]] = defaultdict(set)
    for path in trace.files:
        try:
            for module, found in hits(path).items():
                wanted[module] |= found
        except InputError as error:
            sealed.problem = one_line(f"{path.name} cannot be read: {error}")[:300]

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

    size = values = _MARGIN
    # The busiest come first, in case a limit is met.
    for module in sorted(wanted, key=lambda each: (-len(wanted[each]), each)):
        offsets, key = sorted(at for at in wanted[module] if 0 <= at < 1 << 64), module_key(module)
        names, gap = name(module, offsets)
        whole = ModuleSymbols(module=key, spans=_spans(offsets, names), gap=gap)
        for entry in (whole, ModuleSymbols(module=key, gap=Gap.LIMIT)):
            json = entry.model_dump_json().encode() + b","
            if size + len(json) <= SIZE_LIMIT and values + count_values(json) <= VALUE_LIMIT:
                size, values = size + len(json), values + count_values(json)
                sealed.modules.append(entry)
                break
        else:
            sealed.problem = "the run's symbols are past the limit on their size"
            break
    return sealed


def _spans(offsets: list[int], names: dict[int, bytes | None]) -> list[Span]:
    """Spans start and end at sampled offsets, so they show no address that the trace lacks."""
    spans = []
    for name, group in groupby(offsets, names.get):
        if name:
            held = list(group)
            spans.append((held[0], held[-1], name.decode(errors="replace")[:NAME_LIMIT]))
    return spans
