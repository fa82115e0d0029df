"""An OpenSSH `allowed_signers` file: whose each key is, and when and for what it may sign."""

import base64
import binascii
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.signing.keys import UntrustedError, fingerprint
from tracefleet_shared.text import one_line, read_text

_FILE_LIMIT = 4 << 20
_LINE = re.compile(
    r'(?P<names>"[^"]+"|[^\s"]+)\s+(?:(?P<options>(?:[^\s"]|"[^"]*")+)\s+)??'
    r"(?P<kind>(?:ssh|ecdsa|sk)-\S+)\s+(?P<key>\S+)(?:\s.*)?"
)
_OPTION = re.compile(
    r'(?i)(?:cert-authority|(namespaces|valid-after|valid-before)="([^"]*)")(?:,(?=.)|$)'
)
_TIME = re.compile(r"(?i)(\d{8}|\d{12}|\d{14})(Z|UTC)?")


@dataclass(frozen=True)
class _Entry:
    names: str
    key: bytes
    namespaces: str
    after: datetime | None
    before: datetime | None

    def objection(self, namespace: str, when: datetime, name: str | None) -> str | None:
        if name is not None and not _matches(self.names, name):
            return f"is that of {self.names}, not of {one_line(name)}"
        if not _matches(self.namespaces, namespace):
            return f"is not listed for the namespace {namespace}"
        if self.after and when < self.after:
            return f"is not valid until {self.after:%F %T} UTC"
        if self.before and when > self.before:
            return f"was retired at {self.before:%F %T} UTC"
        return None


class Signers:
    """The file as it is now. Make a new one for each use, so that an edit needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path, self._entries = path, list[_Entry]()
        # A comment may be in any encoding.
        for number, line in enumerate(read_text(path, _FILE_LIMIT, "replace").split("\n"), 1):
            if (line := line.strip()) and not line.startswith("#"):
                try:
                    self._entries.append(_entry(line))
                except ValueError as error:
                    raise InputError(f"{path}: line {number}: {error}") from error

    def owner(self, key: bytes, namespace: str, when: datetime, name: str | None = None) -> str:
        """The names under which `key` may sign at that time. If given, `name` must be one."""
        objection = f"is not in {self._path}"
        for entry in self._entries:
            if entry.key == key:
                if not (found := entry.objection(namespace, when, name)):
                    return entry.names
                objection = f"{found}, by {self._path}"
        raise UntrustedError(f"the key {fingerprint(key)} {objection}")


def _entry(line: str) -> _Entry:
    if not (parts := _LINE.fullmatch(line)):
        raise ValueError("write a name and then a public key, as in `ada ssh-ed25519 AAAA...`")
    try:
        key = base64.b64decode(parts["key"], validate=True)
    except binascii.Error:
        key = b""
    if not key[4:].startswith(parts["kind"].encode()):
        raise ValueError("the key is damaged; copy it again from its .pub file")
    options, rest = dict[str, str](), parts["options"] or ""
    while rest:
        if not (option := _OPTION.match(rest)) or (option[1] or "").lower() in options:
            raise ValueError(
                'the options are namespaces="...", valid-after="..." and valid-before="...", each '
                "once; join them, and several names too, with a comma and no space"
            )
        if not option[1]:
            raise ValueError("cert-authority is not supported; list each key")
        options[option[1].lower()], rest = option[2], rest[option.end() :]
    after, before = (_time(options.get(name)) for name in ("valid-after", "valid-before"))
    names = one_line(parts["names"].strip('"'))
    return _Entry(names, key, options.get("namespaces", "*"), after, before)


def _time(text: str | None) -> datetime | None:
    if text is None:
        return None
    if not (parts := _TIME.fullmatch(text)):
        raise ValueError(f"write the time {text!r} as YYYYMMDD or YYYYMMDDHHMM, with Z for UTC")
    time = datetime.strptime(parts[1].ljust(14, "0"), "%Y%m%d%H%M%S")
    return time.replace(tzinfo=UTC) if parts[2] else time.astimezone(UTC)


def _matches(patterns: str, name: str) -> bool:
    """OpenSSH's pattern lists: `*` and `?` are wildcards, and a match with `!` overrides all."""
    matched = False
    for pattern in patterns.split(","):
        shape = re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", ".")
        if re.fullmatch(shape, name):
            if pattern.startswith("!"):
                return False
            matched = True
    return matched
