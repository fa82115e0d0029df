"""Hosts sign their seals; parsers, `fetch` and `audit` check them."""

import json
import shutil
from pathlib import Path

from tests.harness.machine import wait_for
from tests.harness.releases import first_release
from tracefleet import Lab
from tracefleet_shared.evidence.seal import seal
from tracefleet_shared.store import layout, runs


def checking(fleet, monkeypatch, signers):
    monkeypatch.setenv("TRACEFLEET_SIGNERS", str(signers))
    return Lab(fleet.redis_url, fleet.store_url)


def test_only_a_run_that_its_own_host_signed_is_valid(fleet, keys, monkeypatch, tmp_path):
    env = {"TRACEFLEET_SIGNERS": str(signers := keys.listing("h1", "h2", "h3"))}
    fleet.host("h1", signing_key=keys.make("h1")), fleet.host("h2", signing_key=keys.make("h1"))
    fleet.host("h3"), fleet.parser(env=env)
    batch = fleet.ready().submit(hosts={"each": True})
    own, other, unsigned = fleet.verdicts(batch)
    assert (own.good, own.signed_by) == (True, "h1")
    for verdict, cause in ((other, "is that of h1, not of h2"), (unsigned, "is not signed")):
        assert (verdict.integrity, verdict.metrics, verdict.signed_by) == ("invalid", {}, None)
        assert cause in verdict.reason

    for command in (["audit"], ["fetch", batch, "got"], ["fetch", batch, "got"]):
        found = fleet.json("tracefleet", *command, env=env, status=1)
        assert [(one["status"], one["signed_by"]) for one in found] == [
            ("intact", "h1"),
            ("untrusted", None),
            ("untrusted", None),
        ]
    got = fleet.folder / "got"
    assert sorted(path.name for path in got.iterdir()) == [own.run, f"{own.run}.sig"]
    signature, listing = (got / f"{own.run}.sig").read_text(), got / own.run / "SHA256SUMS"
    assert keys.accepts(signers, "h1", signature, listing.read_bytes())
    assert not keys.accepts(signers, "h2", signature, listing.read_bytes())

    # Runs that were fetched unchecked do not pass for being there already.
    assert all(one.ok and not one.signed_by for one in fleet.api.fetch(batch, got))
    lab = checking(fleet, monkeypatch, signers)
    assert [one.ok for one in lab.fetch(batch, got)] == [True, False, False]
    (got / f"{own.run}.sig").write_text("mine")
    assert lab.fetch(own.run, got)[0].status == "in the way"
    assert (got / f"{own.run}.sig").read_text() == "mine"
    fleet.run(*first_release(tmp_path / "first").command("tracefleet"), "audit")


def test_a_rewritten_store_and_a_rotated_key(fleet, keys, monkeypatch):
    signers = keys.listing("h1")
    fleet.host(signing_key=keys.make("h1")), fleet.parser(env={"TRACEFLEET_SIGNERS": str(signers)})
    template = {"params": {"n": {"type": "int"}}}
    batch = fleet.ready().submit(["echo", "{{ n }}"], template, matrix={"n": [*range(6)]})
    kept, edited, swapped, renamed, moved, bare = fleet.verdicts(batch)
    lab, got, store = checking(fleet, monkeypatch, signers), fleet.folder / "got", fleet.store
    assert all(one.ok for one in lab.fetch(batch, got))

    def rewrite(verdict, **fields):
        store.replace(layout.verdict(verdict.job), verdict.model_copy(update=fields).encode())

    def replace_run(verdict, source):
        store.delete(layout.bundle(verdict.run)), store.delete(layout.commit(verdict.run))
        signature, digest = (got / f"{source}.sig").read_text(), seal(got / source)
        runs.upload(store, got / source, verdict.run, "h1", digest, signature=signature)
        rewrite(verdict, seal=digest)

    (got / edited.run / "workload.log").write_text("faster\n")
    replace_run(edited, edited.run), replace_run(swapped, kept.run)
    rewrite(renamed, params=kept.params), rewrite(moved, host="h9")
    rewrite(bare, bundle=None, seal=None)
    causes = {
        edited.run: "other content",
        swapped.run: "another id",
        renamed.run: "another set of parameters",
        moved.run: "another host",
    }
    assert all(one.ok for one in fleet.api.audit(batch))
    found = {one.id: one.problem for one in lab.audit(batch) if not one.ok}
    assert "names no sealed run" in found.pop(bare.job)
    lab.reparse(batch)
    judged = {v.run: v.reason for v in lab.verdicts(batch) if v.integrity == "invalid"}
    for problems in (found, judged):
        assert problems.keys() == causes.keys()
        assert all(cause in problems[run] for run, cause in causes.items()), problems

    for year, status in ((kept.ended.year + 1, "intact"), (kept.ended.year - 1, "untrusted")):
        keys.listing("h1", options=f'valid-before="{year}0601Z"')
        assert lab.audit(kept.run)[0].status == status

    # A fault in the parser's own file must not condemn a run.
    signers.write_text("h1\n")
    later = fleet.submit()
    wait_for(lambda: "line 1" in " ".join(fleet.api.status(later).waiting))
    keys.listing("h1")
    assert fleet.verdicts(later)[0].good


def test_a_run_by_hand_is_pushed_with_its_signature(fleet, keys):
    fleet.env["TRACEFLEET_SIGNERS"] = str(keys.listing("h1"))
    fleet.parser()
    host = fleet.host_file("h1", perf="", signing_key=keys.make("h1"))
    argv = ("experiment", "run", "command", "--set", "command=true", "--host-config", host)
    path = Path(fleet.json(*argv)["path"])
    copy = shutil.copytree(path, fleet.folder / "copy")
    assert "not signed" in fleet.run("tracefleet", "push", copy, status=2).stderr
    fleet.write("copy.sig", keys.sign("h1", b"something else"))
    assert "other content" in fleet.run("tracefleet", "push", copy, status=2).stderr
    for _ in range(3):
        [verdict] = fleet.ready().verdicts(batch := fleet.api.push(f"{path}/").batch)
        assert (verdict.good, verdict.signed_by) == (True, "h1")
        fleet.api.delete(batch)

    keys.make("h1").unlink()
    done = fleet.run(*argv, "--json")
    assert "the run is not signed" in done.stderr
    assert json.loads(done.stdout)["integrity"] == "valid"
    for role in (["host", "--host-config", host], ["parser"]):
        env = {"TRACEFLEET_SIGNERS": "absent"}
        assert "No such file" in fleet.run("tracefleet-worker", *role, env=env, status=2).stderr
