"""From a trace's records to a profile's stacks."""

import random
from contextlib import suppress
from pathlib import Path

import pytest

from tests.parser.runs import Run, warnings
from tests.parser.stacks.recordings import IN_USER, Recording, add_trace, by_module
from tracefleet_shared.evidence.profile import UNKNOWN, Profile
from tracefleet_shared.evidence.symbols import symbols_path
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.profile.request import ProfileRequest
from tracefleet_worker.parser.qualify import qualify
from tracefleet_worker.parser.report.content import content
from tracefleet_worker.perf_file.stacks import hits

A, B, KERNEL = 0x10000, 0x20000, 0xFFFFFFFF81000000


def started(**keys):
    perf = Recording(**keys)
    perf.exec(20, 42)
    perf.map(21, 42, A, 0x3000, "/bin/a", offset=0x1000)
    perf.map(21, 42, B, 0x1000, "/lib/b.so")
    return perf


def busy(time=1300, samples=30, **keys):
    perf = started(**keys)
    for step in range(samples):
        perf.hit(time + step, 42, B, A + 1)
    return perf


@pytest.fixture
def stacks(echo):
    return lambda perf: by_module(add_trace(echo, perf, duration="workload").qualified().profile)


@pytest.mark.parametrize("order", "<>")
def test_stacks_are_counted_and_weighted_by_period(stacks, order):
    perf = started(order=order)
    perf.hit(30, 42, B + 5, A + 9, period=100)
    perf.hit(31, 42, B + 6, A + 9, period=7)
    perf.hit(32, 42, KERNEL, KERNEL + 9, IN_USER, B, A + 1, kernel=True, period=3)
    perf.hit(33, 42, 0x999)
    assert stacks(perf) == {
        "a;b.so": (2, 107),
        "a;b.so;[kernel];[kernel]": (1, 3),
        "[unknown]": (1, 1),
    }


def test_hits_are_file_offsets_with_return_addresses_lowered(tmp_path):
    perf = started()
    perf.map(22, 42, 0x50000, 0x1000, "//anon", offset=0x50000)
    perf.map(22, 42, 0x7F << 40, 0x1000, "[vdso]")
    perf.hit(30, 42, KERNEL, KERNEL + 9, IN_USER, (0x7F << 40) + 4, 0x50010, A + 9, 5, kernel=True)
    (path := tmp_path / "perf.data").write_bytes(perf.file())
    assert {(m.kind, m.inode, m.pid): offsets for m, offsets in hits(path).items()} == {
        ("kernel", 0, 0): {KERNEL, KERNEL + 8},
        ("vdso", 0, 0): {4},
        ("jit", 0, 42): {0x5000F},
        ("file", 77, 0): {0x1008},
    }


@pytest.mark.parametrize("held", [0, 1 << 20])
def test_forks_execs_and_remapping_in_any_order_of_buffers(stacks, monkeypatch, held):
    monkeypatch.setattr("tracefleet_worker.perf_file.chains._HELD_BYTES", held)
    perf = started()
    perf.fork(30, 42, 42)
    perf.fork(30, 42, 50)
    perf.map(40, 42, A + 0x1000, 0x1000, "/lib/middle.so")
    perf.map(50, 50, B, 0x1000, "/lib/childs.so")
    perf.exec(60, 50)
    perf.map(61, 50, A, 0x1000, "/bin/next")
    # The pid is used again.
    perf.fork(70, 42, 50)
    moments = [
        (35, 42, A + 0x1000, "a"),
        (45, 42, A + 0x1000, "middle.so"),
        (45, 42, A + 0xFFF, "a"),
        (45, 42, A + 0x2000, "a"),
        (45, 50, A + 0x1000, "a"),
        (55, 50, B, "childs.so"),
        (55, 42, B, "b.so"),
        (65, 50, B, "[unknown]"),
        (65, 50, A, "next"),
        (75, 50, A + 0x1000, "middle.so"),
        (75, 51, A, "[unknown]"),
    ]
    expected = {}
    for number, (time, pid, address, module) in enumerate(moments):
        perf.hit(time, pid, address, period=1 << number, cpu=number)
        samples, weight = expected.get(module, (0, 0))
        expected[module] = samples + 1, weight + (1 << number)
    # Enough to put the records in different batches.
    perf.records += [perf.record(68, bytes(60_000))] * 60
    random.Random(1).shuffle(perf.records)
    assert stacks(perf) == expected


@pytest.mark.parametrize(("form", "values"), [(1 | 4, [7, 7, 7]), (8 | 4 | 2, [2, *[7] * 5])])
def test_the_chain_is_found_behind_counter_values(stacks, form, values):
    perf = started(read_format=form)
    perf.hit(30, 42, B, A + 1, values=values)
    assert stacks(perf) == {"a;b.so": (1, 1)}


def test_the_launchers_samples_are_dropped(stacks):
    perf = started()
    perf.map(0, 42, A, 0x1000, "/bin/launcher")
    perf.map(0, 7, A, 0x1000, "/bin/bystander")
    perf.hit(18, 42, A), perf.hit(19, 7, A), perf.hit(30, 42, A)
    perf.exec(40, 42)
    assert stacks(perf) == {"bystander": (1, 1), "a": (1, 1)}


def test_a_run_without_symbols_is_profiled_by_module(echo):
    perf = busy()
    perf.map(22, 42, B, 0x1000, b"/lib/\xff.so (deleted)")
    done = add_trace(echo, perf, duration="workload").qualified()
    assert done.verdict.good
    profile = Profile.decode(done.profile.encode(), "it")
    assert set(profile.functions) == {(UNKNOWN, "a"), (UNKNOWN, "\\xff.so")}
    assert (profile.event, profile.unit, profile.whole_run) == ("cpu-clock", "ns", True)
    assert warnings(done.verdict) == {"profile_unknown": 100}
    assert "sealed without symbols" in done.verdict.warnings[0].message


def test_unlike_events_are_never_added_up(echo):
    perf = started(events=3)
    perf.hit(30, 42, A, event=2, period=5), perf.hit(31, 42, B, event=1, period=9)
    done = add_trace(echo, perf, duration="workload").qualified()
    assert (done.profile.event, by_module(done.profile)) == ("task-clock", {"b.so": (1, 9)})
    assert "leaves out page-faults" in done.verdict.warnings[-1].message
    other = qualify(echo.path, profile=ProfileRequest(event="page-faults")).profile
    assert (other.unit, by_module(other)) == ("events", {"a": (1, 5)})


@pytest.mark.parametrize(
    ("window", "keys", "samples"),
    [((2200, 3200), {}, 15), ((2200, 3200), {"scope": "system"}, 10), ((2000, 3000), {}, 10)],
)
def test_stages_are_added_up_if_alike_and_in_turn(echo, window, keys, samples):
    add_trace(echo, busy(samples=10))
    done = add_trace(echo, busy(2300, 5), "later", window, **keys).qualified()
    assert by_module(done.profile) == {"a;b.so": (samples, samples)}
    assert not done.profile.whole_run
    assert ("profile_partial" in warnings(done.verdict)) == (samples == 10)
    later = qualify(echo.path, profile=ProfileRequest(stage="later")).profile
    assert by_module(later) == {"a;b.so": (5, 5)}


def too_long_a_chain(perf, _):
    perf.hit(1400, 42, A, values=[1 << 63])


def too_long_a_period(perf, _):
    perf.hit(1400, 42, A, period=1 << 63)


def limit(name, value=1):
    return lambda _, monkeypatch: monkeypatch.setattr(f"tracefleet_worker.{name}", value)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (too_long_a_chain, "too short for its call chain"),
        (too_long_a_period, "impossible period"),
        (limit("perf_file.timeline.CHANGE_LIMIT"), "mappings, forks and execs"),
        (limit("perf_file.mappings.MAPPING_LIMIT"), "a process has over"),
        (limit("parser.profile.functions.FUNCTION_LIMIT"), "functions"),
        (limit("parser.profile.making.read_stacks", None), "the parser failed on it"),
    ],
)
def test_a_failure_is_a_warning_and_the_run_stays_good(tmp_path, monkeypatch, spoil, words):
    spoil(perf := busy(), monkeypatch)
    done = add_trace(Run(tmp_path), perf, duration="workload").qualified()
    assert (done.verdict.good, done.profile) == (True, None)
    assert list(warnings(done.verdict)) == ["profile_failed"]
    assert words in done.verdict.warnings[0].message


def test_a_profile_that_takes_too_long_is_given_up(echo, monkeypatch):
    monkeypatch.setattr(
        "tracefleet_worker.parser.profile.making.read_stacks",
        lambda *_, **__: any(False for _ in iter(int, 1)),
    )
    path = add_trace(echo, busy(), duration="workload").sealed()
    verdict = qualify(path, profile=ProfileRequest(cpu_seconds=0.05)).verdict
    assert verdict.good
    assert "more than 0.05 s" in verdict.warnings[0].message


def test_damage_anywhere_gives_stacks_or_a_clear_error(tmp_path):
    perf = busy(samples=3, events=2)
    perf.fork(30, 42, 50)
    whole, chance, path, read = perf.file(), random.Random(2), tmp_path / "perf.data", 0
    for _ in range(1000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 4)):
            at, size = chance.randrange(len(data)), chance.choice([1, 1, 8])
            data[at : at + size] = bytes([chance.choice([0, 255, chance.randrange(256)])]) * size
        path.write_bytes(data)
        with suppress(DamagedError):
            read += bool(hits(path))
    assert 100 < read < 1000


def test_a_profile_that_cannot_be_drawn_is_a_warning(echo, monkeypatch):
    def draw(verdict, evidence):
        assert not evidence.profile
        return content(verdict, evidence)

    monkeypatch.setattr("tracefleet_worker.parser.qualify.content", draw)
    verdict = add_trace(echo, busy(), duration="workload").verdict()
    assert verdict.good
    assert "cannot be drawn" in verdict.warnings[-1].message


def test_damaged_symbols_leave_a_profile_by_module(echo):
    echo.files[str(symbols_path(Path(), "trace"))] = b"damaged"
    done = add_trace(echo, busy(), duration="workload").qualified()
    assert (done.verdict.good, by_module(done.profile)) == (True, {"a;b.so": (30, 30)})
    assert list(warnings(done.verdict)) == ["symbols_unreadable"]
