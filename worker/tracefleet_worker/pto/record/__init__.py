"""Turns a kernel into a trace. A C++ kernel is compiled and run, so this belongs on a host."""

from tracefleet_worker.pto.record.source import read_source
from tracefleet_worker.pto.request import Request
from tracefleet_worker.pto.trace import Trace

__all__ = ["Request", "record"]


def record(request: Request) -> Trace:
    if request.is_text:
        from tracefleet_worker.pto.record.ir.sweep import record_text

        return record_text(read_source(request.kernel), request)
    from tracefleet_worker.pto.record.cpp.capture import record_cpp

    return record_cpp(request)
