"""Runs the action of the host's file that a plan asks for before its launch."""

from subprocess import TimeoutExpired

from tracefleet_shared.evidence.record import ActionRecord, Cause
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system.environment import host_values, tool_environment
from tracefleet_worker.host.engine.system.procfs import now_ns

_KEPT_CHARACTERS = 2000


def take_action(run: Run) -> None:
    """Run the plan's `before_run`, if it has one. A failure ends the run."""
    if name := run.plan.before_run:
        run.request.on_progress(f"the action {name}")
        if problem := _act(run, name):
            raise RunEnded(Cause.ACTION_FAILED, f"the host's action {name} {problem}")
        run.log("action_done", action=name)


def _act(run: Run, name: str) -> str | None:
    """Run and record an action. Return what went wrong."""

    def go_on() -> bool:
        run.host.loop.check()
        return True

    config = run.host.config
    action = config.actions[name]
    argv = [placeholders.fill(word, host_values(config)) for word in action.argv]
    run.record.action = record = ActionRecord(name=name, argv=argv, started_ns=now_ns())
    env = tool_environment(config) | action.env
    try:
        done = run_command(argv, action.timeout, go_on=go_on, env=env, cwd="/")
    except TimeoutExpired:
        return f"took over {action.timeout:g}s"
    except (OSError, ValueError) as error:
        return f"cannot start: {error}"
    finally:
        record.ended_ns = now_ns()
    record.exit_status = done.returncode
    record.output = (done.stdout + done.stderr).strip()[-_KEPT_CHARACTERS:]
    if done.returncode:
        return f"exited with status {done.returncode}: {record.output[-300:] or 'no output'}"
    return None
