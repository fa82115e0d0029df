"""A profile as JSON, folded stacks, speedscope's and pprof's files, or a page."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from tracefleet_shared import __version__
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.profiles.counts import function_counts
from tracefleet_shared.profiles.pprof import as_pprof
from tracefleet_shared.profiles.view import view_of
from tracefleet_shared.render import pages
from tracefleet_shared.render.flame import label
from tracefleet_shared.text import one_line

FORMATS = ("json", "folded", "pprof", "speedscope", "html")
# Readers take a number at the end of a stack for a count, and these two characters for newlines.
_FOLDED_SPACE = re.compile(r"\s(?=[\d.]*$)|[\u2028\u2029]")


def export(
    profile: Profile, format: str, title: str = "Profile", notes: Sequence[str] = ()
) -> bytes:
    """The file's content. `title` and `notes` go into the formats that have a place for them."""
    match format:
        case "json":
            return as_json(as_data(profile))
        case "folded":
            text = _folded(profile)
        case "pprof":
            return as_pprof(profile, [title, *notes])
        case "speedscope":
            text = json.dumps(_speedscope(profile, title), separators=(",", ":")) + "\n"
        case "html":
            text = pages.render("profile.html", title=title, notes=notes, view=view_of(profile))
        case _:
            raise InputError(f"{format!r} is not a format of profiles; {suggest(format, FORMATS)}")
    return text.encode()


def as_data(profile: Profile) -> dict[str, Any]:
    """What the JSON format holds."""
    return profile.model_dump(include={"event", "unit", "whole_run", "call_graph"}) | {
        "samples": sum(stack.samples for stack in profile.stacks),
        "weight": sum(stack.weight for stack in profile.stacks),
        "functions": [asdict(count) for count in function_counts(profile)],
    }


def as_json(data: dict[str, Any]) -> bytes:
    return json.dumps(data, indent=2).encode() + b"\n"


def _folded(profile: Profile) -> str:
    names = [
        _FOLDED_SPACE.sub("_", one_line(label(function))).replace(";", ":")
        for function in profile.functions
    ]
    lines = Counter[str]()
    for frames, samples, _ in profile.stacks:
        lines[";".join([names[frame] for frame in frames])] += samples
    return "".join(f"{stack} {samples}\n" for stack, samples in sorted(lines.items()))


def _speedscope(profile: Profile, title: str) -> dict[str, object]:
    weights = [stack.weight for stack in profile.stacks]
    sampled = {
        "type": "sampled",
        "name": f"{title}: {profile.event}",
        "unit": "nanoseconds" if profile.unit == "ns" else "none",
        "startValue": 0,
        "endValue": sum(weights),
        "samples": [stack.frames for stack in profile.stacks],
        "weights": weights,
    }
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": title,
        "exporter": f"tracefleet@{__version__}",
        "shared": {"frames": [{"name": label(f), "file": f.module} for f in profile.functions]},
        "profiles": [sampled],
    }
