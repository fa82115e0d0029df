import pytest

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.params import typed


@pytest.fixture
def batch(shell):
    params = {name: {"type": "int", "default": 0} for name in "abc"}
    shell.write("t.toml", {"params": params, "workload": {"argv": ["true"]}})

    def load(overrides=None, **keys):
        return BatchFile(
            shell.write("b.toml", {"template": "t.toml"} | keys), typed(overrides or {})
        )

    return load


def rows(cases):
    return [tuple(case.params.values()) for case in cases]


def test_cases_are_crossed_with_the_matrix_less_the_exclusions(batch):
    made = batch(matrix={"a": [1, 2]}, cases=[{"b": 1}, {"c": 1}], exclude=[{"a": 2, "b": 0}])
    assert rows(made.cases) == [(1, 1, 0), (2, 1, 0), (1, 0, 1)]


def test_set_replaces_an_axis_and_beats_the_file(batch):
    made = batch({"a": "7", "b": "8"}, matrix={"a": [1, 2]}, params={"b": 1, "c": 3})
    assert rows(made.cases) == [(7, 8, 3)]


def test_repeats_are_interleaved_and_shuffled_from_the_seed(batch):
    made = batch(matrix={"a": list(range(8))}, repeats=3)
    jobs = made.jobs(seed=1)
    assert [job.repeat for job in jobs] == [1] * 8 + [2] * 8 + [3] * 8
    orders = [tuple(rows(jobs[start : start + 8])) for start in (0, 8, 16)]
    assert len(set(orders)) == 3
    assert all(sorted(order) == rows(made.cases) for order in orders)
    assert jobs == made.jobs(seed=1) != made.jobs(seed=2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"repeat": 2}, "did you mean 'repeats'"),
        ({"repeats": "five"}, "repeats: must be a whole number"),
        ({"repeats": 0}, "repeats: must be greater than or equal to 1"),
        ({"matrix": {"d": [1]}}, "matrix.d: is not a declared parameter"),
        ({"matrix": {"a": 1}}, "matrix.a: must be a list"),
        ({"matrix": {"a": []}}, "matrix.a: must not be empty"),
        ({"matrix": {"a": [1, "x"]}}, "matrix.a: must be a whole number, not 'x'"),
        ({"matrix": {"a": [1]}, "cases": [{"a": 2}]}, r"cases\[0\].a: is in \[matrix\] too"),
        ({"exclude": [{"a": 0}]}, "leaves no case"),
        ({"hosts": {"tag": ["x"]}}, "hosts.tag: unknown key; did you mean 'tags'"),
        ({"template": "gone.toml"}, "template: .*gone.toml: No such file"),
        ({"template": "stream-copy"}, "did you mean 'stream-copy-trace'"),
        ({"matrix": {name: list(range(5000)) for name in "abc"}}, "125,000,000,000 jobs is past"),
    ],
)
def test_a_wrong_batch_names_the_file_the_field_and_the_fix(batch, keys, words):
    with pytest.raises(InputError, match=f"b.toml: .*{words}"):
        batch(**keys)


def test_one_bad_case_refuses_the_batch_and_is_named(shell):
    workload = {"argv": ["true"], "timeout": "{{ limit }}"}
    shell.write("t.toml", {"params": {"limit": {"type": "str"}}, "workload": workload})
    file = shell.write("b.toml", {"template": "t.toml", "matrix": {"limit": ["1s", "long"]}})
    with pytest.raises(InputError, match=r"(?s)workload\.timeout.*with limit=long"):
        BatchFile(file, {})
