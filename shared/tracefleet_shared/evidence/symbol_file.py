"""The limits, words and writer of `symbols/STAGE.json.zst`; `symbols` has its model.

The symboliser starts for each traced run, so this does without pydantic, which is slow to load.
"""

import json
from enum import StrEnum

import zstandard

from tracefleet_shared.text import printable

SIZE_LIMIT = 16 << 20
# Of `count_values`. It bounds the memory that parsing takes.
VALUE_LIMIT = 1_500_000
NAME_LIMIT = 4096

# Kind, path, build id, device, inode and pid, as the trace has them.
ModuleKey = tuple[str, str, str, int, int, int]


class Gap(StrEnum):
    """Why some or all of a module's addresses have no name. The values are stored."""

    STRIPPED = "stripped"
    MISSING = "missing"
    FORBIDDEN = "forbidden"
    CHANGED = "changed"
    UNVERIFIED = "unverified"
    UNREADABLE = "unreadable"
    HIDDEN = "hidden"
    STALE = "stale"
    LIMIT = "limit"


def encode_module(module: ModuleKey, spans: list[tuple[int, int, str]], gap: Gap | None) -> bytes:
    return json.dumps({"module": module_key(module), "spans": spans, "gap": gap}).encode()


def pack(modules: list[bytes], problem: str | None) -> bytes:
    """The file, from what `encode_module` gave."""
    parts = json.dumps(problem).encode(), b",".join(modules)
    return zstandard.compress(b'{"schema_version": 1, "problem": %b, "modules": [%b]}' % parts)


def count_values(data: bytes) -> int:
    """An upper bound on the values in JSON. An object counts as 30, since it costs as much."""
    return data.count(b",") + data.count(b"[") + 30 * data.count(b"{")


def module_key(module: ModuleKey) -> ModuleKey:
    """A trace's module as it is stored. JSON cannot hold a path's undecodable bytes."""
    kind, path, build_id, device, inode, pid = module
    return kind, printable(path), build_id, device, inode, pid
