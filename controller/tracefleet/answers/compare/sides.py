"""Decides which jobs are compared with which."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tracefleet.answers.compare.baseline import named_value, usual_value
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary, in_order, spelled
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.fields import Scalar

Value = Scalar | None
Key = tuple[Value, ...]


@dataclass(frozen=True)
class Contrast:
    """Two sides that agree in `setting`."""

    setting: dict[str, Value]
    baseline: str
    candidate: str
    before: Sequence[Summary]
    after: Sequence[Summary]


@dataclass(frozen=True)
class Sides:
    contrasts: list[Contrast]
    jobs: Sequence[Summary]
    by: str | None = None
    baseline: str | None = None
    warnings: list[str] = field(default_factory=list)
    # The hosts are what is compared, so their offsets must not cancel.
    of_hosts: bool = False
    # The programs are what is compared, so it is no news that the binaries differ.
    of_programs: bool = False
    # The confidence is shared among this many looks at the same runs.
    looks: int = 1
    # The margin of a batch that repeats until it is clear, and the batches that still do.
    within: float | None = None
    growing: Sequence[str] = ()
    labels: dict[str, str] = field(default_factory=dict)
    baseline_labels: dict[str, str] = field(default_factory=dict)


def by_setting(jobs: Iterable[Summary], names: Sequence[str]) -> dict[Key, list[Summary]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[tuple(map(job.params.get, names))].append(job)
    return {key: groups[key] for key in sorted(groups, key=lambda key: [*map(in_order, key)])}


def _sole_parameter(batch: Snapshot) -> str:
    for name in batch.manifest.baseline.keys() & batch.varying:
        return name
    if len(batch.varying) == 1:
        return batch.varying[0]
    if not batch.varying:
        raise InputError("no parameter varies in this batch; try --baseline OTHER or --by host")
    raise InputError(f"say what to compare: --by {' or --by '.join(batch.varying)}")


def by_parameter(batch: Snapshot, by: str | None) -> Sides:
    """`by` is `NAME`, or `NAME=VALUE` to name the baseline too; `host` counts as a name."""
    name, equals, given = (by or _sole_parameter(batch)).partition("=")
    known = batch.summaries[0].params if batch.summaries else {}
    of_hosts = name == "host" and name not in known
    if name not in known and not of_hosts:
        raise InputError(f"the batch has no parameter {name!r}; {suggest(name, [*known, 'host'])}")
    sides: dict[Scalar, list[Summary]] = defaultdict(list)
    for job in batch.summaries:
        if (value := job.host if of_hosts else job.params.get(name)) is not None:
            sides[value].append(job)
    values = sorted(sides, key=in_order)
    if len(values) < 2:
        varies = f"; these vary: {', '.join(batch.varying)}" if batch.varying else ""
        raise InputError(f"{name} does not vary in this batch{varies}")
    others = [other for other in batch.varying if other != name]
    # One that changes only when `name` does would leave no setting with two sides.
    tied = [o for o in others if all(len(by_setting(jobs, [o])) == 1 for jobs in sides.values())]
    others = [other for other in others if other not in tied]
    if equals:
        reference, certain = named_value(name, values, given), True
    elif batch.manifest.baseline.get(name) in sides:
        reference, certain = batch.manifest.baseline[name], True
    else:
        reference, certain = (
            (values[0], True) if of_hosts else usual_value(batch, name, values, others)
        )
    baselines, labels = by_setting(sides[reference], others), f"{name}={spelled(reference)}"
    contrasts = [
        Contrast(
            dict(zip(others, key, strict=True)),
            labels,
            f"{name}={spelled(value)}",
            baselines[key],
            jobs,
        )
        for value in values
        if value != reference
        for key, jobs in by_setting(sides[value], others).items()
        if key in baselines
    ]
    warnings = [f"{other} changes with {name}, so a difference may be due to it" for other in tied]
    if not certain:
        warnings.append(
            f"the stored jobs leave open which {name} was written first, so the baseline {labels} "
            f"is a guess; name it with --by {name}=VALUE"
        )
    jobs = batch.summaries
    if batch.manifest.until and not of_hosts:
        whole, contrasts = _jobs_in(contrasts), [*map(_same_rounds, contrasts)]
        if late := whole - _jobs_in(contrasts):
            jobs = [job for job in jobs if job.job not in late]
            warnings.append(
                f"{len(late):,} jobs ran after their other side stopped, and are unused"
            )
    return Sides(
        contrasts,
        jobs,
        by=name,
        warnings=warnings,
        of_hosts=of_hosts,
        of_programs=_chooses_program(batch, [name, *tied]),
        looks=batch.looks,
        within=batch.manifest.until.within if batch.manifest.until else None,
        growing=[batch.manifest.batch] * batch.growing,
        labels=batch.manifest.labels,
    )


def _jobs_in(contrasts: Iterable[Contrast]) -> set[str]:
    return {job.job for c in contrasts for job in (*c.before, *c.after)}


def _same_rounds(contrast: Contrast) -> Contrast:
    """A baseline that went on for other cases must not change an answer that was settled."""
    both = contrast.before, contrast.after
    shared = {job.repeat for job in both[0]} & {job.repeat for job in both[1]}
    before, after = ([job for job in side if job.repeat in shared] for side in both)
    return replace(contrast, before=before, after=after)


def _program(batch: Snapshot) -> tuple[str, list[Any]]:
    """The workload's first word as the template has it, and the steps that may build it."""
    match body := batch.manifest.template.body if batch.manifest.template else {}:
        case {"workload": {"argv": [str(program), *_]}}:
            return program, body.get("prepare") or []
    return "", []


def _is_brought(program: str) -> bool:
    """Whether the batch sends or builds the program, rather than finding it on the host."""
    return "/" in program and (program[0] not in "/{" or "run.workdir" in program)


def _chooses_program(batch: Snapshot, names: Iterable[str]) -> bool:
    program, steps = _program(batch)
    building = [*(word for step in steps for word in step.get("argv", ()))]
    building += [value for step in steps for value in step.get("env", {}).values()]
    texts = [program, *building] if _is_brought(program) else [program]
    return any(not set(placeholders.names(str(text))).isdisjoint(names) for text in texts)


def by_batch(batch: Snapshot, baseline: Snapshot) -> Sides:
    """Settings are matched on the parameters that vary within either batch."""
    new, old = batch.manifest, baseline.manifest
    if new.batch == old.batch:
        raise InputError(
            f"both sides are the batch {new.batch}; a name means its newest batch, so give the "
            "baseline's id"
        )
    ours, theirs = batch.summaries[0].params, baseline.summaries[0].params
    varied = [*dict.fromkeys([*batch.varying, *baseline.varying])]
    shared = [name for name in varied if name in ours and name in theirs]
    own = [name for name in varied if name not in shared]
    baselines = by_setting(baseline.summaries, shared)
    contrasts = [
        Contrast(
            {name: {**before[0].params, **after[0].params}.get(name) for name in varied},
            old.batch,
            new.batch,
            before,
            after,
        )
        for key, jobs in by_setting(batch.summaries, shared).items()
        for after in by_setting(jobs, own).values()
        for before in by_setting(baselines.get(key, ()), own).values()
    ]
    unlike = [n for n in {**theirs, **ours} if n not in varied and ours.get(n) != theirs.get(n)]
    warnings = [
        f"the sides differ in {name}: {spelled(theirs.get(name))} against {spelled(ours.get(name))}"
        for name in unlike
    ]
    if new.template_name != old.template_name:
        warnings.append(
            f"the sides differ in template: {old.template_name} against {new.template_name}"
        )
    jobs = [*baseline.summaries, *batch.summaries]
    return Sides(
        contrasts,
        jobs,
        baseline=old.batch,
        warnings=warnings,
        of_programs=_is_brought(_program(batch)[0]) or _chooses_program(batch, unlike),
        # Either batch may have stopped at any of its looks.
        looks=batch.looks + baseline.looks - 1,
        within=new.until.within if new.until else None,
        growing=[one.manifest.batch for one in (baseline, batch) if one.growing],
        labels=new.labels,
        baseline_labels=old.labels,
    )
