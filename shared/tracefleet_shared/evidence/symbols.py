"""The names of a trace's addresses, as the host seals them in `symbols/STAGE.json.zst`."""

from pathlib import Path
from typing import Annotated, Self

import zstandard
from pydantic import Field, model_validator

from tracefleet_shared.evidence.symbol_file import (
    NAME_LIMIT,
    SIZE_LIMIT,
    VALUE_LIMIT,
    ModuleKey,
    count_values,
)
from tracefleet_shared.stored import DamagedError, Document, Part

SYMBOLS = "symbols"

_Offset = Annotated[int, Field(ge=0, lt=1 << 64)]
# The first and the last sampled offset in a symbol, and its name as the file spells it.
Span = tuple[_Offset, _Offset, Annotated[str, Field(min_length=1, max_length=NAME_LIMIT)]]


class ModuleSymbols(Part):
    module: ModuleKey
    # In rising order, with no overlap.
    spans: Annotated[list[Span], Field(fail_fast=True)] = []
    # A `Gap`, or a word that only another release knows.
    gap: str | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        before = -1
        for first, last, _ in self.spans:
            if not before < first <= last:
                raise ValueError("its spans overlap, or are out of order")
            before = last
        return self


class SealedSymbols(Document):
    modules: Annotated[list[ModuleSymbols], Field(fail_fast=True)] = []
    # Why the host left out the modules that are not listed.
    problem: str | None = None

    @classmethod
    def unpack(cls, packed: bytes, what: str) -> Self:
        """Read untrusted bytes, or raise an InputError in which `what` names them."""
        try:
            if zstandard.frame_content_size(packed) > SIZE_LIMIT:
                raise DamagedError(f"{what} unpacks to more than {SIZE_LIMIT >> 20} MiB")
            data = zstandard.decompress(packed, max_output_size=SIZE_LIMIT)
        except zstandard.ZstdError as error:
            raise DamagedError(f"{what} is damaged: {error}") from error
        if count_values(data) > VALUE_LIMIT:
            raise DamagedError(f"{what} has more than {VALUE_LIMIT:,} values")
        return cls.decode(data, what)


def symbols_path(run: Path, stage: str) -> Path:
    return run / SYMBOLS / f"{stage}.json.zst"
