"""What a trace of revision 1 cannot show, because the host that recorded it kept no note of it."""

import re
from collections.abc import Iterator

from tracefleet_worker.pto.check.findings import Findings, SyncFinding, locate_site
from tracefleet_worker.pto.trace import REVISION, Manifest, Site

# Ops that may work on S or use flags, with the fewest operands of a form that does.
_UNGUARDED = {
    "a2a3": {
        "tsels": 0,
        "mgather": 0,
        "mscatter": 0,
        "tconcat": 0,
        "tconcatidx": 0,
        "tcmps": 3,
        "tgather": 5,
    },
    "a5": {"tdivs": 0, "mgather": 0},
}
# Ops that may work on S between flags V→S and S→V, and so look like any op on V from outside.
_GUARDED = re.compile(
    r"trow(expand|sum|max|min|prod|arg\w+)|tsh[lr]|tdivs|tpows?|tdequant|tscatter|tfillpad\w*"
    r"|ttrans|textract|tinsert|tmrgsort|mscatter"
)
_MANY_BLOCKS = re.compile(r"<<<(?!\s*1\s*[,>])")


def _unknowns(manifest: Manifest) -> Iterator[tuple[Site, str]]:
    own_flags = {(s.pipe, s.peer) for s in manifest.sites if s.kind == "set" and not s.implicit}
    executions = manifest.executions
    several = (
        any({"block index", "subblock"} & each.inputs.keys() for each in executions)
        or {"cube", "vector"} <= {each.core for each in executions if each.instructions}
        or any(_MANY_BLOCKS.search(line.text) for line in manifest.lines)
    )
    stores = [
        (site, manifest.regions[region].buffer)
        for site in manifest.sites
        for region, mode in site.operands
        if mode != "read" and manifest.regions[region].space == "gm"
    ]
    written = {buffer for _, buffer in stores}
    if several and stores:
        yield (
            stores[0][0],
            "writes global memory, and the trace does not say which cores run together",
        )
    for site in manifest.sites:
        name = site.name.lower().removesuffix("_impl") if site.kind == "op" else ""
        regions = (manifest.regions[region] for region, _ in site.operands)
        if site.pipe == "S" and any(r.space == "gm" and r.buffer in written for r in regions):
            yield site, "goes through the scalar cache, and the trace has no dcci"
        guarded = (
            site.pipe == "V" and _GUARDED.fullmatch(name) and own_flags & {("V", "S"), ("S", "V")}
        )
        if guarded or len(site.operands) >= _UNGUARDED[manifest.arch].get(name, 99):
            yield site, "may use other pipes and flags inside, which the trace does not have"


def report_old_revision(manifest: Manifest, findings: Findings) -> None:
    for site, why in _unknowns(manifest) if manifest.revision < REVISION else ():
        if findings.wants("old_trace", (why, site.name)):
            finding = SyncFinding(
                kind="old_trace",
                severity="incomplete",
                message=f"{site.name} {why}",
                fix="upgrade the host and submit the kernel again",
                locations=[locate_site(manifest, site)],
            )
            findings.add((why, site.name), finding)
