"""`reparse --template`, and own metrics and expectations through a lab of mixed releases."""

import json
from xml.etree import ElementTree

import pytest

from tests.harness.machine import wait_for
from tests.harness.releases import first_release
from tests.lab.test_policies import policy
from tracefleet.batches.stored import reparse
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.spec.definitions import Definitions
from tracefleet_shared.store import layout
from tracefleet_shared.store.definitions import write_definitions
from tracefleet_worker.parser.pool import judging
from tracefleet_worker.parser.pool.service import Pool

MISTAKEN = {"params": {"n": {"type": "int"}}, "metrics": {"old": {"pattern": r"tok (\d+)"}}}
MENDED = {
    "files": ["not-here.c"],
    "params": {"n": {"type": "int", "default": 99}, "k": {"type": "int", "default": 10}},
    "metrics": {"took": {"pattern": r"took ({{ match.number }})"}, "x": {"formula": "took * k"}},
    "expect": [{"metric": "took", "min": "{{ n }}", "max": "{{ n }}"}],
    "analysis": {"validation": "never printed"},
}
EXAMPLE = r"""
[workload]
argv = ["sh", "-c", 'echo took 0.5 s; echo "{\"io\": [{\"bytes\": 2000}]}" > $0/r.json', "{{ run.output }}"]

[metrics]
took = { pattern = 'took (?P<value>{{ match.number }}) (?P<unit>\w+)', unit = "ms" }
size = { json = "io[0].bytes", file = "r.json" }
speed = { formula = "size / took", better = "higher" }
wall_ms = { formula = "wall_time * 1000" }

[[expect]]
metric = "speed"
min = 5
tags = ["zen4"]

[[expect]]
absent = 'ECC error'
"""  # noqa: E501


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("first"))


def mistaken_batch(fleet):
    batch = fleet.ready().submit(["echo", "took {{ n }}"], MISTAKEN, matrix={"n": [1, 2]})
    assert not any(verdict.good for verdict in fleet.verdicts(batch))
    return batch


def test_own_metrics_and_expectations_reach_junit(fleet):
    fleet.host("a", tags=["zen4"]), fleet.host("b"), fleet.parser()
    template = fleet.write("example.toml", EXAMPLE)
    file = fleet.write("batch.toml", {"template": template, "hosts": {"each": True}})
    batch = fleet.ready().api.submit(file).batch
    verdicts = fleet.verdicts(batch)
    found = {v.host: (v.metrics["speed"].value, v.usable, v.result) for v in verdicts}
    assert found == {"a": (4, True, "faulty"), "b": (4, True, "clean")}
    assert verdicts[0].metrics["wall_ms"].value == verdicts[0].metrics["wall_time"].value * 1000
    junit = fleet.run("tracefleet", "verdicts", batch, "--format", "junit", status=None).stdout
    [failure] = ElementTree.fromstring(junit).iter("failure")
    assert "expectation_not_met: speed is 4, below the minimum of 5" in failure.text


def test_a_template_is_applied_kept_and_taken_back(s3_fleet, real_s3, first):
    fleet = s3_fleet
    keys = {r: real_s3.key_with(policy(r, fleet.store_url)) for r in ("parser", "operator")}
    fleet.host(), fleet.parser(env=keys["parser"])
    fleet.env |= keys["operator"]
    batch = mistaken_batch(fleet)
    before, sealed = fleet.api.verdicts(batch), fleet.store.list(layout.bundles(batch))

    done = fleet.run("tracefleet", "reparse", batch, "--template", fleet.write("new.toml", MENDED))
    assert "those of new.toml; [analysis] is still each run's own" in done.stdout
    after = fleet.api.verdicts(batch)
    for old, new in zip(before, after, strict=True):
        assert (new.result, new.metrics["x"].value) == ("clean", new.params["n"] * 10)
        assert (new.plan, new.seal, new.params) == (old.plan, old.seal, old.params)
        assert (new.definitions.file, "old" in new.metrics) == ("new.toml", False)
    kept = fleet.store.get(layout.kept_definitions(batch, after[0].definitions.digest))
    assert json.loads(kept)["tables"]["metrics"] == MENDED["metrics"]
    assert fleet.json("tracefleet", "wait", batch)["good"] == 2

    fleet.run(*first.command("tracefleet"), "reparse", batch)
    fleet.api.reparse(batch)
    assert fleet.api.verdicts(batch) == after
    theirs = fleet.json(*first.command("tracefleet"), "verdicts", batch)
    assert [v["metrics"]["x"]["value"] for v in theirs] == [v.metrics["x"].value for v in after]

    fleet.api.retry(f"{batch}.1")
    retried = fleet.verdicts(batch)[2]
    assert (retried.good, retried.definitions) == (True, after[0].definitions)
    fleet.run("tracefleet", "wait", batch), fleet.run("tracefleet", "audit")

    fleet.run("tracefleet", "reparse", batch, "--original", status=1)
    assert fleet.api.verdicts(batch)[:2] == before
    assert fleet.json("tracefleet", "wait", batch, status=1)["good"] == 0
    assert sealed.items() <= fleet.store.list(layout.bundles(batch)).items()


def test_a_bad_request_changes_nothing(fleet):
    fleet.host(), fleet.parser()
    batch = mistaken_batch(fleet)
    stored = fleet.store.list(layout.verdicts(batch))
    for tables, message in (
        ({"metrics": {"m": {"pattern": "("}}}, "not a regular expression"),
        ({"metrics": {"m": {"formula": "m"}}}, "cycle"),
        ({"metrics": {"m": {"formula": "{{ k }}"}}}, "needs a default"),
        ({"metrics": {"m": {"json": "a", "source": "load"}}}, r"no \[load\]"),
        ({"expect": [{"metric": "m", "min": "{{ n }}", "max": 1}]}, "with n=2"),
        ({"metric": {}}, "did you mean 'metrics'"),
        ({"workload": {"argv": ["true"]}}, "it has no"),
        ({"template": "command"}, "batch file"),
    ):
        with pytest.raises(InputError, match=message):
            fleet.api.reparse(batch, template=fleet.write("bad.toml", tables))
    good = fleet.write("good.toml", MENDED)
    fleet.run("tracefleet", "reparse", batch, "--template", "missing.toml", status=2)
    fleet.run("tracefleet", "reparse", f"{batch}.1", "--template", good, status=2)
    fleet.run("tracefleet", "reparse", batch, "--template", good, "--original", status=2)
    assert fleet.store.list(layout.verdicts(batch)) == stored

    fleet.store.replace(layout.definitions(batch), b"{")
    with pytest.raises(InputError, match=r"definitions\.json is damaged"):
        fleet.api.retry(f"{batch}.1")
    assert fleet.api.reparse(batch, template=good) == 2
    assert all(verdict.good for verdict in fleet.api.verdicts(batch))


def test_a_verdict_made_while_the_definitions_changed_is_made_again(fleet, monkeypatch):
    fleet.host()
    batch = fleet.ready().submit(["echo", "took 1"], MISTAKEN, params={"n": 1})
    wait_for(lambda: fleet.api.status(f"{batch}.1").job.state == "parsing")
    definitions, record = Definitions.load(fleet.write("new.toml", MENDED)), judging.record

    def record_late(*arguments, **options):
        write_definitions(fleet.store, batch, definitions)
        return record(*arguments, **options)

    monkeypatch.setattr(judging, "record", record_late)
    Pool(fleet.redis_url, fleet.store_url, None, 60)._try_job(f"{batch}.1", "p")
    assert fleet.verdicts(batch)[0].definitions.digest == definitions.digest
    assert fleet.api.status(batch).good == 1


def test_a_released_parser_never_ignores_a_template_unseen(fleet, first, monkeypatch):
    fleet.host(), fleet.start(*first.command("tracefleet-worker"), "parser")
    batch, file = mistaken_batch(fleet), fleet.write("new.toml", MENDED)
    with pytest.raises(InputError, match=r"runs tracefleet 0\.1\.0, and would ignore new\.toml"):
        fleet.api.reparse(batch, template=file)
    assert not fleet.store.exists(layout.definitions(batch))
    # As if it had joined the pool after the check.
    monkeypatch.setattr(reparse, "check_parsers", lambda *_: None)
    with pytest.raises(TracefleetError, match="other definitions were applied to 2 jobs"):
        fleet.api.reparse(batch, template=file)


def test_a_released_host_gets_no_job_that_it_could_not_plan(fleet, first):
    fleet.host("old", program=first.command("tracefleet-worker")), fleet.parser()
    fleet.ready()
    two_groups = {"pattern": r"(?P<value>\d+) (?P<unit>s)", "unit": "ms"}
    new = [{"pattern": "({{ match.number }})"}, two_groups, {"json": "t"}, {"formula": "1"}]
    tables = [("metric-sources", {"metrics": {"m": spec}}) for spec in new]
    tables += [("metric-sources", {"analysis": {"validation": "{{ match.number }}"}})]
    tables += [("expectations", {"expect": [{"absent": "x"}]})]
    batches = []
    for feature, template in tables:
        batches.append(fleet.submit(["echo", '{"t": 1} 2 s'], template))
        assert f"old lacks feature:{feature}" in fleet.api.status(batches[-1]).waiting[0]
    [plain] = fleet.verdicts(fleet.submit(["echo", "1"], {"metrics": {"m": {"pattern": "(1)"}}}))
    assert (plain.host, plain.good) == ("old", True)
    fleet.host("new")
    for batch in batches:
        [verdict] = fleet.verdicts(batch)
        assert (verdict.host, verdict.good, verdict.earlier_attempts) == ("new", True, [])
