"""Reads a Redis URL, once, into what both redis-py and Celery connect with."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes, urlsplit

import redis
from redis.connection import parse_url

from tracefleet_shared.errors import InputError
from tracefleet_shared.settings import without_password


@dataclass(frozen=True, repr=False)
class Address:
    # Arguments of redis-py's connection pool. The user and password are in `credential_provider`.
    options: dict[str, Any]

    @classmethod
    def parse(cls, url: str) -> "Address":
        """redis-py's reading of `url`, or an InputError that shows no password."""
        try:
            options = _options(url)
            # An unknown option shows only when a connection is made; this one is not opened.
            redis.ConnectionPool(**options).make_connection()
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(
                f"{without_password(url)!r} is not a Redis address; write "
                "redis://[user:password@]host:port/0 (rediss:// for TLS) or unix:///path?db=0; "
                "percent-encode any / # ? @ & in the password, or set TRACEFLEET_REDIS_PASSWORD"
            ) from None
        return cls(options)

    @property
    def tls(self) -> dict[str, Any]:
        """Empty unless the scheme is rediss."""
        return {name: value for name, value in self.options.items() if name.startswith("ssl_")}


def _options(url: str) -> dict[str, Any]:
    options: dict[str, Any] = {"db": 0} | parse_url(url)  # type: ignore[no-untyped-call]
    parts = urlsplit(url)
    # redis-py passes over what it cannot place, which is mostly the rest of an unencoded password.
    parse_qsl(parts.query.strip("&"), strict_parsing=True)
    if parts.fragment or not re.fullmatch(
        ".+" if parts.scheme == "unix" else r"[/\d]*", parts.path
    ):
        raise ValueError
    if parts.scheme != "unix":
        options |= {
            "host": options.get("host", "localhost"),
            "port": int(options.get("port", 6379)),
        }
    if parts.scheme == "rediss":
        checked = options.get("ssl_cert_reqs", "required").lower()
        named = checked != "none" and options.get("ssl_check_hostname", True)
        options |= {"ssl_cert_reqs": checked, "ssl_check_hostname": named}
    user, password = options.pop("username", None), options.pop("password", None)
    if parts.password:
        # As bytes, since a password need not be UTF-8.
        password = unquote_to_bytes(parts.password)
    login = redis.UsernamePasswordCredentialProvider(user, password) if user or password else None
    return options | {"credential_provider": login}
