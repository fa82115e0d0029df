"""Demangles each line of stdin, within limits; see `demangle`. It is run, and never imported.

Its arguments are the longest name and the most output. A name that it cannot read gives an empty
line, and one that passes a limit on memory or time ends it.
"""

import resource
import sys
from contextlib import suppress

import pycxxfilt

_LIMITS = {resource.RLIMIT_DATA: 128 << 20, resource.RLIMIT_CPU: 3, resource.RLIMIT_CORE: 0}


def main() -> None:
    longest, room = map(int, sys.argv[1:])
    for kind, limit in _LIMITS.items():
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(kind, (limit, limit))
    for line in sys.stdin:
        try:
            name = pycxxfilt.demangle(line.rstrip("\n")) or ""
        except ValueError:
            name = ""
        if len(name) > longest or not name.isprintable():
            name = ""
        sys.stdout.buffer.write(f"{name}\n".encode())
        sys.stdout.buffer.flush()
        if (room := room - len(name) - 1) <= 0:
            break


if __name__ == "__main__":
    main()
