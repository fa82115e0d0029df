"""Stands in for a Hygon host's vendor tools, so that a lab can rehearse with no such machine.

Every count that it writes is invented. It touches no register, and imports little so that it
starts quickly.
"""

import argparse
import io
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracefleet_shared.evidence import packets

BUSY = 75
DEFAULTS = {"prefetch": "1", "req_bypass": "0"}

LINE_BYTES = 64
# With both controls at their defaults.
DRAM_BYTES_PER_SECOND = 40e9
PREFETCH_OFF, BYPASS_ON = 0.8, 1.05
READ_SHARE = 2 / 3
CYCLES_PER_SECOND, INSTRUCTIONS_PER_BYTE = 2.5e9 * 8, 0.25
# Each channel's share of its kind's traffic.
SHARES = {"CCM": (0.31, 0.27, 0.23, 0.19), "UMC": (0.28, 0.26, 0.24, 0.22)}
PERIOD_NS = 1_000_000
MOST_PERIODS = 50_000


class Controls:
    """Each control is a file that holds its value, or is absent for the default."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "simulated-hygon"

    def read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text().strip()
        except FileNotFoundError:
            return DEFAULTS[name]

    def write(self, name: str, value: str) -> None:
        with suppress(FileNotFoundError):
            (self._folder / f"{name}.stuck").unlink()
            return
        if value in ("0", "1"):
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = self._folder / f"{name}.{os.getpid()}"
            partial.write_text(f"{value}\n")
            partial.replace(self._folder / name)

    def stick(self, name: str) -> None:
        """The next write is ignored, and only that one, so that the host can recover."""
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{name}.stuck").touch()

    def dram_rate(self) -> float:
        rate = DRAM_BYTES_PER_SECOND * (1 if self.read("prefetch") == "1" else PREFETCH_OFF)
        return rate * (BYPASS_ON if self.read("req_bypass") == "1" else 1)


def read_control(options: argparse.Namespace) -> int:
    print(Controls(options.state).read(options.control))
    return 0


def write_control(options: argparse.Namespace) -> int:
    Controls(options.state).write(options.control, options.value)
    return 0


def count(options: argparse.Namespace) -> int:
    """PMU counts, as `perf stat -x';'` writes them; `duration_time` is their time base."""
    nanoseconds = round(options.seconds * 1e9)
    drift = 0.75 if (options.fault, options.stage) == ("drift", "pmu_post") else 1.0
    moved = Controls(options.state).dram_rate() * drift * options.seconds
    counts = {
        "cycles": CYCLES_PER_SECOND * options.seconds,
        "instructions": moved * INSTRUCTIONS_PER_BYTE,
        "dram_read": moved * READ_SHARE,
        "dram_write": moved * (1 - READ_SHARE),
    }
    share = 50 if options.fault == "multiplexed" else 100
    rows = ["# simulated", f"{nanoseconds};ns;duration_time;{nanoseconds};100.00;;"]
    for name, amount in counts.items():
        value = "<not counted>" if options.fault == "not_counted" else round(amount)
        unit = "Bytes" if name.startswith("dram") else ""
        rows.append(f"{value};{unit};{name};{nanoseconds * share // 100};{share:.2f};;")
    time.sleep(options.seconds)
    (options.out / "counters.csv").write_text("\n".join(rows) + "\n")
    return 0


def capture(options: argparse.Namespace) -> int:
    """CCM and UMC packets, timed by the host's real clock."""
    if options.fault == "busy":
        print("the simulated capture unit is in use", file=sys.stderr)
        return BUSY
    controls = Controls(options.state)
    dram = controls.dram_rate() / LINE_BYTES
    rates = {"CCM": dram * options.request_percent / 100, "UMC": dram}
    start = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    time.sleep(options.seconds)
    for kind, rate in rates.items():
        fault = options.fault if kind == "CCM" else "none"
        data = _trace(kind, rate, start, round(options.seconds * 1e9), fault)
        (options.out / f"{kind.lower()}{packets.SUFFIX}").write_bytes(_damaged(data, fault))
    if options.fault == "control_changed":
        controls.write("prefetch", "0" if controls.read("prefetch") == "1" else "1")
    elif options.fault == "control_stuck":
        controls.stick("prefetch")
    elif options.fault == "crash":
        sys.exit("the simulated capture unit failed")
    return 0


def _trace(kind: str, rate: float, start: int, length: int, fault: str) -> bytes:
    unit = "requests" if kind == "CCM" else "accesses"
    names = (f"{kind.lower()}{index}" for index in range(len(SHARES[kind])))
    channels = [packets.Channel(kind, name, unit, LINE_BYTES) for name in names]
    file = io.BytesIO()
    writer = packets.PacketWriter(file, channels, simulated=True)
    periods = 2 if fault == "few_samples" else min(max(length // PERIOD_NS, 20), MOST_PERIODS)
    clock = packets.CLOCK_MONOTONIC if fault == "clock" else packets.CLOCK_MONOTONIC_RAW
    shares = enumerate(SHARES[kind])
    payloads = [_payloads(rate * share * length / 1e9, periods, index) for index, share in shares]
    for step, row in enumerate(zip(*payloads, strict=True)):
        for channel, payload in enumerate(row):
            hit = fault if (channel, step) == (0, periods // 2) else "none"
            if hit == "gap":
                writer.skip(channel)
            elif (fault, channel) != ("skew", 0) or step >= periods // 2:
                moment = step - 2 if hit == "timestamp" else step
                writer.write(channel, start + length * moment // periods, payload, clock)
    writer.finish()
    return file.getvalue()


def _payloads(total: float, periods: int, channel: int) -> Iterator[int]:
    """Counts that follow a sine wave and add up to `total`."""
    turn, before = 2 * math.pi * (3 + channel), 0
    for step in range(periods + 1):
        part = step / periods
        so_far = round(total * (part + 0.04 * math.sin(turn * part) / turn))
        yield so_far - before
        before = so_far


def _damaged(data: bytes, fault: str) -> bytes:
    at = len(data) - 3 * packets.PACKET.size
    if fault == "bad_packet":
        return data[:at] + b"\xff" + data[at + 1 :]
    return data[: at + 5] if fault == "truncated" else data


def workload(options: argparse.Namespace) -> int:
    """Copies a buffer until SIGTERM. Its rate is this machine's, and no control changes it."""
    stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stop.append(number))
    source = bytes(range(256)) * (1 << 15)
    target = memoryview(bytearray(len(source)))
    print("workload is ready", flush=True)
    if options.fault == "early_exit":
        return 0
    start, passes = time.perf_counter(), 0
    while not (stop and passes):
        target[:] = source
        passes += 1
    rate = 2 * len(source) * passes / (time.perf_counter() - start) / 1e6
    if options.fault != "no_metric":
        print(f"Copy rate: {rate:.1f} MB/s")
    target[0] ^= options.fault == "validation"
    print("The copy validates" if target.obj == source else "The copy differs from its source")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for action in (read_control, write_control, count, capture, workload):
        command = commands.add_parser(action.__name__.removesuffix("_control"))
        command.set_defaults(action=action)
        if action is not workload:
            command.add_argument("--state", type=Path, required=True)
        if action in (read_control, write_control):
            command.add_argument("control", choices=DEFAULTS)
        else:
            command.add_argument("--fault", default="none")
        if action in (count, capture):
            command.add_argument("--seconds", type=float, required=True)
            command.add_argument("--out", type=Path, required=True)
    commands.choices["write"].add_argument("value")
    commands.choices["count"].add_argument("--stage", default="")
    commands.choices["capture"].add_argument("--request-percent", type=float, required=True)
    options = parser.parse_args()
    status: int = options.action(options)
    return status


if __name__ == "__main__":
    sys.exit(main())
