"""Which of a run's warnings matter most, and which may be true of its whole host."""

from collections.abc import Iterable

from tracefleet_shared.evidence.verdict import VerdictWarning

# These follow from what a host's hardware and rights allow.
OF_HOST = ("counted_user_space_only", "events_not_counted")

_ORDER = (
    # A metric may not mean what it seems to.
    *("metric_outside_controls", "metric_comma_assumed", "metric_unit_undeclared"),
    *("expectations_skipped", "benchmark_caveat", "work_not_counted"),
    # The measurement was disturbed.
    *("thermal_throttled", "cgroup_throttled", "host_swapped", "workload_paused", "noisy_host"),
    *("load_thermal_throttled", "load_cgroup_throttled", "load_host_swapped", "load_noisy_host"),
    *("load_on_same_machine", "load_started_late"),
    *("pmu_drift", "samples_lost", "sampling_throttled", "ccm_pmu_trend_deviation"),
    # All others say that some evidence is missing.
    None,
    *OF_HOST,
)
_RANKS = {code: rank for rank, code in enumerate(_ORDER)}


def gravest_first(warnings: Iterable[VerdictWarning]) -> list[VerdictWarning]:
    return sorted(warnings, key=lambda warning: _RANKS.get(warning.code, _RANKS[None]))
