"""The errors that commands report. Each has an exit status, and its message says what to do."""

from collections.abc import Iterable
from difflib import get_close_matches

_LISTED = 40


class TracefleetError(Exception):
    """Something that the user can act on; commands print it with no traceback."""

    exit_status = 1


class InputError(TracefleetError):
    """Bad usage, or a file that is wrong."""

    exit_status = 2


class UnreachableError(TracefleetError):
    """Redis or the store does not answer, or refuses us."""

    exit_status = 69


class BusyError(TracefleetError):
    """The host is in use or quarantined."""

    exit_status = 75


def suggest(word: str, known: Iterable[str]) -> str:
    """The likely fix for a name that is not among `known`."""
    names = sorted(known)
    if close := get_close_matches(word, names, n=1):
        return f"did you mean {close[0]!r}?"
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return f"choose from {', '.join(names[:_LISTED])}{more}" if names else "none is defined"
