"""The store and Redis. Each is connected on first use, so reading results needs no Redis."""

from functools import cached_property
from typing import TYPE_CHECKING

from tracefleet_shared.settings import Settings
from tracefleet_shared.signing.signers import Signers
from tracefleet_shared.store import Store, open_store

if TYPE_CHECKING:
    from tracefleet_shared.queue.messages import Messages
    from tracefleet_shared.queue.parser_ledger import ParserLedger


class Connections:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def store(self) -> Store:
        store = open_store(self.settings.need_store())
        store.check()
        return store

    @cached_property
    def ledger(self) -> "ParserLedger":
        from tracefleet_shared.queue.connection import Connection
        from tracefleet_shared.queue.parser_ledger import ParserLedger

        connection = Connection(self.settings.need_redis())
        connection.now()
        return ParserLedger(connection)

    @cached_property
    def messages(self) -> "Messages":
        from tracefleet_shared.queue.messages import Messages

        return Messages(self.ledger.connection)

    def signers(self) -> Signers | None:
        """The hosts' keys as their file has them now, if seals are to be checked."""
        return Signers(path) if (path := self.settings.signers) else None

    def check(self, *, create_bucket: bool) -> None:
        """Fail now if Redis or the store cannot be used."""
        self.ledger.connection.now()
        if create_bucket:
            open_store(self.settings.need_store()).make()
        self.store.check()

    def close(self) -> None:
        if messages := self.__dict__.pop("messages", None):
            messages.close()
        if ledger := self.__dict__.pop("ledger", None):
            ledger.connection.close()
        if store := self.__dict__.pop("store", None):
            store.close()
