"""Reads secrets from the files that the host's file names. No message shows any of a value."""

import re
from pathlib import Path

from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.text import read_text
from tracefleet_worker.host.engine.failure import UnfitError

# A shorter one would turn up by chance, and masking it would change a measured number.
_SHORTEST, _SHORTEST_NUMBER = 6, 12
_LONGEST = 64 << 10


def read_secret(config: HostConfig, name: str) -> str:
    """The value as its file has it now, without a BOM or the line ends that follow it."""
    if name not in config.secrets:
        hint = suggest(name, config.secrets) if config.secrets else "add it under [secrets]"
        raise UnfitError(f"this host's file has no secret {name!r}; {hint}")
    try:
        return _value(config.secrets[name].file)
    except InputError as error:
        raise UnfitError(f"the secret {name}: {error}") from error


def _value(path: Path) -> str:
    # A pipe would never open.
    if path.is_fifo():
        raise InputError(f"{path} is a pipe; name a file")
    value = read_text(path, 1 << 20, "replace").rstrip("\n")
    if "\0" in value or "\ufffd" in value:
        raise InputError(f"{path} is not text; encode it, as with base64")
    if len(value.encode()) > _LONGEST:
        raise InputError(f"{path} is over the limit of {_LONGEST >> 10} KiB")
    if len(value.strip()) < (_SHORTEST_NUMBER if re.fullmatch(r"[\d.,\s]+", value) else _SHORTEST):
        raise InputError(
            f"{path} is too short to be masked safely; "
            f"use {_SHORTEST} characters or more, or {_SHORTEST_NUMBER} if all are digits"
        )
    return value
