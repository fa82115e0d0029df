"""Turns a run's directory into evidence, once its process tree is dead."""

import json
import os
import shutil
import stat
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.durable import sync
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.record import ANALYSIS, EVENTS, OUTPUT, RECORD, RunRecord
from tracefleet_shared.text import one_line
from tracefleet_worker.host.engine.procfs import now_ns

# Room kept for the record and the seal, in case the run fills the disk.
RESERVE = ".reserve"
_LONGEST_PATH = 1000
_NAMED = 100


def log_event(run: Path, event: str, /, **details: object) -> None:
    line = {"event": event, "monotonic_ns": now_ns(), "wall": datetime.now(UTC).isoformat()}
    with (run / EVENTS).open("ab", buffering=0) as file:
        file.write(json.dumps(line | details).encode() + b"\n")


def write_record(run: Path, record: RunRecord) -> None:
    draft = run / f".{RECORD}"
    draft.write_bytes(record.model_dump_json(indent=1).encode() + b"\n")
    draft.replace(run / RECORD)


def seal_run(run: Path, record: RunRecord | None) -> str:
    """Gives the seal's digest."""
    for name in os.listdir(run):  # noqa: PTH208 (names are all that is wanted)
        if name.startswith(".") or name in (seal.SEAL, ANALYSIS):
            remove_tree(run / name)
    dropped = _keep_plain_files(run)
    if record:
        more = [f"and {len(dropped) - _NAMED:,} more"] if len(dropped) > _NAMED else []
        record.dropped += [one_line(name) for name in dropped[:_NAMED]] + more
        write_record(run, record)
    digest = seal.seal(run)
    sync(run.parent)
    return digest


def _keep_plain_files(run: Path) -> list[str]:
    """Remove all but singly linked regular files, and take those back from the workload's user."""
    dropped, folders = [], [""]
    files, room = seal.FILE_LIMIT, seal.SEAL_LIMIT - seal.room_for(RECORD)
    while folders:
        # The output folder comes last, so that a flood of files there displaces nothing else.
        folder = folders.pop()
        with os.scandir(f"{run}/{folder}") as listing:
            found = {folder + entry.name: entry.stat(follow_symlinks=False) for entry in listing}
        for name, status in sorted(found.items()):
            is_folder = stat.S_ISDIR(status.st_mode)
            plain = is_folder or (stat.S_ISREG(status.st_mode) and status.st_nlink == 1)
            line = seal.room_for(name)
            if not plain or len(os.fsencode(name)) > _LONGEST_PATH or not files or line > room:
                dropped.append(name)
                remove_tree(run / name)
                continue
            _own(f"{run}/{name}", status, 0o755 if is_folder else 0o644)
            if is_folder:
                folders.insert(0 if name == OUTPUT else len(folders), name + "/")
            else:
                files, room = files - 1, room - line
    return dropped


def _own(path: str, status: os.stat_result, mode: int) -> None:
    if status.st_uid != os.geteuid():
        os.chown(path, os.geteuid(), os.getegid(), follow_symlinks=False)
    if stat.S_IMODE(status.st_mode) != mode:
        Path(path).chmod(mode)


def remove_tree(path: Path) -> None:
    """Remove whatever is at `path`, following no link."""
    try:
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        # Folders that a workload locked, or nested deeper than Python recurses.
        for argv in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*argv, "--", path], stderr=subprocess.DEVNULL, check=False)
