"""Where bundles and verdicts are kept: `s3://bucket/prefix` or `file:///dir`."""

from pathlib import Path
from urllib.parse import unquote

from tracefleet_shared.errors import InputError
from tracefleet_shared.settings import without_password
from tracefleet_shared.store.base import MissingError, RefusedError, Store

__all__ = ["MissingError", "RefusedError", "Store", "open_store"]


def open_store(url: str, *, patient: bool = True) -> Store:
    """Makes no request. `patient=False` fails sooner, for callers that delay a measurement."""
    scheme, _, rest = url.partition("://")
    if scheme == "file" and rest.startswith("/"):
        from tracefleet_shared.store.file import FileStore

        return FileStore(Path(unquote(rest)))
    bucket, _, prefix = rest.partition("/")
    if scheme == "s3" and bucket and not {"@", ":"} & set(bucket):
        from tracefleet_shared.store.s3 import S3Store

        steps = (step for step in prefix.split("/") if step not in ("", "."))
        return S3Store(bucket, "/".join(steps), patient)
    raise InputError(
        f"{without_password(url)!r} is not a store's address; write s3://bucket/prefix or "
        "file:///absolute/dir (an S3 server's address and keys go in the AWS_* variables)"
    )
