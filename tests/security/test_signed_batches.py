"""A host with `operators` runs only what a listed key has signed."""

import json
from dataclasses import replace

import pytest

from tests.bisection import test_bisect
from tests.harness.machine import wait_for
from tests.harness.releases import first_release
from tests.lab.test_growth import file as growing_file
from tracefleet import InputError, Lab
from tracefleet_shared.store import batches, layout

ECHO = {"params": {"word": {"type": "str", "default": "hello"}}}


@pytest.fixture
def lab_of(fleet, keys, monkeypatch):
    made = []

    def lab_of(name, **env):
        with monkeypatch.context() as patch:
            for key, value in ({"signing_key": keys.make(name)} | env).items():
                patch.setenv(f"TRACEFLEET_{key.upper()}", str(value))
            made.append(Lab(fleet.redis_url, fleet.store_url, operator=name))
        return made[-1]

    yield lab_of
    for lab in made:
        lab.close()


def refusal(fleet, batch):
    verdict = fleet.verdicts(batch)[-1]
    assert (verdict.state, verdict.run) == ("abandoned", None)
    assert "only jobs that an operator signed run here" in verdict.reason
    return verdict.reason


def test_only_a_listed_key_runs_jobs(fleet, keys, lab_of, tmp_path):
    operators, trace = keys.listing("ada", "bob"), fleet.folder / "ran"
    fleet.host(operators=operators), fleet.parser()
    ada, file = lab_of("ada"), fleet.ready().batch(["touch", str(trace)])
    unsigned = fleet.api.submit(file).batch
    assert "TRACEFLEET_SIGNING_KEY" in refusal(fleet, unsigned)
    assert f"is not in {operators}" in refusal(fleet, lab_of("eve").submit(file).batch)
    with pytest.raises(InputError, match="not signed; submit it again"):
        ada.retry(unsigned)
    assert not trace.exists()

    env = {"TRACEFLEET_SIGNING_KEY": str(keys.make("ada"))}
    [verdict] = fleet.verdicts(batch := fleet.json("tracefleet", "submit", file, env=env)["batch"])
    assert verdict.good
    [got] = ada.fetch(batch, tmp_path / "got")
    assert json.loads((tmp_path / "got" / got.id / "run.json").read_text())["permitted_by"] == "ada"
    permit = batches.read_permit(fleet.store, batch)
    signed = permit.signature, permit.terms.encode()
    assert keys.accepts(operators, "ada", *signed, "tracefleet-batch")

    # Neither needs a key, and another's key leaves the signature alone.
    fleet.api.retry(f"{batch}.1"), lab_of("bob").extend(batch, 1)
    assert [v.good for v in fleet.verdicts(batch)] == [True] * 3
    assert batches.read_permit(fleet.store, batch) == permit
    with pytest.raises(InputError, match="rerun its folder"):
        lab_of("bob").rerun(verdict.run)
    for again in (ada.rerun(verdict.run), lab_of("bob").rerun(got.path)):
        assert fleet.verdicts(again.batch)[0].good

    keys.listing("bob")
    assert "is not in" in refusal(fleet, ada.extend(batch, 1).batch)
    operators.write_text("ada\n")
    waiting = ada.submit(file).batch
    wait_for(lambda: "line 1" in " ".join(ada.status(waiting).waiting))
    keys.listing("ada")
    ada._connections.messages.wake(["h1"])
    assert fleet.verdicts(waiting)[0].good

    fleet.host("old", program=first_release(tmp_path / "first").command("tracefleet-worker"))
    checks = {c["name"]: c for c in fleet.ready().json("tracefleet", "doctor", status=None)}
    assert "unsigned jobs run on old" in checks["operators"]["detail"]
    assert [v.host for v in fleet.verdicts(fleet.api.submit(file).batch) if v.good] == ["old"]
    assert fleet.verdicts(ada.submit(fleet.batch(hosts={"names": ["old"]})).batch)[0].good


def test_a_batch_that_was_changed_after_signing_is_refused(fleet, keys, lab_of, redis_server):
    ada, trace = lab_of("ada"), fleet.folder / "ran"
    ledger, data = ada._connections.ledger, fleet.write("data.txt", "signed")
    argv = ["sh", "-c", f'echo "$0" >> {trace}', "{{ word }}"]

    def submit(word="hello", **keys):
        file = fleet.batch(argv, ECHO | {"files": ["data.txt"]}, **keys)
        return ada.submit(file, {"word": word}).batch

    def put(batch, **fields):
        for field, value in fields.items():
            redis_server.command("HSET", f"tf:batch:{batch}", field, value)
        return batch

    def edit(batch, **fields):
        return put(batch, manifest=ledger.manifest(batch).model_copy(update=fields).encode())

    def swap_job(batch, source):
        line = replace(ledger.jobs(source, [1])[0][0], number=1).encode()
        redis_server.command("HSET", f"tf:batch:{batch}:jobs", 1, line)
        return batch

    good, other = submit(), submit("other")
    permit, elsewhere = ledger.permit(good), submit(hosts={"names": ["h2"]})
    longer = submit()
    later = json.loads(ledger.permit(longer).terms) | {"expires": "2999-01-01T00:00:00Z"}
    causes = {
        swap_job(submit(), other): "its plan is not one of those that were signed",
        put(submit(), terms=permit.terms, signature=permit.signature): "another batch",
        put(longer, terms=json.dumps(later)): "does not hold",
        put(submit(), signature="nonsense"): "does not hold",
        edit(submit(), warmup=50): "warmup is not what was signed",
        edit(submit(), operator="bob"): "operator is not what was signed",
        edit(elsewhere, hosts=ledger.manifest(good).hosts): "signed for other hosts",
    }
    data.write_text("changed")
    changed = submit()
    template = ledger.manifest(changed).template
    data.write_text("signed")
    causes[swap_job(edit(submit(), template=template), changed)] = "its plan is not one"
    swapped = edit(submit(), template=template)
    ada.cancel(other), ada.cancel(changed)

    fleet.host(operators=keys.listing("ada")), fleet.parser()
    for batch, cause in causes.items():
        assert cause in refusal(fleet.ready(), batch)
    assert "another plan" in fleet.verdicts(swapped)[0].reason
    assert fleet.verdicts(good)[0].good
    assert trace.read_text() == "hello\n"


def test_a_signature_expires_and_its_signer_renews_it(fleet, keys, lab_of, redis_server):
    fleet.host(operators=keys.listing("ada", "bob")), fleet.parser()
    file, ada = fleet.ready().batch(), lab_of("ada")
    batch = lab_of("ada", signature_ttl="0.01ms").submit(file, key="k").batch
    assert "expired at" in refusal(fleet, batch)
    for lab in (fleet.api, lab_of("bob")):
        with pytest.raises(InputError, match="expired; use the key that signed it"):
            lab.extend(batch, 1)
    assert fleet.verdicts(ada.retry(batch).batch)[-1].good

    # Terms that were changed in the store are not signed again.
    permit = batches.read_permit(fleet.store, batch)
    forged = permit.model_copy(update={"terms": permit.terms.replace('"warmup":0', '"warmup":9')})
    batches.write_permit(fleet.store, batch, forged)
    with pytest.raises(InputError, match="does not hold"):
        ada.extend(batch, 1)
    assert ada.submit(file, key="k").queued == 0

    # It outlives the loss of either Redis or the store.
    fleet.store.delete(layout.permit(batch)), fleet.store.delete(layout.manifest(batch))
    fleet.api.retry(batch, missing_only=True)
    redis_server.command("DEL", *redis_server.command("KEYS", f"tf:batch:{batch}*"))
    assert fleet.verdicts(fleet.api.extend(batch, 1).batch)[-1].good


def test_a_controller_with_no_key_grows_a_signed_batch(fleet, keys, lab_of):
    fleet.host(operators=keys.listing("ada")), fleet.parser(), fleet.controller()
    file = growing_file(
        fleet.ready(), ["main", "wild"], repeats={"min": 2, "max": 3, "within": "2%"}
    )
    batch = lab_of("ada").submit(file).batch
    wait_for(lambda: fleet.api.status(batch).finished)
    assert [v.good for v in fleet.api.verdicts(batch)] == [True] * 6


def test_a_search_that_was_refused_goes_on_once_it_is_signed(fleet, keys):
    fleet.host(operators=keys.listing("ada")), fleet.parser()
    argv = test_bisect.command(test_bisect.file(fleet.ready()), "4,5")
    refused = fleet.json(*argv, status=1)
    assert refused["first_changed"] is None
    assert "not signed" in refused["reason"]
    found = fleet.json(*argv, env={"TRACEFLEET_SIGNING_KEY": str(keys.make("ada"))})
    assert (found["last_unchanged"], found["first_changed"]) == (4, 5)


def test_a_bad_key_or_list_is_named_and_nothing_is_queued(fleet, keys):
    key = str(keys.make("ada"))
    for env, cause in (
        ({"TRACEFLEET_SIGNING_KEY": "absent"}, "the signing key absent: No such file"),
        ({"TRACEFLEET_SIGNING_KEY": key, "TRACEFLEET_SIGNATURE_TTL": "soon"}, "signature_ttl"),
    ):
        assert cause in fleet.run("tracefleet", "submit", fleet.batch(), env=env, status=2).stderr
    assert not fleet.api.batches()
    host = fleet.host_file("h1", operators=f"{key}.pub")
    done = fleet.run("tracefleet-worker", "host", "--host-config", host, status=2)
    assert "write a name and then a public key" in done.stderr
