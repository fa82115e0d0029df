"""Reads a number in any locale's notation."""

import re
from decimal import Decimal
from typing import Literal

Mark = Literal[".", ","]

MINUS = "-\u2212\u2013"
# These group digits and do nothing else.
GROUPERS = "'\u2019_\xa0\u2009\u202f\u066c"

_PLAIN = str.maketrans(dict.fromkeys(MINUS, "-") | dict.fromkeys(GROUPERS, " ") | {"\u066b": "."})


def _notation(mark: str, groupers: str) -> re.Pattern[str]:
    groups = rf"\d{{1,3}}(?P<a>[{groupers}])\d{{3}}(?:(?P=a)\d{{3}})*"
    if mark == ".":
        # In India digits go in twos before the last three, and in China in fours.
        groups += r"|\d\d?(?:,\d\d)+,\d{3}|\d{1,4}(?:,\d{4}){2,}"
    fraction = r"\.(?P<fraction>\d*)" if mark == "." else r",(?P<fraction>\d+)"
    return re.compile(
        rf"(?P<sign>[+-]?)(?=\.?\d)(?P<whole>(?!0)(?:{groups})|\d*)(?:{fraction})?"
        r"(?P<exponent>[eE][+-]?\d{1,4})?"
    )


_NOTATIONS: dict[Mark, re.Pattern[str]] = {".": _notation(".", ", "), ",": _notation(",", ". ")}


def readings(text: str) -> dict[Mark, Decimal]:
    """The text's value by each decimal mark with which it is a number.

    "1,234" has two different values, "1,234.5" has one, and "1,2,3" has none.
    """
    # Fortran writes a double's exponent with a D.
    text, found = re.sub(r"[dD](?=[+-])", "e", text.translate(_PLAIN)), {}
    for mark, notation in _NOTATIONS.items():
        if parts := notation.fullmatch(text):
            whole = re.sub(r"\D", "", parts["whole"])
            fraction, exponent = parts["fraction"] or "", parts["exponent"] or ""
            found[mark] = Decimal(f"{parts['sign']}{whole}.{fraction}{exponent}")
    return found
