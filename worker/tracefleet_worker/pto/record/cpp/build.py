"""Compiles a kernel for one kind of core, and turns g++'s complaints into the kernel's lines."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_worker.commands import run_command
from tracefleet_worker.pto.machine import Core
from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.cpp import entries, supplied
from tracefleet_worker.pto.record.cpp.entries import Entry
from tracefleet_worker.pto.record.cpp.sources import HEADERS, Sources
from tracefleet_worker.pto.request import Request

COMPILE_SECONDS = 300

_LANGUAGE = ("-std=gnu++20", "-w", "-fpermissive", "-fno-diagnostics-show-caret", "-fmax-errors=40")
_CODE = ("-O0", "-fno-omit-frame-pointer", "-fno-pie", "-fno-stack-protector", "-pipe")
# No sanitizer library is linked: runtime.cpp supplies the hooks.
_HOOKS = (
    "-g1",
    "-ffunction-sections",
    "-fdata-sections",
    "-fsanitize=kernel-address",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
    "-fsanitize-coverage=trace-cmp",
)
# Slow to parse, so each is included only for a kernel that has one of its words.
_STANDARD = {
    "algorithm": "min max clamp fill copy sort min_element max_element",
    "cmath": "sqrt sqrtf exp expf log logf ceil floor pow abs fabs isnan INFINITY NAN",
    "cfloat": "FLT_MAX FLT_MIN FLT_EPSILON",
    "cstdlib": "abort exit malloc",
    "array": "array",
    "tuple": "tuple tie",
}
_UNDECLARED = re.compile(r"error: '(\w+)' (?:was not declared|is not a member of 'pto')")
# Names that look like tile ops or like the compiler's intrinsics. Any other is a mistake.
_OP_LIKE = re.compile(
    r"[TM][A-Z][A-Z0-9_]+|(copy|load|create|set|img2col|pto_copy)_\w+|mad(_\w+)?"
    r"|vector_dup|v(add|sub|mul|div|max|min|abs|exp|ln|rec|relu|r?sqrt|conv|c[a-z]+|sel|brcb"
    r"|gather|transpose|reduce|and|or|not|sh[lr]|axpy|bitsort|mrgsort)\w*"
)
_REGISTER_WORDS = {"__VEC_SCOPE__", "__simd_vf__", "RegTensor", "MaskReg", "vlds", "vsts"}
# A5's intrinsics on registers, apart from those that registers.hpp defines.
_REGISTER_OP = re.compile(
    r"v(abs|add|and|axpy|br|cadd|cg|ci|cm|cpadd|cvt|dintlv|div|dup|exp|gather|intlv|ln|lrelu|madd"
    r"|max|min|mod|mov|mul|neg|not|or|pack|prelu|relu|scatter|sel|sh[lr]|sldb|sqrt|sqz|sstb|star"
    r"|stur|sub|trc|[sz]?unpack|usqz|xor|bitsort|mrgsort|[cd]hist|rec|rsqrt)[a-z0-9]{0,4}"
    r"(_(eq|ne|[lg][te]|bc))?|v(ld|st)[aiu]?|vag_b\d+"
    r"|p(and|or|not|xor|sel|mov|lds|sts|pack|unpack|d?intlv_b\d+)"
)
_DIAGNOSTIC = re.compile(r"^(.+?):(\d+):(?:\d+:)? +(.*)$", re.MULTILINE)


def run_tool(
    argv: Sequence[str | Path], folder: Path, seconds: float, feed: str = ""
) -> tuple[int, str, str]:
    """Run a program to its end. At the time limit it is ended together with its children."""
    environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "TMPDIR": str(folder)}
    if not shutil.which(argv[0], path=environment["PATH"]):
        if Path(argv[0]).is_absolute():
            raise InputError(f"programs may not run from {folder.parent}; set TMPDIR elsewhere")
        raise InputError(
            f"{argv[0]} is not installed; C++ kernels need g++ with C++20, and binutils"
        )
    try:
        done = run_command(argv, seconds, feed=feed, cwd=folder, env=environment)
    except subprocess.TimeoutExpired:
        raise InputError(f"{argv[0]} met its time limit of {seconds:.0f} s") from None
    return done.returncode, done.stdout, done.stderr


class Builder:
    def __init__(self, request: Request, sources: Sources, scratch: Path) -> None:
        self.request, self.sources, self.scratch = request, sources, scratch
        for define in request.defines:
            if not re.fullmatch(r"[A-Za-z_]\w*(=.*)?", define):
                raise InputError(f"--define {define}: write it as NAME or NAME=VALUE")
        for name in request.args:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise InputError(f"--arg {name}: not a C++ name")
            if "(" in request.call and not re.search(rf"\b{name}\b", request.call):
                raise InputError(f"--arg {name}: --call does not use it")

        self._uses_registers = request.arch == "a5" and bool(sources.words & _REGISTER_WORDS)
        called = set(re.findall(r"\b(\w+)\s*[(<]", sources.code)) if self._uses_registers else set()
        self._register_ops = set(filter(_REGISTER_OP.fullmatch, called))

    def cores(self) -> list[Core]:
        """A kernel that never asks which core it is on is compiled once."""
        guarded = any(re.fullmatch(r"__DAV_\w*(VEC|CUBE)__", word) for word in self.sources.words)
        return ["cube", "vector"] if guarded else ["any"]

    def _flags(self, core: Core) -> list[str]:
        chip, arch = ("310", "A5") if self.request.arch == "a5" else ("220", "A2A3")
        names = [f"__CCE_AICORE__={chip}", f"PTO_NPU_ARCH_{arch}", f"__DAV_C{chip}__", "__CCE__"]
        names.append(f"__NPU_ARCH__={'3101' if chip == '310' else '2201'}")
        if self._uses_registers:
            names.append("PTOREC_REGISTERS")
        if core != "any":
            kind = "CUBE" if core == "cube" else "VEC"
            names += f"__DAV_{kind}__", f"__DAV_C{chip}_{kind}__"
        folders = [self.sources.stubs, *self.sources.folders]
        defines = (f"-D{name}" for name in (*names, *self.request.defines))
        return [*_LANGUAGE, *defines, *(f"-I{folder}" for folder in folders)]

    def _gxx(self, *arguments: str | Path) -> tuple[int, str, str]:
        return run_tool(["g++", *arguments], self.scratch, COMPILE_SECONDS)

    def entries(self, core: Core) -> list[Entry]:
        call = self.request.call.strip()
        status, text, errors = self._gxx(
            "-E", "-P", *self._flags(core), *entries.MARKS, "-xc++", self.sources.kernel
        )
        if status:
            raise self._failure(errors)
        if "(" not in call:
            return entries.discover(text, self.request.args, self.sources.words, call)
        entry = entries.from_call(call, text)
        # The other core's half of a file may be all that a guard lets through.
        callee = re.match(r"[\w:]*?(\w+)\s*[<(]", call)
        guarded = core != "any" and callee and callee[1] in self.sources.words
        absent = guarded and callee and not re.search(rf"\b{callee[1]}\b", text)
        return [] if absent else [entry]

    def build(self, core: Core, calls: Sequence[Entry]) -> Path:
        self.compile(core, calls)
        program = self.scratch / f"kernel-{core}"
        link = ("-no-pie", "-Wl,--gc-sections,--wrap=memcpy", "-o", program)
        if not (self.scratch / "runtime.o").exists():
            self._gxx("-c", *_LANGUAGE, *_CODE, HEADERS / "runtime.cpp")
        status, _, errors = self._gxx("runtime.o", "driver.o", *link)
        if status:
            raise self._failure(errors)
        return program

    def compile(self, core: Core, calls: Sequence[Entry]) -> None:
        (self.scratch / "driver.cpp").write_text(self._driver(calls), encoding="utf-8")
        lacking: set[str] = set()
        while True:
            (self.scratch / "op_table.hpp").write_text(self._op_table(lacking), encoding="utf-8")
            status, _, errors = self._gxx(
                "-c", *self._flags(core), *_CODE, *_HOOKS, "-iquote.", "driver.cpp"
            )
            more = set(filter(self._can_supply, _UNDECLARED.findall(errors))) - lacking
            if not status or not more:
                break
            lacking |= more
        if status and "--call:" in errors and calls:
            # A brace left open in the kernel shows only in the call that follows it.
            self.compile(core, [])
        if status:
            raise self._failure(errors)

    def _can_supply(self, name: str) -> bool:
        if supplied.declaration(name, self.request.arch) or ops.key_of(name) in ops.OPS:
            return True
        called = re.compile(rf"\b{name}\s*[(<]")
        lines = (line for _, lines in self.sources.files.values() for line in lines)
        return bool(_OP_LIKE.fullmatch(name)) and any(map(called.search, lines))

    def _op_table(self, lacking: set[str]) -> str:
        words = self.sources.words
        library = {name: supplied.declaration(name, self.request.arch) for name in sorted(lacking)}
        unknown = {name for name, text in library.items() if not text}
        known = ops.OPS | ops.SETTINGS
        # A macro may paste an op's name together; it then comes back as undeclared.
        used = {word for word in words if ops.key_of(word) in known and word.isupper()}
        used |= {name for name in unknown if name.isupper()}
        intrinsics = {name for name in unknown if not name.isupper()} - self._register_ops
        declared = [
            "namespace pto {",
            *(
                f"PTOREC_OP({name}, {int(ops.key_of(name) in ops.WINDOWED)})"
                for name in sorted(used)
            ),
            "}",
            *(f"PTOREC_OP({name}, 0)" for name in sorted(intrinsics)),
            *(f"PTOREC_REGISTER_OP({name})" for name in sorted(self._register_ops)),
            *filter(None, library.values()),
        ]
        pipes = ", ".join(f"PIPE_{pipe}" for pipe in ops.EVENT_PIPES.values())
        return (
            f"namespace pto {{ enum class Op {{ {', '.join(ops.EVENT_PIPES)}, OP_COUNT }}; }}\n"
            f"namespace ptorec {{ constexpr pipe_t PIPE_OF[] = {{ {pipes}, PIPE_ALL }}; }}\n"
            f"#define PTOREC_OPS {' '.join(declared)}\n"
        )

    def _driver(self, calls: Sequence[Entry]) -> str:
        words = self.sources.words
        standard = (name for name, used in _STANDARD.items() if words.intersection(used.split()))
        constants = self.request.args.items() if "(" in self.request.call else ()
        lines = [
            *(f"#include <{name}>" for name in standard),
            f"#include <{HEADERS / 'record.hpp'}>",
            "#define main kernel_main",
            f"#include <{self.sources.kernel}>",
        ]
        starter = [
            '#line 1 "--call"',
            "static void ptorec_entries(int ptorec_entry) { using namespace pto;",
            *(f"constexpr auto {name} = {value};" for name, value in constants),
            *(f"if (ptorec_entry == {n}) {{ {entry.call}; }}" for n, entry in enumerate(calls)),
            "}",
            "void ptorec::run_entry(int number) { ptorec_entries(number); }",
        ]
        return "\n".join(lines + starter * bool(calls)) + "\n"

    def _failure(self, errors: str) -> InputError:
        """The first error, at the nearest line that is the kernel's own."""
        found = _DIAGNOSTIC.findall(errors)
        for number, (path, _, message) in enumerate(found):
            if not re.match(r"(fatal )?error|Error|undefined reference", message):
                continue
            problem = self._shorten(re.sub(r"^(fatal )?error: ", "", message))
            if "No such file" in problem:
                problem += "; name the folder of the kernel's headers with --include"
            if path == "--call":
                call = self.request.call or "the entry"
                return InputError(f"{self.request.kernel.name}: cannot call {call}: {problem}")
            for file, line, _ in (found[number], *found[:number], *found[number:]):
                if shown := self.sources.line(file.rpartition("ld: ")[2], int(line)):
                    return InputError(f"{shown[0]}:{line}: {problem}\n    {shown[1].strip()[:160]}")
        return InputError(f"g++ cannot build {self.request.kernel.name}:\n{self._shorten(errors)}")

    def _shorten(self, text: str) -> str:
        for path, (name, _) in self.sources.files.items():
            text = text.replace(path, name)
        return text.replace(f"{HEADERS}/", "").replace(f"{self.scratch}/", "").strip()[:1500]
