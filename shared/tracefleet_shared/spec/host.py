"""A host's own file: the only place that defines what runs with the worker's rights."""

import ipaddress
import re
import socket
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from tracefleet_shared.errors import suggest
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.plan import ADDRESS
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.fields import Argv, Env, Identifier, Name, NumberList, Spec, Word
from tracefleet_shared.spec.syntax.reading import read_toml, validated
from tracefleet_shared.spec.syntax.units import Duration, Size

SYSTEM_STATE_DIR = Path("/var/lib/tracefleet")
# Where no administrator has made the other; every user must arrive at the same locks.
FALLBACK_STATE_DIR = Path("/var/tmp/tracefleet")
_SIMULATIONS = Path(__file__).with_name("builtin") / "hosts"

_HOST_NAMES = ("run.python", "host.state_dir")
_TOOL_NAMES = (*_HOST_NAMES, "stage.name", "stage.output", "stage.seconds", "workload.pid")


def _absolute(path: Path) -> Path:
    if not path.is_absolute() or "\0" in str(path):
        raise ValueError(f"{str(path)!r} must be an absolute path")
    return path


AbsolutePath = Annotated[Path, Field(strict=False), AfterValidator(_absolute)]
Register = Annotated[int, Field(ge=0, lt=1 << 64)]


def _check_names(key: str, argv: list[str], known: Collection[str]) -> set[str]:
    used = {name for word in argv for name in placeholders.names(word)}
    for name in used - set(known):
        raise ValueError(f"{key} uses the unknown name {{{{ {name} }}}}; {suggest(name, known)}")
    return used


class _Control(Spec):
    # It keeps its value over a reboot, so it is restored after one too.
    persistent: bool = False
    simulated: bool = False


class FileControl(_Control):
    kind: Literal["file"]
    # May hold * and [...], for a setting that each CPU has a file for.
    path: AbsolutePath
    values: dict[str, Word] = {}


class CpuMatch(Spec):
    vendor: str
    family: int
    model: int | None = None


class MsrControl(_Control):
    kind: Literal["msr"]
    cpu: CpuMatch
    address: Annotated[int, Field(ge=0, lt=1 << 32)]
    mask: Annotated[Register, Field(gt=0)]
    values: Annotated[dict[str, Register], Field(min_length=1)]
    # By default every CPU that has a device.
    cpus: NumberList = []
    device_dir: AbsolutePath = Path("/dev/cpu")

    @model_validator(mode="after")
    def _inside_mask(self) -> Self:
        for name, bits in self.values.items():
            if bits & ~self.mask:
                raise ValueError(f"values.{name} = {bits:#x} has bits outside mask {self.mask:#x}")
        return self


class CommandControl(_Control):
    kind: Literal["command"]
    read: Argv
    write: Argv
    values: dict[str, Word] = {}
    timeout: Duration = 10.0

    @model_validator(mode="after")
    def _names(self) -> Self:
        _check_names("read", self.read, _HOST_NAMES)
        if "value" not in _check_names("write", self.write, (*_HOST_NAMES, "value")):
            raise ValueError("write must pass {{ value }} on")
        return self


ControlSpec = Annotated[FileControl | MsrControl | CommandControl, Field(discriminator="kind")]


class Tool(Spec):
    argv: Argv
    env: Env = {}
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    # The file that `sha256` pins, when it is not argv[0]: a script, say.
    file: AbsolutePath | None = None
    version: Word | None = None
    decoder: Name = "opaque"
    busy_exit: int | None = None
    # How long past the stage's duration the tool may take.
    grace: Duration = 30.0
    # All that a template may pass to the tool.
    params: dict[Identifier, Param] = {}
    simulated: bool = False

    @model_validator(mode="after")
    def _names(self) -> Self:
        _check_names("argv", self.argv, (*_TOOL_NAMES, *self.params))
        for name, param in self.params.items():
            if param.type in ("file", "argv"):
                raise ValueError(f"params.{name} must be an int, float, bool or str")
        return self


class Action(Spec):
    """A command that a plan may ask for, by name, before each of its runs."""

    argv: Argv
    env: Env = {}
    timeout: Duration = 60.0

    @model_validator(mode="after")
    def _names(self) -> Self:
        _check_names("argv", self.argv, _HOST_NAMES)
        return self


class Secret(Spec):
    file: AbsolutePath


class Event(Spec):
    """A portable name for this CPU's own events, whose counts are added."""

    perf: Annotated[list[Annotated[str, Field(pattern=r"^[^\s;]+$")]], Field(min_length=1)]
    bytes_per_count: Annotated[float, Field(gt=0)] | None = None

    @field_validator("perf", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


def is_address(text: str) -> bool:
    """Whether it is an IP address or a machine's name, and so harmless as a word of a command."""
    if re.fullmatch(r"\w[\w.-]{0,252}", text, re.ASCII):
        return True
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return bool(re.fullmatch(r"[\w:.%-]+", text, re.ASCII))


def _default_name() -> str:
    return re.sub(r"[^\w-]", "-", socket.gethostname().split(".")[0]).strip("-")[:63] or "host"


def _default_state_dir() -> Path:
    return SYSTEM_STATE_DIR if SYSTEM_STATE_DIR.is_dir() else FALLBACK_STATE_DIR


class HostConfig(Spec):
    name: Name = Field(default_factory=_default_name)
    tags: list[Name] = []
    # Where a load on another host reaches this one. It may use {{ host.name }}.
    address: str | None = None
    state_dir: AbsolutePath = Field(default_factory=_default_state_dir)
    runs_dir: AbsolutePath | None = None
    session_lock: AbsolutePath | None = None
    # Hosts and parsers on one machine name the same file, and so share one measured window.
    lease_lock: AbsolutePath | None = None
    run_as: str | None = None
    # The OpenSSH private key that signs this host's seals.
    signing_key: AbsolutePath | None = None
    # An allowed_signers file. With it, only the jobs that one of its keys signed run here.
    operators: AbsolutePath | None = None
    lease_ttl: Annotated[Duration, Field(ge=1)] = 60.0
    env: Env = {}
    # The perf program; "" leaves the collectors to procfs.
    perf: str = "perf"
    # Where debug packages put their files, and how much of the state folder symbols may take.
    debug_dirs: list[AbsolutePath] = [Path("/usr/lib/debug")]
    symbol_cache: Size = 256 << 20
    # How much of the state folder the results of cached prepare steps may take.
    build_cache: Size = 4 << 30
    min_free_disk: Size = 1 << 30
    log_limit: Annotated[Size, Field(ge=4096)] = 16 << 20
    # How long a queued job's run stays on this disk once it is in the store.
    retention: Duration = 7 * 86400.0
    # How long SIGTERM lets a worker's run go on.
    stop_grace: Duration = 60.0
    simulate: Literal["hygon"] | None = None
    controls: dict[Name, ControlSpec] = {}
    tools: dict[Name, Tool] = {}
    actions: dict[Name, Action] = {}
    events: dict[Name, Event] = {}
    secrets: dict[Identifier, Secret] = {}

    @field_validator("secrets", mode="before")
    @classmethod
    def _in_files(cls, table: object) -> object:
        # The usual complaint would quote the value.
        if not isinstance(table, dict) or any(isinstance(v, str | int) for v in table.values()):
            raise ValueError('keep each value in a file, and write NAME = { file = "/path" }')
        return table

    @model_validator(mode="after")
    def _secrets_for_jobs_only(self) -> Self:
        envs = (
            self.env,
            *(t.env for t in self.tools.values()),
            *(a.env for a in self.actions.values()),
        )
        if placeholders.secrets(text for env in envs for text in env.values()):
            raise ValueError("env: only the env of a template's program can use a secret")
        return self

    @model_validator(mode="before")
    @classmethod
    def _with_simulation(cls, data: Any) -> Any:
        if not isinstance(data, dict) or data.get("simulate") != "hygon":
            return data
        merged = dict(data)
        for table, simulated in read_toml(_SIMULATIONS / "hygon.toml").items():
            if isinstance(own := data.get(table, {}), dict):
                for name in own.keys() & simulated.keys():
                    raise ValueError(f"{table}.{name}: simulate defines this too; rename yours")
                merged[table] = simulated | own
        return merged

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        _check_names("address", [self.address or ""], ["host.name"])
        if (address := self.reached_at) is not None and not is_address(address):
            raise ValueError(f"address: {address[:80]!r} must be an IP address or a name, no port")
        return self

    @property
    def reached_at(self) -> str | None:
        return self.address and placeholders.fill(self.address, {"host.name": self.name})

    @property
    def offers(self) -> frozenset[str]:
        """The part of `Plan.needs` that this file can meet."""
        controls = (f"control:{name}" for name in self.controls)
        actions = (f"action:{name}" for name in self.actions)
        tools = (f"tool:{name}" for name in self.tools)
        secrets = (f"secret:{name}" for name in self.secrets)
        address = [ADDRESS] if self.address else []
        return frozenset((*address, *controls, *actions, *tools, *secrets))


def load_host(path: Path | None) -> HostConfig:
    return validated(HostConfig, read_toml(path) if path else {}, str(path or "host"))
