"""Some bits of a model-specific register, on each CPU. Tested on stand-in files only."""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracefleet_shared.spec.host import MsrControl
from tracefleet_worker.host.engine.controls.control import ControlError
from tracefleet_worker.host.engine.system.facts import cpu_identity

_REGISTER = struct.Struct("=Q")
_REMEDIES = {
    errno.EACCES: "this user lacks the rights; run as root",
    errno.EPERM: "it needs root's rights (CAP_SYS_RAWIO), no kernel lockdown and msr.allow_writes",
    errno.ENOENT: "load the driver with `modprobe msr`",
    errno.ENXIO: "that CPU is offline",
    errno.EIO: "this CPU has no such register, or refuses those bits",
}


class Msr:
    def __init__(self, spec: MsrControl) -> None:
        self._spec = spec

    def _targets(self) -> list[str]:
        spec = self._spec
        found = (path.parent.name for path in spec.device_dir.glob("[0-9]*/msr"))
        if not (cpus := spec.cpus or sorted(int(name) for name in found if name.isdigit())):
            raise ControlError(f"{spec.device_dir} has no MSR device; {_REMEDIES[errno.ENOENT]}")
        return [f"cpu{cpu}" for cpu in cpus]

    def _check_cpu(self) -> None:
        """Refuse any other CPU model, where the same address means something else."""
        wanted, (vendor, family, model) = self._spec.cpu, cpu_identity()
        if (wanted.vendor, wanted.family) != (vendor, family) or wanted.model not in (None, model):
            only = "" if wanted.model is None else f" model {wanted.model}"
            raise ControlError(
                f"it is for {wanted.vendor} family {wanted.family}{only}, "
                f"and this CPU is {vendor} family {family} model {model}"
            )

    @contextmanager
    def _device(self, target: str, flags: int) -> Iterator[int]:
        path = Path(self._spec.device_dir, target.removeprefix("cpu"), "msr")
        try:
            with os.fdopen(os.open(path, flags), "rb", buffering=0) as device:
                yield device.fileno()
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0, error.strerror)
            raise ControlError(f"{path}, register {self._spec.address:#x}: {remedy}") from error

    def _register(self, device: int) -> int:
        if len(data := os.pread(device, _REGISTER.size, self._spec.address)) < _REGISTER.size:
            raise OSError(errno.EIO, "short read")
        return int(_REGISTER.unpack(data)[0])

    def check(self) -> None:
        self._check_cpu()
        for target in self._targets():
            with self._device(target, os.O_RDWR):
                pass

    def read(self) -> dict[str, str]:
        self._check_cpu()
        readings = {}
        for target in self._targets():
            with self._device(target, os.O_RDONLY) as device:
                readings[target] = hex(self._register(device) & self._spec.mask)
        return readings

    def write(self, target: str, value: str) -> None:
        self._check_cpu()
        with self._device(target, os.O_RDWR) as device:
            bits = self._register(device) & ~self._spec.mask | int(value, 16)
            os.pwrite(device, _REGISTER.pack(bits), self._spec.address)
