"""The metrics that every run has: the workload's times and peak memory, from exec to exit."""

from collections.abc import Iterator

from tracefleet_worker.parser.evidence import Evidence, Reading

WALL_TIME = "wall_time"


def read(evidence: Evidence) -> Iterator[Reading]:
    if not (workload := evidence.record.workload):
        return
    found = [(WALL_TIME, workload.seconds, "s")]
    if usage := workload.usage:
        found += [
            ("user_time", usage.user_time, "s"),
            ("system_time", usage.system_time, "s"),
            ("max_rss", usage.max_rss, "bytes"),
            ("peak_memory", usage.peak_memory, "bytes"),
        ]
    for name, value, unit in found:
        yield Reading(name, value, unit, controlled=evidence.is_controlled, automatic=True)


def judge_by_wall_time(evidence: Evidence) -> None:
    """Give `wall_time` a direction if no metric has one, and the workload ended by itself."""
    wall, workload = evidence.readings.get(WALL_TIME), evidence.record.workload
    if not (wall and wall.automatic and workload) or workload.stopped:
        return
    if not any(reading.better for reading in evidence.readings.values()):
        wall.better = "lower"
