"""Adds the names of a run's sampled addresses to the run, while its programs are still on disk.

Another process does the work. So the engine never loads NumPy, whose threads would disturb later
windows, and a file that is slow to read cannot hold the engine.
"""

import os
import pickle
import signal
import sys
import time
from contextlib import suppress
from itertools import chain, islice
from subprocess import DEVNULL
from tempfile import TemporaryFile

from tracefleet_shared.evidence.record import STAGES
from tracefleet_shared.evidence.symbol_file import pack
from tracefleet_shared.evidence.symbols import SYMBOLS, symbols_path
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_shared.text import one_line
from tracefleet_worker.host.engine.collectors import kind_of
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.program import describe_exit
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing.deadline import SealingDeadline
from tracefleet_worker.host.engine.sealing.removal import discard, is_file, is_folder
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.symbols.request import Before, Request, Rights, Trace

_DECODER = "perf-data"
# Of one stage. A job that runs as the worker's user can fill its folder.
_FILE_LIMIT = 1000
# The time allowed is this, and a second for each so many bytes of traces.
_SECONDS, _BYTES_A_SECOND = 30.0, 5 << 20


def note_before(run: Run) -> None:
    """Before any program starts, note what could later be mistaken for this run's."""
    tools = run.host.config.tools
    decoders = (
        tools[s.tool].decoder if s.tool else kind_of(run, s).decoder for s in run.plan.stages
    )
    if _DECODER in decoders:
        run.before = Before.note()


def add_symbols(run: Run) -> None:
    """Call it outside any window, once the run's processes are dead. It never fails the run."""
    with suppress(OSError):
        if not (run.before and (traces := _traces(run))):
            return
        started, used, folder = time.monotonic(), _children_cpu(), run.path / SYMBOLS
        # A job that runs as the worker's user can have put anything there.
        discard(folder, run.host.state.runs, SealingDeadline(check=run.host.loop.check))
        folder.mkdir()
        try:
            problem = _symbolise(run, _request(run, run.before, traces))
        except RunEnded as ending:
            problem = f"it was cut short: {ending.outcome.reason}"
        except OSError as error:
            problem = f"the symboliser cannot start: {error.strerror}"
        except Exception as error:
            problem = one_line(f"the engine failed on them: {error!r}")[:300]
        seconds, cpu = round(time.monotonic() - started, 3), round(_children_cpu() - used, 3)
        run.log("symbols_read", seconds=seconds, cpu_seconds=cpu, problem=problem)
        for trace in traces:
            if not trace.output.exists():
                _write_problem(trace, problem)


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _write_problem(trace: Trace, problem: str | None) -> None:
    try:
        trace.output.write_bytes(pack([], problem))
    except OSError:
        trace.output.unlink(missing_ok=True)


def _traces(run: Run) -> list[Trace]:
    traces, to_wall = [], time.time_ns() - procfs.now_ns()
    for stage in run.record.stages:
        folder = run.path / STAGES / stage.name
        intact = all(map(is_folder, (run.path, folder.parent, folder)))
        if stage.decoder == _DECODER and stage.started_ns and intact:
            found = chain.from_iterable(map(folder.glob, ("*", "*/*", "*/*/*")))
            files = sorted(filter(is_file, islice(found, _FILE_LIMIT)))
            output = symbols_path(run.path, stage.name)
            traces.append(Trace(files, stage.started_ns + to_wall, output))
    return [trace for trace in traces if trace.files]


def _request(run: Run, before: Before, traces: list[Trace]) -> Request:
    config, user = run.host.config, run.cleared.user
    size = sum(path.stat().st_size for trace in traces for path in trace.files)
    groups = user.spawn_options().get("extra_groups", [])
    return Request(
        traces=traces,
        before=before,
        rights=Rights(user.uid, user.gid, groups) if user.separate else None,
        debug_dirs=config.debug_dirs,
        cache=run.host.state.folder / f"symbols-{os.geteuid()}",
        cache_bytes=config.symbol_cache,
        seconds=_SECONDS + min(size / _BYTES_A_SECOND, run.plan.workload.timeout),
    )


def _symbolise(run: Run, request: Request) -> str | None:
    """Run the symboliser, and return what went wrong."""
    loop = run.host.loop
    loop.check()
    argv = [sys.executable, "-P", "-m", "tracefleet_worker.host.symbols"]
    env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
    env |= {"HOME": os.environ.get("HOME", "/"), "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryFile(dir=run.path) as orders, TemporaryFile(dir=run.path) as errors:
        pickle.dump(request, orders)
        orders.seek(0)
        streams = {"stdin": orders, "stdout": DEVNULL, "stderr": errors}
        child = loop.spawn(argv, env=env, cwd="/", start_new_session=True, **streams)

        def ended() -> bool:
            return child.returncode is not None

        try:
            # It stops by itself between two modules, and keeps what it has by then.
            if not loop.until(ended, seconds := request.seconds + _SECONDS / 3):
                return f"reading them took more than {show_seconds(round(seconds))}"
        finally:
            if not ended():
                tree.send([child.pid], signal.SIGKILL)
                loop.settle(ended, 1.0)
        if not child.returncode:
            return None
        errors.seek(0)
        said = errors.read(1 << 20).decode(errors="replace").strip().rpartition("\n")[2]
        how = describe_exit(child.returncode)
        return one_line(f"the symboliser {how}" + (said and f": {said}"))[:300]
