"""Rows of perf stat that are not what they seem."""

import pytest

from tests.parser.decoders.test_perf_stat import block, totals
from tests.parser.metrics.test_warnings_and_metrics import asking, counting, csv_of
from tests.parser.runs import metrics

SECOND = "1000000000,ns,duration_time,1000000000,100.00,,\n"
EVENTS = "cycles,instructions,branches,branch-misses,page-faults,cpu-clock"


def rows(*counts):
    return "".join(f"{n},,{name},500000000,{share:.2f},,\n" for name, n, share in counts)


def of_a_tool(run, text):
    verdict = counting(run.counted_by_a_tool(), text, [])
    return metrics(verdict), " ".join(warning.message for warning in verdict.warnings)


@pytest.mark.parametrize(
    "echo",
    [
        f"/usr/bin/perf stat -a -I 1000 -x , -e {EVENTS} -- ./bench",
        f"+ sudo perf_6.1 stat -x' ' -a -I 100 -e cycles -e {EVENTS} sleep 2",
        f"$PERF stat -x, -e {EVENTS}",
        f"Counting task-clock,{EVENTS}",
        f"EVENTS=r1c2,{EVENTS}",
    ],
)
@pytest.mark.parametrize("separator", ", ")
def test_echoed_command_is_no_row(inspected, echo, separator):
    text = "".join(f"{t}.001002003,7,,cycles,2001,100.00,,\n" for t in (1, 2))
    text = text.replace(",", separator)
    found = inspected(f"{echo}\n{text}{echo}\n{text}")
    assert (totals(found), found["complete"]) == ({"cycles": 28}, True)


@pytest.mark.parametrize(
    "name",
    ["#1 worker", "#", "# pool", "1 worker", "7", "a,b", "a-1,5", "[io]", "gc: 1", "w-1 2", ""],
)
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("layout", ["csv", "timed csv", "text", "timed text"])
def test_thread_with_an_odd_name_counts(inspected, name, first, layout):
    row = "{},{},,page-faults,1000,100.00,,"
    if "text" in layout:
        row = "{:>22} {:>18}      page-faults     #    0.1 M/sec"
    if "timed" in layout:
        row = "     1.000500000" + ("," if "csv" in layout else " ") + row
    lines = [row.format(f"{name}-4101", 120), row.format("main-4100", 136)][:: 1 if first else -1]
    found = inspected(block(*lines) if layout == "text" else "\n".join([*lines, ""]))
    assert (totals(found), found["complete"]) == ({"page-faults": 256}, True)


def test_comments_are_still_no_rows(inspected):
    text = "# started on 2026-01-02\n#7,,cycles,1,100.00,,\n# run-2 of 5 tries\n"
    found = inspected(text + rows(("cycles", 7, 100)))
    assert (totals(found), found["complete"]) == ({"cycles": 7}, True)


@pytest.mark.parametrize(
    "reading",
    [
        *(f"{count}," for count in (2**48 - 1, 2**48, 2**48 - 5000, 2**64 - 1, 2**63 - 1)),
        *(f"{count}," for count in (2**32 - 1, 2**44 - 1, 2 * (2**48 - 1), 2**48 + 82_000_000)),
        f"{int(2**48 / 0.37)},",
        "17179869184.00,MiB",
    ],
)
def test_dead_channel_is_named_and_in_no_bandwidth(run, reading):
    unit = reading.partition(",")[2]
    text = "".join(
        f"{count},uncore_imc_{channel}/cas_count_{way}/,1000412000,100.00,,\n"
        for channel, way, count in (
            (0, "read", f"41200,{unit}"),
            (2, "read", reading),
            (0, "write", f"20100,{unit}"),
            (2, "write", f"0,{unit}"),
        )
    )
    found, said = of_a_tool(run, text + rows(("cycles", 5, 100)) + SECOND)
    assert not [name for name in found if name.startswith("dram")]
    assert "uncore_imc_2/cas_count_read/" in said
    assert found["cycles_rate"] == 5


def test_one_dead_interval_spoils_the_total_and_the_gate_names_it(run, inspected):
    text = "".join(f"{t}.000000000,{n},,rd,1,100.00,,\n" for t, n in ((1, 5), (900, 2**48 - 1)))
    assert inspected(text)["events"]["rd"]["stuck"] == 1
    assert "rd reads" in counting(run.counted_by_a_tool(), text, []).reason


def test_large_true_count_stays(run):
    text = rows(("cycles", 900_000_000_000_000, 100)) + SECOND.replace("1", "1000", 1)
    assert of_a_tool(run, text)[0]["cycles_rate"] == 9e11


RD, WR, ACT = "UNC_M_CAS_COUNT.RD", "UNC_M_CAS_COUNT.WR", "UNC_M_ACT_COUNT.ALL"


@pytest.mark.parametrize(
    ("names", "share", "bandwidth"),
    [
        ([RD, WR, RD, ACT], 50, 19_200),
        ([RD, WR, RD, ACT], 100, 19_200),
        ([RD, WR, RD, WR, ACT], 66.67, 19_200),
        ([RD, WR, RD, ACT] * 3, 50, 3 * 19_200),
        ([RD, WR] * 2, 100, 2 * 19_200),
        ([RD, WR] * 2 + ["UNC_M_CLOCKTICKS"], 100, 2 * 19_200),
        (["uncore_imc/cas_count_read/", "uncore_imc/cas_count_write/"] * 2, 100, 2 * 19_200),
        ([RD, WR] * 6 + ["UNC_M_CLOCKTICKS"], 50, None),
        ([RD, WR] * 6, 50, 6 * 19_200),
        ([RD + ".0", WR + ".0", RD + ".0", WR + ".0"], 50, 19_200),
        ([f"uncore_imc_0/cas_count_{way}/" for way in ("read", "write", "read")], 50, 19_200),
        # Two groups on one channel, or one on each of two?
        ([RD, WR] * 2, 50, None),
    ],
)
def test_event_in_several_groups_counts_once_for_each_pmu(run, names, share, bandwidth):
    counts = [
        (name, 10**8 * (1 if "WR" in name or "write" in name else 2), share) for name in names
    ]
    found, said = of_a_tool(run, rows(*counts) + SECOND)
    assert found.get("dram_bandwidth") == bandwidth
    assert ("name of its own" in said) == (bandwidth is None)


@pytest.mark.parametrize("name", ["INST_RETIRED.ANY", "L1-dcache-loads", "cpu/event=0x3c/", "r1c2"])
def test_core_event_in_two_groups_is_their_mean(run, name):
    found, _ = of_a_tool(run, rows((name, 90, 50), (name, 110, 50)) + SECOND)
    assert found[f"{name}_rate"] == 100


@pytest.mark.parametrize(
    ("asked", "printed"),
    [
        ("context-switches", "context-switches:u"),
        ("cs", "cs:u"),
        ("cs:u", "cs:u"),
        ("migrations", "migrations:u"),
        ("cpu-migrations", "cpu-migrations:u"),
        ("cgroup-switches", "cgroup-switches:u"),
        ("software/config=3/", "software/config=3/u"),
        ("software/config=3,name=foo/", "foo:u"),
        ("sched:sched_switch", "sched:sched_switchu"),
        ("cycles:k", "cycles:ku"),
    ],
)
@pytest.mark.parametrize("implied", [False, True])
def test_kernels_event_has_no_count_in_user_space(run, asked, printed, implied):
    if implied and printed == "foo:u":
        printed = "cs:u"  # Nothing in a file tells what a renamed event is.
    text = csv_of((printed, 0), ("page-faults:u", 7), ("major-faults:u", 0))
    events = [] if implied else asking(asked, "page-faults", "major-faults")
    verdict = counting(run, text, events)
    said = {warning.code: warning.message for warning in verdict.warnings}
    rates = {name: value for name, value in metrics(verdict).items() if "ccm" not in name}
    assert {name: value for name, value in rates.items() if name.endswith("_rate")} == {
        "page-faults_rate": 7,
        "major-faults_rate": 0,
    }
    assert "user space only" in said["events_not_counted"]
    assert implied or "page-faults" in said["counted_user_space_only"]


def test_no_context_switch_is_a_count_when_the_kernel_was_counted(run):
    verdict = counting(run, csv_of(("context-switches", 0)), asking("context-switches"))
    assert metrics(verdict)["context-switches_rate"] == 0


@pytest.mark.parametrize(
    "row",
    [
        "#1 worker-41,120,,cycles,1,n/a,,",
        "#VALUE!,120,,cycles,1,100.00,,",
        "#a-4,7,,cycles,1,000,211,100.00,,",
    ],
)
def test_damaged_row_that_starts_like_a_comment_is_named(inspected, row):
    assert inspected(f"{row}\n{rows(('cycles', 7, 100))}")["problem"].startswith("line 1 ")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("262144.00,MiB,uncore_imc_0/cas_count_read/,1000,100.00,,\n", 1),
        (f"{2 * (2**44 - 1)},,UNC_M_CAS_COUNT.RD,1000,50.00,,\n", 6000),
        (f"{2**48 - 1 + 5 * 10**9},,UNC_M_CAS_COUNT.RD,1000,100.00,,\n", 600),
        (
            "S0,1,100000000,,UNC_M_CAS_COUNT.RD,1000,100.00,,\n"
            "S1,1,<not counted>,,UNC_M_CAS_COUNT.RD,0,0.00,,\n",
            1,
        ),
    ],
    ids=["rounded", "multiplexed", "merged", "one socket not counted"],
)
def test_no_bandwidth_rests_on_a_dead_or_partial_count(run, text, seconds):
    place = "S0,1," * text.startswith("S0")
    duration = f"{place}{seconds * 10**9},ns,duration_time,1000,100.00,,\n"
    found, said = of_a_tool(run, f"{text}{place}7,,cycles,1000,100.00,,\n{duration}")
    assert not [name for name in found if "dram" in name]
    assert "dead counter" in said or "not counted in 1 of its 2 rows" in said
