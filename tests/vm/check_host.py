"""A host on a real kernel under systemd. Not named test_*, so `make test` leaves it out."""

import tomllib

import pytest

from tests.harness.machine import ROOT, wait_for
from tests.vm import image
from tests.vm.guest import PATIENCE
from tests.vm.lab import CGROUP, FINISHED, KNOB, UNIT, WANTED
from tracefleet_shared.evidence import seal
from tracefleet_shared.store import runs

pytestmark = pytest.mark.timeout(2 * PATIENCE, func_only=True)

MIB = 1 << 20
# Bit 0 of the register is set from the start, and must never change.
AT_REST = {"thp": "always", "msr": 0x001, "knob": "on"}
IN_FORCE = {"thp": "never", "msr": 0x201, "knob": "off"}
BUSY = "python3 -Sc 'import time\nwhile time.process_time() < 2: pass'"
WHOLE_RUN = [{"name": name, "collector": name, "duration": "workload"} for name in ("pmu", "trace")]


def filling(mebibytes):
    return f"dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1 status=none"


def values(verdict):
    return {name: metric.value for name, metric in verdict.metrics.items()}


def assert_finished_once(lab, batch, controls=WANTED):
    """The first run is sealed as interrupted and in the store, and a second did the job."""
    [verdict] = lab.verdicts(batch, PATIENCE)
    assert verdict.good, verdict.reason
    assert lab.guest.sh(f"cat {FINISHED}") == verdict.run
    [first] = verdict.earlier_attempts
    wait_for(lambda: runs.is_stored(lab.store, first.run), "the first run to be shipped", 300)
    digest = runs.read_commit(lab.store, first.run).seal
    assert seal.verify(lab.fetched(first.run), digest).integrity == "valid"
    record = lab.record(first.run)
    assert record["outcome"]["capture"] == "interrupted"
    assert [control["name"] for control in record["controls"]] == list(controls)
    assert (lab.controls(), lab.leftovers()) == (AT_REST, "")
    assert lab.record(verdict.run)["contained"]
    return record


def test_jobs_run_as_their_own_user_in_their_own_cgroup(lab):
    said = {check["name"]: check["detail"] for check in lab.json("tracefleet", "doctor")}
    assert said["containment"] == "a cgroup for each run on guest"
    assert "run_as" not in said
    assert lab.guest.sh(f"cat {CGROUP}/cgroup.subtree_control") == "memory"
    script = """
        set -e; id -un; cat /proc/self/cgroup; [ ! -r /etc/tracefleet/lab.env ]
        [ -z "$(find /sys/fs/cgroup/system.slice -writable)" ]
    """
    verdict, _ = lab.job(script)
    assert verdict.good, verdict.reason
    cgroup = f"0::/system.slice/{UNIT}.service/run-{verdict.run}/workload"
    assert lab.output(verdict).split() == ["bench", cgroup]


def test_controls_are_set_for_the_run_and_put_back(lab):
    assert lab.controls() == AT_REST
    with lab.holding() as batch:
        assert lab.controls() == IN_FORCE
    assert [verdict.good for verdict in lab.verdicts(batch, PATIENCE)] == [True]
    assert lab.controls() == AT_REST


def test_a_register_that_ignores_the_write_fails_the_run(lab):
    _, record = lab.job("true", controls={"deaf": "off"})
    assert (record["outcome"]["cause"], record["workload"]) == ("control_failed", None)


@pytest.mark.parametrize("scope", ["process", "system"])
def test_perf_as_root(lab, scope):
    verdict, _ = lab.job(BUSY, stages=[stage | {"scope": scope} for stage in WHOLE_RUN])
    assert verdict.good, verdict.reason
    assert verdict.sources == {"pmu": "perf", "trace": "perf"}
    assert not {"few_samples", "work_not_counted"} & {each.code for each in verdict.warnings}


# Debian's default, 3, forbids perf to users.
@pytest.mark.parametrize(("paranoid", "source"), [(3, "procfs"), (2, "perf")])
def test_perf_unprivileged(lab, paranoid, source):
    lab.guest.sh(f"sysctl kernel.perf_event_paranoid={paranoid}")
    tables = {"workload": {"argv": ["sh", "-c", BUSY]}, "stages": WHOLE_RUN}
    verdict = lab.by_hand("runuser -u bench --", tables)
    assert (verdict["analysis"], verdict["reason"]) == ("usable", None)
    assert verdict["sources"] == {"pmu": source, "trace": source}


@pytest.mark.parametrize(
    ("command", "metric"),
    [
        ("sysbench cpu --time=1 run", "cpu.events"),
        ("hyperfine -N -r 3 -n nap 'sleep 0.1'", "nap.time"),
    ],
)
def test_a_real_benchmark_runs_within_a_limit(lab, command, metric):
    verdict, _ = lab.job(command, {"memory": "100MiB"}, outputs=[{}])
    assert verdict.good, verdict.reason
    assert values(verdict)[metric] > 0


def test_cpu_time_and_peak_memory_include_daemons(lab):
    daemon = f"{filling(200)}; {BUSY}; touch done; exec sleep 1000"
    script = 'setsid -f sh -c "$DAEMON"; until [ -e done ]; do sleep 1; done'
    verdict, _ = lab.job(script, {"env": {"DAEMON": daemon}, "memory": "300MiB"})
    assert verdict.good, verdict.reason
    found = values(verdict)
    assert 2 <= found["user_time"] + found["system_time"] <= found["wall_time"]
    assert found["max_rss"] < 20 * MIB
    assert 200 * MIB < found["peak_memory"] < 300 * MIB
    assert not lab.leftovers()


def test_the_load_and_prepare_steps_are_neither_counted_nor_limited(lab):
    heavy = {"argv": ["sh", "-c", f"{filling(200)} && {BUSY}"]}
    workload = {"memory": "50MiB", "ready": {"marker": "up"}, "until": "load"}
    verdict, _ = lab.job("echo up; exec sleep 1000", workload, prepare=[heavy], load=heavy)
    assert verdict.good, verdict.reason
    found = values(verdict)
    assert found["user_time"] + found["system_time"] < 2
    assert found["peak_memory"] < 50 * MIB


def test_a_daemon_that_ignores_sigterm_and_keeps_changing_its_pid_is_ended(lab):
    hopping = "import os\nopen('up', 'w')\nwhile not os.fork(): os.setsid()"
    script = """trap '' TERM; python3 -Sc "$HOP"; [ -e up ]"""
    verdict, _ = lab.job(script, {"env": {"HOP": hopping}})
    assert verdict.good, verdict.reason
    assert not lab.leftovers()


@pytest.mark.parametrize("script", [f"exec {filling(200)}", f"setsid -f {filling(200)}; sleep 600"])
def test_memory_is_enforced_even_with_swap(lab, script):
    swap = "fallocate -l 400M /swap; chmod 600 /swap; mkswap /swap; swapon /swap"
    lab.guest.sh(f"[ -e /swap ] || {{ {swap}; }}")
    worker = lab.guest.sh(f"systemctl show -P MainPID {UNIT}")
    verdict, record = lab.job(script, {"memory": "100MiB"})
    assert (record["outcome"]["cause"], verdict.attempt) == ("out_of_memory", 1)
    assert "its limit of 100 MiB" in verdict.reason
    assert lab.guest.sh(f"systemctl show -P MainPID {UNIT}") == worker


def test_a_kill_at_the_units_own_limit_is_named_too(lab):
    lab.guest.sh(f"systemctl set-property --runtime {UNIT} MemoryMax=500M MemorySwapMax=0")
    verdict, record = lab.job(filling(700))
    lab.guest.sh(f"systemctl set-property --runtime {UNIT} MemoryMax= MemorySwapMax=")
    assert record["outcome"]["cause"] == "out_of_memory"
    assert "the worker's unit" in verdict.reason


@pytest.mark.parametrize(
    "prefix",
    [
        "systemd-run --quiet --scope -p Delegate=memory",
        "systemd-run --quiet --pipe --uid=bench -p Delegate=yes",
    ],
)
def test_a_run_by_hand_is_contained_in_a_delegated_unit(lab, prefix):
    page = (ROOT / "docs/containment.md").read_text()
    verdict = lab.by_hand(prefix, tomllib.loads(page.split("```")[1].removeprefix("toml")))
    assert "out of memory: it needed more than its limit of 100 MiB" in verdict["reason"]


@pytest.mark.parametrize(
    "prefix",
    [
        "systemd-run --quiet --scope",
        """systemd-run --quiet --scope -p Delegate=yes sh -c '"$@"; exit' sh""",
    ],
)
def test_a_cgroup_that_is_not_delegated_or_is_shared_is_left_alone(lab, prefix):
    script = 'here=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); [ "${here##*.}" = scope ] && '
    script += '[ -z "$(find "$here" -mindepth 1 -type d; cat "$here/cgroup.subtree_control")" ]'
    verdict = lab.by_hand(prefix, {"workload": {"argv": ["sh", "-c", script]}})
    assert (verdict["capture"], "peak_memory" in verdict["metrics"]) == ("succeeded", False)


def test_systemd_restores_the_host_and_starts_a_worker_that_was_killed_whole(lab):
    with lab.holding() as batch:
        lab.guest.sh(f"echo 1 > {CGROUP}/worker/cgroup.kill")
        lab.guest.wait_until(f"[ $(systemctl show -P NRestarts {UNIT}) = 1 ]")
    assert assert_finished_once(lab, batch)["outcome"]["cause"] == "killed"


def test_stopping_the_unit_gives_the_job_back_and_restores_the_host(lab):
    with lab.holding() as batch:
        lab.guest.sh(f"systemctl stop {UNIT}")
        assert lab.controls() == AT_REST
        assert lab.guest.sh(f"systemctl show -P Result {UNIT}") == "success"
    lab.guest.sh(f"systemctl start {UNIT}")
    assert assert_finished_once(lab, batch)["outcome"]["cause"] == "signal"


def test_a_power_cut_in_mid_run(lab):
    lab.guest.sh("sync")
    with lab.holding() as batch:
        # Only the knob is forced to the disk: it stands for a setting that the firmware keeps.
        lab.guest.sh(f"grep -x off {KNOB}; sync {KNOB}")
        lab.guest.cut_power()
        lab.guest.boot()
    assert "the host went down" in assert_finished_once(lab, batch)["outcome"]["reason"]


def test_a_power_cut_in_a_run_that_sets_no_control(lab):
    lab.guest.sh("sync")
    with lab.holding({}) as batch:
        lab.guest.cut_power()
        lab.guest.boot()
    assert "the host went down" in assert_finished_once(lab, batch, {})["outcome"]["reason"]


def test_a_power_cut_just_after_a_run(lab):
    with lab.holding() as batch:
        lab.guest.sh(f"sync {KNOB}")
    lab.guest.wait_until("[ ! -e /var/lib/tracefleet/journal ]")
    lab.guest.cut_power()
    lab.guest.boot()
    lab.wait_for_host()
    [verdict] = lab.verdicts(batch, PATIENCE)
    assert (verdict.good, lab.controls()) == (True, AT_REST)


def test_the_parsers_and_the_controllers_units_take_over(lab):
    for process in lab.outside:
        process.terminate()
        process.wait(60)
    for role in ("parser", "controller"):
        lab.write_settings(f"{role}.env")
        for command in image.documented(4)[-2:]:
            lab.guest.sh(f"cd {image.CLONE}; " + command.replace(UNIT, f"tracefleet-{role}"))
        lab.wait_until_ready(f"tracefleet-{role}")
    verdict, _ = lab.job(BUSY, stages=WHOLE_RUN)
    assert verdict.good, verdict.reason
    asking = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8787/metrics').read())"
    assert "tracefleet_parsers 1" in lab.guest.sh("python3 -", asking)
    lab.guest.sh("systemctl stop tracefleet-parser tracefleet-controller")
    assert not lab.guest.sh("systemctl list-units --failed --no-legend 'tracefleet-*'")
