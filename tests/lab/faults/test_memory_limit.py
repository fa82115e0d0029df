from tests.harness.cgroups import delegated


def test_a_job_with_memory_waits_for_a_host_that_enforces_it_and_doctor_says_which(fleet):
    fleet.host("plain"), fleet.parser()
    workload = {"argv": ["true"], "memory": "{{ size }}"}
    template = {"workload": workload, "params": {"size": {"type": "str", "default": "64MiB"}}}
    batch = fleet.ready().submit(template=template, repeats=3)
    assert "cgroup:memory" in fleet.run("tracefleet", "status", batch).stdout

    fleet.host("boxed", program=delegated(fleet.folder / "cgroup", "tracefleet-worker"))
    assert {(v.host, v.good) for v in fleet.ready().verdicts(batch)} == {("boxed", True)}
    said = {c["name"]: c["detail"] for c in fleet.json("tracefleet", "doctor", status=None)}
    assert "a cgroup for each run on boxed; " in said["containment"]
    assert "no cgroup and no `memory` on plain (" in said["containment"]


def test_the_loads_host_need_not_enforce_the_workloads_memory(fleet):
    fleet.host("boxed", program=delegated(fleet.folder / "cgroup", "tracefleet-worker"))
    fleet.host("plain", tags=["client"]), fleet.parser()
    workload = {"argv": ["sh", "-c", "echo up; exec sleep 600"], "memory": "64MiB"}
    workload |= {"ready": {"marker": "up"}, "until": "load"}
    load = {"argv": ["true"], "hosts": {"tags": ["client"]}}
    [verdict] = fleet.verdicts(fleet.ready().submit(template={"workload": workload, "load": load}))
    assert (verdict.good, verdict.host, verdict.load_host) == (True, "boxed", "plain")
