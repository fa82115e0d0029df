"""iperf3's closing totals, from `--json`, `--json-stream` or the console."""

import re
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, every, first, has
from tracefleet_worker.parser.metrics.benchmarks.results import (
    CUT_SHORT,
    Figure,
    Results,
    converted,
)

RECEIVED, SENT = Figure("received", "bit/s", "higher"), Figure("sent", "bit/s", "higher")
JITTER, LOST = Figure("jitter", "ms", "lower"), Figure("lost", "%", "lower")
RETRANSMITS = Figure("retransmits", "")

_ERROR = r"^iperf3: (?:error|interrupt) - .*"
# What --timestamps and --title put before a line.
_LEAD = r"^.{1,200}? (?=\[ ?(?:\d+|SUM|ID)\][ \[]|Connecting to host |iperf Done|Server output:)"
_HEADER = r"^\[ ID\](?:\[Role\])? Interval Transfer (?:Bitrate|Bandwidth).*"
_ROW = (
    r"^\[ ?(?P<id>\d+|SUM)\](?:\[(?P<role>[TR]X-[CS])\])? [\d.]+- ?[\d.]+ sec [\d.]+ \w+ "
    r"(?P<rate>[\d.]+) (?P<unit>\w+/sec)(?: (?P<retransmits>\d+)(?= sender))?"
    r"(?: (?P<jitter>[\d.]+) ms (?P<lost>-?\d+)/ ?(?P<total>\d+) \(\S+%\))?"
    r"(?: (?P<side>sender|receiver))?$"
)


def read(printout: Printout) -> Results | None:
    results = Results()
    documents = printout.objects("start", "intervals", "end") or _of_events(printout)
    for document in documents:
        _add_document(results, document)
    error = first(_ERROR, printout.text)
    # iperf 2 has the same table, without these lines.
    is_text = first(r"^\[ ?\d+\] local .* connected to |^iperf Done|sec.* receiver$", printout.text)
    if not (documents or error or is_text):
        return None
    if is_text and not documents:
        text = re.sub(_LEAD, "", printout.text, flags=re.MULTILINE)
        for section in Printout(text).sections("Connecting to host ") or [text]:
            _add_section(results, section.partition("Server output:")[0])
    if error:
        results.invalid = error[0]
    return results


def _of_events(printout: Printout) -> list[dict[str, Any]]:
    documents: list[dict[str, Any]] = []
    for event in printout.objects("event", "data"):
        if event["event"] == "start" and has(event["data"], "connected"):
            documents.append({"end": {}})
        if documents:
            documents[-1][event["event"]] = event["data"]
    return documents


def _add_document(results: Results, document: dict[str, Any]) -> None:
    if "error" in document:
        results.invalid = str(document["error"])
        return
    if not (end := document["end"]):
        results.incomplete = CUT_SHORT
        return
    protocol = document["start"]["test_start"]["protocol"].lower()
    for suffix, part in (("", protocol), ("_bidir_reverse", f"{protocol}_reverse")):
        if suffix and not {f"sum{suffix}", f"sum_received{suffix}"} & end.keys():
            continue
        if protocol != "udp":
            _add_received(results, part, end[f"sum_received{suffix}"]["bits_per_second"])
            if "retransmits" in (sent := end[f"sum_sent{suffix}"]):
                results.add(part, RETRANSMITS, sent["retransmits"])
            continue
        # `sum` has the sender's rate, and old versions have nothing else.
        total = end[f"sum{suffix}"]
        rate = end.get(f"sum_sent{suffix}", total)["bits_per_second"]
        arrived = end.get(f"sum_received{suffix}", {}).get("bits_per_second")
        _add_udp(results, part, rate, arrived, total["jitter_ms"], total["lost_percent"])


def _add_section(results: Results, section: str) -> None:
    rows = every(_ROW, re.split(_HEADER, section, flags=re.MULTILINE)[-1])
    is_old_udp = "iperf Done" in section and not any(row["side"] for row in rows)
    ends = [row for row in rows if row["side"] == "receiver" or (is_old_udp and row["jitter"])]
    streams = {match[1] for match in every(r"^\[ ?(\d+)\] local ", section)}
    if not ends or streams - {row["id"] for row in ends}:
        results.incomplete = f"{CUT_SHORT}: the receiver's totals are missing"
    for role in dict.fromkeys(row["role"] for row in ends):
        own = [row for row in ends if row["role"] == role]
        end = own[-1]
        if len(own) > 1 and end["id"] != "SUM":
            results.incomplete = f"{CUT_SHORT}: the streams' sum is missing"
        sender = next(row for row in rows if (row["id"], row["role"]) == (end["id"], role))
        sent, got = _rate(sender), _rate(end)
        part = ("udp" if end["jitter"] else "tcp") + "_reverse" * (role in ("RX-C", "TX-S"))
        if end["jitter"]:
            lost = 100 * int(end["lost"]) / max(int(end["total"]), 1)
            _add_udp(results, part, sent, None if is_old_udp else got, end["jitter"], lost)
            continue
        _add_received(results, part, got)
        if sender["retransmits"]:
            results.add(part, RETRANSMITS, sender["retransmits"])


def _rate(row: re.Match[str]) -> float:
    """In bit/s. Prefixes are decimal for bits, and binary for bytes."""
    return converted(row["rate"], re.sub(r"(?<=[KMGT])Bytes", "iB", row["unit"]), "bit/s")


def _add_udp(
    results: Results, part: str, sent: float, got: float | None, jitter: float | str, lost: float
) -> None:
    _add_received(results, part, sent * (1 - lost / 100) if got is None else got)
    results.add(part, SENT, sent)
    results.add(part, JITTER, jitter)
    results.add(part, LOST, lost)


def _add_received(results: Results, part: str, rate: float) -> None:
    results.add(part, RECEIVED, rate)
    if not rate:
        results.fail(part, "nothing was received")
