import subprocess

import pytest

from tests.harness.machine import need, skip_or_fail
from tracefleet_shared.errors import InputError

RAW = "cpu/event=0x3c,umask=0x0/u"
TEXT = """
 Performance counter stats for 'x':

{:>18} msec task-clock                #    0.998 CPUs utilized
{:>18}      cycles:u                  #    3.1 GHz        ( +-  0.50% )  (49{}50%)
   <not supported>      branches

       1{}500000000 seconds time elapsed
"""
PLAIN = TEXT.format("1,234.50", "1,388,129,248", ".", ".")


def totals(found):
    return {name: event["total"] for name, event in found["events"].items()}


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|", ":", "@@", "\\", ", ", "#"])
@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    "prefix",
    [[], ["  1.000500000"], ["CPU3"], ["1.000500000", "S0-D1", "16"], ["N0", "2"], ["my app-42"]],
)
def test_csv_with_any_separator_prefix_and_decimal_mark(inspected, separator, mark, prefix):
    rows = [
        [f"89{mark}87", "msec", "task-clock", "89873369", f"100{mark}00", "0", "CPUs utilized"],
        ["12", "", RAW, f"0{mark}67%", "500", f"25{mark}50", "", ""],
        ["", "", "", "", f"0{mark}5", "stalled cycles per insn"],
        ["<not counted>", "", "cycles:u", "0", f"0{mark}00", "", ""],
    ]
    found = inspected("".join(separator.join(prefix + row) + "\n" for row in rows))
    assert found["complete"]
    assert totals(found) == {"task-clock": 89.87, RAW: 12, "cycles:u": None}
    assert found["events"][RAW]["running_percent"] == 25.5
    assert found["events"]["task-clock"]["unit"] == "msec"


@pytest.mark.parametrize(
    ("clock", "cycles", "mark"),
    [
        ("1234.50", "1388129248", "."),
        ("1,234.50", "1,38,81,29,248", "."),
        ("1234.50", "13,8812,9248", "."),
        ("1.234,50", "1.388.129.248", ","),
        ("1 234,50", "1 388 129 248", ","),
        ("1\u202f234,50", "1\u202f388\u202f129\u202f248", ","),
        ("1\u2019234.50", "1'388'129'248", "."),
    ],
)
def test_text_in_any_locale(inspected, clock, cycles, mark):
    found = inspected(TEXT.format(clock, cycles, mark, mark))
    assert totals(found) == {"task-clock": 1234.5, "cycles:u": 1388129248, "branches": None}
    assert found["events"]["cycles:u"]["running_percent"] == 49.5
    assert found["seconds"] == 1.5


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_text_as_people_save_it(inspected, encoding, newline):
    assert inspected(PLAIN.replace("\n", newline).encode(encoding)) == inspected(PLAIN)


def test_programs_output_is_not_counted(inspected):
    noise = "     8      threads\n100 items\n"
    assert inspected(noise + PLAIN + noise) == inspected(PLAIN)


@pytest.mark.parametrize(
    ("line", "name", "total", "unit"),
    [
        ("   1.234567      task-clock (msec)    #  0.7 CPUs", "task-clock", 1.234567, "msec"),
        ("   1.234567 task-clock    #  0.7 CPUs utilized", "task-clock", 1.234567, "msec"),
        ("  1,234,567      task-clock   #  0.7 CPUs utilized", "task-clock", 1234567, "ns"),
        ("      1,234 cycles     #  1.0 GHz   [83.33%]", "cycles", 1234, ""),
        ("      12.50 Joules power/energy-pkg/", "power/energy-pkg/", 12.5, "Joules"),
        ("        123      cycles        system.slice", "cycles", 123, ""),
        ("         12      cas [uncore_imc_0]", "cas [uncore_imc_0]", 12, ""),
        ("S0        8      1,234      cycles", "cycles", 1234, ""),
    ],
)
def test_text_rows_of_many_releases(inspected, line, name, total, unit):
    found = inspected(f" Performance counter stats for 'x':\n{line}\n 1.0 seconds time elapsed\n")
    assert [(n, e["total"], e["unit"]) for n, e in found["events"].items()] == [(name, total, unit)]


@pytest.mark.parametrize(
    "text", ["7,,cycles,user.slice/a,100,100.00,,\n", "7,,cycles\n", '"7","","cycles","1","100"\n']
)
def test_csv_with_a_cgroup_without_times_or_from_a_spreadsheet(inspected, text):
    assert totals(inspected(text)) == {"cycles": 7}


@pytest.mark.parametrize(
    "text",
    [
        PLAIN[:-40],
        "1;;cycles;1;100.00;;\n12345;;instr",
        '{"counter-value" : "1.000000", "event" : "a"}\n{"counter-value" : "2.0',
    ],
)
def test_cut_file_is_not_complete(inspected, text):
    assert not inspected(text)["complete"]


GOOD = "7;;cycles;1;100.00;;\n"
GOOD_JSON = '{"counter-value" : "7.000000", "event" : "cycles"}'


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (GOOD + "1,234,567;;faults;1;100.00;;\n", 2),
        ("1.2E+09;;faults;1;100.00;;\n" + GOOD, 1),
        ("7;;faults;1,000;100.00;;\n" + GOOD, 1),
        (GOOD + "7;;cycles;1;n/a;;\n", 2),
        (f'{GOOD_JSON}\n{{"counter-value" : null, "event" : "a"}}\n', 2),
        (f"{GOOD_JSON}\n[{GOOD_JSON}, {GOOD_JSON}]\n", 2),
        (PLAIN.replace("1,388,129,248", "1.3e9"), 5),
    ],
)
def test_row_that_cannot_be_read_is_named(inspected, text, line):
    found = inspected(text)
    assert not found["complete"]
    assert found["problem"].startswith(f"line {line} ")


@pytest.mark.parametrize(
    "text", ["", "hello\n", "a,b\n1,2\n", "12 apples\n", "12,apples\n", "\0\1\2" * 9999]
)
def test_other_text_is_refused(inspected, text):
    with pytest.raises(InputError):
        inspected(text)


@pytest.mark.parametrize("layout", [[], ["-x,"], ["-x", " "], ["-j"]])
@pytest.mark.parametrize("mode", [["-r", "2"], ["-I", "20", "--summary"]])
def test_what_perf_prints_here(inspected, layout, mode):
    events = "task-clock,software/config=2,period=1000/,duration_time"
    argv = [need("perf"), "stat", *layout, *mode, "-e", events, "sleep", "0.05"]
    printed = subprocess.run(argv, capture_output=True, check=False)
    if printed.returncode:
        skip_or_fail(f"perf cannot count here: {printed.stderr[:200]}")
    found = inspected(printed.stderr)
    clock, faults, duration = found["events"].values()
    assert found["complete"]
    assert clock["total"] > 0
    assert faults["total"] > 10
    # Had the summary been added to the intervals, this would be twice as long.
    assert duration["total"] / 1e9 == pytest.approx(found["seconds"], rel=0.3)


CSV = "7,,cycles,100,100.00,,\n"
TIMED = "     1.000500000          1,200      cycles\n"


def block(*rows, end="1.5 seconds time elapsed"):
    return "\n".join(["", " Performance counter stats for 'x':", *rows, "", end, ""])


@pytest.mark.parametrize(
    "prefix",
    [
        "2026-01-02T03:04:05.1234567Z ",
        "[  12.345678] ",
        "Jan  2 03:04:05 lab perf[12]: ",
        "2026-01-02 03:04:05,123 - INFO - ",
        "[1,0]<stderr>:",
        "3: ",
        "lab-01: ",
        "bench-1  | ",
        "> ",
    ],
)
@pytest.mark.parametrize("text", [PLAIN, CSV * 2, TIMED])
def test_log_with_a_prefix_on_each_line(inspected, prefix, text):
    assert inspected("".join(prefix + line for line in text.splitlines(True))) == inspected(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.250000,task-clock\n12,page-faults,0.50%\n", {"task-clock": 1.25, "page-faults": 12}),
        ("2.50,Joules,power/pkg/\n3,,cpu/a=1,b=2/\n", {"power/pkg/": 2.5, "cpu/a=1,b=2/": 3}),
        ("1.000500000,7,r1c2\n2.000500000,8,r1c2\n", {"r1c2": 15}),
        ("5,,9p:9p_req,1,100.00\n41.00,'C,temp,1,100.00\n", {"9p:9p_req": 5, "temp": 41}),
        ("S0-D0-CLS-1,16,1200,,cycles,1,100.00,,\n", {"cycles": 1200}),
        (block("S1-D-1-C0    1      1,200      cycles"), {"cycles": 1200}),
        (block("   1,200 raw 0x1c2", "   7 raw 0x2c2"), {"raw 0x1c2": 1200, "raw 0x2c2": 7}),
        (block("   1.250000      task-clock (msec)    user.slice"), {"task-clock": 1.25}),
        (block("   1,200      cycles   <-- far too many"), {"cycles": 1200}),
        ("7.0,,cycles,100.0,100.0,,\n", {"cycles": 7}),
        ("1,200 cycles # 1.2 GHz\n", {"cycles": 1200}),
        ('[\n  {\n    "counter-value": "7.0",\n    "event": "a\\/b\\/"\n  }\n]\n', {"a/b/": 7}),
    ],
)
def test_rows_of_old_releases_odd_machines_and_editors(inspected, text, expected):
    found = inspected(text)
    assert (totals(found), found["complete"]) == (expected, True)


@pytest.mark.parametrize(
    "text",
    [
        CSV + ",,TopdownL1 (cpu_core),100,100.00,20.1,%  tma_backend_bound\n",
        block("S0    8      7      cycles", "S0    8      TopdownL1 (cpu_core)  #  20.1 %  tma"),
        block("S0    8      7      cycles", "S0    8             TopdownL1    #  20.1 %  tma"),
        "  1.000500000    7      cycles\n  1.000500000           TopdownL1   #  20.1 %  tma\n",
        "  1.000500000    7      cycles\n     8      threads\n",
        "10;ms;warmup;4;5\n12,cycles\n" + CSV + "Segmentation fault",
    ],
)
def test_headings_of_metrics_and_look_alikes_are_no_events(inspected, text):
    found = inspected(text)
    assert (totals(found), found["complete"]) == ({"cycles": 7}, True)


def test_runs_appended_in_different_layouts_all_count(inspected):
    found = inspected(CSV + block("   7      cycles") + GOOD + GOOD_JSON + "\n")
    assert (totals(found), found["complete"]) == ({"cycles": 28}, True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (TIMED + "     2.000500000          1,200      cyc", "cut short"),
        (TIMED + "     2.000500000          1.2e9      cycles\n", "line 2"),
        (block("   7      cycles", end="") + PLAIN, "cut short"),
        (block("   1.00 msec task-clock") + block("   1,000,000      task-clock"), "msec and ns"),
        ("result: 42" + CSV + CSV, "other text before"),
    ],
)
def test_total_that_may_be_wrong_is_not_complete(inspected, text, problem):
    assert problem in inspected(text)["problem"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (block("   7      cycles", end="101 +- 12 seconds time elapsed  ( +- 10.2% )"), 101),
        ("2000000000,ns,duration_time:u,1,100.00,,\n" * 2, 2),
        ("".join(f"{n}000000000,ns,duration_time,1,100.00,,\n" for n in (2, 3)), 5),
    ],
)
def test_seconds(inspected, text, seconds):
    found = inspected(text)
    assert (found["seconds"], found["complete"]) == (seconds, True)


@pytest.mark.parametrize("start", ["", "  1.000500000 CPU0"])
def test_running_percentage_on_a_rows_second_line(inspected, start):
    rows = (
        "   7      instructions   #  1.5  insn per cycle",
        "                         #  0.2  stalled cycles per insn  (83.50%)",
        "   7      cycles         #  1.0 GHz",
        "          TopdownL1      #  20.0 %  tma_retiring",
        "                         #  80.0 %  tma_backend_bound  (50.00%)",
    )
    events = inspected(block(*(start + row for row in rows)))["events"]
    assert [event["running_percent"] for event in events.values()] == [83.5, 100]
