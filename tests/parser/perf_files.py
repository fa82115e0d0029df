"""Writes perf.data by hand, for layouts and faults that this machine's perf cannot produce."""

import struct

IP, TID, TIME, CALLCHAIN, ID, CPU, IDENTIFIER = 1, 2, 4, 32, 64, 128, 1 << 16
USUAL = IP | TID | TIME | CPU


class PerfFile:
    def __init__(self, order="<", attr_size=128):
        self.order, self.attr_size = order, attr_size
        self.events = []

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def event(self, sample_type=USUAL, ids=(), clock=4):
        attr = bytearray(self.attr_size)
        attr[:32] = self.pack("IIQQQ", 1, self.attr_size, len(self.events), 1, sample_type)
        if clock is not None and self.attr_size >= 96:
            attr[43] = 0x02 if self.order == "<" else 0x40
            attr[92:96] = self.pack("i", clock)
        self.events.append((bytes(attr), self.pack(f"{len(ids)}Q", *ids)))
        return self

    def record(self, kind, body=b"", misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    def sample(self, time, cpu=0, tail=b""):
        return self.record(9, self.pack("QIIQII", 0x400000, 1, 1, time, cpu, 0) + tail)

    def piped(self, data):
        attrs = b"".join(self.record(64, attr + ids) for attr, ids in self.events)
        return self.pack("QQ", 0x32454C4946524550, 16) + attrs + data

    def whole(self, data, killed=False):
        table = all_ids = b""
        for attr, ids in self.events:
            table += attr + self.pack("QQ", 104 + len(all_ids), len(ids))
            all_ids += ids
        table_at = 104 + len(all_ids)
        sections = (table_at, len(table), table_at + len(table), 0 if killed else len(data))
        head = self.pack("7Q", 0x32454C4946524550, 104, self.attr_size + 16, *sections)
        return head.ljust(104, b"\0") + all_ids + table + data
