"""Merging, counting, drawing and exporting profiles."""

import json
import re
import subprocess
from xml.etree import ElementTree

import jsonschema
import pytest

from tests.harness.machine import need
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import CUT, UNKNOWN, CutCaller, Function, Profile, Stack
from tracefleet_shared.profiles import export, function_counts, merge, table_rows
from tracefleet_shared.profiles.view import view_of
from tracefleet_shared.render import pages
from tracefleet_shared.render.flame import MOST_ROWS, flame

MS = 1_000_000
ODD = 'a;b\n<script>alert(1)</script>"&\x1b[31m\u2028\u202e|é 12'
STACKS = {"main parse": 3, "main walk walk hot": 6, "main walk": 1}


def profile_of(stacks, period=MS, **fields):
    """From {stack: samples}. A stack is a tuple of names and Functions, or names with spaces."""
    known, made = {}, []
    for stack, samples in stacks.items():
        names = stack.split() if isinstance(stack, str) else stack
        functions = (Function(n, "app") if isinstance(n, str) else n for n in names)
        frames = tuple(known.setdefault(function, len(known)) for function in functions)
        made.append(Stack(frames, samples, samples * period))
    usual = {"event": "cpu-clock", "unit": "ns", "whole_run": True, "call_graph": True}
    return Profile(functions=list(known), stacks=made, **usual | fields)


def counts(profile):
    return {count.name: (count.self, count.total) for count in function_counts(profile)}


def test_a_recursive_function_counts_once_in_its_total():
    found = counts(profile_of(STACKS))
    assert [*found.items()] == [
        ("hot", (6, 6)),
        ("parse", (3, 3)),
        ("walk", (1, 7)),
        ("main", (0, 10)),
    ]


def test_merging_matches_functions_by_name_and_module_and_keeps_cut_callers():
    other = profile_of({(CUT, "hot"): 2, (Function("parse", "lib.so"), "main"): 1}, whole_run=False)
    other.cut_callers = [CutCaller(other.functions.index(("main", "app")), 2, 2 * MS)]
    merged = merge([profile_of(STACKS), other, profile_of(STACKS)])
    assert {(c.name, c.module): (c.self, c.total) for c in function_counts(merged)} == {
        ("hot", "app"): (14, 14),
        ("parse", "app"): (6, 6),
        ("walk", "app"): (2, 14),
        ("main", "app"): (1, 23),
        ("parse", "lib.so"): (0, 1),
    }
    assert (len(merged.stacks), merged.whole_run) == (5, False)


def test_unlike_events_are_never_added():
    with pytest.raises(InputError, match="cpu-clock and of cycles"):
        merge([profile_of(STACKS), profile_of(STACKS, event="cycles", unit="events")])


def test_shares_go_by_weight_and_counts_by_sample():
    merged = merge([profile_of({"rare": 1}, period=9 * MS), profile_of({"often": 3})])
    assert table_rows(merged)[0] == ("75.0 %", "75.0 %", "9.0 ms", "1", "app", "rare")
    assert [(f.label, f.width) for f in flame(merged).frames[1:]] == [("rare", 75), ("often", 25)]


def test_folded_stacks_keep_one_line_and_one_count_for_any_name():
    unknown = Function(UNKNOWN, "libc.so.6")
    text = export(profile_of({("main", ODD): 2, ("main", unknown): 5}), "folded").decode()
    assert text.splitlines() == [
        "main;[unknown] in libc.so.6 5",
        'main;a:b\\n<script>alert(1)</script>"&\\x1b[31m_\\u202e|é_12 2',
    ]


def test_json_gives_names_back_exactly_and_is_safe_on_a_terminal():
    text = export(profile_of({("main", ODD): 2}), "json").decode("ascii")
    assert "\x1b" not in text
    data = json.loads(text)
    assert data["samples"] == 2
    assert data["functions"][0].items() >= {"name": ODD, "module": "app", "self": 2}.items()


def _object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items):
    return {"type": "array", "items": items}


def test_speedscope_has_what_its_format_requires():
    number, text = {"type": "number"}, {"type": "string"}
    sampled = _object(
        type={"const": "sampled"},
        name=text,
        unit={"enum": ["none", "nanoseconds"]},
        startValue=number,
        endValue=number,
        samples=_array(_array(number)),
        weights=_array(number),
    )
    schema = _object(
        **{"$schema": {"const": "https://www.speedscope.app/file-format-schema.json"}},
        shared=_object(frames=_array(_object(name=text, file=text))),
        profiles=_array(sampled),
    )
    data = json.loads(export(profile_of(STACKS), "speedscope"))
    jsonschema.validate(data, schema)
    names, [found] = [frame["name"] for frame in data["shared"]["frames"]], data["profiles"]
    stacks = (" ".join(names[frame] for frame in stack) for stack in found["samples"])
    assert dict(zip(stacks, (w / MS for w in found["weights"]), strict=True)) == STACKS
    assert found["endValue"] == 10 * MS


@pytest.mark.timeout(600)
def test_the_real_pprof_reads_the_export(tmp_path):
    template = "ns::Map<int, char>::find(int) const"
    more = {("main", template): 200, ("main", ODD): 4, (Function(UNKNOWN, "[kernel]"),): 5}
    (path := tmp_path / "p.pb.gz").write_bytes(export(profile_of(STACKS | more), "pprof"))

    def top(*flags):
        argv = [need("go"), "tool", "pprof", "-top", "-nodefraction=0", *flags, path]
        done = subprocess.run(argv, capture_output=True, text=True, check=True)
        assert not done.stderr
        rows = re.findall(r"^ *(\S+) +\S+% +\S+% +(\S+) +\S+%  (.*)", done.stdout, re.MULTILINE)
        return {name: (flat, cumulative) for flat, cumulative, name in rows}

    found = top("-sample_index=samples")
    assert found.pop(next(name for name in found if name.startswith("a;b\\n"))) == ("4", "4")
    assert found == {
        template: ("200", "200"),
        "hot": ("6", "6"),
        "[unknown] in [kernel]": ("5", "5"),
        "parse": ("3", "3"),
        "walk": ("1", "7"),
        "main": ("0", "214"),
    }
    assert top()["walk"] == ("1ms", "7ms")


def placed(graph):
    return sorted((f.row, f.x, f.width, f.label) for f in graph.frames)


def test_callees_lie_under_their_caller_in_the_order_of_their_names():
    assert placed(flame(profile_of(STACKS))) == [
        (0, 0, 100, "all"),
        (1, 0, 100, "main"),
        (2, 0, 30, "parse"),
        (2, 30, 70, "walk"),
        (3, 30, 60, "walk"),
        (4, 30, 60, "hot"),
    ]


def test_a_zoom_shows_what_was_too_narrow_and_outlasts_a_merge():
    profile = profile_of({"main big": 9950, "main small": 45, "main small tiny": 5})
    whole = flame(profile)
    assert whole.pruned
    assert not any(frame.title.startswith("tiny") for frame in whole.frames)
    key = next(frame.key for frame in whole.frames if frame.title.startswith("small"))
    zoomed = flame(merge([profile_of({"other first": 1}), profile]), zoom=key)
    assert placed(zoomed)[2:] == [(2, 0, 100, "small"), (3, 0, 10, "tiny")]
    for unknown in ("2-0", "x", "9" * 5000):
        assert flame(profile, zoom=unknown) == whole


def test_a_search_counts_each_sample_once():
    view = view_of(profile_of(STACKS), search="WALK")
    assert view.found == "1 function found, in 70.0 % of the profile"
    assert [f.label for f in view.flame.frames if "found" in f.style] == ["walk", "walk"]
    assert [row[-1] for row in view.rows] == ["walk"]


def test_a_tone_colours_frames_by_their_path():
    graph = flame(profile_of(STACKS), lambda path: ("bad" * (len(path) == 4), path[0].name))
    [hot] = [frame for frame in graph.frames if frame.style == "bad"]
    assert hot.title == "hot (app): 60.0 %, 6.0 ms, 6 samples; main"


def test_a_name_stays_text_in_a_graph():
    source = '{% import "flame.html" as f %}<div>{{ f.profile(view, "?zoom=") }}</div>'
    view = view_of(profile_of({(Function(ODD, ODD),): 1}, event=ODD))
    drawn = ElementTree.fromstring(pages.environment().from_string(source).render(view=view))
    assert drawn.find(".//svg/a[2]/svg/text").text.startswith("a;b\\n<script>alert(1)</script>")
    assert drawn.findall(".//script") == drawn.findall(".//*[@style]") == []


@pytest.mark.parametrize(
    "stacks",
    [
        {tuple(f"f{depth}" for depth in range(5000)): 1},
        {("main", f"f{n}"): 1 for n in range(20_000)},
        {(f"{n}{'x' * 3000}", *["y" * 3000] * 100): 1 for n in range(300)},
    ],
    ids=["deep", "wide", "both"],
)
def test_a_page_stays_small(stacks):
    profile = profile_of(stacks)
    page = export(profile, "html").decode()
    assert len(page) < 500_000
    assert flame(profile).rows <= MOST_ROWS
    assert "not drawn" in page
    assert "<script" not in page


@pytest.mark.parametrize("form", ["json", "folded", "pprof", "speedscope", "html"])
def test_a_profile_with_no_weight_is_exported(form):
    assert export(profile_of({"main": 1}, period=0), form)
