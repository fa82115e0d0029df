"""The units that benchmarks print, and the factors between them."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache

from tracefleet_shared.errors import InputError

TIME, DATA, COUNT = "time", "data", "count"

PREFIXES = {"k": Decimal(1000)}
PREFIXES |= {letter: Decimal(1000) ** power for power, letter in enumerate("KMGTP", 1)}
PREFIXES |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTP", 1)}
NUMBER_WORDS = {"thousand": PREFIXES["k"], "million": PREFIXES["M"], "billion": PREFIXES["G"]}

_SECONDS = {
    name: Decimal(size)
    for size, names in {
        "1e-12": "ps psec picosecond",
        "1e-9": "ns nsec nanosecond nano",
        "1e-6": "us \xb5s \u03bcs usec \xb5sec \u03bcsec microsecond micro",
        "1e-3": "ms msec millisecond milli",
        "1": "s sec second",
        "60": "m min minute",
        "3600": "h hr hour",
        "86400": "d day",
    }.items()
    for name in names.split()
}
_COUNTED = "op|operation|req|request|item|it|iter|iteration|msg|message|event|row|tok|token|flop"
_COUNTED += "|packet|pkt|txn|transaction|query|queries|call|sample|elem|element|cycle|io|hash|key"
# Each base unit's names, kind and size, and whether it is per second.
_BASES = (
    (r"B|(?i:bytes?)", DATA, "1", False),
    (r"b|(?i:bits?)", DATA, "0.125", False),
    (r"Bps", DATA, "1", True),
    (r"bps", DATA, "0.125", True),
    (r"(?i:iops|[tqrfp]ps|hz)|FLOPS", COUNT, "1", True),
    (rf"(?i:(?:{_COUNTED})s?)", COUNT, "1", False),
    (r"J|(?i:joules?)", "energy", "1", False),
    (r"W|(?i:watts?)", "power", "1", False),
)


@dataclass(frozen=True)
class Unit:
    kind: str
    # In seconds, bytes or ones.
    size: Decimal
    per: "Unit | None" = None
    prefix: str = ""


SECOND, ONE = Unit(TIME, Decimal(1)), Unit(COUNT, Decimal(1))


@lru_cache(maxsize=1024)
def unit_of(text: str) -> Unit | None:
    """The unit that the text names, such as "ms", "MiB/sec" or "kops/s"; None for other text."""
    above, *below = re.split(r"/| per ", text.strip(), maxsplit=1)
    unit = ONE if below and above in ("", "1") else _simple(above.strip())
    if not (unit and below):
        return unit
    # What is counted need not be known: "ns/frame" is a time for each of something.
    return replace(unit, per=_simple(below[0].strip()) or ONE)


def _simple(text: str) -> Unit | None:
    name = text.lower() if len(text) > 2 else text
    if seconds := _SECONDS.get(name) or (len(name) > 2 and _SECONDS.get(name.removesuffix("s"))):
        return Unit(TIME, seconds)
    if spelled := re.fullmatch(r"(kilo|mega|giga|tera|(?:ki|me|gi|te)bi)(\w+)", name):
        text = spelled[1][0].upper() + "i" * spelled[1].endswith("bi") + spelled[2]
    if re.fullmatch(r"[kmgt]i?b", text):
        text = text[0].upper() + text[1:-1] + "B"
    for prefix, scale, base in splits(text):
        if prefix and not base:
            return Unit(COUNT, scale, prefix=prefix)
        for names, kind, size, is_rate in _BASES:
            if re.fullmatch(names, base):
                return Unit(kind, scale * Decimal(size), SECOND if is_rate else None, prefix)
    if text in ("mW", "mJ"):
        return Unit("power" if text == "mW" else "energy", Decimal("0.001"), prefix="m")
    return None


def splits(name: str) -> list[tuple[str, Decimal, str]]:
    """Each way to read a name as a prefix, the prefix's size, and the rest; first with none."""
    prefixes = [prefix for prefix in ("", name[:2], name[:1]) if not prefix or prefix in PREFIXES]
    return [(p, PREFIXES.get(p, Decimal(1)), name[len(p) :].strip()) for p in prefixes]


def factor(source: Unit, target: Unit) -> Decimal:
    """What a number in `source` is multiplied by to be in `target`.

    Programs often print "per second" elsewhere, so `per` counts only if both units have it.
    """
    if source.kind != target.kind:
        raise InputError(f"one is a measure of {source.kind} and the other of {target.kind}")
    ratio = source.size / target.size
    return ratio / factor(source.per, target.per) if source.per and target.per else ratio
