"""A metric is the whole number in the metric's unit, or has no value and a message."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.parser.metrics.test_warnings_and_metrics import searched
from tests.parser.runs import gates, metrics, warnings
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_worker.host.engine.process.output import CappedLog
from tracefleet_worker.parser.decoders.terminal import LINE_LIMIT, shown
from tracefleet_worker.parser.evidence.logs import matches
from tracefleet_worker.parser.metrics.quantities.matched import MatchReader

N, ANY = r"([\d.]+)", r"([\d.,]+)"


def read(echo, printed, pattern, **spec):
    """The value, or the message of a run that is unusable for the lack of it."""
    verdict = searched(echo, printed + "\n", pattern, **spec)
    value = metrics(verdict)["rate"]
    assert verdict.good == (value is not None)
    return gates(verdict, "fail")["metrics_found"] if value is None else value


@pytest.mark.parametrize(
    ("printed", "pattern", "value"),
    [
        ("rate: 2.5e+07 items/s", f"{N} items/s", 25_000_000),
        ("rate: 2.5E7 items/s", f"{N} items/s", 25_000_000),
        ("latency 1.5e-05 s", f"latency {N}", 0.000015),
        ("latency -1.5e-05 s", r"(-?[\d.]+) s", -0.000015),
        ("read: IOPS=31.2k, BW=122MiB/s", f"IOPS={N}", 31_200),
        ("IOPS=31.2k,", f"IOPS={N}k?,", 31_200),
        ("3.5 million rows", N, 3_500_000),
        ("skew: -3.5 ms", f"{N} ms", -3.5),
        ("skew=\u22123.5 ms", rf"skew\D+{N}", -3.5),
        ("rate 12.5", r"rate (\d+)", 12.5),
        ("rate 12.5 x", r"(\d+) x", 12.5),
        ("took .5 s", r"(\d+) s", 0.5),
        ("rate is 1234 x", r"rate.*(\d+) x", 1234),
        ("1'234'567 x", r"(\d+) x", 1_234_567),
        ("1\u202f234,5 x", f"{ANY} x", 1234.5),
        ("n=1_000_000", r"n=(\d+)", 1_000_000),
        ("Zeilen: 7.654.321", f"Zeilen: {ANY}", 7_654_321),
        ("rows: 76,54,321", f"rows: {ANY}", 7_654_321),
        ("rows: 1 234 567", r"rows: (\d[\d., ]*)", 1_234_567),
        ("It took 3.5.", f"took {N}", 3.5),
        ("a 1,234.5, b", f"a {ANY}", 1234.5),
        ("real\t0m2,468s", rf"real\s+\d+m{ANY}s", 2.468),
        ("real\t1m2.468s", rf"real\s+\d+m{N}s", 62.468),
        ("0.1user 1:02.50elapsed", f"{N}elapsed", 62.5),
        ("t 12,5\nt 2,468", f"t {ANY}", 2.468),
        ("t 0.15D+03 s", f"t {N}", 150),
        ("t 0.15D+03 s", f"{N} s", 150),
        ("skew \u20133.5 ms", f"{N} ms", -3.5),
        ("1 min, 30 sec", f"{N} sec", 90),
        ("1 minute and 30 seconds", f"{N} seconds", 90),
        ("n 7.654.321\nn 1.234", f"n {ANY}", 1234),
    ],
)
def test_number_is_read_whole(echo, printed, pattern, value):
    assert read(echo, printed, pattern) == value


@pytest.mark.parametrize(
    ("printed", "pattern", "value"),
    [
        ("SET,123,456", r"^SET,(\d+)", 123),
        ("SET,123,456", r"(\d+)$", 456),
        ("123,456", r"^(\d+),", 123),
        ("123,456", r"^[^,]*,([^,\n]*)", 456),
        ("1.5,2.5", f"^{N}", 1.5),
        ("1,2,3", r"(\d+)$", 3),
        ("range 10-20 ms", r"(\d+) ms", 20),
        ("p99-3.5 ms", f"{N} ms", 3.5),
        ("5 +-0.25 ms", f"{N} ms", 0.25),
        ("loss -3.5", f"loss -{N}", 3.5),
        ("12.75 ms", r"(\d+)\.\d+ ms", 12),
        ("v1.2.3", r"v(\d+)", 1),
        ("time.....5", r"(\d+)", 5),
        ("IOPS=31.2k", f"IOPS={N}k", 31.2),
        ("run 3 250 ms", r"(\d+) ms", 250),
        ("8 567", r"^\d+ (\d+)", 567),
        ("Triad: 123 0.5 0.4", r"Triad: (\S+)", 123),
        ("1,234 ops/s", f"{ANY} ops/s", 1234),
        ("cpus 0,1\n1,234 ns/iter", f"{ANY} ns", 1234),
        ("12:30:45 rate 1.234", f"rate {N}", 1.234),
        ("thread 4:16", r":(\d+)", 16),
        ("2m30s", r"(\d+)m\d+s", 2),
        ("5 keys", r"(\d+)", 5),
    ],
)
def test_neighbours_that_are_no_part_of_the_number_are_left(echo, printed, pattern, value):
    assert read(echo, printed, pattern) == value


@pytest.mark.parametrize(
    ("printed", "unit", "value"),
    [
        ("1.200 s", "ms", 1200),
        ("900.0 ms", "ms", 900),
        ("850\xb5s", "ms", 0.85),
        ("1.5 seconds", "msec", 1500),
        ("2 min", "s", 120),
        ("1m30s", "s", 90),
        ("1:02.50", "s", 62.5),
        ("1.5 us/op", "ns/op", 1500),
        ("1.5GiB/s", "MiB/s", 1536),
        ("1.5GB", "MB/s", 1500),
        ("1.5G", "MiB", 1536),
        ("8 Gbits/sec", "MB/s", 1000),
        ("940 Mbps", "Gbit/s", 0.94),
        ("1.2M", "IOPS", 1_200_000),
        ("1.2M", "kIOPS", 1200),
        ("31.2k", "kIOPS", 31.2),
        ("31.2k", "points", 31_200),
        ("2.5 M/s", "items/s", 2_500_000),
        ("2.5 Mops/s", "ops/s", 2_500_000),
        ("3 ops/ms", "ops/s", 3000),
        ("1.5 TFLOPS", "GFLOPS", 1500),
        ("2 Gcells/s", "Mcells/s", 2000),
        ("7 MiB/sec", "MiB/s", 7),
        ("7 requests per second", "ops/s", 7),
        ("5 min 3 max 9", "ms", 5),
        ("5 s=3", "ms", 5),
        ("5 samples", "ms", 5),
        ("1.2 \xb1 0.1 s", "ms", 1200),
        ("1.2 +/- 0.1 s", "ms", 1200),
        ("1.2     s", "ms", 1200),
        ("1.2 [s]", "ms", 1200),
        ("5      s      3", "ms", 5),
        ("2 min to finish", "s", 120),
        ("512 B in 3 s", "kB", 0.512),
        ("120 frames/min", "frames/s", 2),
        ("1.5k", "keys/s", 1500),
        ("1.5 gigabytes/s", "MB/s", 1500),
        ("2 mebibytes", "KiB", 2048),
        ("2 mins 3 secs", "s", 123),
        ("2s 500ms", "ms", 2500),
        ("1m 2s 500ms", "s", 62.5),
        ("2 s, 500 ms allowed", "s", 2),
        ("12 ns 14 ns", "ns", 12),
    ],
)
def test_printed_unit_is_converted_to_the_metrics(echo, printed, unit, value):
    assert read(echo, f"mean: {printed}", f"mean: +{N}", unit=unit) == value


def test_pattern_that_names_a_decimal_prefix_may_know_it_to_be_binary(echo):
    assert read(echo, "7 MB/s", f"{N} MB/s", unit="MiB/s") == 7


@pytest.mark.parametrize(
    ("printed", "pattern", "spec", "words"),
    [
        ("throughput: 48,213.7 ops/s", f"{N} ops/s", {}, "part of the number 48,213.7"),
        ("rate 1,234,567", r"rate (\d+)", {}, "part of the number 1,234,567"),
        ("took 12,5 ms", f"{N} ms", {}, "part of the number 12,5"),
        ("rate 1 234 567 x", r"(\d+) x", {}, "part of the number 1 234 567"),
        ("rate: 12 345", r"rate: (\S+)", {}, "part of the number 12 345"),
        ("n 0x1F", r"n (\d+)", {}, "hexadecimal"),
        ("size 512M", r"size (\d+)", {}, "1000 or of 1024"),
        ("took 1m30s", f"took {N}", {}, 'unit = "s"'),
        ("took 1:30", f"took {N}", {"unit": "s"}, "hours or minutes"),
        ("took 2,468 s", f"took {ANY}", {}, 'decimal = ","'),
        ("busy 12,5 %\nn 2,468", f"n {ANY}", {}, "comma in 2,468 is ambiguous"),
        ("busy 12,5 %\nn 2.468", f"n {ANY}", {}, "point in 2.468 is ambiguous"),
        ("n 12,5", f"n {ANY}", {"decimal": "."}, "not a number with decimal"),
        ("2.5 s/it", N, {"unit": "it/s"}, "is s/it, not the metric's it/s"),
        ("2.5 s/step", N, {"unit": "step/s"}, "inverse"),
        ("1.5\xd710\u2076", N, {"pick": "first"}, "part of the number"),
        ("n 1.5 x 10^6", f"n {N}", {}, "part of the number"),
        ("2.5 MB", N, {"unit": "ms"}, "is MB, not the metric's ms"),
        ("t 900 ms\nt 1.2 s", f"t {N}", {"pick": "median"}, "both ms and s"),
        ("n 1e9999", r"n (\S+)", {}, "not a finite number"),
    ],
)
def test_doubtful_number_is_refused_with_its_fix(echo, printed, pattern, spec, words):
    assert words in read(echo, printed, pattern, **spec)


@pytest.mark.parametrize(
    ("printed", "mark", "value"),
    [("2,468", ",", 2.468), ("2,468", ".", 2468), ("2.468", ",", 2468)],
)
def test_decimal_settles_the_mark(echo, printed, mark, value):
    assert read(echo, f"took {printed} s", f"{ANY} s", decimal=mark) == value


def test_median_is_of_converted_values(echo):
    assert read(echo, "t 900 ms\nt 1.2 s\nt 1.1 s", f"t {N}", unit="ms", pick="median") == 1100


@pytest.mark.parametrize(
    ("printed", "pattern", "codes"),
    [
        ("n 1,234 x", f"n {ANY}", ["metric_comma_assumed"]),
        ("in 0.5 s\nn 1,234 x", f"n {ANY}", []),
        ("t 1.2 s", f"t {N}", ["metric_unit_undeclared"]),
        ("t 1.2 s", f"t {N} (?:s|ms)", ["metric_unit_undeclared"]),
        ("t 1.2 s", f"t {N} s", []),
    ],
)
def test_assumptions_are_stated(echo, printed, pattern, codes):
    assert list(warnings(searched(echo, printed, pattern))) == codes


@pytest.mark.parametrize(
    "printed",
    [
        "speed \x1b[1m98\x1b(B\x1b[m",
        "speed \x1b[38:2::1:2:3m9\x1b[0m8\x0f",
        "\x1b]0;speed 10\x07speed \x1b]8;;file:///a\x1b\\98\x1b]8;;\x1b\\",
        "\x1b[?25lspeed 98\x1b[?25h\x1b[2 q",
        "speed 10\b\b55\b\b98",
        "speed 10\b \b\b \b98",
        "speed 10\x1b[1Gspeed 98",
        "speed 1000\r\x1b[Kspeed 98",
        "speed 1000\x1b[2K\rspeed 98",
        "speed 10\r\x1b[6C98",
        "speed 100\x1b[3D98\x1b[0K",
        "speed \x1b710\x1b898",
        "speed \x1b[s10\x1b[u98",
        "speed 1098\x1b[4D\x1b[2P",
        "speed 10\nother\n\x1b[2Aspeed 98\nother",
        "speed 1000\nspeed 2\n\x1b[2F\x1b[Jspeed 98",
        "speed 10\n\x1b[1;7H98",
        "speed 98\n\x1b[H\x1b[2J\x1b[3Jdone",
        "speed 98\n\x1b[H\x1b[Jdone",
        "speed 98\n\x1b[?1049h\x1b[Hspinning\x1b[?1049l",
    ],
)
@pytest.mark.parametrize("pick", ["first", "last"])
def test_value_is_what_a_terminal_shows(echo, printed, pick):
    assert read(echo, printed, r"^speed (\d+)$", pick=pick) == 98


def test_long_lines_and_many_lines_pass_a_terminal_unchanged():
    pieces = [f"{n}\n" for n in range(200)] + ["x" * LINE_LIMIT, "x" * (LINE_LIMIT - 2) + "\x1b["]
    assert "".join(shown([*pieces, "1my\n", "end"])) == "".join(pieces)[:-2] + "y\nend"


def capped(echo, text):
    """Log it as a host would, with room for 3,072 bytes of its start and 1,024 of its end."""
    path = echo.path.parent / "capped"
    path.unlink(missing_ok=True)
    log = CappedLog(path, 4096)
    log.write(text.encode())
    log.close()
    echo.record["workload"]["dropped_bytes"] = log.dropped
    echo.files["workload.log"] = path.read_text()
    return echo.files["workload.log"]


NOISE = "noise\n" * 1000
LOST = "left out of its log"


@pytest.mark.parametrize(
    ("text", "pick", "expected"),
    [
        (f"rate 10\n{NOISE}rate 999\n{NOISE}", "last", LOST),
        (f"rate 10\n{NOISE}rate 999\n{NOISE}", "first", 10),
        (f"{NOISE}rate 999\n{NOISE}rate 10\n", "first", LOST),
        (f"{NOISE}rate 999\n{NOISE}rate 10\n", "last", 10),
        (f"rate 1\n{NOISE}rate 999\nrate 999\nrate 999\n{NOISE}rate 1\n", "median", LOST),
        ("x" * 3064 + f"\nrate 12345\n{NOISE}", "first", LOST),
        (f"{NOISE}error rate 5\n" + "x" * 1016 + "\n", "last", LOST),
    ],
    ids=range(7),
)
def test_capped_log_gives_only_what_the_lost_text_cannot_change(echo, text, pick, expected):
    found = read(echo, capped(echo, text), r"^rate (\d+)", pick=pick)
    assert expected in found if expected == LOST else found == expected


def test_hosts_note_of_the_gap_is_not_output(echo):
    assert LOST in read(echo, capped(echo, NOISE), r"(\d+) bytes")


def test_load_does_not_stand_in_for_a_capped_workload(echo):
    echo.plan["load"] = {"argv": ["wrk"]}
    echo.plan["workload"]["ready"] = {"marker": "x"}
    echo.files["load.log"] = "rate 2\n"
    log = capped(echo, f"{NOISE}rate 999\n{NOISE}")
    assert 'source = "load"' in read(echo, log, r"rate (\d+)")
    assert read(echo, log, r"rate (\d+)", source="load") == 2


@pytest.mark.parametrize(
    ("text", "pattern", "passes"),
    [
        (f"ok\n{NOISE}", "^ok$", True),
        (f"{NOISE}ok\n", r"^ok\n\Z", True),
        (f"{NOISE}ok\n{NOISE}", "^ok$", False),
        (f"{NOISE}not ok\n" + "x" * 1020 + "\n", "^ok$", False),
        ("x" * 3062 + f"\nerrors: 07\n{NOISE}", "^errors: 0$", False),
        (f"{NOISE}FAIL\n{NOISE}", r"(?s)\A(?!.*FAIL)", False),
    ],
    ids=range(6),
)
def test_validation_in_a_capped_log(echo, text, pattern, passes):
    capped(echo, text)
    echo.plan["analysis"]["validation"] = pattern
    verdict = echo.verdict()
    assert verdict.good if passes else LOST in verdict.reason


def test_stream_in_a_capped_log_is_not_vouched_for(echo):
    table = "Function Best Rate MB/s Avg time Min time Max time\nCopy: 1.0 2 3 4\n"
    echo.plan["analysis"]["output"] = "stream"
    capped(echo, f"{table}Solution Validates\n{NOISE}{table}Failed Validation\n{NOISE}")
    verdict = echo.verdict()
    assert (LOST in verdict.reason, list(verdict.metrics)) == (True, ["wall_time"])


PARTS = ["1", "0", "234", "59", *".,-: ekmsM/'\n\b\r", "ms", "MiB", "\x1b[", "\x1b", "K", "A", "J"]


@given(
    st.lists(st.sampled_from(PARTS), max_size=14).map("".join),
    st.sampled_from([N, ANY, r"(\d)", r"(\S*)", r"(?s)(.+)", r"(?=(\d+))"]),
    st.sampled_from(["", "ms", "MiB/s", "kIOPS", "points"]),
)
def test_any_text_gives_a_number_or_a_message(text, pattern, unit):
    def search(regex):
        return matches(regex, shown([text]))

    reader = MatchReader(MetricSpec(pattern=pattern, unit=unit), search)
    for match in search(pattern):
        with suppress(InputError):
            assert math.isfinite(reader.value(match))
