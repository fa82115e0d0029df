"""Posts JSON to the controller's one webhook. Its address is a secret, and is never printed."""

import re
import urllib.request
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import urlsplit

from pydantic_core import to_json

from tracefleet_shared import __version__, logs
from tracefleet_shared.errors import InputError, UnreachableError

_TIMEOUT = 10
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        return bool(parts.hostname and parts.port != 0 and parts.username is None)
    except ValueError:
        return False


class Webhook:
    def __init__(self, url: str) -> None:
        self._url = url = url.strip()
        if not (re.fullmatch(r"https?://[!-~]+", url) and _is_address(url)):
            raise InputError(
                "the webhook's address must be http://HOST/PATH or https://HOST/PATH, in ASCII, "
                "with no space and no user or password"
            )
        self.host = urlsplit(url).netloc
        # The default opener would follow a redirect with a GET, and lose the message.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler())

    def post(self, message: Mapping[str, object]) -> None:
        """Raise UnreachableError if another try may help. Log a message that is refused."""
        headers = {"Content-Type": "application/json", "User-Agent": f"tracefleet/{__version__}"}
        request = urllib.request.Request(self._url, to_json(message, inf_nan_mode="null"), headers)
        try:
            with self._opener.open(request, timeout=_TIMEOUT) as response:
                status = response.status
        except (OSError, HTTPException) as error:
            raise UnreachableError(f"the webhook at {self.host} is unreachable: {error}") from error
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING:
            raise UnreachableError(f"the webhook at {self.host} answered {status}")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            logs.error("the webhook refused a message", id=message["id"], status=status)
