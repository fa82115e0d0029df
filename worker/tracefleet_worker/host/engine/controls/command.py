"""A control that a vendor's tool reads and writes."""

import shutil
from collections.abc import Mapping
from subprocess import TimeoutExpired

from tracefleet_shared.spec.host import CommandControl, HostConfig
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.placeholders import Slot
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.controls.control import ControlError
from tracefleet_worker.host.engine.system.environment import host_values


def bound(spec: CommandControl, config: HostConfig) -> CommandControl:
    """`spec` with all but `{{ value }}` filled in."""
    values = host_values(config)

    def bind(word: str) -> str:
        parts = placeholders.split(word)
        return placeholders.join(values.get(p.name, p) if isinstance(p, Slot) else p for p in parts)

    return spec.model_copy(
        update={"read": [*map(bind, spec.read)], "write": [*map(bind, spec.write)]}
    )


class Command:
    def __init__(self, spec: CommandControl, env: Mapping[str, str]) -> None:
        self._spec, self._env = spec, env

    def check(self) -> None:
        for program in (self._spec.read[0], self._spec.write[0]):
            if not shutil.which(program, path=self._env["PATH"]):
                raise ControlError(f"{program} is missing, or this user lacks the rights to run it")

    def read(self) -> dict[str, str]:
        # An empty baseline could not be written back.
        if not (value := self._run(self._spec.read, {})):
            raise ControlError(f"{self._spec.read[0]} printed no value")
        return {"value": value}

    def write(self, target: str, value: str) -> None:
        self._run(self._spec.write, {target: value})

    def _run(self, words: list[str], values: dict[str, str]) -> str:
        argv = [placeholders.fill(word, values) for word in words]
        try:
            done = run_command(argv, self._spec.timeout, env=self._env, cwd="/")
        except TimeoutExpired:
            raise ControlError(f"{argv[0]} took over {self._spec.timeout:g}s") from None
        except (OSError, ValueError) as error:
            raise ControlError(f"cannot run {argv[0]}: {error}") from error
        if done.returncode:
            said = (done.stderr or done.stdout).strip()[-300:]
            raise ControlError(f"{argv[0]} exited with status {done.returncode}: {said}")
        return done.stdout.strip()
