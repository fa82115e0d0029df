"""Host settings that a run sets, reads back and restores."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import suggest
from tracefleet_shared.evidence.record import ControlRecord
from tracefleet_shared.spec.host import CommandControl, ControlSpec, HostConfig, MsrControl
from tracefleet_worker.host.engine.controls.command import Command, bound
from tracefleet_worker.host.engine.controls.control import Baseline, Control, ControlError
from tracefleet_worker.host.engine.controls.file import File
from tracefleet_worker.host.engine.controls.msr import Msr
from tracefleet_worker.host.engine.failure import UnfitError
from tracefleet_worker.host.engine.system.environment import tool_environment

__all__ = ["ControlError", "apply", "baseline", "control_of", "expected", "restore", "words"]

# The kernel applies some settings, such as scaling_max_freq, after the write has returned.
_SETTLE_SECONDS = 2.0


def _control(spec: ControlSpec, env: Mapping[str, str]) -> Control:
    if isinstance(spec, CommandControl):
        return Command(spec, env)
    return Msr(spec) if isinstance(spec, MsrControl) else File(spec)


def _spec_of(config: HostConfig, name: str) -> ControlSpec:
    if (spec := config.controls.get(name)) is None:
        fix = suggest(name, config.controls) if config.controls else f"add [controls.{name}]"
        if not config.controls and name in HostConfig(simulate="hygon").controls:
            fix += ', or simulate = "hygon" for a rehearsal'
        raise UnfitError(f"this host's file has no control {name!r}; {fix}")
    return bound(spec, config) if isinstance(spec, CommandControl) else spec


def control_of(config: HostConfig, name: str) -> Control:
    return _control(_spec_of(config, name), tool_environment(config))


def words(spec: ControlSpec) -> dict[str, str]:
    """Map each word that a template may use for a control to the value that it reads as."""
    return {word: hex(v) if isinstance(v, int) else v for word, v in spec.values.items()}


def expected(config: HostConfig, name: str, word: str) -> str:
    """How the control reads once it is set to a template's `word`."""
    known = words(_spec_of(config, name))
    if known and word not in known:
        raise UnfitError(f"the control {name} has no value {word!r}; {suggest(word, known)}")
    # The word reaches a file or a command with the worker's rights, so it may not be an option.
    if not known and not re.fullmatch(r"(-\d+|[^-\s](.*\S)?)", word):
        raise UnfitError(f"{word!r} cannot be a value of the control {name}")
    return known.get(word, word)


def baseline(config: HostConfig, name: str, word: str) -> Baseline:
    spec, env = _spec_of(config, name), tool_environment(config)
    record = ControlRecord(
        name=name,
        kind=spec.kind,
        requested=word,
        expected=expected(config, name, word),
        before=_control(spec, env).read(),
    )
    return Baseline(spec=spec, env=env, record=record)


def apply(entry: Baseline) -> None:
    """Set a control whose baseline is in the journal, and read it back."""
    control, record = _control(entry.spec, entry.env), entry.record
    wanted = dict.fromkeys(record.before, record.expected)
    try:
        for target in record.before:
            control.write(target, record.expected)
        record.read_back = _settled(control, wanted)
        _expect(record.read_back, wanted)
    except ControlError as error:
        record.error = str(error)
        raise


def restore(baselines: list[Baseline]) -> list[str]:
    """Restore every control in reverse order, even if some fail, and return the failures."""
    controls = [(_control(entry.spec, entry.env), entry.record) for entry in baselines]
    for control, record in controls:
        record.at_end = _try_read(control)
    errors = {record.name: _write_back(control, record) for control, record in reversed(controls)}
    failures = []
    for control, record in controls:
        try:
            record.restored = _settled(control, record.before)
            _expect(record.restored, record.before)
        except ControlError as error:
            record.error = "; ".join(filter(None, [errors[record.name], str(error)]))
            failures.append(f"the control {record.name} was not restored: {record.error}")
    return failures


def _settled(control: Control, wanted: dict[str, str]) -> dict[str, str]:
    """Read a control until it shows `wanted`, or the time to settle is up."""
    deadline, pause = Deadline(_SETTLE_SECONDS), 0.002
    while not (wanted.items() <= (found := control.read()).items() or deadline.passed()):
        time.sleep(min(pause := 2 * pause, deadline.left))
    return found


def _try_read(control: Control) -> dict[str, str] | None:
    with suppress(ControlError):
        return control.read()
    return None


def _write_back(control: Control, record: ControlRecord) -> str | None:
    # Read afresh: restoring a later control may have moved this one.
    now, problem = _try_read(control) or {}, None
    for target, value in reversed(record.before.items()):
        # A file that still shows its old value may have the run's request pending behind it.
        pending = isinstance(control, File) and record.expected != value
        try:
            if pending or now.get(target) != value:
                control.write(target, value)
        except ControlError as error:
            problem = str(error)
    return problem


def _expect(found: dict[str, str], wanted: dict[str, str]) -> None:
    for target, value in wanted.items():
        if found.get(target) != value:
            raise ControlError(f"{target} reads {found.get(target)!r}, not {value!r}")
