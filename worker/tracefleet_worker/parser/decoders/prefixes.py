"""What a CI job, syslog, mpirun or pdsh puts before each line of a program's output."""

import re

_STAMP = (
    r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} {1,2}\d\d? )?\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
    r"(?:Z|[+-]\d\d:?\d\d)?|\[ {0,9}\d{1,10}\.\d{1,9}\]"
)
_LABEL = (
    r"\[[^\]]{0,80}\](?:<std\w{3}>)?:?|(?:[\w.-]{1,64} )?[\w.-]{1,64}\[\d{1,9}\]:"
    r"|(?!(?i:copy|scale|add|triad):)[\w.@-]{1,64}(?::| {1,32}\|)(?=\s)"
    r"|[>|-](?=\s)|(?:INFO|DEBUG|WARNING|WARN|ERROR|std(?:out|err) F)(?=\s)"
)
# One space only after each: the rest belongs to the program's columns.
_PREFIX = re.compile(rf"(?: {{0,8}}(?:{_STAMP}|{_LABEL}) ?){{1,8}}")
_STAMPS = re.compile(_STAMP)


def split_prefix(line: str) -> tuple[str, str]:
    """The prefix, which may be empty, and the program's own line."""
    match = _PREFIX.match(line)
    return (match[0], line[match.end() :]) if match else ("", line)


def writer_of(prefix: str) -> str:
    """The part of a prefix that tells one rank or host from another."""
    return _STAMPS.sub("", prefix).strip()
