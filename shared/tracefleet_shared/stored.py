"""The base of every JSON document that outlives the program that wrote it."""

import json
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tracefleet_shared.errors import InputError


class NewerFormatError(InputError):
    """Written by a later release."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this release reads up to {known}; "
            "upgrade tracefleet"
        )


class DamagedError(InputError):
    """Not the document that it should be."""


class Part(BaseModel):
    """A part of a stored document. Later releases may add fields, so unknown ones are ignored."""

    model_config = ConfigDict(extra="ignore", defer_build=True, ser_json_inf_nan="null")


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
            cls._refuse_newer(_version_of(data), what)
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise DamagedError(f"{what} is damaged: {field or 'JSON'}: {first['msg']}") from error
        cls._refuse_newer(document.schema_version, what)
        return document

    @classmethod
    def _refuse_newer(cls, version: int, what: str) -> None:
        if version > cls.NEWEST:
            raise NewerFormatError(what, version, cls.NEWEST)

    def encode(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def _version_of(data: bytes | str) -> int:
    try:
        return int(json.loads(data)["schema_version"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return 0
