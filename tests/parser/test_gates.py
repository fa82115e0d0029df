import pytest

from tests.parser.perf_files import IP, TIME, PerfFile
from tests.parser.runs import at, counters, gates, packet_file, trace_rows, warnings
from tracefleet_worker.parser.gates import GATES

ROWS = trace_rows()
WHOLE = packet_file(ROWS)
PACKET_GATES = {
    *("packet_format", "timestamps_monotonic", "stream_continuity"),
    *("clock_base", "channel_alignment", "enough_samples"),
}
NOTHING = "<not counted>;;cycles;0;100.00;;\n"


def replaced(index, *rows):
    return packet_file([*ROWS[:index], *rows, *ROWS[index + 1 :]])


def repeated():
    # Packet 100 takes the sequence number of packet 98, and the channel's later ones follow it.
    data = bytearray(WHOLE)
    for index in range(100, len(ROWS), 2):
        data[144 + 24 * index + 4] -= 1
    return bytes(data)


# fmt: off
FAULTS = [
    ("stages_completed", "did not complete", lambda r: r.stage("trace").update(completed=False)),
    ("packet_format", "no mark", lambda r: r.trace(WHOLE[:384] + b"\0" + WHOLE[385:])),
    ("packet_format", "after its end", lambda r: r.trace(WHOLE + b"x")),
    ("packet_format", "header", lambda r: r.trace(b"")),
    ("packet_format", "upgrade", lambda r: r.trace(WHOLE[:8] + b"\x09" + WHOLE[9:])),
    ("packet_format", "no decoder 'acme'", lambda r: r.stage("trace").update(decoder="acme")),
    ("timestamps_monotonic", "ccm0", lambda r: r.trace(replaced(100, (0, at(1500), 1)))),
    ("stream_continuity", "1 sample lost", lambda r: r.trace(replaced(100, (0,)))),
    ("stream_continuity", "no end packet", lambda r: r.trace(WHOLE[:-24])),
    ("stream_continuity", "end packet says", lambda r: r.trace(WHOLE[:-48] + WHOLE[-24:])),
    ("stream_continuity", "repeated", lambda r: r.trace(repeated())),
    ("clock_base", "CLOCK_MONOTONIC and", lambda r: r.trace(replaced(9, (*ROWS[9], 1)))),
    ("channel_alignment", "umc1 is 100", lambda r: r.trace(packet_file(ROWS[:20:2] + ROWS[20:]))),
    ("channel_alignment", "300 ms outside", lambda r: r.trace(packet_file(trace_rows(start=1500)))),
    ("enough_samples", "4 samples", lambda r: r.trace(packet_file(trace_rows(count=4)))),
    ("enough_samples", "umc1 has 0", lambda r: r.trace(packet_file(ROWS[::2]))),
    ("enough_samples", "is 500", lambda r: r.plan["analysis"].update(min_samples=500)),
    ("counters_counted", "counted no event", lambda r: r.count("pmu_pre", NOTHING)),
    ("counters_counted", "no counter rows", lambda r: r.count("pmu_pre", "")),
    ("counters_counted", "cut short", lambda r: r.count("pmu_pre", counters()[:-15])),
    ("stage_order", "before the workload", lambda r: r.record["workload"].update(ready_ns=at(300))),
    ("stage_order", "after the workload", lambda r: r.record["workload"].update(ended_ns=at(3000))),
    ("stage_order", "before trace", lambda r: r.stage("pmu_post").update(started_ns=at(2100))),
    ("stage_order", "does not show", lambda r: r.record["workload"].update(ready_ns=None)),
    ("workload_identity", "tick 10", lambda r: r.record["identity"][2].update(start_time=10)),
    ("workload_identity", "gone", lambda r: r.record["identity"][1].update(start_time=None)),
    ("workload_identity", "rebooted", lambda r: r.record["identity"][2].update(boot_id="c")),
    ("workload_identity", "not sampled during", lambda r: r.record["identity"].pop(1)),
    ("controls_read_back", "'1' instead of '2'", lambda r: r.control.update(expected="2")),
    ("controls_unchanged", "cpu1 read '0'", lambda r: r.control["at_end"].update(cpu1="0")),
    ("controls_unchanged", "no reading", lambda r: r.control.update(at_end=None)),
    ("controls_restored", "cpu0 read '1'", lambda r: r.control["restored"].update(cpu0="1")),
    ("controls_restored", "cpu1 read None", lambda r: r.control["restored"].pop("cpu1")),
    ("lease_held", "lapsed", lambda r: r.record["lease"].update(held_throughout=False)),
    ("lease_held", "never taken", lambda r: r.record.pop("lease")),
    ("lease_held", "the workload ran", lambda r: r.record["lease"].update(released_ns=at(4000))),
    ("load_in_step", "no sealed run", lambda r: r.plan.update(load={"argv": ["a"], "hosts": {}})),
    ("workload_validation", "nothing", lambda r: r.files.update({"workload.log": "rate 1\n"})),
    ("workload_validation", "STREAM", lambda r: r.plan["analysis"].update(output="stream")),
    ("metrics_found", "nothing", lambda r: r.files.update({"workload.log": "checked\n"})),
    ("metrics_found", "'nan'", lambda r: r.files.update({"workload.log": "rate nan\nchecked\n"})),
    ("subject_judged", "pto-sync", lambda r: r.plan["analysis"].update(subject="pto-sync")),
]
# fmt: on


def test_sound_run_passes_every_gate_that_applies(run):
    verdict = run.verdict()
    assert verdict.good
    assert verdict.reason is None
    assert len(gates(verdict, "pass")) == len(GATES) - 2
    assert list(gates(verdict, "not_applicable")) == ["load_in_step", "subject_judged"]


def test_every_gate_has_a_fault():
    assert {gate for gate, _, _ in FAULTS} == {gate.__name__ for gate in GATES}


@pytest.mark.parametrize(("gate", "said", "spoil"), FAULTS, ids=[f"{g}-{s}" for g, s, _ in FAULTS])
def test_fault_fails_its_gate_alone(run, gate, said, spoil):
    spoil(run)
    verdict = run.verdict()
    assert list(gates(verdict, "fail")) == [gate]
    assert said in gates(verdict, "fail")[gate]
    assert (verdict.capture, verdict.integrity) == ("succeeded", "valid")
    assert verdict.analysis == "unusable"
    assert verdict.reason.startswith(gate)


@pytest.mark.parametrize("key", ["stages", "identity", "controls", "lease", "workload"])
def test_missing_evidence_never_passes(run, key):
    del run.record[key]
    verdict = run.verdict()
    assert verdict.analysis == "unusable"
    assert gates(verdict, "fail")


def test_missing_trace_lets_no_packet_gate_pass(run):
    del run.files["stages/trace/bus.tfp"]
    verdict = run.verdict()
    assert not PACKET_GATES & set(gates(verdict, "pass"))
    assert list(gates(verdict, "fail")) == ["stages_completed", "packet_format"]


def test_opaque_trace_is_usable_with_a_warning(run):
    run.stage("trace")["decoder"] = "opaque"
    run.trace(b"the vendor's own format")
    verdict = run.verdict()
    assert verdict.good
    assert set(gates(verdict, "not_applicable")) >= PACKET_GATES
    assert warnings(verdict) == {"trace_not_decoded": 1}


def test_empty_opaque_trace_is_no_evidence(run):
    run.stage("trace")["decoder"] = "opaque"
    run.trace(b"")
    assert gates(run.verdict(), "fail") == {"stages_completed": "trace wrote only empty files"}


def test_loss_within_the_threshold_only_warns(run):
    run.plan["analysis"]["max_lost_percent"] = 1
    run.trace(replaced(100, (0,)))
    verdict = run.verdict()
    assert verdict.good
    assert warnings(verdict)["samples_lost"] == round(100 / 202, 3)


def test_a_tools_own_clock_only_warns(run):
    run.trace(packet_file([(c, t - at(1000), n, 128) for c, t, n in ROWS]))
    verdict = run.verdict()
    assert verdict.good
    assert "trace_clock_foreign" in warnings(verdict)


def with_perf(run, perf, samples):
    run.plan["stages"][1] = {"name": "trace", "collector": "trace", "duration": 1}
    run.stage("trace").update(source="perf", decoder="perf-data")
    run.trace(perf.whole(b"".join(samples)))
    return run.verdict()


def test_cpus_need_not_be_in_order_or_in_step_with_each_other(run):
    perf = PerfFile().event()
    samples = [perf.sample(at(t), cpu=1) for t in range(1800, 2200, 10)] + [perf.sample(at(1300))]
    assert with_perf(run, perf, samples).good


def test_perf_with_another_clock_than_was_asked_for_fails(run):
    perf = PerfFile().event(clock=None)
    verdict = with_perf(run, perf, [perf.sample(at(t)) for t in range(1200, 1210)])
    assert list(gates(verdict, "fail")) == ["clock_base"]


def test_order_is_not_vouched_for_without_a_cpu(run):
    perf = PerfFile().event(IP | TIME)
    samples = [perf.record(9, perf.pack("QQ", 0, at(t))) for t in range(1210, 1200, -1)]
    assert "timestamps_monotonic" in gates(with_perf(run, perf, samples), "not_applicable")


def test_samples_with_no_time_fail(run):
    perf = PerfFile().event(IP)
    verdict = with_perf(run, perf, [perf.record(9, bytes(8))] * 9)
    assert list(gates(verdict, "fail")) == ["timestamps_monotonic"]


def test_stages_may_overlap_when_the_plan_lets_them(run):
    run.plan["stages"][1]["after"] = []
    run.plan["stages"][2]["after"] = ["pmu_pre", "trace"]
    run.stage("trace")["started_ns"] = at(200)
    assert run.verdict().good
