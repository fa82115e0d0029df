"""The reader of a run's sealed symbols, and demangling."""

import json
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.symbol_file import SIZE_LIMIT, VALUE_LIMIT, Gap
from tracefleet_shared.evidence.symbols import symbols_path
from tracefleet_worker.parser.profile.demangle import demangle
from tracefleet_worker.parser.profile.symbols import read_symbols
from tracefleet_worker.perf_file.mappings import Module

LIBC = Module("file", "/usr/lib/libc.so.6", "ab")


def document(spans=((10, 19, "first"), (30, 30, "second")), module=LIBC, **keys):
    return json.dumps({"modules": [{"module": module, "spans": spans} | keys]}).encode()


def read(run, data, pack=zstandard.compress):
    (path := symbols_path(run, "trace")).parent.mkdir(exist_ok=True)
    path.write_bytes(pack(data))
    return read_symbols(run, "trace")


def test_an_offset_outside_every_span_has_no_name(tmp_path):
    symbols = read(tmp_path, document([(10, 19, "first"), (30, 30, "_Z1fi")]))
    names = [symbols.name(LIBC, at) for at in (9, 10, 19, 20, 30, 31)]
    assert names == [None, "first", "first", None, "f(int)", None]
    assert symbols.name(LIBC._replace(build_id="cd"), 10) is None


def test_a_run_from_before_symbols_has_none(tmp_path):
    assert read_symbols(tmp_path, "trace") is None


@pytest.mark.parametrize(
    ("module", "gap", "advice"),
    [
        (LIBC, Gap.STRIPPED, "libc6-dbg"),
        (Module("file", "/usr/bin/gzip"), Gap.STRIPPED, "-dbgsym"),
        (Module("file", "/srv/prog"), Gap.STRIPPED, "without -s"),
        (Module("vdso", "[vdso]"), Gap.STRIPPED, "kernel-debuginfo"),
        (Module("jit", "[jit]", pid=7), Gap.MISSING, "--perf-basic-prof"),
        (Module("kernel", "[kernel.kallsyms]"), Gap.HIDDEN, "kptr_restrict"),
        (Module("jit", "[jit]"), Gap.STRIPPED, "perf map"),
        (LIBC, "of a later release\n", "of a later release\\n"),
    ],
)
def test_the_reason_says_what_would_help(tmp_path, module, gap, advice):
    assert advice in read(tmp_path, document(module=module, gap=gap)).why_unnamed(module)


def test_the_hosts_own_failure_is_the_reason(tmp_path):
    assert "it died" in read(tmp_path, b'{"problem": "it died"}').why_unnamed(LIBC)


def unsized(data):
    return zstandard.ZstdCompressor(write_content_size=False).compress(data)


REFUSED = {
    "overlap": (lambda: document([(0, 5, "a"), (5, 6, "b")]), zstandard.compress),
    "at most 4096": (lambda: document([(0, 5, "a" * 5000)]), zstandard.compress),
    "upgrade": (lambda: b'{"schema_version": 2}', zstandard.compress),
    "values": (lambda: b'{"modules": [' + b"0," * VALUE_LIMIT + b"0]}", zstandard.compress),
    "unpacks to more": (lambda: b" " * (SIZE_LIMIT + 1), zstandard.compress),
    "is damaged": (lambda: b"{}" + b" " * 2 * SIZE_LIMIT, unsized),
    "larger than": (lambda: bytes(SIZE_LIMIT + 1), bytes),
    "damaged": (document, lambda data: zstandard.compress(data)[:-5]),
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_symbols_are_refused_with_the_cause(tmp_path, words):
    data, pack = REFUSED[words]
    with pytest.raises(InputError, match=words):
        read(tmp_path, data(), pack)


PIECES = st.sampled_from([b"", b"-1", b"1e99", b"9" * 30, b"null", b"[]", b'"\\ud800"', b"\xff"])


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(0, 150), st.integers(0, 8), PIECES | st.binary(max_size=4), st.booleans())
def test_changed_symbols_are_read_or_refused(tmp_path_factory, at, length, piece, packed):
    data = document(gap="stripped")
    data = zstandard.compress(data) if packed else data
    data = data[:at] + piece + data[at + length :]
    with suppress(InputError):
        symbols = read(tmp_path_factory.getbasetemp(), data, bytes if packed else unsized)
        assert all(symbols.name(LIBC, offset) != "" for offset in range(40))
        assert symbols.why_unnamed(LIBC).isprintable()


READABLE = {
    "_ZN2ns5Thing4workEi": "ns::Thing::work(int)",
    "_Z4workv.cold": "work() (.cold)",
    "_Znwm@plt": "operator new(unsigned long)@plt",
    "_Znwm@@GLIBCXX_3.4": "operator new(unsigned long)@@GLIBCXX_3.4",
    "_ZN4core3fmt5write17h0123456789abcdefE.llvm.123": "core::fmt::write",
    "_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE": (
        "<&T as core::fmt::Debug>::fmt"
    ),
    "_ZN1a4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE": "a::main::{{closure}}",
    "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar",
}


def test_only_cpp_and_rust_names_are_demangled():
    assert demangle(["i", "main", "_Zinvalid", "_Rb_tree", "_Z1f\nv", *READABLE]) == READABLE


def test_names_that_would_explode_are_left_and_the_rest_are_demangled():
    doubling = "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    hostile = [f"_Z1f1AIiE{doubling}", "_Z1f" + "PK" * 2040 + "i"]
    assert demangle(["_Z1av", *hostile, "_Z1bv"]) == {"_Z1av": "a()", "_Z1bv": "b()"}
