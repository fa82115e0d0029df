"""A lab upgrades one machine at a time, so releases must work side by side."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.machine import wait_for
from tests.harness.releases import first_release, later_release
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.stored import DamagedError, NewerFormatError

NICE = {"workload": {"argv": ["true"], "nice": 5}}
MEASURED = {
    "params": {"n": {"type": "int"}},
    "workload": {"argv": ["echo", "rate {{ n }}"]},
    "metrics": {"rate": {"pattern": r"rate (\d+)", "better": "higher"}},
}
# Prints every key that is always stored in a table that refuses unknown keys.
STORED_KEYS = """
import json, typing, pydantic
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.spec.manifest import Manifest

def keys(kind, path):
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        for name, field in kind.model_fields.items():
            if not hasattr(field.exclude_if, "feature"):
                if kind.model_config["extra"] == "forbid":
                    yield f"{path}.{name}"
                yield from keys(field.annotation, f"{path}.{name}")
    for inner in typing.get_args(kind):
        yield from keys(inner, path)

print(json.dumps(sorted({*keys(RunRecord, "run"), *keys(Manifest, "manifest")})))
"""


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return later_release(tmp_path_factory.mktemp("later"))


def test_no_key_is_stored_that_the_first_release_would_refuse(first):
    theirs = json.loads(subprocess.check_output(first.python(STORED_KEYS)))
    ours = json.loads(subprocess.check_output([sys.executable, "-c", STORED_KEYS]))
    assert "run.plan.workload.argv" in theirs
    assert ours == theirs, "declare a new key with features.added"


def test_a_released_host_serves_this_lab_and_a_released_client_reads_it(fleet, first):
    old = first.command("tracefleet")
    fleet.host("old", program=first.command("tracefleet-worker")), fleet.host("new")
    fleet.parser(), fleet.controller()
    keys = {"template": MEASURED, "matrix": {"n": [10, 20]}, "repeats": 2, "hosts": {"each": True}}
    batch = fleet.ready().submit(**keys)
    verdicts = fleet.verdicts(batch)
    assert {(v.host, v.versions["release"] == "0.1.0", v.good) for v in verdicts} == {
        ("old", True, True),
        ("new", False, True),
    }

    assert fleet.json(*old, "wait", batch)["good"] == 8
    theirs = fleet.json(*old, "verdicts", batch)
    assert [v["metrics"]["rate"]["value"] for v in theirs] == [v.params["n"] for v in verdicts]
    assert fleet.json(*old, "compare", batch, "--metric", "rate")["changes"][0]["change"] == 1
    run = next(v.run for v in verdicts if v.host == "new")
    fleet.run(*old, "fetch", run, "fetched")
    assert (
        fleet.json(*first.command("experiment"), "show", f"fetched/{run}")["analysis"] == "usable"
    )
    fleet.run(*old, "rerun", run, "--host", "new", "--wait")
    fleet.run(*old, "submit", fleet.batch(name="theirs", hosts={"each": True}), "--wait")
    fleet.run("tracefleet", "rerun", run, "--host", "old", "--wait")


def test_a_key_that_a_released_client_used_gives_the_same_batch(fleet, first):
    arguments = ("submit", fleet.batch(repeats=2), "--key", "night-1")
    theirs = fleet.json(*first.command("tracefleet"), *arguments)
    assert fleet.json("tracefleet", *arguments)["batch"] == theirs["batch"]


@pytest.mark.parametrize("nice", [5, 0], ids=["used", "written with its default"])
def test_a_host_is_never_given_a_job_that_needs_what_its_release_lacks(fleet, first, later, nice):
    client, worker = later.command("tracefleet"), later.command("tracefleet-worker")
    fleet.host("old", program=first.command("tracefleet-worker")), fleet.host("present")
    fleet.start(*worker, "parser")
    file = fleet.ready().batch(name="nice", template={"workload": {"argv": ["true"], "nice": nice}})
    batch = fleet.json(*client, "submit", file)["batch"]

    fleet.run(*client, "submit", fleet.batch(name="plain", hosts={"each": True}), "--wait")
    [reason] = fleet.api.status(batch).waiting
    assert "old lacks feature:nice (it runs tracefleet 0.1.0; upgrade it)" in reason
    assert "present lacks feature:nice" in reason
    assert fleet.api.status(f"{batch}.1").job.attempt is None

    fleet.host("upgraded", program=worker)
    wait_for(lambda: fleet.api.status(batch).finished)
    [verdict] = fleet.json(*first.command("tracefleet"), "verdicts", batch)
    assert (verdict["host"], verdict["earlier_attempts"]) == ("upgraded", [])


def test_a_released_host_gets_no_job_that_sets_a_decimal_mark(fleet, first):
    fleet.host("old", program=first.command("tracefleet-worker")), fleet.parser()
    metrics = {"took": {"pattern": r"([\d,]+) s", "decimal": ","}}
    batch = fleet.ready().submit(["echo", "2,468 s"], {"metrics": metrics})
    assert "old lacks feature:decimal-mark" in fleet.api.status(batch).waiting[0]
    fleet.host("new")
    [verdict] = fleet.verdicts(batch)
    assert (verdict.metrics["took"].value, verdict.earlier_attempts) == (2.468, [])


def test_a_released_host_gets_no_job_of_a_careful_experiment(fleet, first):
    fleet.host("old", program=first.command("tracefleet-worker"))
    asked = {
        "warmup": {"warmup": 1},
        "cooldown": {"cooldown": "1s"},
        "actions": {"before_run": "drop"},
        "build-cache": {"template": {"prepare": [{"argv": ["true"], "cache": True}]}},
    }
    for feature, keys in asked.items():
        [reason] = fleet.api.status(fleet.ready().submit(**keys)).waiting
        assert "old lacks" in reason
        assert f"feature:{feature}" in reason


def test_a_later_releases_run_is_read_unless_it_uses_something_new(shell, first, later):
    def run_of(template):
        argv = ("run", shell.write("t.toml", template), "--host-config", shell.host_file("h"))
        return shell.json(*later.command("experiment"), *argv)["path"]

    plain, nice = run_of({"workload": {"argv": ["true"]}}), run_of(NICE)
    for reader in (["experiment"], first.command("experiment")):
        assert shell.json(*reader, "show", plain)["analysis"] == "usable"
        refused = shell.json(*reader, "show", nice, status=1)
        assert (refused["integrity"], refused["analysis"]) == ("valid", "not_run")
        assert refused["reason"].endswith("upgrade tracefleet")
    assert "uses nice" in shell.json("experiment", "show", nice, status=1)["reason"]


def test_an_unknown_key_in_a_plan_is_passed_over_only_if_it_asked_for_nothing(shell):
    template = shell.write("t.toml", {"workload": {"argv": ["true"]}})
    made = shell.json("experiment", "run", template, "--host-config", shell.host_file("h"))
    record = json.loads(Path(made["path"], "run.json").read_bytes())
    record["plan"]["workload"]["colour"] = None
    assert RunRecord.decode(json.dumps(record), "it").plan.digest == made["plan"]
    with pytest.raises(NewerFormatError, match=r"uses plan\.workload\.colour.*upgrade"):
        RunRecord.decode(json.dumps(record | {"plan_digest": "sha256:" + "0" * 64}), "it")
    with pytest.raises(DamagedError):
        RunRecord.decode(json.dumps(record | {"outcome": 3}), "it")


def test_a_manifest_with_unknown_keys_is_read():
    [path] = Path(__file__).with_name("v1").glob("store/batches/*.json")
    manifest = json.loads(path.read_bytes())
    manifest["hosts"]["rack"] = manifest["template"]["icon"] = "x"
    assert Manifest.decode(json.dumps(manifest), "it") == Manifest.decode(path.read_bytes(), "it")


@pytest.mark.parametrize(
    "address",
    [
        *("bundles:Checked", "catalogue:StoredBatch", "compare.answer:Comparison"),
        *("lab:HostStatus", "preview:Preview", "progress:BatchStatus", "submission:Submission"),
    ],
)
def test_what_lab_returns_keeps_its_released_address(address):
    kind = pkgutil.resolve_name(f"tracefleet.{address}")
    assert getattr(sys.modules[kind.__module__], kind.__name__) is kind
    assert sys.modules[kind.__module__].__name__ == kind.__module__
