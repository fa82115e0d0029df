"""Signatures and secrets in a job on two hosts."""

from tracefleet_shared.store import layout


def test_each_of_two_hosts_checks_the_operator_and_signs_its_own_run(fleet, keys):
    env = {"TRACEFLEET_SIGNERS": str(keys.listing("server", "client", "other"))}
    env |= {"TRACEFLEET_SIGNING_KEY": str(keys.make("ada"))}
    operators = keys.listing("ada", file="operators")
    secrets = {"token": {"file": fleet.write("token", "open sesame")}}
    (fleet.folder / "token").chmod(0o600)
    fleet.host("server", operators=operators, signing_key=keys.make("server"))
    fleet.host("client", operators=operators, signing_key=keys.make("client"), secrets=secrets)
    fleet.host("other", secrets=secrets), fleet.parser(env=env)
    tables = {
        "params": {"load": {"type": "str"}},
        "workload": {"argv": ["sh", "-c", "echo ready; exec sleep 600"], "until": "load"}
        | {"ready": {"marker": "ready"}},
        "load": {
            "argv": ["sh", "-c", '[ "$T" = "open sesame" ]'],
            "env": {"T": "{{ secret.token }}"},
        }
        | {"hosts": {"names": ["{{ load }}"]}},
    }
    keyed = {"hosts": {"names": ["server"]}, "matrix": {"load": ["client", "other"]}}
    file = fleet.ready().batch([], tables, order="written", **keyed)
    batch = fleet.json("tracefleet", "submit", file, env=env)["batch"]
    signed, unsigned = fleet.verdicts(batch)
    assert (signed.reason, signed.signed_by, signed.load_host) == (None, "server", "client")
    assert unsigned.integrity == "invalid"
    assert "on other: the run is not signed" in unsigned.reason

    found = fleet.json("tracefleet", "fetch", signed.job, "got", env=env)
    assert [one["signed_by"] for one in found] == ["server", "client"]
    ours, theirs = (fleet.folder / "got" / run for run in (signed.run, signed.load_run))
    assert "push that" in fleet.run("tracefleet", "push", theirs, status=2).stderr
    for key in (layout.bundle(signed.load_run), layout.commit(signed.load_run)):
        (fleet.folder / "store" / key).unlink()
    fleet.run("tracefleet", "push", ours, env=env)
    assert fleet.json("tracefleet", "audit", signed.job, env=env) == [
        one | {"path": None} for one in found
    ]
