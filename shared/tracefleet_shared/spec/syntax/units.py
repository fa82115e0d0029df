"""Durations, sizes and percentages as people write them."""

import math
import re
import unicodedata
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_BYTES = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TERM = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)\s*")
_LONGEST = 10 * 365 * 86400


def _amount(value: object, units: dict[str, float] | dict[str, int]) -> float:
    """A number, or a sum of terms such as '1m 30s'; NaN for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    if not isinstance(value, str):
        return float(value) if abs(value) < 1e30 else math.nan
    # NFKC turns the full-width digits and spaces of a Chinese keyboard into plain ones.
    text = unicodedata.normalize("NFKC", value[:100]).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _TERM.sub("", text):
        return math.nan
    return sum(float(number) * units.get(unit, math.nan) for number, unit in _TERM.findall(text))


def seconds(value: object) -> float:
    amount = _amount(value, _SECONDS)
    if math.isnan(amount):
        raise ValueError(f"{value!r} is not a duration; write it like 500ms, 5s, 10m, 1h30m or 2d")
    if not 1e-6 <= amount <= _LONGEST:
        raise ValueError(f"the duration {value!r} must be more than 0 and at most 10 years")
    return round(amount, 9)


def size(value: object) -> int:
    amount = _amount(value, _BYTES)
    if not 0 <= amount < 1e30:
        raise ValueError(f"{value!r} is not a size; write it like 500MB or 2GiB")
    return round(amount)


def fraction(value: object) -> float:
    # The sign is required: a bare 0.02 could mean either of two things.
    text = unicodedata.normalize("NFKC", str(value)[:100]).strip()
    if not (match := re.fullmatch(rf"({_NUMBER})\s*%", text)):
        raise ValueError(f"{value!r} is not a percentage; write it as in 2% or 0.5%")
    return float(match[1]) / 100


def show_seconds(amount: float) -> str:
    if amount < 60:
        return f"{amount:.3g}s"
    minutes, rest = divmod(round(amount), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s"


def show_size(amount: float) -> str:
    power = min(4, int(math.log2(max(amount, 1))) // 10)
    return f"{amount / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
Duration = Annotated[float, BeforeValidator(seconds), _NUMBER_OR_TEXT]
Size = Annotated[int, BeforeValidator(size), _NUMBER_OR_TEXT]
Percentage = Annotated[float, BeforeValidator(fraction), WithJsonSchema({"type": "string"})]
