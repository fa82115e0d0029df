"""Widens a pattern's group to the whole number, as from "2.5" to "-2.5e+07"."""

import re
from dataclasses import dataclass

from tracefleet_shared.errors import InputError
from tracefleet_worker.parser.metrics.quantities.numbers import GROUPERS, MINUS, readings

_CONTEXT = 100
_INNER = f"[.,\u066b{GROUPERS}]"
_DIGITS = re.compile(rf"(?:(?<![\w.])\.)?\d+(?:{_INNER}\d+)*")
# Not the "e5" of a hexadecimal id.
_EXPONENT = re.compile(r"\.?(?:(?:[eE]|D)[+\u2212-]\d+|[eE]\d+(?![\da-fA-F]))")
_MANTISSA = re.compile(rf"(?<![\w.])(?:\d+(?:{_INNER}\d+)*\.?|\.\d+)(?:[eE][+\u2212-]?|D[+-])\Z")
_POWER = re.compile(
    r"\d[\d.,]* ?[\xd7x*\xb7] ?10(?:(?:\^|\*\*)[+-]?\d+|[\u207b\xb9\xb2\xb3\u2070-\u2079]+)"
)
_SIGN = re.compile(rf"(?<![{MINUS}\w+/)\]%])[{MINUS}]\Z")
_SPACED = re.compile(r"(?<![\w.,])\d+(?:[.,]\d+)?(?: \d+(?:[.,]\d+)?)+")
# In "run 3 250 ms", the first number belongs to the word.
_NUMBERED = re.compile(
    r"(?i)(?:#|\b(?:run|round|pass|trial|test|case|step|epoch|iter|iteration|thread|worker|job"
    r"|rank|cpu|core|node|socket|size)s?[ =]*)\Z"
)


def value_group(match: re.Match[str]) -> int:
    """Which of a pattern's groups holds the number."""
    return 1 if match.re.groups == 1 else match.re.groupindex["value"]


@dataclass(frozen=True)
class Found:
    """A match, with the text around it."""

    match: re.Match[str]

    @property
    def text(self) -> str:
        return self.match[value_group(self.match)]

    @property
    def span(self) -> tuple[int, int]:
        return self.match.span(value_group(self.match))

    def before(self, at: int) -> str:
        return self.match.string[max(at - _CONTEXT, 0) : at].rpartition("\n")[2]

    def after(self, at: int) -> str:
        return self.match.string[at : at + _CONTEXT].partition("\n")[0]

    def run_over(self, pattern: re.Pattern[str], start: int, end: int) -> re.Match[str] | None:
        """The match of `pattern`, on the same line, in which the span's last character lies."""
        line = start - len(self.before(start)), end + len(self.after(end))
        runs = pattern.finditer(self.match.string, *line)
        return next((run for run in runs if run.start() < end <= run.end()), None)

    def demands(self, at: int) -> bool:
        """Whether the pattern spells out the character at `at`, as a separator or a suffix."""
        same = self.still_matches(at, 1, "\xa7")
        if self.match.string[at] == " " and not self.match.start() <= at < self.match.end():
            return same is None  # (\S+) stops at any space.
        return not same

    def still_matches(self, at: int, length: int, instead: str) -> bool | None:
        """Match again with some text replaced: None for no match, else whether the group stays."""
        match = self.match
        start = max(match.start() - 2 * _CONTEXT, 0)
        rest = match.string[at + length : match.end() + 2 * _CONTEXT]
        again = match.re.match(match.string[start:at] + instead + rest, match.start() - start)
        return Found(again).span == tuple(at - start for at in self.span) if again else None


def extent(found: Found) -> tuple[int, int]:
    """Where the number starts and ends. An InputError if that is in doubt."""
    text, (first, last) = found.match.string, found.span
    # A class such as [\d.,] also takes the punctuation of the sentence.
    start = last - len(found.text.lstrip())
    end = max(start, first + len(found.text.rstrip().rstrip(".,")))
    if not readings(text[start:end]) and not re.fullmatch(rf"{_INNER}\d[\d.,]*", text[start:end]):
        return start, end
    if text[start:end] == "0" and re.match(r"[xX][\da-fA-F]", found.after(end)):
        raise _part(found, "a hexadecimal number", "print it in decimal")
    if power := found.run_over(_POWER, start, end):
        raise _part(found, f"the number {power[0]}", "print it as in 1.5e6")
    start, end = _with_digits(found, start, end)
    _check_spaces(found, start, end)
    if (mantissa := _MANTISSA.search(found.before(start))) and not found.demands(start - 1):
        start -= len(mantissa[0])
    elif (exponent := _EXPONENT.match(found.after(end))) and not found.demands(end):
        end += len(exponent[0])
    if _SIGN.search(found.before(start)) and not found.demands(start - 1):
        start -= 1
    return start, end


def _part(found: Found, whole: str, fix: str) -> InputError:
    return InputError(f"the group holds {found.text!r}, which is part of {whole}; {fix}")


def _with_digits(found: Found, start: int, end: int) -> tuple[int, int]:
    """Widen the span to the digits on either side, unless they are fields of their own."""
    text, run = found.match.string, found.run_over(_DIGITS, start, end)
    if not run or (run.start() >= start and run.end() == end):
        return start, end
    left = run.start() if run.start() < start and not found.demands(start - 1) else start
    right = run.end() if run.end() > end and not found.demands(end) else end
    if "," in text[left:start] + text[end:right]:
        before, after = found.before(run.start()), found.after(run.end())
        is_list = left > run.start() and text[start - 1] == ","
        is_list |= right < run.end() and text[end] == ","
        is_list |= before.endswith(",") or bool(re.match(r",\S", after))
        if not is_list and readings(text[left:right]):
            raise _part(
                found,
                f"the number {text[left:right]}",
                r"write ([\d.,]+), or put the comma in the pattern if it separates two numbers",
            )
        left = max(left, text.rfind(",", left, start) + 1)
        right = end + len(text[end:right].partition(",")[0])
    # A version such as 1.2.3 is no number.
    return (left, right) if readings(text[left:right]) else (start, end)


def _check_spaces(found: Found, start: int, end: int) -> None:
    """Refuse a part of "12 345", which may be one number or two."""
    run = found.run_over(_SPACED, start, end)
    if not run or not readings(run[0]) or _NUMBERED.search(found.before(run.start())):
        return
    spaces = [start - 1] * (run.start() < start) + [end] * (run.end() > end)
    if spaces and not any(map(found.demands, spaces)):
        raise _part(
            found,
            f"the number {run[0]}",
            r"write (\d[\d., ]*), or put the space in the pattern if it separates two numbers",
        )
