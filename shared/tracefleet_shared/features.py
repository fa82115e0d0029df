"""What plans can ask for that the first release could not do, so that releases can be mixed.

A host offers the features that its release has, and a job needs those that its plan uses. Every
key that is added to a stored table is declared with `added`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

_NEED = "feature:"


class Feature(StrEnum):
    """The values are stored in jobs and runs, and never change."""

    DECIMAL_MARK = "decimal-mark"
    PTO_LAUNCH = "pto-launch"
    OUTPUTS = "outputs"
    BUILD_CACHE = "build-cache"
    METRIC_SOURCES = "metric-sources"
    EXPECTATIONS = "expectations"
    WHOLE_RUN_STAGES = "whole-run-stages"
    LOAD_HOST = "load-host"
    WARMUP = "warmup"
    COOLDOWN = "cooldown"
    MEMORY_LIMIT = "memory-limit"
    ACTIONS = "actions"
    UNTIL_CLEAR = "until-clear"
    SECRETS = "secrets"


@dataclass(frozen=True)
class _Unused:
    feature: Feature
    default: object

    def __call__(self, value: object) -> bool:
        return value == self.default


def added(feature: Feature, default: object) -> Any:
    """A key of `feature`. It is not stored while it has its default: older readers refuse it."""
    return Field(default=default, exclude_if=_Unused(feature, default))


def used_in(node: object) -> Iterator[Feature]:
    """The features whose keys were written anywhere in a table, even with their defaults."""
    if isinstance(node, BaseModel):
        for key in node.model_fields_set:
            if isinstance(mark := type(node).model_fields[key].exclude_if, _Unused):
                yield mark.feature
            yield from used_in(getattr(node, key))
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            if not isinstance(child, str):
                yield from used_in(child)


def as_needs(features: Iterable[Feature]) -> frozenset[str]:
    """Features as jobs need them and hosts offer them."""
    return frozenset(_NEED + feature for feature in features)


def among(needs: Iterable[str]) -> list[str]:
    """The names of the features among a job's needs."""
    return sorted(need.removeprefix(_NEED) for need in needs if need.startswith(_NEED))


def unknown(names: Iterable[str]) -> list[str]:
    """Those that this release does not have."""
    return sorted(set(names) - {feature.value for feature in Feature})
