"""`trace-status`: prints this host's state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from tracefleet_shared import console
from tracefleet_shared.text import one_line
from tracefleet_worker.cli.host_options import host_config_from, host_option


@click.command(context_settings=console.CONTEXT)
@host_option
@console.json_option
@click.version_option(package_name="tracefleet")
def trace_status(host_config: Path | None, as_json: bool) -> None:
    """Show this host now: session, lease, controls, collectors and versions."""
    from tracefleet_worker.host.status import host_status

    status = host_status(host_config_from(host_config))
    if as_json:
        console.say_json(status)
        return
    for label, text in _lines(status):
        console.say(f"{label and label + ':':<12}{one_line(text)}")


def _lines(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from tracefleet_shared.spec.syntax.units import show_size

    yield "Host", status["host"]
    yield "Session", status["session"]
    if status["holder"]:
        yield "Holder", _holder(status["holder"])
    if status["run"] and status["run"] != status["holder"]:
        yield "Run", _holder(status["run"])
    yield "Lease", f"held by {_holder(status['lease'])}" if status["lease"] else "free"
    held = status["quarantine"]
    yield "Quarantine", f"{held['reason']}; see `experiment recover --help`" if held else "none"
    if status["needs_recovery"] and not held:
        yield "Recovery", "a run did not clean up; the next one, or `experiment recover`, will"
    yield from _listed("Controls", [_control(*item) for item in status["controls"].items()])
    reserved = [f"{show_size(r['bytes'])} at {r['start']:#x}" for r in status["memmap"]]
    yield "Memmap", ", ".join(reserved) or "no memory reserved"
    yield "Disk", f"{show_size(status['disk']['free_bytes'])} free for {status['disk']['path']}"
    yield from _listed("Collectors", [_works(*item) for item in status["collectors"].items()])
    yield from _listed("Tools", [_works(*item) for item in status["tools"].items()])
    yield "Versions", ", ".join(f"{layer} {number}" for layer, number in status["versions"].items())


def _listed(label: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    for index, text in enumerate(texts or ["none"]):
        yield "" if index else label, text


def _holder(holder: dict[str, Any]) -> str:
    since = f" since {holder['since']}" if holder["since"] else ""
    return f"{holder['operator']}{since}: {holder['what']} (pid {holder['pid']})"


def _remarked(text: str, *remarks: object) -> str:
    said = ", ".join(str(remark) for remark in remarks if remark)
    return f"{text} ({said})" if said else text


def _control(name: str, control: dict[str, Any]) -> str:
    simulated = control["simulated"] and "simulated"
    return _remarked(f"{name} = {control['value'] or '?'}", control["note"], simulated)


def _works(name: str, entry: dict[str, Any]) -> str:
    return _remarked(
        f"{name}: {'works' if entry['works'] else entry['reason']}",
        entry.get("version") and f"version {entry['version']}",
        entry.get("sha256") and f"sha256 {entry['sha256'][:12]}",
        entry.get("simulated") and "simulated",
    )


def main() -> None:
    console.run(trace_status)
