"""The open packet format for bus traces, and its writer. docs/trace-formats.md specifies it.

Only the standard library is imported, so that a capture tool starts quickly.
"""

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

MAGIC = b"TFPACKET"
VERSION = 1
SUFFIX = ".tfp"

# magic, version, flags, number of channels, size of a packet
HEADER = struct.Struct("<8sHHHH")
# kind, name, unit, bytes per count
CHANNEL = struct.Struct("<8s32s16sd")
# mark, clock, channel, sequence number, timestamp, payload
PACKET = struct.Struct("<BBHIQQ")

SIMULATED = 1
DATA_MARK = 0xA5
END_MARK = 0x5A
CHANNEL_LIMIT = 16_384

# Clocks have Linux's numbers; 128 and above are a device's own.
CLOCK_MONOTONIC = 1
CLOCK_MONOTONIC_RAW = 4
CLOCK_DEVICE = 128


class Channel(NamedTuple):
    """One stream of packets. Each payload is what was counted since the packet before."""

    # CCM (requests), UMC (DRAM accesses), PROC (sampled from procfs), or a site's own word.
    kind: str
    name: str
    unit: str = ""
    # 0 when the payload is not traffic.
    bytes_per_count: float = 0.0


class PacketWriter:
    """Writes a trace to an open file. Unless `finish` is called, the trace reads as cut short."""

    def __init__(
        self, file: BinaryIO, channels: Sequence[Channel], *, simulated: bool = False
    ) -> None:
        if not 0 < len(channels) <= CHANNEL_LIMIT:
            raise ValueError(f"a trace has 1 to {CHANNEL_LIMIT:,} channels")
        self._file = file
        self._next = [0] * len(channels)
        self._written = 0
        flags = SIMULATED if simulated else 0
        header = HEADER.pack(MAGIC, VERSION, flags, len(channels), PACKET.size)
        file.write(header + b"".join(map(_described, channels)))

    def write(
        self, channel: int, timestamp_ns: int, payload: int, clock: int = CLOCK_MONOTONIC_RAW
    ) -> None:
        """`channel` is an index. Its first packet starts its time, and should carry 0."""
        sequence = self._next[channel] & 0xFFFF_FFFF
        self._file.write(PACKET.pack(DATA_MARK, clock, channel, sequence, timestamp_ns, payload))
        self._next[channel] += 1
        self._written += 1

    def skip(self, channel: int, packets: int = 1) -> None:
        """Report lost packets, by leaving a gap in the channel's sequence numbers."""
        self._next[channel] += packets

    def finish(self) -> None:
        self._file.write(PACKET.pack(END_MARK, 0, 0, 0, 0, self._written))
        self._file.flush()


def _described(channel: Channel) -> bytes:
    texts = [text.encode() for text in (channel.kind, channel.name, channel.unit)]
    packed = CHANNEL.pack(*texts, channel.bytes_per_count)
    if [text.rstrip(b"\0") for text in CHANNEL.unpack(packed)[:3]] != texts:
        raise ValueError(f"{channel}: kind, name and unit may have 8, 32 and 16 bytes")
    return packed
