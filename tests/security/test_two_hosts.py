"""Signatures and secrets in a job whose load is on another host."""

from tests.security.test_secrets import SECRET, STARS, leaks, secrets_in, shell_command


def test_both_hosts_check_and_sign_and_each_needs_only_its_own_secrets(fleet, keys):
    operators = keys.listing("ada", file="operators")
    fleet.env["TRACEFLEET_SIGNERS"] = str(keys.listing("server", "client"))
    fleet.host(
        "server", signing_key=keys.make("server"), operators=keys.listing("ada", "bob", file="more")
    )
    fleet.host(
        "client", signing_key=keys.make("client"), operators=operators, secrets=secrets_in(fleet)
    )
    fleet.parser()
    server = 'echo ready | tee "$0/file"; exec sleep 600'
    template = {
        "workload": {
            "argv": ["sh", "-c", server, "{{ run.output }}"],
            "until": "load",
            "ready": {"marker": "ready"},
        },
        "load": shell_command('echo "${#TOKEN} $TOKEN" | tee "$OUT/sent"', hosts={}),
    }
    file = fleet.ready().batch(template=template, hosts={"names": ["server"]})

    def verdict_for(name):
        env = {"TRACEFLEET_SIGNING_KEY": str(keys.make(name))}
        return fleet.verdicts(fleet.json("tracefleet", "submit", file, env=env)["batch"])[0]

    refused, good = verdict_for("bob"), verdict_for("ada")
    assert refused.state == "abandoned"
    assert f"is not in {operators}" in refused.reason
    assert (good.good, good.signed_by, good.load_host) == (True, "server", "client")
    found = fleet.json("tracefleet", "fetch", good.run, got := fleet.folder / "got")
    assert {one["signed_by"] for one in found} == {"server", "client"}
    assert (got / good.run / "output/file").read_text() == "ready\n"
    assert (got / good.load_run / "output/sent").read_text() == f"{len(SECRET)} {STARS}\n"
    assert not leaks(got)

    keys.listing("server")
    fleet.api.reparse(good.job.split(".")[0])
    [judged] = fleet.api.verdicts(good.job)
    assert (judged.integrity, judged.signed_by) == ("invalid", None)
