"""Writes pprof's format: a gzipped protocol buffer, with the field numbers of its profile.proto."""

import gzip
from collections.abc import Iterable

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.render.flame import label
from tracefleet_shared.text import one_line

_SAMPLE_TYPE, _SAMPLE, _MAPPING, _LOCATION, _FUNCTION, _STRING, _COMMENT = 1, 2, 3, 4, 5, 6, 13


def as_pprof(profile: Profile, comments: Iterable[str]) -> bytes:
    strings = {"": 0}

    def string(text: str) -> int:
        # pprof prints names to the terminal as they are.
        return strings.setdefault(one_line(text), len(strings))

    unit = "nanoseconds" if profile.unit == "ns" else "count"
    parts = [
        _message(_SAMPLE_TYPE, {1: string("samples"), 2: string("count")}),
        _message(_SAMPLE_TYPE, {1: string(profile.event), 2: string(unit)}),
    ]
    # A function and its one location share an id. Ids start at 1.
    ids = [_varint(index + 1) for index in range(len(profile.functions))]
    for frames, samples, weight in profile.stacks:
        leaf_first = b"".join([ids[frame] for frame in reversed(frames)])
        parts.append(_message(_SAMPLE, {1: leaf_first, 2: _varint(samples) + _varint(weight)}))
    mappings: dict[str, int] = {}
    for number, function in enumerate(profile.functions, 1):
        mapping = mappings.setdefault(function.module, len(mappings) + 1)
        parts.append(_message(_LOCATION, {1: number, 2: mapping, 4: _field(1, number)}))
        # With no system name, pprof takes the name as demangled and does not shorten it.
        names = {2: string(label(function)), 4: string(function.module)}
        parts.append(_message(_FUNCTION, {1: number, **names}))
    # Field 7 says that functions are named, so pprof needs no binary.
    parts += [_message(_MAPPING, {1: n, 5: string(name), 7: 1}) for name, n in mappings.items()]
    parts += [_field(_COMMENT, string(comment)) for comment in comments]
    parts += [_field(_STRING, text.encode()) for text in strings]
    return gzip.compress(b"".join(parts), compresslevel=6, mtime=0)


def _message(number: int, fields: dict[int, int | bytes]) -> bytes:
    return _field(number, b"".join(_field(*field) for field in fields.items()))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    if not 0 <= value < 1 << 63:
        raise InputError(f"the profile holds the count {value}, which pprof's format cannot")
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
