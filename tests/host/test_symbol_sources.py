"""Each source of names by itself: ELF files, kallsyms, perf maps and the cache."""

import io
import os
import struct
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.machine import need, need_root
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.symbol_file import Gap
from tracefleet_shared.evidence.symbols import SealedSymbols
from tracefleet_worker.host.symbols import jit, naming, request
from tracefleet_worker.host.symbols.access import NoNamesError
from tracefleet_worker.host.symbols.binaries import Binaries
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.elf import SYMTAB, Elf
from tracefleet_worker.host.symbols.kernel import name_kernel
from tracefleet_worker.host.symbols.request import Before, Request, Rights, Trace
from tracefleet_worker.host.symbols.table import Table
from tracefleet_worker.perf_file.mappings import KERNEL, Module

SOURCE = """
#include <stdio.h>
static void hidden(void) { puts("a"); }
int main(void) { hidden(); }
"""
LATER = time.time_ns() + 10**15
NOTHING = Before(0, {}, [])


def shell(folder, script):
    need("gcc")
    (folder / "a.c").write_text(SOURCE)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    return folder / "a"


def request_in(folder):
    return Request([], NOTHING, None, [folder / "debug"], folder / "cache", 1 << 20, 60)


def names_in(program, cache_bytes=1 << 20):
    """The names of all of a file's offsets."""
    binaries = Binaries(request_in(program.parent), Cache(program.parent / "cache", cache_bytes))
    offsets = list(range(min(program.stat().st_size, 0x3000)))
    names, gap = binaries.name_file(Module("file", str(program)), offsets, LATER)
    return set(names.values()), gap


SPLIT = "objcopy --only-keep-debug a a.dbg; strip a; objcopy --add-gnu-debuglink=a.dbg a"


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("place", [".", ".debug", "debug/$PWD"])
def test_a_debug_link_is_followed_but_not_to_another_build(tmp_path, place, build_id):
    gcc = f"gcc -Wl,--build-id={build_id} a.c"
    move = f"mv a.dbg x; mkdir -p {place}; mv x {place}/a.dbg"
    program = shell(tmp_path, f"{gcc} -o a; {SPLIT}; {move}")
    assert b"hidden" in names_in(program)[0]
    shell(tmp_path, f"{gcc} -g -Dhidden=forged -o b; objcopy --only-keep-debug b {place}/a.dbg")
    names, gap = names_in(program)
    assert not names & {b"hidden", b"forged"}
    assert gap == Gap.STRIPPED


def test_symbols_embedded_in_a_stripped_file_are_read(tmp_path):
    need("xz")
    embed = "xz a.dbg; objcopy --add-section .gnu_debugdata=a.dbg.xz a"
    program = shell(tmp_path, f"gcc a.c -o a; objcopy --only-keep-debug a a.dbg; strip a; {embed}")
    assert b"hidden" in names_in(program)[0]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="stubs are named on x86-64 only")
@pytest.mark.parametrize("flags", ["", "-fcf-protection -Wl,-z,ibtplt,-z,now"])
def test_stubs_are_named(tmp_path, flags):
    assert b"puts@plt" in names_in(shell(tmp_path, f"gcc {flags} a.c -s -o a"))[0]


@pytest.mark.parametrize("order", "<>")
def test_a_32_bit_file_in_either_byte_order(order):
    head = b"\x7fELF\x01" + (b"\x01" if order == "<" else b"\x02") + bytes(10)
    head += struct.pack(order + "HHIIIIIHHHHHH", 2, 8, 1, 0, 52, 84, 0, 52, 32, 1, 40, 2, 1)
    load = struct.pack(order + "8I", 1, 100, 0x8000, 0, 50, 50, 5, 4)
    sections = struct.pack(order + "10I", 0, 2, 0, 0, 164, 16, 1, 0, 0, 16)
    sections += struct.pack(order + "10I", 0, 3, 0, 0, 180, 5, 0, 0, 0, 0)
    symbol = struct.pack(order + "IIIBBH", 1, 0x8004, 8, 0x12, 0, 1)
    elf = Elf(io.BytesIO(head + load + sections + symbol + b"\0foo\0"))
    addresses = list(elf.addresses([99, 103, 104, 111, 112]).values())
    assert list(elf.symbols(SYMTAB).look_up(addresses)) == [None, b"foo", b"foo", None]


def test_the_innermost_symbol_names_an_address_and_a_gap_has_none():
    table = Table.of([(10, 50, b"outer"), (20, 30, b"inner"), (60, 70, b"next")])
    found = table.look_up([9, 10, 20, 30, 50, 59, 69, 70])
    assert list(found) == [None, b"outer", b"inner", b"outer", None, None, b"next", None]


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    program = shell(tmp_path_factory.mktemp("elf"), "gcc a.c -o a")
    return program, program.read_bytes()


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(st.integers(-4000, 1800), st.sampled_from([0, 2, 11, 127, 255]))))
def test_a_damaged_program_is_read_or_refused(intact, changes):
    program, data = intact[0], bytearray(intact[1])
    for at, byte in changes:
        data[at : at + 1 + at % 8 or None] = bytes([byte]) * len(data[at : at + 1 + at % 8 or None])
    program.write_bytes(data)
    with suppress(NoNamesError):
        assert all(name is None or b"\0" not in name for name in names_in(program, 0)[0])


def test_a_huge_symbol_table_is_refused_unread(tmp_path):
    program = shell(tmp_path, "gcc a.c -o a")
    with program.open("r+b") as file:
        table = Elf(file).of_kind(SYMTAB)
        data = program.read_bytes()
        file.seek(data.rindex(struct.pack("=QQ", table.offset, table.size)) + 8)
        file.write(struct.pack("=Q", 1 << 35))
        file.truncate(1 << 36)
    with pytest.raises(NoNamesError) as refusal:
        names_in(program)
    program.unlink()
    assert refusal.value.gap == Gap.LIMIT


def test_the_cache_reads_once_keeps_its_limit_and_survives_damage(tmp_path):
    cache, reads = Cache(tmp_path / "cache", 25_000), []

    def name(source):
        table = Table.of([(0, 1, b"%d" % source), (1, 2, bytes(10_000))])
        return next(cache.table("ab", source, lambda: reads.append(source) or table).look_up([0]))

    assert [name(source) for source in (1, 1, 2, 1)] == [b"1", b"1", b"2", b"1"]
    assert reads == [1, 2]
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert [name(source) for source in range(1, 6)] == [b"1", b"2", b"3", b"4", b"5"]
    assert reads == [1, 2, 1, 2, 3, 4, 5]
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_cache_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    Cache(tmp_path, 1 << 20).table("ab", 1, lambda: Table.of([]))
    assert not list(tmp_path.iterdir())


def test_a_library_with_a_forged_id_changes_no_other_librarys_names(tmp_path):
    gcc = "gcc -Wl,--build-id=0xabcd a.c"
    shell(tmp_path, f"{gcc} -o a; {gcc} -Dhidden=forged -o b; touch -r a b")
    assert b"forged" in names_in(tmp_path / "b")[0]
    assert b"hidden" in names_in(tmp_path / "a")[0]
    assert len(list((tmp_path / "cache").glob("abcd-*"))) == 2


KALLSYMS = """\
1000 T _stext
1000 T first
1100 t second
1200 T _etext
2000 D data
9000 t in_module\t[disk]
5000 t bpf_prog_1\t[bpf]
9100 t last_in_module\t[disk]
"""


def kernel_names(root, addresses, kallsyms=KALLSYMS, before=NOTHING, boot="a"):
    files = {"kallsyms": kallsyms, "sys/kernel/random/boot_id": boot}
    for name, text in (files | {"modules": "disk 8192 0 - Live 0x9000\n"}).items():
        (root / "proc" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "proc" / name).write_text(text)
    names, _ = name_kernel(KERNEL, addresses, before, Cache(root / "cache", 1 << 20), root)
    return [names.get(address) for address in addresses]


def test_kernel_symbols_end_at_the_next_and_only_code_is_named(tmp_path):
    expected = {0xFFF: None, 0x1000: b"first", 0x11FF: b"second", 0x1200: None, 0x2000: None}
    expected |= {0x5000: None, 0x90FF: b"in_module", 0x9100: b"last_in_module", 0xA000: None}
    assert kernel_names(tmp_path, list(expected)) == list(expected.values())
    assert kernel_names(tmp_path, [0x1000], "1000 T moved\n", boot="b") == [b"moved"]


def test_the_place_of_an_unloaded_kernel_module_has_no_names(tmp_path):
    before = Before(0, {}, [("net", 0x9000, 0x100)])
    assert kernel_names(tmp_path, [0x1000, 0x9000], before=before) == [b"first", None]


def test_hidden_kernel_addresses_are_reported(tmp_path):
    with pytest.raises(NoNamesError) as refusal:
        kernel_names(tmp_path, [0x1000], "0000 T first\n0000 T second\n")
    assert refusal.value.gap == Gap.HIDDEN


# Above any pid that Linux gives.
PID = 1 << 23


@pytest.fixture
def perf_map(tmp_path, monkeypatch):
    for module in (request, jit):
        monkeypatch.setattr(module, "PERF_MAPS", tmp_path)
    return tmp_path / f"perf-{PID}.map"


def jit_names(before, pid=PID, rights=None):
    try:
        names, _ = jit.name_jit(pid, [0x10, 0x20], before, rights)
    except NoNamesError as error:
        return error.gap
    return [names.get(0x10), names.get(0x20)]


def test_lines_of_an_earlier_process_with_the_pid_are_not_used(perf_map):
    perf_map.write_text("10 8 old\n")
    before = Before.note()
    assert jit_names(before) == Gap.STALE
    perf_map.write_text("10 8 old\n20 8 appended\n")
    assert jit_names(before) == [None, b"appended"]
    perf_map.write_text("10 8 written anew\n0x20 0x8 with a prefix\r\n")
    assert jit_names(before) == [b"written anew", b"with a prefix"]


def test_a_process_that_outlasts_the_run_keeps_its_older_map(perf_map):
    perf_map.with_name(f"perf-{os.getppid()}.map").write_text("10 8 daemon\n")
    assert jit_names(Before.note(), os.getppid()) == [b"daemon", None]


def test_memory_that_held_two_functions_has_no_name(perf_map):
    perf_map.write_text("10 8 JS:~f\n10 4 JS:*f\n20 8 one\n1f 8 two\n20 8 one\n10 8 cut sho")
    assert jit_names(NOTHING) == [b"JS:*f", None]


def test_a_map_that_is_a_link_or_another_users_is_refused(perf_map):
    need_root()
    (secret := perf_map.with_name("secret")).write_text("10 8 secret\n")
    perf_map.symlink_to(secret)
    assert jit_names(NOTHING) == Gap.FORBIDDEN
    secret.replace(perf_map)
    perf_map.chmod(0o600)
    assert jit_names(NOTHING, rights=Rights(65534, 65534, [])) == Gap.FORBIDDEN
    assert jit_names(NOTHING) == [b"secret", None]
    os.chown(perf_map, 12345, 0)
    assert jit_names(NOTHING) == Gap.FORBIDDEN


def test_what_is_past_a_limit_is_left_out_and_the_rest_can_be_read(perf_map, monkeypatch):
    perf_map.write_text("".join(f"{at:x} 1 {at}{'x' * 4000}\n" for at in range(5000)))
    perf_map.with_name(f"perf-{PID + 1}.map").write_text("0 1 small\n")
    wanted = {
        Module("jit", "", pid=PID): set(range(5000)),
        Module("jit", "\udcff", pid=PID + 1): {0},
    }
    monkeypatch.setattr(naming, "hits", lambda _: wanted)
    folder = perf_map.parent
    orders = replace(request_in(folder), cache_bytes=0), Trace([perf_map], 0, folder)

    def sealed(seconds):
        made = naming.name_trace(*orders, Cache(orders[0].cache, 0), Deadline(seconds))
        return [(each.gap, each.spans) for each in SealedSymbols.unpack(made, "").modules]

    assert sealed(600) == [(Gap.LIMIT, []), (None, [(0, 0, "small")])]
    assert sealed(0) == [(Gap.LIMIT, []), (Gap.LIMIT, [])]
