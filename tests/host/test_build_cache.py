"""Prepare steps with `cache = true`."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.harness.machine import need, need_root
from tests.host.conftest import Bench
from tests.host.test_stages import perf  # noqa: F401 (a fixture)
from tests.host.test_symbols import SPIN, TRACE, named


def step(bench, script, **keys):
    """A cached step that adds a line to the file `builds` whenever it really runs."""
    argv = ["sh", "-c", f'echo >> "$0"; {script}', bench.folder / "builds"]
    return {"argv": argv, "cache": True} | keys


def builds(bench):
    return len((bench.folder / "builds").read_text().splitlines())


def entries(bench):
    return list(bench.state.glob("builds-*/*"))


def test_a_build_is_made_once_and_comes_back_exactly_whatever_a_run_did_to_it(bench):
    build = 'mkdir d; echo built > d/a; chmod 750 d/a; ln d/a hard; ln -s "$PWD/d/a" link; '
    build += "ln -s gone dangling; touch -d '2001-02-03 04:05:06.123456789' d/a d; rm source"
    look = "stat -c '%N %a %h %y' * d/a; cat link; echo spoilt {{ n }} > d/a"
    bench.write("source", "x")
    tables = {"params": {"n": {"type": "int"}}, "files": ["source"]}
    template = bench.template(look, prepare=[step(bench, build)], **tables)

    first, *later = (bench.experiment(template, "--set", f"n={n}") for n in (1, 2, 3))

    assert builds(bench) == 1
    assert "04:05:06.123456789" in first["log"]
    assert first["log"].endswith("built\n")
    assert first["record"]["prepare"][0]["built_by"] is None
    for run in later:
        assert (run["log"], run["analysis"]) == (first["log"], "usable")
        assert run["record"]["prepare"][0]["built_by"] == first["run"]
        assert f"{first['run']} built it" in (run["path"] / "analysis/report.html").read_text()
    assert not list(bench.state.glob("work/*"))


@pytest.mark.parametrize(
    "changed", ["env", "host env", "input", "earlier step", "compiler", "header"]
)
def test_whatever_shapes_a_build_makes_a_new_one(bench, changed):
    def run(word):
        def said(what):
            return word if what == changed else "-"

        bench.configure(env={"HOST": said("host env")})
        bench.write("source", said("input"))
        bench.write("upstream", said("earlier step"))
        if changed == "header" or not (bench.folder / "include").exists():
            (bench.folder / "include").mkdir(exist_ok=True)
            bench.write("include/a.h", said("header"))
        if changed == "compiler" or not (bench.folder / "bin").exists():
            (bench.folder / "bin").mkdir(exist_ok=True)
            bench.write("bin/compile", f"#!/bin/sh\necho {said('compiler')}\n").chmod(0o755)
        env = {"PATH": f"{bench.folder}/bin:/usr/bin:/bin", "FLAGS": said("env")}
        env["INCLUDE"] = f"-I{bench.folder}/include"
        steps = [
            {"argv": ["cp", bench.folder / "upstream", "fetched"]},
            step(
                bench,
                "(echo $FLAGS $HOST; cat source fetched ${INCLUDE#-I}/a.h; compile) > out",
                env=env,
            ),
        ]
        template = bench.template("cat out", prepare=steps, files=["source"])
        return bench.experiment(template)["log"]

    assert "one" in run("one")
    assert "two" in run("two")


def test_cases_share_the_steps_that_come_before_their_difference(bench):
    def log(word):
        steps = [step(bench, "date +%N > a"), step(bench, f"echo {word} >> a")]
        return bench.experiment(bench.template("cat a", prepare=steps))["log"].split()

    one, two = log("one"), log("two")
    assert (two, log("one"), builds(bench)) == ([one[0], "two"], one, 3)


def test_a_failed_step_is_not_kept(bench):
    template = bench.template("true", prepare=[step(bench, "touch half; false")])
    assert bench.experiment(template, status=1)["record"]["outcome"]["cause"] == "prepare_failed"
    assert not entries(bench)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "work/out").write_text("evil\n"),
        lambda entry: (entry / "label.json").unlink(),
    ],
    ids=["changed", "half-written"],
)
def test_a_damaged_entry_is_built_again(bench, damage):
    template = bench.template("cat out", prepare=[step(bench, "echo good >> out")])
    bench.experiment(template)
    damage(*entries(bench))
    again, last = bench.experiment(template), bench.experiment(template)
    assert (again["log"], last["log"], builds(bench)) == ("good\n", "good\n", 2)


def test_the_least_recently_used_build_makes_room(bench):
    bench.configure(build_cache="250KiB")

    def was_cached(name):
        template = bench.template("true", prepare=[step(bench, f"truncate -s 100K {name}")])
        return bool(bench.experiment(template)["record"]["prepare"][0]["built_by"])

    assert [was_cached(name) for name in "abacab"] == [False, False, True, False, True, False]
    assert len(entries(bench)) == 2


@pytest.mark.parametrize(
    ("script", "obstacle", "reason"),
    [
        ("truncate -s 1T big", None, "over the host's build_cache"),
        ("mkfifo pipe", None, "pipe is neither"),
        ("trap '' HUP; sleep 600 &", None, "left a process running"),
        ('chmod +x "$0"', None, "outside the work folder"),
        ("true", "builds-{}", "File exists"),
        ("true", "work/cached-{}", "is in the way"),
    ],
)
def test_what_cannot_be_cached_still_runs_and_says_why(bench, script, obstacle, reason):
    if obstacle:
        (bench.state / "work").mkdir(parents=True)
        (bench.state / obstacle.format(os.geteuid())).touch()
    run = bench.experiment(bench.template("true", prepare=[step(bench, script)]))
    assert reason in run["record"]["prepare"][0]["not_cached"]
    assert not entries(bench)


def test_only_a_prepare_step_that_is_the_same_in_every_run_takes_cache(bench):
    def refusal(**tables):
        return bench.run("experiment", "run", bench.template("true", **tables), status=2).stderr

    assert "workload.cache: unknown key" in refusal(workload={"cache": True})
    output = step(bench, "true", env={"OUT": "{{ run.output }}"})
    assert "cannot use {{ run.output }}" in refusal(prepare=[output])


def test_a_separate_user_owns_the_copy_and_cannot_reach_the_cache():
    need_root()
    with TemporaryDirectory(prefix="tf-") as folder, Bench(Path(folder)) as bench:
        bench.folder.chmod(0o755)
        bench.configure(run_as="nobody")
        steps = [{"argv": ["mkdir", "made"], "cache": True}]
        template = bench.template("stat -c %U . made; ! ls ../../builds-0 2>&-", prepare=steps)
        first, second = bench.experiment(template), bench.experiment(template)
    assert second["record"]["prepare"][0]["built_by"] == first["run"]
    assert second["log"] == "nobody\nnobody\n"


def test_a_program_from_the_cache_has_its_symbols(perf):  # noqa: F811
    need("gcc")
    perf.write("spin.c", SPIN)
    gcc = ["gcc", "-DHOT=hot", "-Wl,--build-id=none", "spin.c", "-o", "prog"]
    tables = {"prepare": [{"argv": gcc, "cache": True}], "files": ["spin.c"], "stages": [TRACE]}
    template = perf.template(["./prog"], **tables)
    first, second = perf.experiment(template), perf.experiment(template)
    assert second["record"]["prepare"][0]["built_by"] == first["run"]
    [(names, _)] = named(second, "/prog")
    assert "hot" in names
