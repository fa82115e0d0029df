"""Finds the warnings that every run on a host shares, so that a batch says each once."""

from collections import defaultdict
from collections.abc import Iterable

from tracefleet.answers.summary import Summary
from tracefleet_shared.text import listed


class HostLimits:
    def __init__(self, summaries: Iterable[Summary]) -> None:
        self._of_host: dict[str | None, dict[str, str]] = {}
        for run in (summary for summary in summaries if summary.usable):
            shared = self._of_host.setdefault(run.host, dict(run.limits))
            for code in shared.keys() - run.limits.keys():
                del shared[code]

    def own(self, summary: Summary) -> list[str]:
        """The codes of a run's warnings that are not its host's."""
        shared = self._of_host.get(summary.host, {})
        return [code for code in summary.warnings if code not in shared]

    @property
    def lines(self) -> list[str]:
        hosts = defaultdict[tuple[str, str], list[str]](list)
        for host, shared in self._of_host.items():
            for warning in shared.items():
                hosts[warning].append(host or "the host")
        return [
            f"every run on {listed(sorted(names), 4, ', ')}: {message} ({code})"
            for (code, message), names in hosts.items()
        ]
