"""A child of the engine: how and when it ended, and what it used."""

import os
import resource
import subprocess
from contextlib import suppress
from typing import Any

from tracefleet_shared.evidence.record import Usage
from tracefleet_worker.host.engine.system import procfs


class Child:
    def __init__(self, pid: int, popen: subprocess.Popen[bytes] | None = None) -> None:
        self.pid, self._popen = pid, popen
        # As Popen has it: None while it runs, and negative for a signal.
        self.returncode: int | Any = None
        self.exited_ns: int | None = None
        # Its own, which includes the children that it waited for, and its session's orphans'.
        self._used: list[resource.struct_rusage] = []
        self._cpu_before = self._faults_before = self._switches_before = 0

    def start_counting(self) -> None:
        """Leave what the process has used so far out of its totals."""
        if stat := procfs.stat(self.pid):
            self._cpu_before, self._faults_before = procfs.cpu_ns(self.pid, stat), stat.faults
            self._switches_before = procfs.switches(self.pid)

    def note_exit(self) -> None:
        """Note the time if it has just exited. It reaps nothing, so it suits a signal handler."""
        with suppress(ChildProcessError):
            if not self.exited_ns and os.waitid(
                os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
            ):
                self.exited_ns = procfs.now_ns()

    def reaped(self, status: int) -> None:
        self.returncode = os.waitstatus_to_exitcode(status)
        if self._popen:
            # Or else Popen would wait for the pid, which may be another process's by then.
            self._popen.returncode = self.returncode

    def charge(self, used: resource.struct_rusage) -> None:
        self._used.append(used)

    def usage(self) -> Usage:
        user = sum(used.ru_utime for used in self._used)
        system = sum(used.ru_stime for used in self._used)
        # The kernel knows the sum exactly, and divides it by sampling, so both shrink alike.
        share = max(1 - self._cpu_before / 1e9 / (user + system), 0) if user + system else 0
        faults = sum(used.ru_minflt + used.ru_majflt for used in self._used)
        switches = sum(used.ru_nvcsw + used.ru_nivcsw for used in self._used)
        return Usage(
            user_time=round(user * share, 6),
            system_time=round(system * share, 6),
            max_rss=max((used.ru_maxrss for used in self._used), default=0) * 1024,
            page_faults=max(faults - self._faults_before, 0),
            context_switches=max(switches - self._switches_before, 0),
        )
