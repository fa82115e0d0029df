"""This machine's hardware and kernel. Read for every run, since microcode and governors change."""

import os
import re
from functools import cache
from pathlib import Path

from tracefleet_shared.evidence.record import HostFacts
from tracefleet_worker.host.engine.system.procfs import boot_id, read

_CPU = "/sys/devices/system/cpu"


@cache
def _first_cpu() -> dict[str, str]:
    """The first CPU in /proc/cpuinfo. Reading further would interrupt every other CPU."""
    fields = {}
    with Path("/proc/cpuinfo").open(errors="replace") as file:
        for line in file:
            if not line.strip():
                break
            key, _, value = line.partition(":")
            fields[key.strip()] = value.strip()
    return fields


def cpu_identity() -> tuple[str, int | None, int | None]:
    """Vendor, family and model."""
    cpu = _first_cpu()
    family, model = (cpu.get(key, "") for key in ("cpu family", "model"))
    return (
        cpu.get("vendor_id") or cpu.get("CPU implementer", ""),
        int(family) if family.isdigit() else None,
        int(model) if model.isdigit() else None,
    )


@cache
def sysfs_files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("/sys/devices/system").glob(pattern))


def host_facts() -> HostFacts:
    system = os.uname()
    vendor, family, model = cpu_identity()
    governors = {read(path) for path in sysfs_files("cpu/cpufreq/policy*/scaling_governor")}
    thp = re.search(r"\[(\w+)\]", read("/sys/kernel/mm/transparent_hugepage/enabled") or "")
    return HostFacts(
        hostname=system.nodename,
        cpu=_first_cpu().get("model name") or system.machine,
        cpu_vendor=vendor,
        cpu_family=family,
        cpu_model=model,
        cpus=os.cpu_count() or 0,
        microcode=read(f"{_CPU}/cpu0/microcode/version") or _first_cpu().get("microcode"),
        kernel=system.release,
        cmdline=read("/proc/cmdline") or "",
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        numa={
            path.split("/")[-2].removeprefix("node"): read(path) or ""
            for path in sysfs_files("node/node[0-9]*/cpulist")
        },
        governor=",".join(sorted(filter(None, governors))) or None,
        thp=thp[1] if thp else None,
        boot_id=boot_id(),
    )


def reserved_memory(cmdline: str) -> list[dict[str, int]]:
    """The `memmap=nn$ss` ranges of a kernel command line; /sys/firmware/memmap lacks them."""
    amount = r"(0x[0-9a-f]+|\d+)([kmgt]?)"
    ranges = []
    for option in re.findall(r"(?:^|\s)memmap=(\S+)", cmdline.lower()):
        for size, size_unit, start, start_unit in re.findall(rf"{amount}\\*\${amount}", option):
            ranges.append({"start": _bytes(start, start_unit), "bytes": _bytes(size, size_unit)})
    return ranges


def _bytes(number: str, unit: str) -> int:
    return int(number, 16 if "x" in number else 10) << 10 * " kmgt".index(unit or " ")
