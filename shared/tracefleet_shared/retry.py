"""The one way to try something again."""

import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from tracefleet_shared import logs
from tracefleet_shared.errors import TracefleetError, UnreachableError

Result = TypeVar("Result")
Kinds = type[Exception] | tuple[type[Exception], ...]


def persist(
    action: Callable[[], Result],
    activity: str | None = None,
    *,
    on: Kinds = UnreachableError,
    until: Callable[[], object] = lambda: False,
    longest: float = 1.0,
    sleep: Callable[[float], object] = time.sleep,
    on_failure: Callable[[BaseException], object] = lambda _: None,
) -> Result:
    """Call `action` until it raises none of `on`, with pauses that grow to `longest` seconds.

    Once `until` is true, the last error is raised. With `activity`, the log says once that it is
    held up, and once that it goes on.
    """
    failed = False

    def note(state: RetryCallState) -> None:
        nonlocal failed
        if error := state.outcome and state.outcome.exception():
            if activity and not failed:
                unforeseen = not isinstance(error, TracefleetError | OSError)
                logs.held_up(activity, error, traceback=unforeseen)
            failed = True
            on_failure(error)

    result = Retrying(
        retry=retry_if_exception_type(on),
        stop=lambda _: bool(until()),
        wait=wait_exponential(multiplier=0.1, max=longest),
        sleep=sleep,  # type: ignore[arg-type]
        before_sleep=note,
        reraise=True,
    )(action)
    if activity and failed:
        logs.info(f"{activity} goes on")
    return result
