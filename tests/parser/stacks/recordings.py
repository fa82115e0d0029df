"""Runs with a perf.data that is written record by record."""

import json
from collections import Counter

from tests.parser.perf_files import CALLCHAIN, CPU, IDENTIFIER, IP, TID, TIME, PerfFile
from tests.parser.runs import at

READ, PERIOD = 1 << 4, 1 << 8
IN_KERNEL, IN_USER = 2**64 - 128, 2**64 - 512


class Recording(PerfFile):
    """Times are in milliseconds of the run. Event 0 is cpu-clock, and 2 is page-faults."""

    def __init__(self, order="<", events=1, read_format=None):
        super().__init__(order)
        fields = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | CALLCHAIN
        for number in range(events):
            self.event(fields | (READ if read_format else 0), [number + 1])
            attr = bytearray(self.events[-1][0])
            attr[32:40] = self.pack("Q", read_format or 0)
            # sample_id_all
            attr[42] = 0x04 if order == "<" else 0x20
            self.events[-1] = bytes(attr), self.events[-1][1]
        self.records = []

    def _stamped(self, kind, misc, time, pid, body):
        stamp = self.pack("IIQIIQ", pid, pid, at(time), 0, 0, 1)
        self.records.append(self.record(kind, body + stamp, misc))

    def map(self, time, pid, start, length, path, offset=0):
        name = path if isinstance(path, bytes) else path.encode()
        body = self.pack("II3QIIQQII", pid, pid, start, length, offset, 8, 1, 77, 0, 5, 2)
        self._stamped(10, 2, time, pid, body + name + bytes(8 - len(name) % 8))

    def fork(self, time, parent, child):
        self._stamped(7, 0, time, parent, self.pack("4IQ", child, parent, 9, parent, at(time)))

    def exec(self, time, pid):
        self._stamped(3, 1 << 13, time, pid, self.pack("II8s", pid, pid, b"new"))

    def hit(self, time, pid, address, *callers, period=1, event=0, cpu=0, kernel=False, values=()):
        chain = [IN_KERNEL if kernel else IN_USER, address, *callers]
        body = self.pack("QQIIQIIQ", event + 1, address, pid, pid, at(time), cpu, 0, period)
        body += self.pack(f"{len(values) + 1 + len(chain)}Q", *values, len(chain), *chain)
        self.records.append(self.record(9, body, 1 if kernel else 2))

    def file(self):
        return self.whole(b"".join(self.records))


def add_trace(run, recording, name="trace", window=(1200, 2200), **keys):
    """Give a `Run` a trace stage. Its workload has the pid 42."""
    stage = {"name": name, "collector": "trace", "duration": 1} | keys
    if stage["duration"] == "workload":
        window = (15, 4030)
    else:
        run.plan["workload"]["ready"] = {"marker": "ready"}
        run.record["workload"]["ready_ns"] = at(100)
    run.plan.setdefault("stages", []).append(stage)
    recorded = {"name": name, "source": "perf", "decoder": "perf-data", "completed": True}
    times = {"started_ns": at(window[0]), "ended_ns": at(window[1])}
    run.record.setdefault("stages", []).append(recorded | times)
    run.files[f"stages/{name}/perf.data"] = recording.file()
    run.files["events.jsonl"] = json.dumps({"event": "launched", "program": "workload", "pid": 42})
    return run


def by_module(profile):
    """(samples, weight) by the modules of each stack."""
    return {
        ";".join(profile.functions[frame].module for frame in frames): (samples, weight)
        for frames, samples, weight in profile.stacks
    }


def self_and_total(profile, column=1):
    """Samples by function; with `column=2`, weights."""
    own, total = Counter(), Counter()
    for stack in profile.stacks:
        own[profile.functions[stack.frames[-1]]] += stack[column]
        total.update({profile.functions[frame]: stack[column] for frame in stack.frames})
    for caller in profile.cut_callers:
        total[profile.functions[caller.function]] += caller[column]
    return own, total
