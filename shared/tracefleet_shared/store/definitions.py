"""The definitions by which a batch's runs are judged, once `reparse` has replaced their own."""

from tracefleet_shared.spec.definitions import Definitions
from tracefleet_shared.store import layout
from tracefleet_shared.store.base import Store


def read_definitions(store: Store, batch: str) -> Definitions:
    data = store.get(key := layout.definitions(batch))
    return Definitions() if data is None else Definitions.decode(data, key)


def write_definitions(store: Store, batch: str, definitions: Definitions) -> None:
    """Put them in force. A copy stays under their digest, which is what verdicts name."""
    data = definitions.encode()
    if definitions.tables:
        store.create(layout.kept_definitions(batch, definitions.digest), [data])
    store.replace(layout.definitions(batch), data)
