"""Deep nesting in a TOML file is refused, and dots and brackets that nest nothing are not."""

import json
import resource
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.syntax.reading import DEPTH_LIMIT, read_toml


def dotted(parts, part="a", dot="."):
    return dot.join([part] * parts)


NESTINGS = {
    "key": lambda n: f"{dotted(n)} = 1",
    "spaced": lambda n: dotted(n, "a-1", " .\t") + " = 1",
    "quoted": lambda n: dotted(n, r'"#=\"\\"') + " = 1",
    "literal": lambda n: dotted(n, r"'\'") + " = 1",
    "empty": lambda n: dotted(n, '""') + " = 1",
    "header": lambda n: f"[{dotted(n - 1)}]\nb = 1",
    "array header": lambda n: f"[[{dotted(n - 2)}]]\nb = 1",
    "inline key": lambda n: f"b = {{ {dotted(n - 1)} = 1 }}",
    "inline tables": lambda n: "a = " + "{a = " * (n - 1) + "1" + "}" * (n - 1),
    "arrays": lambda n: "a = " + "[\n" * (n - 1) + "1" + "]" * (n - 1),
    "mixed": lambda n: f"[{dotted(n - 20)}]\n{dotted(10)} = {{ {dotted(9)} = [1] }}",
}


@pytest.mark.parametrize("nested", NESTINGS.values(), ids=NESTINGS)
def test_each_way_of_nesting_is_read_up_to_the_limit_and_refused_past_it(nested, tmp_path):
    path = tmp_path / "deep.toml"
    path.write_text(nested(DEPTH_LIMIT))
    assert read_toml(path) == tomllib.loads(nested(DEPTH_LIMIT))
    for depth in (DEPTH_LIMIT + 1, 3000):
        path.write_text(nested(depth))
        with pytest.raises(InputError, match=r"deep\.toml: .*deeper than the limit of 32"):
            read_toml(path)


DOTS = dotted(100) + "[{" * 50
LONG_KEY = f"{dotted(100)} = 1"


@pytest.mark.parametrize(
    "text",
    [
        f"a = 1 # it's \"{DOTS}",
        f'"{DOTS}" = "\\"{DOTS}\\\\"',
        f"a = ['C:\\', '{DOTS}']",
        f'a = """\n{DOTS}""\\"""\\\n{DOTS}"""""',
        f'a = ["""x"""", "{DOTS}"]',
        f"a = ['''\n''{DOTS}\\'''', '{DOTS}']",
        f"a = [{dotted(100, '1.5', ', ')}, 07:32:00.5]",
        "\n".join(f"a.b{n} = 1.5" for n in range(100)),
    ],
    ids=range(8),
)
def test_strings_comments_and_numbers_nest_nothing_and_hide_no_key(text, tmp_path):
    path = tmp_path / "plain.toml"
    path.write_text(text)
    assert read_toml(path) == tomllib.loads(text)
    path.write_text(f"{text}\n{LONG_KEY}")
    with pytest.raises(InputError, match=f"line {len(text.splitlines()) + 1} is nested"):
        read_toml(path)


@given(st.lists(st.sampled_from(['"', '"""', "'", "'''", "\\", "#", "\n", DOTS])).map("".join))
def test_no_text_in_a_string_is_taken_for_a_key(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "string.toml"
    path.write_text(f'a = {json.dumps(text)}\nb = ""{json.dumps(text)}""\n')
    assert read_toml(path) == {"a": text, "b": text}


def test_every_kind_of_file_is_refused_in_little_memory(shell):
    deep = shell.write("deep.toml", f"{dotted(200_000)} = 1")
    batch = shell.write("batch.toml", {"template": deep})

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))

    shell.env["OPENBLAS_NUM_THREADS"] = "1"
    for argv, env in [
        (["tracefleet", "plan", deep], {}),
        (["tracefleet", "plan", batch], {}),
        (["tracefleet", "hosts"], {"TRACEFLEET_CONFIG": str(deep)}),
        (["tracefleet-worker", "host", "--host-config", deep], {}),
    ]:
        said = shell.run(*argv, env=env, status=2, preexec_fn=limit).stderr
        assert "deep.toml: line 1 is nested deeper" in said
