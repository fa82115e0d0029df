"""Runs' profiles in the store: small, so that comparing many runs needs no bundle."""

import zstandard

from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.store import layout
from tracefleet_shared.store.base import Store
from tracefleet_shared.stored import DamagedError

# Above what the parser's own limits on functions, names and stacks can give.
SIZE_LIMIT = 64 << 20


def write_profile(store: Store, run: str, profile: Profile) -> None:
    store.replace(layout.profile(run), zstandard.compress(profile.encode()))


def read_profile(store: Store, run: str) -> Profile | None:
    """A run's profile, or None if it has none. An InputError means that it cannot be read."""
    if (packed := store.get(key := layout.profile(run), SIZE_LIMIT)) is None:
        return None
    try:
        if zstandard.frame_content_size(packed) > SIZE_LIMIT:
            raise DamagedError(f"{key} unpacks to more than {SIZE_LIMIT >> 20} MiB")
        data = zstandard.decompress(packed, max_output_size=SIZE_LIMIT)
    except zstandard.ZstdError as error:
        raise DamagedError(f"{key} is damaged: {error}") from error
    return Profile.decode(data, key)
