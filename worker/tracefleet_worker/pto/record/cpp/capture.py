"""Records a C++ kernel: every entry, on each core of its launch."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import Core
from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.cpp.build import Builder
from tracefleet_worker.pto.record.cpp.entries import Entry
from tracefleet_worker.pto.record.cpp.log import Setting
from tracefleet_worker.pto.record.cpp.outline import Outline
from tracefleet_worker.pto.record.cpp.program import Program
from tracefleet_worker.pto.record.cpp.sources import Sources
from tracefleet_worker.pto.record.launches import IDLE, SIDES, Launcher, Runs, Seat, does_work
from tracefleet_worker.pto.record.recorder import Recorded, Recorder
from tracefleet_worker.pto.record.short_loops import has_short_loop
from tracefleet_worker.pto.request import Request
from tracefleet_worker.pto.trace import Line, Trace

_ONE_TO_ONE = re.compile(
    r"MIX_AIC_KERNEL_META\(\s*\w+\s*,\s*1\s*,\s*1\s*\)|MIX_AIC_1_1|AIV_RATIO__[ =]+1\b"
)
_RATIO = "declares one vector core for each cube core, for which the signals are not documented"


def record_cpp(request: Request) -> Trace:
    recorder = Recorder(request.kernel.name, request.arch)
    with TemporaryDirectory(prefix="pto-sync-") as name:
        scratch = Path(name).resolve()
        sources = Sources(request, scratch)
        builder, outline = Builder(request, sources, scratch), Outline(sources)
        found = {core: entries for core in builder.cores() if (entries := builder.entries(core))}
        if not found:
            # A syntax error may be what hides the entry.
            builder.compile(builder.cores()[-1], [])
            wanted = f" {request.call.strip()}".rstrip()
            raise InputError(
                f"{request.kernel.name}: no entry{wanted} to run for {request.arch}; "
                "name one, with any template arguments, as in --call 'kernel<float>(PTR, PTR)'"
            )
        programs = {core: builder.build(core, entries) for core, entries in found.items()}
        deadline = Deadline(request.time_limit)
        runners = {
            core: Program(path, core, request, sources, recorder, deadline)
            for core, path in programs.items()
        }
        every = dict.fromkeys(entry for entries in found.values() for entry in entries)
        for entry in every:
            own = {
                core: (runners[core], each.index(entry))
                for core, each in found.items()
                if entry in each
            }
            gaps, ran = len(recorder.tables.gaps.rows), _record_entry(entry, own, request, recorder)
            sites = [site for each in ran for site in each.sites]
            explained = len(recorder.tables.gaps.rows) > gaps or any(each.unsure for each in ran)
            # Beside other entries, one that has flags and no way to reach an op tests those flags.
            only_flags = len(every) > 1 and any(site.peer for site in sites)
            places, lines = recorder.tables.places.rows, recorder.tables.lines.rows
            frames = {lines[number] for site in sites for number in places[site.place]}
            if not (does_work(sites) or explained or (only_flags and outline.has_one_path(frames))):
                _note_idle(entry, len(every) == 1, sources, recorder)
        if _is_one_to_one(sources, request):
            line = Line(request.kernel.name, 0, 0, "")
            recorder.tables.gap("cross_core", "the kernel", recorder.tables.place([line]), _RATIO)
    recorded = recorder.trace()
    recorded.manifest.partial = outline.has_unreached_op(recorded.manifest) or has_short_loop(
        recorded, outline.loops
    )
    return recorded


def _record_entry(
    entry: Entry, programs: dict[Core, tuple[Program, int]], request: Request, recorder: Recorder
) -> list[Recorded]:
    """Record each launch that an entry makes."""
    one_to_one = _is_one_to_one(next(iter(programs.values()))[0].sources, request)
    guarded, asked = "any" not in programs, set[str]()
    sides = [side for side in SIDES if side in programs or not guarded]

    def run(seat: Seat) -> tuple[list[tuple[int, Recorded]], frozenset[str]]:
        program, number = programs[seat.core if guarded else "any"]
        logged = program.run(Setting(number, seat))
        asked.update(logged.asked)
        fields = {"subblock" if name == "pair_index" else name for name in logged.asked}
        fields |= {"core"} if guarded else set()
        # A launch in the source sets the number of blocks by itself.
        fields -= {"blocks"} if logged.launches else set()
        ran = []
        for part, _ in enumerate(program.replay(logged, seat)):
            blocks = logged.launches[part] if part < len(logged.launches) else 0
            shown = seat._replace(blocks=blocks or seat.blocks).inputs(frozenset(fields))
            recorder.unsure |= logged.diverges or one_to_one
            ran.append((blocks, recorder.finish(entry.name, program.core, request.args | shown)))
        return ran, frozenset(fields)

    runs, recorded = Runs(run), list[Recorded]()
    first = runs(Seat(sides[0], blocks=request.blocks or 1))
    for part, (blocks, _) in enumerate(first):

        def of_part(seat: Seat, part: int = part) -> Recorded:
            ran = runs(seat)
            return ran[part][1] if part < len(ran) else ran[-1][1]._replace(unsure=True)

        launcher = Launcher(
            recorder,
            entry.name,
            request.args,
            sides,
            guarded,
            entry.whole,
            request.launch,
            of_part,
            asked.__contains__,
        )
        recorded += launcher.record(blocks or request.blocks)
    return recorded


def _is_one_to_one(sources: Sources, request: Request) -> bool:
    return bool(_ONE_TO_ONE.search(" ".join([sources.code, *request.defines])))


def _note_idle(entry: Entry, alone: bool, sources: Sources, recorder: Recorder) -> None:
    named = {word for word in sources.words if word.isupper() and ops.key_of(word) in ops.OPS}
    # In a file of one entry, the ops that it did not reach say more than its name.
    words = named if named and alone else sources.words & set(re.findall(r"\w+", entry.name)[:1])
    line = sources.first_use(words) if words else Line(recorder.kernel, 0, 0, "")
    recorder.tables.gap("not_reached", entry.name, recorder.tables.place([line]), IDLE)
