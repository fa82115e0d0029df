"""Pure functions on profiles: merge them, count by function, and write other tools' formats."""

from tracefleet_shared.profiles.counts import (
    FunctionCount,
    caption,
    function_counts,
    table_head,
    table_rows,
)
from tracefleet_shared.profiles.formats import as_data, as_json, export
from tracefleet_shared.profiles.merging import Merger, merge

__all__ = [
    "FunctionCount",
    "Merger",
    "as_data",
    "as_json",
    "caption",
    "export",
    "function_counts",
    "merge",
    "table_head",
    "table_rows",
]
