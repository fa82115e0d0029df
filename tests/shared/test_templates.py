import codecs
import tomllib

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.machine import ROOT
from tests.harness.shell import toml
from tracefleet.cli.schemas import json_schema
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.host import load_host
from tracefleet_shared.spec.params import typed
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.placeholders import Slot
from tracefleet_shared.spec.syntax.units import seconds, size
from tracefleet_shared.spec.template_file import BUILTIN, TemplateFile

TEMPLATE = """\
name = "内存 test"  # 注释

[params]
threads = { type = "int", default = 2, min = 1 }
word = { type = "str", default = "a.b" }

[workload]
argv = ["echo", "{{ threads }}", "{cycles,instructions}", "${HOME}", \"""two
lines\"""]
ready = { marker = '^{{ word }} \\d{2}' }

[[stages]]
name = "pmu"
collector = "pmu"
duration = "{{ threads }}"
"""


@pytest.fixture
def plan_of(tmp_path):
    def plan(content, **values):
        path = tmp_path / "my template.toml"
        content = toml(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return TemplateFile(path).plan(typed(values))

    return plan


def test_placeholders_keep_their_type_are_escaped_in_a_regex_and_leave_other_braces(plan_of):
    plan = plan_of(TEMPLATE, threads="3")
    assert plan.workload.argv == ["echo", "3", "{cycles,instructions}", "${HOME}", "two\nlines"]
    assert plan.workload.ready.marker == r"^a\.b \d{2}"
    assert plan.stages[0].duration == 3
    assert plan.params == {"threads": 3, "word": "a.b"}


def test_the_digest_names_the_content_and_is_the_same_in_every_release(plan_of):
    plan = plan_of(TEMPLATE)
    assert plan.digest == "sha256:d1767b5337d53d59458185b9eff4725df522333cdda54c324a6bd60efca4984f"
    assert Plan.model_validate_json(plan.model_dump_json()).digest == plan.digest
    assert plan_of(TEMPLATE, threads="3").digest != plan.digest


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + TEMPLATE.encode(),
        TEMPLATE.replace("\n", "\r\n").encode(),
        TEMPLATE.replace("\n", "\r").encode(),
        TEMPLATE.replace("\n", "\r\n").encode("utf-16"),
        TEMPLATE.encode("utf-16-be"),
        TEMPLATE.encode("utf-32"),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "utf-16 with no mark", "utf-32"],
)
def test_a_file_as_people_save_it_gives_the_same_plan(plan_of, saved):
    assert plan_of(saved).digest == plan_of(TEMPLATE).digest


@given(
    st.lists(
        st.text("{} run.pythonliteral", max_size=20)
        | st.sampled_from(["{{ run.python }}", "{{ literal.open }}", Slot("run.output")])
    )
)
def test_literal_text_survives_both_passes(parts):
    filled = placeholders.fill(placeholders.join(parts), {"run.output": "/out"})
    assert filled == "".join("/out" if isinstance(part, Slot) else part for part in parts)


@pytest.mark.parametrize(
    "written", ["5s", "5 s", "5", 5, 5.0, " 5 Seconds", "5000ms", "\uff15\u3000s"]
)
def test_durations(written):
    assert seconds(written) == 5
    assert seconds("1h 30m") == 5400


@pytest.mark.parametrize(
    "written", ["", "5 parsecs", "1,5s", "-5s", 0, True, float("nan"), 10**400, "5s x"]
)
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match="duration"):
        seconds(written)


def test_a_name_is_the_same_with_its_accents_saved_apart(plan_of):
    workload = {"workload": {"argv": ["true"]}}
    assert (
        plan_of({"name": "e\u0301"} | workload).digest
        == plan_of({"name": "\xe9"} | workload).digest
    )


def test_sizes():
    assert (size("2 GiB"), size("500MB"), size(7)) == (2 << 30, 500_000_000, 7)


def test_an_argv_parameter_is_spliced_in_with_no_shell(plan_of):
    template = {"params": {"c": {"type": "argv"}}, "workload": {"argv": ["nice", "{{ c }}"]}}
    assert plan_of(template, c="echo 'a b' $HOME;").workload.argv == [
        "nice",
        "echo",
        "a b",
        "$HOME;",
    ]


def test_the_digest_follows_the_content_of_files_and_not_their_times(plan_of, tmp_path):
    template = {"files": ["src"], "workload": {"argv": ["true"]}}
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.c").write_text("one")
    first = plan_of(template).digest
    (tmp_path / "src/a.c").write_text("one")
    assert plan_of(template).digest == first
    (tmp_path / "src/a.c").write_text("two")
    assert plan_of(template).digest != first


def staged(*stages):
    workload = {"argv": ["x"], "ready": {"marker": "x"}}
    usual = {"collector": "pmu", "duration": 1}
    return {"workload": workload, "stages": [usual | stage for stage in stages]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"worklaod": {}}, ["worklaod", "did you mean 'workload'"]),
        ({"workload": {"argv": ["x"], "timout": 1}}, ["workload.timout", "did you mean 'timeout'"]),
        ({"workload": {"argv": "echo hi"}}, ["workload.argv", "list of words"]),
        ({"workload": {"argv": []}}, ["workload.argv", "empty"]),
        ({}, ["workload", "required"]),
        ({"workload": {"argv": ["{{ n }}"]}}, ["workload.argv[0]", "not declared"]),
        ({"workload": {"argv": ["{{ run.pyton }}"]}}, ["did you mean 'run.python'"]),
        ({"workload": {"argv": ["x"], "ready": {"marker": "[ 1s"}}}, ["ready.marker", "regular"]),
        ({"workload": {"argv": ["x"], "until": "stages"}}, ["workload.until", "no stages"]),
        ({"workload": {"argv": ["x"], "until": "end"}}, ["workload.until", "'exit'"]),
        ({"workload": {"argv": ["x"]}, "metrics": {"m": {"pattern": "x"}}}, ["metrics.m", "group"]),
        ({"workload": {"argv": ["x"]}, "params": {"n": {"type": "int"}}}, ["params.n", "--set n="]),
        ({"params": {"n": {"type": "int", "default": "one"}}}, ["params.n", "whole number"]),
        ({"workload": {"argv": ["x"]}, "files": ["gone.c"]}, ["files[0]", "gone.c"]),
        (staged({"name": "a", "duration": "soon"}), ["stages[0].duration", "5s"]),
        (staged({"name": "../a"}), ["stages[0].name"]),
        (staged({"name": "a"}, {"name": "a"}), ["two stages are named 'a'"]),
        (staged({"name": "a", "after": ["b"]}, {"name": "b"}), ["cycle"]),
        (staged({"name": "first"}, {"name": "b", "after": ["frist"]}), ["did you mean 'first'"]),
        (staged({"name": "a"}, {"name": "b", "after": []}), ["same collector"]),
        (staged({"name": "a"}) | {"workload": {"argv": ["x"]}}, ["workload.ready"]),
        ("name = \u201cx\u201d", ["line 1", "straight quotes"]),
        ("[workload]\ntimeout = 5s", ["line 2", "quotes"]),
        ('[metrics.m]\npattern = "(\\d+)"', ["line 2", "single quotes"]),
        ('name = "内存"'.encode("gbk"), ["line 1", "save the file as UTF-8"]),
    ],
)
def test_a_wrong_template_names_the_file_the_field_and_the_fix(plan_of, content, words):
    with pytest.raises(InputError) as caught:
        plan_of(content)
    assert all(word in str(caught.value) for word in ["my template.toml", *words]), caught.value


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"thread": "1"}, "did you mean 'threads'"),
        ({"threads": "0"}, "at least 1"),
        ({"threads": "x"}, "whole number"),
    ],
)
def test_a_wrong_value_is_refused(plan_of, values, words):
    with pytest.raises(InputError, match=words):
        plan_of(TEMPLATE, **values)


MSR = {
    "kind": "msr",
    "cpu": {"vendor": "v", "family": 1},
    "address": 1,
    "mask": 1,
    "values": {"on": 1},
}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"tag": []}, "did you mean 'tags'"),
        ({"tags": "zen4"}, "tags: must be a list"),
        ({"state_dir": "here"}, "absolute"),
        ({"controls": {"c": {"path": "/x"}}}, "controls.c: needs the key 'kind'"),
        ({"controls": {"c": {"kind": "file", "pth": "/x"}}}, "did you mean 'path'"),
        ({"controls": {"c": MSR | {"values": {"on": 2}}}}, "outside mask"),
        ({"controls": {"c": {k: v for k, v in MSR.items() if k != "cpu"}}}, "cpu: is required"),
        ({"controls": {"c": {"kind": "command", "read": ["a"], "write": ["a"]}}}, "value"),
        ({"tools": {"t": {"argv": ["a", "{{ stage.out }}"]}}}, "did you mean 'stage.output'"),
    ],
)
def test_a_wrong_host_file_names_the_field_and_the_fix(shell, content, words):
    with pytest.raises(InputError, match=words):
        load_host(shell.write("host.toml", content))


def test_the_schemas_accept_our_own_files_and_refuse_a_misspelt_key():
    starters = ROOT / "controller/tracefleet/cli/starters"
    files = {
        "template": [*BUILTIN.glob("*.toml"), starters / "template.toml"],
        "batch": [starters / "batch.toml", ROOT / "examples/quick.toml"],
        "host": [starters / "host.toml", BUILTIN / "hosts/hygon.toml"],
    }
    for kind, paths in files.items():
        for data in (tomllib.loads(path.read_text()) for path in paths):
            jsonschema.validate(data, json_schema(kind))
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(data | {"nmae": "x"}, json_schema(kind))
