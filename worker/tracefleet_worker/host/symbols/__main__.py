"""The symboliser's process. It reads a pickled Request, which only the engine can have written."""

import os
import pickle
import resource
import sys
from contextlib import suppress

from tracefleet_shared.deadline import Deadline
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.naming import name_trace
from tracefleet_worker.host.symbols.request import Request

_MEMORY_LIMIT = 4 << 30


def main() -> None:
    with suppress(ValueError):  # It is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    request: Request = pickle.load(sys.stdin.buffer)
    deadline, cache = Deadline(request.seconds), Cache(request.cache, request.cache_bytes)
    cache.prune()
    for trace in request.traces:
        # Sealing removes a file whose name starts with a dot, so no half of one is left.
        draft = trace.output.parent.parent / ".symbols"
        draft.unlink(missing_ok=True)
        draft.write_bytes(name_trace(request, trace, cache, deadline))
        draft.replace(trace.output)


if __name__ == "__main__":
    main()
    # Every file is closed, and the engine would wait while the interpreter is taken down.
    os._exit(0)
