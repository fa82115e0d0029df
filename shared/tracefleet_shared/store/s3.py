"""A store in an S3 bucket. The server's address and keys come from boto3's own settings."""

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from tracefleet_shared.chunks import CHUNK
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.retry import persist
from tracefleet_shared.settings import without_password
from tracefleet_shared.store.base import MissingError, RefusedError, Store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

PART = 8 << 20
# An upload has at most 10,000 parts, so later ones are larger.
_SMALL_PARTS = 2000
_NO_KEY = ("NoSuchKey", "404")
_TAKEN = ("PreconditionFailed", "412")
# S3's 409: another conditional write to the key was under way.
_CONFLICT = ("ConditionalRequestConflict", "OperationAborted", "409")
_CONFLICT_SECONDS = 3.0
_PASSING = ("RequestTimeout", "SlowDown", "ThrottlingException", "KMS.ThrottlingException")


class _Conflict(ClientError):
    pass


def content_md5(data: bytes) -> str:
    """The one checksum that every server tried refuses a damaged upload by."""
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


class S3Store(Store):
    parallel = 8

    def __init__(self, bucket: str, prefix: str, patient: bool) -> None:
        self.bucket, self.prefix = bucket, prefix and prefix + "/"
        self.url = f"s3://{bucket}/{prefix}".rstrip("/")
        try:
            core = botocore.session.get_session()
            # With no keys set, boto3 would otherwise call a cloud's metadata address unasked.
            if "AWS_EC2_METADATA_DISABLED" not in os.environ:
                core.get_component("credential_provider").remove("iam-role")
            self._session = boto3.Session(botocore_session=core)
            self.client = self._client(30, attempts=3) if patient else self._client(8, attempts=2)
        except (BotoCoreError, ValueError) as error:
            raise InputError(
                f"the AWS settings are wrong: {without_password(str(error))}"
            ) from error

    def _client(self, timeout: float, attempts: int) -> "S3Client":
        config = Config(
            signature_version="s3v4",
            # Several servers refuse or mishandle the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            connect_timeout=3,
            read_timeout=timeout,
            retries={"total_max_attempts": attempts, "mode": "standard"},
            max_pool_connections=4 * self.parallel,
        )
        return self._session.client("s3", config=config)

    @cached_property
    def _prober(self) -> "S3Client":
        return self._client(5, attempts=1)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, HTTPError) as error:
            place = f"{self.url} at {without_password(self.client.meta.endpoint_url)}"
            kind = RefusedError if _is_lasting(error) else UnreachableError
            raise kind(f"the store {place} {_explain(error)}") from error

    def check(self) -> None:
        with self.reaching():
            self._prober.list_objects_v2(
                Bucket=self.bucket, Prefix=f"{self.prefix}check/", MaxKeys=1
            )

    def close(self) -> None:
        for client in filter(None, (self.client, self.__dict__.get("_prober"))):
            client.close()

    def make(self) -> None:
        region = self.client.meta.region_name
        with self.reaching():
            try:
                if region in ("us-east-1", "aws-global"):
                    self.client.create_bucket(Bucket=self.bucket)
                else:
                    where = {"LocationConstraint": region}
                    self.client.create_bucket(Bucket=self.bucket, CreateBucketConfiguration=where)  # type: ignore[arg-type]
            except ClientError as error:
                if error_code(error) not in ("BucketAlreadyOwnedByYou", "BucketAlreadyExists"):
                    raise

    def create(self, key: str, chunks: Iterable[bytes]) -> bool:
        sent = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for part in _parts(chunks):
                sent.update(part)
                yield part

        parts = hashed()
        first = next(parts)
        with self.reaching():
            try:
                if len(first) < PART:
                    self._create_whole(self.prefix + key, first)
                else:
                    self._create_in_parts(self.prefix + key, chain([first], parts))
            except ClientError as error:
                # boto3 repeats a request whose reply was lost, and then meets its own write.
                repeated = error.response.get("ResponseMetadata", {}).get("RetryAttempts")
                if repeated and error_code(error) in (*_TAKEN, "NoSuchUpload"):
                    with suppress(MissingError):
                        return self._digest_of(key) == sent.digest()
                if error_code(error) in _TAKEN:
                    return False
                # The parts of an upload are spent, so it counts only whether the rival's landed.
                if error_code(error) in _CONFLICT and self.exists(key):
                    return False
                raise
        return True

    def _digest_of(self, key: str) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.stream(key):
            digest.update(chunk)
        return digest.digest()

    def _create_whole(self, key: str, data: bytes) -> None:
        def put() -> None:
            try:
                self.client.put_object(
                    Bucket=self.bucket,
                    Key=key,
                    Body=data,
                    ContentMD5=content_md5(data),
                    IfNoneMatch="*",
                )
            except ClientError as error:
                if error_code(error) in _CONFLICT:
                    raise _Conflict(error.response, error.operation_name) from error
                raise

        persist(put, on=_Conflict, until=Deadline(_CONFLICT_SECONDS).passed)

    def _create_in_parts(self, key: str, parts: Iterator[bytes]) -> None:
        client, bucket = self.client, self.bucket
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        done: list[CompletedPartTypeDef] = []
        try:
            for number, part in enumerate(filter(None, parts), 1):
                answer = client.upload_part(
                    Bucket=bucket,
                    Key=key,
                    UploadId=upload,
                    PartNumber=number,
                    Body=part,
                    ContentMD5=content_md5(part),
                )
                done.append({"PartNumber": number, "ETag": answer["ETag"]})
            client.complete_multipart_upload(
                Bucket=bucket,
                Key=key,
                UploadId=upload,
                MultipartUpload={"Parts": done},
                IfNoneMatch="*",
            )
        except BaseException:
            with suppress(BotoCoreError, ClientError):
                client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload)
            raise

    def replace(self, key: str, data: bytes) -> None:
        with self.reaching():
            self.client.put_object(
                Bucket=self.bucket, Key=self.prefix + key, Body=data, ContentMD5=content_md5(data)
            )

    def stream(self, key: str) -> Iterator[bytes]:
        with self.reaching():
            try:
                body = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)["Body"]
            except ClientError as error:
                if error_code(error) not in _NO_KEY:
                    raise
                raise MissingError(f"{self.url}/{key} does not exist") from None
            with closing(body):
                yield from body.iter_chunks(CHUNK)

    def exists(self, key: str) -> bool:
        with self.reaching():
            try:
                self.client.head_object(Bucket=self.bucket, Key=self.prefix + key)
            except ClientError as error:
                if error_code(error) not in _NO_KEY:
                    raise
                return False
        return True

    def list(self, prefix: str) -> dict[str, str]:
        pages = self.client.get_paginator("list_objects_v2")
        with self.reaching():
            return {
                entry["Key"].removeprefix(self.prefix): entry["ETag"].strip('"')
                for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + prefix)
                for entry in page.get("Contents", ())
                if not entry["Key"].endswith("/")
            }

    def delete(self, key: str) -> None:
        with self.reaching():
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)


def _parts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Full parts, then the rest, which may be empty."""
    buffer, count = bytearray(), 0
    for chunk in chunks:
        buffer += chunk
        while len(buffer) >= (size := PART if count < _SMALL_PARTS else 4 * PART):
            yield bytes(buffer[:size])
            del buffer[:size]
            count += 1
    yield bytes(buffer)


def _is_lasting(error: Exception) -> bool:
    """A 4xx, but for those that ask us to come back later."""
    if not isinstance(error, ClientError) or error_code(error) in _PASSING:
        return False
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return 400 <= status < 500 and status not in (408, 409, 429)


def _explain(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "needs keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    if not isinstance(error, ClientError):
        return f"is unreachable: {type(error).__name__}"
    if error_code(error) == "NoSuchBucket":
        return "has no such bucket; make it, or run `tracefleet controller --create-bucket`"
    return f"refused {error.operation_name}: {error_code(error)}"
