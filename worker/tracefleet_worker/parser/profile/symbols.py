"""Reads the symbols that a host sealed with a trace. They are untrusted."""

from bisect import bisect_right
from operator import itemgetter
from pathlib import Path, PurePosixPath

from tracefleet_shared.evidence.symbol_file import SIZE_LIMIT, Gap, ModuleKey, module_key
from tracefleet_shared.evidence.symbols import SealedSymbols, symbols_path
from tracefleet_shared.stored import DamagedError
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.files import is_regular
from tracefleet_worker.parser.profile.demangle import demangle

_GLIBC = ("libc.so", "libc-2.", "libm.so", "libm-2.", "libmvec", "libpthread", "ld-linux", "ld-2.")
_SYSTEM_FOLDERS = ("/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/")
_PERF_MAP = (
    "have the runtime write a perf map: node --perf-basic-prof, python -X perf, "
    "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, or DOTNET_PerfMapEnabled=1"
)
# By kind and gap; then by kind alone, or by gap alone for a file.
_REASONS: dict[tuple[str, str | None], str] = {
    ("file", None): "the addresses lie in no symbol; give functions in assembly a .size",
    ("file", Gap.MISSING): "the file was gone when the run ended; leave it in place",
    ("file", Gap.FORBIDDEN): "the job's user may not read the file; make it readable",
    ("file", Gap.CHANGED): "the file was rebuilt or replaced during the run; give each build "
    "a path of its own",
    ("file", Gap.UNVERIFIED): "the file was written during the run and the trace has no build id "
    "for it; build it in a prepare step, or link with -Wl,--build-id (perf and Linux 5.12+)",
    ("file", Gap.UNREADABLE): "the file is not ELF, or is damaged",
    ("kernel", None): "the addresses lie in no symbol of the kernel or of a module that stayed "
    "loaded; BPF programs are not named",
    ("kernel", Gap.HIDDEN): "/proc/kallsyms hides its addresses from the worker; run it as root, "
    "with kernel.kptr_restrict below 2",
    ("kernel", Gap.CHANGED): "the trace is of another kernel than the host's",
    ("vdso", None): "the vdso names only its entry points; install the kernel's debug package "
    "(linux-image-*-dbg, or kernel-debuginfo)",
    ("vdso", Gap.CHANGED): "the trace is of another kernel than the host's",
    ("jit", None): "the process's perf map does not list the addresses; for node, add "
    "--interpreted-frames-native-stack",
    ("jit", Gap.MISSING): f"the code was made at run time; {_PERF_MAP}",
    ("jit", Gap.STALE): f"the perf map was left by an earlier process with this pid; {_PERF_MAP}",
    ("jit", Gap.FORBIDDEN): "the process's perf map is not a plain file of the job's user or root",
}


class Symbols:
    """The names of one stage's addresses."""

    def __init__(self, sealed: SealedSymbols) -> None:
        self._problem = sealed.problem
        self._modules = {entry.module: entry for entry in sealed.modules}
        self._readable = demangle(span[2] for entry in sealed.modules for span in entry.spans)
        self._keys: dict[ModuleKey, ModuleKey] = {}

    def name(self, module: ModuleKey, offset: int) -> str | None:
        """The demangled name of the symbol that holds a sampled offset, if one does."""
        if module not in self._keys:
            self._keys[module] = module_key(module)
        if not (entry := self._modules.get(self._keys[module])):
            return None
        if not (place := bisect_right(entry.spans, offset, key=itemgetter(0))):
            return None
        _, last, name = entry.spans[place - 1]
        return self._readable.get(name, name) if offset <= last else None

    def why_unnamed(self, module: ModuleKey) -> str:
        """Why addresses of `module` have no name, and what would help, as a clause."""
        kind, path = module[:2]
        if kind not in ("file", "kernel", "vdso", "jit"):
            return "the addresses lie in no known mapping, or in a 32-bit program's vdso"
        if not (entry := self._modules.get(module_key(module))):
            problem = one_line(self._problem or "it found no sample there")[:300]
            return f"the host sealed no symbols for it: {problem}"
        if entry.gap == Gap.LIMIT:
            return "its symbols are past the host's limits on size or time"
        if entry.gap == Gap.STRIPPED:
            return _unstripping(path) if kind == "file" else _REASONS[kind, None]
        unusual = f"the host could not read its symbols ({one_line(entry.gap or '')[:40]})"
        return _REASONS.get((kind, entry.gap), unusual)


def _unstripping(path: str) -> str:
    if PurePosixPath(path).name.startswith(_GLIBC):
        return "it is stripped; install libc6-dbg (Debian, Ubuntu) or glibc-debuginfo on the host"
    if path.startswith(_SYSTEM_FOLDERS):
        return "it is stripped; install its package's -dbgsym or -debuginfo package on the host"
    return (
        "it is stripped; build it without -s or strip (Cargo: strip = false; Go: no -ldflags=-s), "
        "or keep its debug file beside it with objcopy --add-gnu-debuglink"
    )


def read_symbols(run: Path, stage: str) -> Symbols | None:
    """A stage's symbols, or None if none were sealed. An InputError means they cannot be read."""
    if not is_regular(path := symbols_path(run, stage)):
        return None
    what = one_line(str(path.relative_to(run)))
    if path.stat().st_size > SIZE_LIMIT:
        raise DamagedError(f"{what} is larger than the limit of {SIZE_LIMIT >> 20} MiB")
    return Symbols(SealedSymbols.unpack(path.read_bytes(), what))
