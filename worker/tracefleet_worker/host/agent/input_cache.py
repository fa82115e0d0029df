"""A batch's inputs are fetched once for each host, and before a run begins."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracefleet_shared.chunks import file_chunks
from tracefleet_shared.durable import write_file
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.plan import Input, Plan
from tracefleet_shared.store import Store, layout
from tracefleet_worker.host.engine.failure import UnfitError
from tracefleet_worker.host.engine.host import Host


class InputCache:
    def __init__(self, host: Host, store: Store, folder: Path) -> None:
        self._host, self._store, self._folder = host, store, folder

    def _path(self, file: Input) -> Path:
        return self._folder / inputs.file_name(file.digest)

    def fill(self, plan: Plan) -> None:
        """UnreachableError if the store is down. A missing or damaged input fails in the run."""
        for file in plan.inputs:
            try:
                os.utime(self._path(file))
            except FileNotFoundError:
                with self._host.state.window.closed(self._host.loop.lock), suppress(InputError):
                    self._download(file)

    def _download(self, file: Input) -> None:
        try:
            write_file(self._path(file), inputs.checked(self._stored(file), file.digest, file.size))
        except OSError as error:
            raise UnfitError(f"cannot keep an input in {self._folder}: {error}") from error

    def _stored(self, file: Input) -> Iterator[bytes]:
        for chunk in self._store.stream(layout.input_archive(file.digest)):
            self._host.loop.check()
            yield chunk

    def fetch(self, file: Input) -> Iterable[bytes]:
        return file_chunks(path) if (path := self._path(file)).exists() else self._stored(file)
