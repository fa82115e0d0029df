"""Reads thousands of small objects. From S3 it goes around boto3's costly request pipeline.

botocore still signs and sends each request. After any surprise the store's own methods take over,
with their retries and their errors.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from tracefleet_shared.store import Store

if TYPE_CHECKING:
    from tracefleet_shared.store.s3 import S3Store

# Fewer objects than this do not repay a second set of connections.
_WORTHWHILE = 64


class _Surprise(Exception):
    pass


class _Bucket:
    """Signed GETs, to the address that boto3 would use."""

    def __init__(self, store: "S3Store") -> None:
        from botocore.httpsession import URLLib3Session
        from botocore.session import get_session
        from botocore.utils import get_environ_proxies

        session = get_session()
        with store.reaching():
            self._credentials = session.get_credentials()
            example = store.client.generate_presigned_url(
                "get_object", {"Bucket": store.bucket, "Key": "key"}
            )
        self._url = example.partition("?")[0].removesuffix("key")
        self._region, self._prefix = store.client.meta.region_name, store.prefix
        self._http = URLLib3Session(
            verify=session.get_config_variable("ca_bundle") or True,
            proxies=get_environ_proxies(self._url),
            timeout=10,
            max_pool_connections=store.parallel,
        )

    def close(self) -> None:
        self._http.close()

    def _get(self, rest: str) -> bytes:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSPreparedRequest, AWSRequest
        from botocore.exceptions import BotoCoreError

        if self._credentials is None:
            raise _Surprise
        request = AWSRequest("GET", self._url + rest)
        try:
            keys = self._credentials.get_frozen_credentials()
            S3SigV4Auth(keys, "s3", self._region).add_auth(request)
            headers = dict(request.headers.items())
            answer = self._http.send(AWSPreparedRequest("GET", request.url, headers, None, False))  # type: ignore[arg-type]
        except BotoCoreError as error:
            raise _Surprise from error
        if answer.status_code != 200:
            raise _Surprise
        return bytes(answer.content)

    def get(self, key: str) -> bytes:
        return self._get(quote(self._prefix + key))

    def list(self, prefix: str) -> dict[str, str]:
        query, tags = {"list-type": "2", "prefix": self._prefix + prefix}, {}
        while True:
            try:
                page = ElementTree.fromstring(self._get("?" + urlencode(query, quote_via=quote)))
            except ElementTree.ParseError as error:
                raise _Surprise from error
            space, _, kind = page.tag.rpartition("}")
            space = space and space + "}"
            for entry in page.iterfind(f"{space}Contents"):
                key = entry.findtext(f"{space}Key", "").removeprefix(self._prefix)
                tags[key] = entry.findtext(f"{space}ETag", "").strip('"')
            if kind == "ListBucketResult" and page.findtext(f"{space}IsTruncated") == "false":
                return tags
            if not (token := page.findtext(f"{space}NextContinuationToken")):
                raise _Surprise
            query["continuation-token"] = token


class QuickReader:
    def __init__(self, store: Store, bucket: _Bucket | None) -> None:
        self._store, self._bucket = store, bucket

    def list(self, prefix: str) -> dict[str, str]:
        if self._bucket:
            with suppress(_Surprise):
                return self._bucket.list(prefix)
            self._bucket = None
        return self._store.list(prefix)

    def get_all(self, keys: Sequence[str]) -> Iterator[bytes | None]:
        return self._store.each(self._get, keys)

    def _get(self, key: str) -> bytes | None:
        if bucket := self._bucket:
            with suppress(_Surprise):
                return bucket.get(key)
        return self._store.get(key)


@contextmanager
def quick_reader(store: Store, objects: int) -> Iterator[QuickReader]:
    """`objects` is about how many will be listed or read."""
    if objects >= _WORTHWHILE and store.url.startswith("s3:"):
        from tracefleet_shared.store.s3 import S3Store

        if isinstance(store, S3Store):
            with closing(_Bucket(store)) as bucket:
                yield QuickReader(store, bucket)
            return
    yield QuickReader(store, None)
