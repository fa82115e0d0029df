"""What to record, and the limits that apply to both kinds of kernel."""

from dataclasses import dataclass, field
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import Arch, LaunchKind

TIME_LIMIT = 30


@dataclass(frozen=True)
class Request:
    kernel: Path
    arch: Arch
    call: str = ""
    args: dict[str, str] = field(default_factory=dict)
    includes: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    # The number of blocks in the launch; 0 when it is not known.
    blocks: int = 0
    # Seconds for all of the kernel's executions together.
    time_limit: float = TIME_LIMIT
    # None infers it from what the cores do.
    launch: LaunchKind | None = None

    @property
    def is_text(self) -> bool:
        """Whether the kernel is `.pto` text; any other is C++."""
        return self.kernel.suffix.lower() in (".pto", ".mlir")


class LimitError(InputError):
    """The kernel does more than a trace can hold. The caller adds the source line."""

    @classmethod
    def of(cls, limit: int, what: str) -> "LimitError":
        return cls(
            f"the kernel passes the limit of {limit:,} {what}; "
            "if no loop is endless, check it with a smaller size"
        )

    @classmethod
    def of_time(cls, seconds: float) -> "LimitError":
        return cls(
            f"the kernel is still running at the time limit of {seconds:g} s; "
            "if no loop is endless, raise --time-limit"
        )
