"""The job's other host, as this one knows it: by the steps that each has told the other."""

from collections.abc import Callable, Mapping

from tracefleet_shared.evidence.pair import PairRecord, Role, Step
from tracefleet_shared.evidence.record import Outcome
from tracefleet_shared.stored import Part
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.system.procfs import now_ns


class Begun(Part):
    run: str
    warmup: int | None = None


class Sealed(Part):
    run: str
    seal: str
    outcome: Outcome


class Partner:
    """Serves one attempt, whose warm-ups and counted run are numbered so that no step repeats.

    The heartbeat's thread carries `said` to the other host, and calls `hear`.
    """

    def __init__(
        self,
        role: Role,
        host: str,
        address: str | None,
        windows: tuple[str, str],
        send: Callable[[], object],
    ) -> None:
        """`role` is this host's, `address` the workload's, and `windows` ours and theirs."""
        self.role, self.host, self.address, self._send = role, host, address, send
        self.shares_window = windows[0] == windows[1]
        # Machines are locked in one order everywhere, so that two jobs never hold one each.
        self.locks_first = role == "workload" if self.shares_window else windows[0] < windows[1]
        # Replaced as a whole, since two threads use them.
        self.said: Mapping[str, str] = {}
        self._heard: Mapping[str, tuple[int, str]] = {}
        self._last_word = ""
        self._number = 0
        self.record = PairRecord(role=role, host=host)

    def lead(self, run: str, warmup: int | None) -> None:
        """On the workload's host, begin the next run."""
        self._next()
        self.say(Step.BEGUN, Begun(run=run, warmup=warmup).model_dump_json())

    def follow(self, loop: Loop) -> int | None:
        """On the load's host, wait for the next run. Return its number if it is a warm-up."""
        self._next()
        loop.until(lambda: self.heard(Step.BEGUN))
        begun = Begun.model_validate_json(self._heard[self._key(Step.BEGUN)][1])
        self.record.run = begun.run
        return begun.warmup

    def _next(self) -> None:
        self._number += 1
        self.record = PairRecord(role=self.role, host=self.host)

    def _key(self, step: Step) -> str:
        return f"{self._number}.{step}"

    def say(self, step: Step, text: str = "") -> None:
        self.record.said_ns[step] = now_ns()
        self.said = {**self.said, self._key(step): text}
        self._send()

    def hear(self, steps: Mapping[str, str], last_word: str) -> bool:
        """Take in what the other host has said, and return whether any of it is new.

        `last_word` is the `Sealed` of the load's counted run.
        """
        new = {key: (now_ns(), text) for key, text in steps.items() if key not in self._heard}
        is_news = bool(new or (last_word and not self._last_word))
        self._heard, self._last_word = {**self._heard, **new}, self._last_word or last_word
        return is_news

    def heard(self, step: Step) -> bool:
        if found := self._heard.get(self._key(step)):
            self.record.heard_ns[step] = found[0]
        return bool(found)

    def sealed(self) -> Sealed | None:
        """The load's run, once its host has sealed it."""
        text = self._heard.get(self._key(Step.SEALED), (0, self._last_word))[1]
        return Sealed.model_validate_json(text) if text else None
