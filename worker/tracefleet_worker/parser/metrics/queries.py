"""The metrics that a template picks out of JSON with a JMESPath query."""

import json
import math
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import jmespath

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_shared.spec.syntax.placeholders import NUMBER
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_shared.text import listed
from tracefleet_worker.parser.budget import OverBudgetError
from tracefleet_worker.parser.evidence import Evidence, Reading, output_files
from tracefleet_worker.parser.evidence.logs import KEEP_MORE, Log
from tracefleet_worker.parser.metrics.quantities.matched import MatchReader

_BROKEN_LIMIT = 100
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_SCALARS = rf"[\s\d.,eE+-]++|{_STRING}|true|false|null"
# The start of an object or a list of objects; or, to tell it from the "[3]" of a log, a whole
# list of plain values that ends its line.
_START = re.compile(
    rf"(?:\[\s*+){{0,8}}\{{\s*+{_STRING}\s*+:"
    rf"|(?P<plain>\[(?:{_SCALARS}|\[(?:{_SCALARS})*+\])*+\])(?=[ \t]*+$)",
    re.MULTILINE,
)
_BRACKET = re.compile(rf"{_STRING}|(?P<open>[\[{{])|(?P<close>[\]}}])")
_QUANTITY = rf"\A\s*(?P<value>{NUMBER})\s*(?P<unit>[^\s\d]\S*)?\s*\Z"


@dataclass(frozen=True)
class _Broken:
    """Stands for text that begins as JSON and is not."""

    why: str


_Load = Callable[[str | Log], list[object]]


def read(evidence: Evidence) -> Iterator[Reading]:
    # Queries share the documents of a file or log, of which few are held at a time.
    load = lru_cache(maxsize=2)(partial(_documents_at, evidence))
    for name, spec in evidence.record.plan.metrics.items():
        if spec.query:
            controlled = evidence.is_controlled
            reading = Reading(name, None, spec.unit, spec.better, controlled, declared=True)
            try:
                reading.value = _search(evidence, spec, load, reading.doubts)
            except (InputError, OverBudgetError) as error:
                reading.fault = str(error)
            yield reading


def _search(evidence: Evidence, spec: MetricSpec, load: _Load, doubts: dict[str, str]) -> float:
    """The value from the file, or from the first log that has one."""
    logs = [log for log in evidence.output.logs if spec.source in (None, log.source)]
    places: list[str | Log] = [spec.file] if spec.file else [*logs]
    misses = []
    for place in places:
        where = place if isinstance(place, str) else f"the {place.source}'s output"
        documents = load(place)
        with evidence.output.budget.spend():
            results, error = _results(spec, documents)
            if broken := next((r for r in results if isinstance(r, _Broken)), None):
                raise InputError(f"the JSON in {where} is damaged: {broken.why}")
            if results:
                return statistics.median(_number(spec, result, doubts) for result in results)
        misses.append(_miss(spec, where, documents, error))
    raise InputError(listed(misses) or "the run has no output")


def _results(spec: MetricSpec, documents: list[object]) -> tuple[list[object], str | None]:
    """What `pick` takes of the query's results, and the last error that the query met."""
    query, results, fault = jmespath.compile(spec.query or ""), [], None
    for document in reversed(documents) if spec.pick == "last" else documents:
        try:
            result = document if isinstance(document, _Broken) else query.search(document)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            fault = str(error)[:200]
            continue
        if result is not None and result != []:
            results.append(result)
            if spec.pick != "median":
                break
    return results, fault


def _miss(spec: MetricSpec, where: str, documents: list[object], error: str | None) -> str:
    if not documents:
        return f"{where} holds no JSON"
    if error:
        return f"{spec.query} fails on {where}: {error}"
    last = documents[-1]
    keys = listed([key[:40] for key in last], 8, ", ") if isinstance(last, dict) else ""
    return f"{spec.query} finds nothing in {where}" + (keys and f", whose keys are {keys}")


def _number(spec: MetricSpec, result: object, doubts: dict[str, str]) -> float:
    if isinstance(result, list):
        if len(result) > 1:
            raise InputError(
                f"{spec.query} gives {len(result):,} values; add | [0], or put it in avg() or sum()"
            )
        [result] = result
    if isinstance(result, str) and (match := re.match(_QUANTITY, result)):
        reader = MatchReader(spec, lambda _: ())
        value = reader.value(match)
        doubts |= reader.doubts
        return value
    if type(result) in (int, float) and math.isfinite(value := float(str(result))):
        return value
    shown = "an object" if isinstance(result, dict) else json.dumps(result)[:80]
    raise InputError(f"{spec.query} gives {shown}, which is not a finite number")


def _documents_at(evidence: Evidence, place: str | Log) -> list[object]:
    if isinstance(place, str):
        run = output_files.holder(evidence.runs, place)
        return list(_documents("".join(output_files.read_lines(run, place))))
    if place.dropped:
        raise InputError(f"{place.loss}, and its JSON may have been there; {KEEP_MORE}")
    if place.path.stat().st_size > output_files.FILE_LIMIT:
        raise InputError(
            f"the {place.source}'s output is past the limit of "
            f"{show_size(output_files.FILE_LIMIT)} for JSON; write the JSON to a file"
        )
    return list(_documents("".join(place.lines())))


def _documents(text: str) -> Iterator[object]:
    """The text as one JSON document, or else each document that stands in it."""
    try:
        yield json.loads(text)
    except (ValueError, RecursionError):
        yield from _embedded(text)


def _embedded(text: str) -> Iterator[object]:
    decoder, at, broken = json.JSONDecoder(), 0, 0
    while start := _START.search(text, at):
        try:
            if start["plain"]:
                document, at = json.loads(start[0]), start.end()
            else:
                document, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            if start["plain"]:
                at = start.end()
                continue
            # Each error counts the lines before it, so their number is bounded.
            broken += 1
            at = _end_of(text, start.start()) if broken < _BROKEN_LIMIT else len(text)
            document = _Broken(str(error)[:200])
        yield document


def _end_of(text: str, start: int) -> int:
    """Where a damaged document's brackets close, so that no part of it passes for a whole one."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return token.end()
    return len(text)
