"""The logs of long-running commands: JSON lines on stderr, or plain lines on a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

from tracefleet_shared.text import one_line

_logger = logging.getLogger("tracefleet")


def info(event: str, **fields: object) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _logger.warning(event, extra={"fields": fields})


def error(event: str, **fields: object) -> None:
    _logger.error(event, extra={"fields": fields})


def exception(event: str, **fields: object) -> None:
    _logger.exception(event, extra={"fields": fields})


def held_up(activity: str, error: BaseException, *, traceback: bool) -> None:
    fields = {"fields": {"error": str(error)}}
    _logger.warning(f"{activity} is held up", extra=fields, exc_info=error if traceback else None)


class _Formatter(logging.Formatter):
    def __init__(self, role: str, as_json: bool) -> None:
        super().__init__()
        self._role, self._as_json = role, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        level, event = record.levelname.lower(), record.getMessage()
        if self._as_json:
            head = {"time": time, "level": level, "role": self._role, "event": event}
            return json.dumps(head | fields, default=str)
        details = "".join(f" {key}={value}" for key, value in fields.items())
        return one_line(f"{time[11:19]} {level:<7} {event}{details}")


def set_up(role: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(role, as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    # It prints a traceback for every try to reach Redis; our own lines report the outage.
    logging.getLogger("celery.worker.consumer").setLevel(logging.CRITICAL)
