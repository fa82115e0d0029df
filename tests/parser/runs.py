"""Builds sealed runs without the engine, so that a test can spoil any one thing in them."""

import io
import json

from tracefleet_shared.evidence import packets
from tracefleet_shared.evidence.seal import seal
from tracefleet_worker.parser.qualify import qualify

MS = 1_000_000
T0 = 1_000_000 * MS
STAGES = {"pmu_pre": (200, 1200), "trace": (1200, 2200), "pmu_post": (2200, 3200)}
COUNTS = {"cycles": 2_000_000, "instructions": 3_000_000, "rd": 750_000, "wr": 250_000}


def at(milliseconds):
    return T0 + milliseconds * MS


def counters(running="100.00", **changes):
    rows = (f"{n};;{name};1000;{running};;\n" for name, n in (COUNTS | changes).items())
    return "".join(rows)


def trace_rows(channels=2, start=1200, count=101, payload=2000):
    """(channel, timestamp, payload), every 10 ms."""
    return [(c, at(start + 10 * step), payload) for step in range(count) for c in range(channels)]


def packet_file(rows, kinds=("CCM", "UMC"), simulated=False):
    """A row may end with a clock; one that is only a channel is a lost packet."""
    file = io.BytesIO()
    channels = [packets.Channel(k, f"{k.lower()}{i}", "requests", 64) for i, k in enumerate(kinds)]
    writer = packets.PacketWriter(file, channels, simulated=simulated)
    for row in rows:
        (writer.skip if len(row) == 1 else writer.write)(*row)
    writer.finish()
    return file.getvalue()


class Run:
    """An `echo` job. Change `record` and `files`, then ask for the verdict."""

    def __init__(self, path):
        self.path = path
        self.plan = {"template": "test", "workload": {"argv": ["echo"]}, "analysis": {}}
        self.files = {"workload.log": "ready\nrate 12.5\nchecked\n"}
        self.record = {
            "run": "0123456789ab.7.01234567",
            "host": "lab-01",
            "operator": "ada",
            "plan_digest": "sha256:" + "0" * 64,
            "plan": self.plan,
            "started": "2026-01-01T00:00:00Z",
            "started_ns": T0,
            "outcome": {"capture": "succeeded"},
            "facts": {"kernel": "6.1", "cpu": "Test CPU"},
            "versions": {"engine": "1"},
            "lease": {"kind": "flock", "held_throughout": True}
            | {"acquired_ns": at(10), "released_ns": at(4100)},
            "workload": {"argv": ["echo"], "user": "ada", "executable": "/bin/echo"}
            | {"log": "workload.log", "sha256": "ab", "started_ns": at(20), "ended_ns": at(4020)},
        }

    def with_stages(self):
        """Counters around a trace, a control, a metric and a validation: every gate but two."""
        self.plan["workload"]["ready"] = {"marker": "ready"}
        self.plan["controls"] = {"prefetch": "off"}
        self.plan["metrics"] = {"rate": {"pattern": r"^rate (\S+)", "unit": "MB/s"}}
        self.plan["analysis"]["validation"] = "^checked$"
        self.plan["stages"] = [
            {"name": name, "duration": 1}
            | ({"collector": "command", "tool": "bus"} if name == "trace" else {"collector": "pmu"})
            for name in STAGES
        ]
        self.record["workload"]["ready_ns"] = at(100)
        self.record["stages"] = [self._stage(name, *window) for name, window in STAGES.items()]
        self.record["identity"] = [
            {"when": when, "at_ns": at(moment), "pid": 42, "boot_id": "b", "start_time": 9}
            for when, moment in (("before", 150), ("during", 1200), ("after", 3300))
        ]
        readings = {"before": "0", "read_back": "1", "at_end": "1", "restored": "0"}
        self.control = {"name": "prefetch", "kind": "msr", "requested": "off", "expected": "1"}
        self.control |= {key: {"cpu0": value, "cpu1": value} for key, value in readings.items()}
        self.record["controls"] = [self.control]
        self.count("pmu_pre", counters())
        self.count("pmu_post", counters())
        self.trace(packet_file(trace_rows()))
        return self

    def counted_by_a_tool(self):
        for stage in self.plan["stages"][::2]:
            stage |= {"collector": "command", "tool": "counter"}
        return self

    def _stage(self, name, start, end):
        stage = {"name": name, "started_ns": at(start), "ended_ns": at(end), "completed": True}
        if name == "trace":
            return stage | {"source": "bus", "decoder": "packets"}
        events = [{"name": event, "perf": [event]} for event in ("cycles", "instructions")]
        events += [
            {"name": "dram_read", "perf": ["rd"], "bytes_per_count": 64},
            {"name": "dram_write", "perf": ["wr"], "bytes_per_count": 64},
        ]
        return stage | {"source": "perf", "decoder": "perf-stat", "events": events}

    def stage(self, name):
        return next(stage for stage in self.record["stages"] if stage["name"] == name)

    def count(self, stage, text):
        self.files[f"stages/{stage}/counters.csv"] = text

    def trace(self, data):
        self.files["stages/trace/bus.tfp"] = data

    def sealed(self):
        for name, content in ({"run.json": json.dumps(self.record)} | self.files).items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.seal = seal(self.path)
        return self.path

    def qualified(self):
        return qualify(self.sealed())

    def verdict(self):
        return self.qualified().verdict


def gates(verdict, status):
    return {gate.name: gate.detail for gate in verdict.gates if gate.status == status}


def warnings(verdict):
    return {warning.code: warning.value for warning in verdict.warnings}


def metrics(verdict):
    """Without those that every run has."""
    return {name: m.value for name, m in verdict.metrics.items() if not m.automatic}
