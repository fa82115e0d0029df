"""Reads the open packet format."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tracefleet_shared.evidence import packets
from tracefleet_shared.stored import DamagedError, NewerFormatError
from tracefleet_worker.parser.decoders.decoded import ChannelSummary, Trace, clock_name
from tracefleet_worker.parser.decoders.tally import Numbers, Tally

_BATCH_BYTES = 1 << 20
_FIELDS = {
    "names": ["mark", "clock", "channel", "sequence", "timestamp", "payload"],
    "formats": ["u1", "u1", "<u2", "<u4", "<u8", "<u8"],
}


def decode(path: Path) -> Trace:
    trace, tally = Trace("packets"), Tally()
    with path.open("rb") as file:
        flags, channels, size = _read_header(file)
        for _ in range(channels):
            tally.open(_read_channel(file))
        trace.simulated = bool(flags & packets.SIMULATED)
        _read_packets(file, size, channels, trace, tally)
    trace.channels = tally.finish()
    trace.lost = sum(channel.missing for channel in trace.channels)
    return trace


def _read_header(file: BinaryIO) -> tuple[int, int, int]:
    header = file.read(packets.HEADER.size)
    if len(header) < packets.HEADER.size or not header.startswith(packets.MAGIC):
        raise DamagedError("it does not start with the header of a packet file")
    _, version, flags, channels, size = packets.HEADER.unpack(header)
    if version > packets.VERSION:
        raise NewerFormatError("the packet file", version, packets.VERSION)
    if not version or not channels or size < packets.PACKET.size:
        raise DamagedError("its header has no version, no channel or too small a packet size")
    return flags, channels, size


def _read_channel(file: BinaryIO) -> ChannelSummary:
    if len(entry := file.read(packets.CHANNEL.size)) < packets.CHANNEL.size:
        raise DamagedError("it is cut short in its table of channels")
    *texts, bytes_per_count = packets.CHANNEL.unpack(entry)
    kind, name, unit = (text.rstrip(b"\0").decode(errors="replace") for text in texts)
    if not (kind and name and math.isfinite(bytes_per_count) and bytes_per_count >= 0):
        raise DamagedError(f"the channel {name!r} lacks a kind, a name or valid bytes per count")
    return ChannelSummary(name, kind, unit, bytes_per_count)


def _read_packets(file: BinaryIO, size: int, channels: int, trace: Trace, tally: Tally) -> None:
    layout = np.dtype({**_FIELDS, "itemsize": size})  # type: ignore[call-overload]
    seen = 0
    while data := file.read(_BATCH_BYTES // size * size):
        batch = np.frombuffer(data, layout, len(data) // size)
        others = np.flatnonzero(
            (batch["mark"] != packets.DATA_MARK) | (batch["channel"] >= channels)
        )
        good = batch[: others[0]] if len(others) else batch
        tally.add(good["channel"], good["timestamp"], good["payload"], good["sequence"])
        trace.clocks.update(map(clock_name, np.flatnonzero(np.bincount(good["clock"])).tolist()))
        seen += len(good)
        if len(others):
            followed = len(data) > (len(good) + 1) * size or bool(file.read(1))
            _judge_last(batch[len(good)], seen, followed, trace)
            return
    trace.cut = f"it has no end packet; the capture was killed or cut after {seen:,} packets"


def _judge_last(packet: Numbers, seen: int, followed: bool, trace: Trace) -> None:
    if packet["mark"] == packets.DATA_MARK:
        trace.damage = f"packet {seen + 1:,} is of the undeclared channel {packet['channel']}"
    elif packet["mark"] != packets.END_MARK:
        trace.damage = f"packet {seen + 1:,} starts with {packet['mark']:#04x}, which is no mark"
    elif followed:
        trace.damage = "it has data after its end packet"
    elif packet["payload"] != seen:
        trace.cut = f"it holds {seen:,} packets, and its end packet says {packet['payload']:,}"
