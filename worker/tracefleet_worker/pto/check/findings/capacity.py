"""Findings on operands that lie outside their local memory."""

import numpy as np

from tracefleet_worker.pto.check.cells import batches
from tracefleet_worker.pto.check.findings import (
    Bytes,
    Findings,
    SyncFinding,
    locate_site,
    setting_of,
)
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.tables import Accesses, Tables
from tracefleet_worker.pto.machine import capacity


def report_capacity(tables: Tables, run: Run, accesses: Accesses, findings: Findings) -> None:
    manifest = tables.manifest
    sizes = [capacity(manifest.arch, memory.space) or 0 for memory in tables.memories]
    size = np.array(sizes, np.int64)[tables.operand_memory]
    placed = np.array([memory.placed for memory in tables.memories], np.bool_)[
        tables.operand_memory
    ]
    # The highest address at which each operand of the source still fits.
    highest = size - tables.region_extent[tables.operand_region]
    bounded = (size > 0) & (placed | (highest < 0))
    firsts: dict[int, int] = {}
    for part in batches(len(accesses.operand)):
        operands, addresses = accesses.operand[part], accesses.address[part]
        outside = bounded[operands] & ((addresses < 0) | (addresses > highest[operands]))
        new, where = np.unique(operands[outside], return_index=True)
        found = part.start + np.flatnonzero(outside)[where]
        firsts = dict(zip(new.tolist(), found.tolist(), strict=True)) | firsts
    for index, operand, address in (accesses.at(first) for _, first in sorted(firsts.items())):
        region = manifest.regions[tables.operand_region[operand]]
        site = manifest.sites[tables.operand_site[operand]]
        start = address if region.placed else 0
        span = Bytes(space=region.space, start=start, end=start + region.extent)
        # How much of a scratch tile the library uses is not known.
        scratch = tables.operand_is_scratch[operand]
        kind = "scratch_capacity" if scratch else "capacity"
        if findings.wants(kind, key := (run.launch.entry, region.space, region.tile)):
            finding = SyncFinding(
                kind=kind,
                severity="advice" if scratch else "fault",
                message=f"{site.name} {'may touch' if scratch else 'touches'} {span}, and "
                f"{region.space} has {size[operand] // 1024} KiB on {manifest.arch}",
                fix="move the tile or make it smaller",
                locations=[locate_site(manifest, site)],
                pipes=[site.pipe] if site.pipe else [],
                bytes=span,
                **setting_of(run, index),
            )
            findings.add(key, finding)
