"""The base of every JSON document that outlives the program that wrote it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tracefleet_shared import features
from tracefleet_shared.errors import InputError


class NewerFormatError(InputError):
    """Written by a later release."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this release reads up to {known}; "
            "upgrade tracefleet"
        )


class NewerFeatureError(NewerFormatError):
    """Uses something that only a later release has."""

    def __init__(self, what: str, names: Iterable[str]) -> None:
        listed = ", ".join(names)[:200]
        InputError.__init__(
            self, f"{what} uses {listed}, which this release does not have; upgrade tracefleet"
        )


class DamagedError(InputError):
    """Not the document that it should be."""


class Part(BaseModel):
    """A part of a stored document. Later releases may add fields, so unknown ones are ignored."""

    model_config = ConfigDict(extra="ignore", defer_build=True, ser_json_inf_nan="null")


class Header(Part):
    """What tells whether a document can be read, even when the rest of it cannot."""

    schema_version: int = 1
    features: list[str] = []


class Document(Part):
    """A stored document. Its version rises only when an older reader would misread it."""

    NEWEST: ClassVar[int] = 1
    schema_version: int = 1

    @classmethod
    def decode(cls, data: bytes | str, what: str) -> Self:
        """Read a document; `what` names it in errors."""
        try:
            document = cls.model_validate_json(data)
        except ValidationError as error:
            with suppress(ValidationError):
                cls._refuse_newer(Header.model_validate_json(data), what)
            faults = error.errors()
            fields = [".".join(map(str, fault["loc"])) for fault in faults]
            if all(fault["type"] == "extra_forbidden" for fault in faults):
                return cls._decode_without(fields, data, what)
            problem = f"{fields[0] or 'JSON'}: {faults[0]['msg']}"
            raise DamagedError(f"{what} is damaged: {problem}") from error
        cls._refuse_newer(document._header(), what)
        return document

    def _header(self) -> Header:
        return Header(schema_version=self.schema_version)

    @classmethod
    def _refuse_newer(cls, header: Header, what: str) -> None:
        if header.schema_version > cls.NEWEST:
            raise NewerFormatError(what, header.schema_version, cls.NEWEST)
        if names := features.unknown(header.features):
            raise NewerFeatureError(what, names)

    @classmethod
    def _decode_without(cls, keys: list[str], data: bytes | str, what: str) -> Self:
        """Read a document that embeds a user's table with `keys` that this release lacks."""
        raise NewerFeatureError(what, keys)

    @classmethod
    def _decode_known(cls, data: bytes | str, what: str) -> Self:
        try:
            return cls.model_validate_json(data, extra="ignore")
        except ValidationError as error:
            raise DamagedError(f"{what} is damaged: {error.errors()[0]['msg']}") from error

    def encode(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"
