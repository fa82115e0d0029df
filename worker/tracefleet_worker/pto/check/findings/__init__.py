"""Findings, as they are stored in a verdict, and the list that holds each of them once."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, Literal

from tracefleet_shared.evidence.verdict import Finding
from tracefleet_shared.stored import Part
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.machine import Pipe, Space
from tracefleet_worker.pto.trace import Manifest, Region, Site

MAX_PER_KIND = 25

Severity = Literal["fault", "incomplete", "advice"]


class SourceLine(Part):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Location(SourceLine):
    op: str
    pipe: Pipe | None = None
    # Which core, if the launch has several.
    core: str | None = None
    # The lines that called the function that holds this one, innermost first.
    callers: list[SourceLine] = []


class Bytes(Part):
    space: Space
    buffer: str | None = None
    start: int
    end: int

    def __str__(self) -> str:
        memory = f"gm {self.buffer}" if self.buffer else self.space
        return f"{memory} [{self.start:#x}, {self.end:#x})"


class TileSpan(Part):
    """A tile that a finding on overlap is about."""

    name: str
    start: int
    end: int
    # Where it got its address.
    assigned: SourceLine | None = None

    def __str__(self) -> str:
        at = f", assigned at {self.assigned}" if self.assigned else ""
        return f"{self.name or 'a tile'} ([{self.start:#x}, {self.end:#x}){at})"


class SyncFinding(Finding):
    cause: str | None = None
    # In program order.
    locations: list[Location] = []
    pipes: list[Pipe] = []
    # A race within one pipe, which rests on the less certain rules of the model.
    same_pipe: bool = False
    bytes: Bytes | None = None
    tiles: list[TileSpan] = []
    id: int | None = None
    # Every id that lacks a prime or a drain.
    ids: list[int] = []
    # For a finding between cores: the two of them.
    cores: list[str] = []
    count: int = 1
    # The first execution that showed it.
    entry: str | None = None
    core: str | None = None
    inputs: dict[str, str] = {}


def locate(manifest: Manifest, place: int, op: str, pipe: Pipe | None = None) -> Location:
    own, *callers = (manifest.lines[number] for number in manifest.places[place])
    return Location(
        file=own.file,
        line=own.line,
        text=own.text,
        op=op,
        pipe=pipe,
        callers=[SourceLine(file=c.file, line=c.line, text=c.text) for c in callers],
    )


def locate_site(manifest: Manifest, site: Site) -> Location:
    return locate(manifest, site.place, site.name, site.peer if site.kind == "wait" else site.pipe)


def flag_name(site: Site, ident: int | None = None) -> str:
    return f"{site.pipe}→{site.peer}" + ("" if ident is None else f" id {ident}")


def site_at(manifest: Manifest, run: Run, index: int) -> Site:
    return manifest.sites[int(run.sites[index])]


def locate_instruction(manifest: Manifest, run: Run, index: int) -> Location:
    location = locate_site(manifest, site_at(manifest, run, index))
    location.core = run.label(run.core_at(index)) or None
    return location


def tile_span(manifest: Manifest, region: Region, address: int) -> TileSpan:
    span = TileSpan(name=region.name, start=address, end=address + region.extent)
    if region.assigned is not None:
        file, line, _, text = manifest.lines[manifest.places[region.assigned][0]]
        span.assigned = SourceLine(file=file, line=line, text=text)
    return span


def setting_of(run: Run, index: int) -> dict[str, Any]:
    """The fields of a finding that say where an instruction ran."""
    core, launch = run.cores[run.core_at(index)], run.launch
    inputs = dict(launch.inputs)
    # Cores that do the same share an execution, whose inputs are those of the first.
    if "blocks" in core.execution.inputs or launch.blocks > 1:
        inputs = {"block index": str(core.block), "blocks": str(launch.blocks)} | inputs
    if "subblock" in core.execution.inputs:
        inputs = {"subblock": str(core.subblock)} | inputs
    kind = None if core.execution.core == "any" else core.execution.core
    return {"entry": launch.entry, "core": kind, "inputs": inputs}


class Findings:
    """Keeps one finding per kind and source position, and only so many of a kind."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, Hashable], SyncFinding] = {}
        self._kinds: Counter[str] = Counter()
        self.cut: set[str] = set()

    def wants(self, kind: str, key: Hashable, count: int = 1) -> bool:
        """Whether to build such a finding. One that is already there is counted instead."""
        if known := self._kept.get((kind, key)):
            known.count += count
            return False
        if self._kinds[kind] >= MAX_PER_KIND:
            self.cut.add(kind)
            return False
        return True

    def get(self, kind: str, key: Hashable) -> SyncFinding | None:
        return self._kept.get((kind, key))

    def add(self, key: Hashable, finding: SyncFinding) -> None:
        self._kept[finding.kind, key] = finding
        self._kinds[finding.kind] += 1

    def of(self, *severities: Severity) -> list[SyncFinding]:
        """By severity, with deadlocks first: what follows one was never replayed."""
        chosen = [finding for finding in self._kept.values() if finding.severity in severities]
        return sorted(
            chosen, key=lambda f: (severities.index(f.severity), f.kind != "deadlock", f.same_pipe)
        )
