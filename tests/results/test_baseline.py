from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.results.stores import identity_of, run, write
from tracefleet_shared import ids
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.store import batches

TEMPLATE = """
[params]
build = {{ {build} }}
size = {{ type = "int", default = 1 }}
[workload]
argv = ["true"]
"""
MATRIX = '[matrix]\nbuild = ["old", "new"]\n'


@pytest.fixture
def submitted(store, tmp_path):
    """Stores a batch file's jobs as `submit` does; every build but `old` is 30 % slower."""

    def put(text, seed=1, hosts=(), repeats=4, build='type = "str"', stored_seed=None):
        (tmp_path / "t.toml").write_text(TEMPLATE.format(build=build))
        (tmp_path / "b.toml").write_text(f'template = "t.toml"\nrepeats = {repeats}\n{text}')
        file = BatchFile(tmp_path / "b.toml", {})
        jobs = file.jobs(seed, hosts)
        manifest = Manifest(
            batch=ids.new_batch(),
            name="b",
            operator="ada",
            submitted=datetime.now(UTC),
            jobs=len(jobs),
            repeats=repeats,
            seed=stored_seed or seed,
            template=file.template,
        )
        jobs.append(replace(jobs[0], number=len(jobs) + 1, retry_of=1))
        batches.write_jobs(store, manifest.batch, 1, [job.encode() for job in jobs])
        batches.write_manifest(store, manifest)
        for job in jobs:
            fields = run(100 if job.params["build"] == "old" else 70, job.host or "h1")
            write(store, Verdict.model_validate(fields | identity_of(manifest, job)))
        return manifest.batch

    return put


def baseline(lab, batch, by="build"):
    comparison = lab.compare(batch, by=by)
    [label] = {change.baseline.label for change in comparison.changes}
    return label, any("--by" in warning for warning in comparison.warnings)


def test_a_regression_from_old_to_new_fails_the_gate(cli, lab, submitted):
    batch = submitted(MATRIX)
    out = cli("compare", batch, "--fail-on-regression", "2%", status=1).out
    assert "build=new against the baseline build=old" in out
    assert "the change from build=old" in lab.report(batch)


@pytest.mark.parametrize(
    ("text", "more"),
    [
        (MATRIX, {"repeats": 1}),
        (MATRIX, {"hosts": ["h1", "h2"]}),
        (MATRIX, {"build": 'type = "str", default = "main"'}),
        (MATRIX, {"build": 'type = "argv"'}),
        ('[matrix]\nsize = [2, 1]\nbuild = ["old", "new", "also", "old"]', {}),
        ('cases = [{build = "old", size = 2}, {build = "new"}]', {}),
        ('cases = [{build = "old"}, {build = "new"}]\n[matrix]\nsize = [1, 2]', {}),
        (
            'cases = [{build = "old"}, {build = "new"}, {build = "new", size = 2},'
            ' {build = "old", size = 2}]',
            {},
        ),
        (f'exclude = [{{build = "old", size = 1}}]\n{MATRIX}size = [1, 2]', {}),
    ],
)
def test_text_is_compared_with_the_value_written_first(lab, submitted, text, more):
    for seed in range(5):
        assert baseline(lab, submitted(text, seed, **more)) == ("build=old", False)


def test_excluding_the_first_case_does_not_move_the_baseline(lab, submitted):
    text = 'exclude = [{build = "old", size = 1}]\n[matrix]\nsize = [1, 2]\nbuild = ["old", "new"]'
    # [[cases]] that begin with `new` give the same jobs, hence the warning.
    assert baseline(lab, submitted(text)) == ("build=old", True)


@pytest.mark.parametrize(
    "build",
    [
        'type = "str", default = "new"',
        'type = "str", choices = ["new", "old"]',
        'type = "argv", default = ["new"]',
    ],
)
def test_the_template_comes_before_the_written_order(lab, submitted, build):
    assert baseline(lab, submitted(MATRIX, build=build)) == ("build=new", False)


def test_numbers_are_compared_with_the_lowest(lab, submitted):
    batch = submitted(f"{MATRIX}size = [4, 2]")
    assert baseline(lab, batch, "size") == ("size=2", False)


def test_a_job_list_that_its_seed_does_not_explain_gets_a_warning(lab, submitted):
    batch = submitted(MATRIX, repeats=12, stored_seed=99)
    assert baseline(lab, batch) == ("build=new", True)
    assert baseline(lab, batch, "build=old") == ("build=old", False)
