"""Runs the steps of a search as batches.

It keeps no state. A step's batch has a key made of all that the step asks, so the same search,
started again, finds the batches that it has and goes on from them.
"""

import hashlib
import json
import math
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from tracefleet.answers.bisect.bisection import USUAL_REPEATS, Bisection, Question, Step
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import setting_text, spelled
from tracefleet.batches import following, retry, submission
from tracefleet.batches.drivers.commits import SHORT, Commit, commits_of, export
from tracefleet.batches.progress import BatchStatus
from tracefleet.connections import Connections
from tracefleet.results import snapshots
from tracefleet_shared.errors import InputError, TracefleetError, suggest
from tracefleet_shared.spec.batch import BatchFile, BatchSpec, batch_keys, template_of
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.spec.syntax.reading import validated
from tracefleet_shared.spec.template_file import locate
from tracefleet_shared.text import counted

# A batch's name has at most 200 characters.
_LONGEST_NAME = 190


class Search:
    """What to search. Making one checks all that can be checked with no lab."""

    def __init__(
        self,
        file: Path | Mapping[str, Any],
        overrides: Mapping[str, object],
        param: str,
        values: Sequence[object] | None,
        git: tuple[Path, str] | None,
    ) -> None:
        if (values is None) == (git is None):
            raise InputError("give either --values A,B,C or --git DIR GOOD..BAD")
        if param in overrides:
            raise InputError(f"--set {param}: that is the parameter to search; leave it out")
        self._path, self._keys = batch_keys(file)
        if "workload" in self._keys:
            self._keys = {"template": self._path.name if file is self._path else self._keys}
        self._spec = validated(BatchSpec, self._keys, str(self._path))
        self._overrides, self.param = overrides, param
        declared = template_of(self._spec, self._path).head.params
        if param not in declared:
            raise InputError(f"the template has no parameter {param!r}; {suggest(param, declared)}")
        self._repository = git[0] if git and declared[param].type == "file" else None
        self.commits: dict[str, Commit] = {}
        self.notes: list[str] = []
        if git:
            if declared[param].type not in ("file", "str"):
                raise InputError(
                    f'{param} must have the type "file" to take a commit\'s files, '
                    'or "str" to take its id'
                )
            commits, self.notes = commits_of(*git)
            self.commits = {commit.id: commit for commit in commits}
        self.values: list[Scalar] = (
            [*self.commits] if values is None else _accepted(declared[param], values)
        )
        repeats = self._spec.repeats
        if isinstance(repeats, int):
            least = repeats if repeats > 1 else USUAL_REPEATS.min
            bounds = {"min": least, "max": max(least, USUAL_REPEATS.max)}
            repeats = USUAL_REPEATS.model_copy(update=bounds)
        self.rule = repeats.until()

    def spell(self, value: Scalar) -> str:
        return spelled(value)[: SHORT if self.commits else None]

    def batch_for(self, question: Question, trees: Path) -> BatchFile:
        """The user's batch with two values in pairs. Commits' files go into the folder `trees`."""
        param, spec, pair = self.param, self._spec, [question.before, question.after]
        if self._repository:
            self._export(self._repository, [*map(str, pair)], trees)
            pair = [*map(self.spell, pair)]

        def others(table: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in table.items() if name != param}

        cases = [*map(others, spec.cases)]
        keys = self._keys | {
            # Under its own name it would join the batch's history.
            "name": f"{(spec.name or self._path.stem)[:_LONGEST_NAME]}-bisect",
            "labels": spec.labels | {"bisect": question.purpose},
            "params": others(spec.params),
            "cases": [case for place, case in enumerate(cases) if case not in cases[:place]],
            "matrix": spec.matrix | {param: pair},
            "exclude": [],
            "baseline": {param: pair[0]},
            "paired": True,
            "repeats": self.rule.looks[0],
        }
        folders = {param: trees if self._repository else Path()}
        file = BatchFile(keys, self._overrides, origin=self._path, folders=folders)
        first = others(file.cases[0].params)
        varying = {n: v for c in file.cases for n, v in first.items() if c.params[n] != v}
        if varying:
            fix = " ".join(f"--set {setting_text({name: first[name]})}" for name in varying)
            raise InputError(f"{file.source}: only {param} may vary; choose one case, as by {fix}")
        return file

    def _export(self, repository: Path, commits: Sequence[str], trees: Path) -> None:
        wanted = {trees / commit[:SHORT]: commit for commit in commits}
        for folder in {*trees.iterdir()} - wanted.keys():
            shutil.rmtree(folder)
        for folder, commit in wanted.items():
            if not folder.exists():
                self.notes += export(repository, commit, folder)


def _accepted(param: Param, given: Sequence[object]) -> list[Scalar]:
    values: dict[Scalar, None] = {}
    for one in given:
        try:
            value = param.accept(str(one) if isinstance(one, Path) else one)
        except ValueError as error:
            raise InputError(f"--values: {one!r}: {error}") from None
        if value in values:
            raise InputError(f"--values: {one!r} is there twice")
        if param.type == "file" and not locate(str(value), Path()).exists():
            raise InputError(f"--values: there is no file or folder {value!r}")
        values[value] = None
    if len(values) < 2:
        raise InputError("--values: give two or more, in order")
    return [*values]


def bisect(
    connections: Connections,
    search: Search,
    metric: str,
    key: str | None,
    on_step: Callable[[Step], object] | None,
    on_progress: Callable[[BatchStatus], object] | None,
) -> Bisection:
    # Only a search needs SciPy.
    from tracefleet.answers.bisect.search import advance
    from tracefleet.answers.bisect.steps import judge, repeats_to_add

    def take(question: Question, file: BatchFile) -> Step:
        asked = [key, metric, search.values, search.rule.model_dump(), submission.content_of(file)]
        own_key = hashlib.sha256(json.dumps(asked).encode()).hexdigest()
        keys = (f"bisect-{own_key}-{number}" for number in count())
        unspent = next(one for one in keys if not submission.is_spent(connections, one))
        made = submission.submit(connections, file, unspent)
        # What stopped this step last time, such as a cancel or a missing compiler, may be over.
        may_retry = made.queued < made.jobs
        while True:
            seen = _finished(connections, made.batch, on_progress)
            step = judge(question, seen, metric, search.rule)
            if step.outcome == "stopped" and may_retry:
                retry.retry(connections, made.batch, missing_only=False)
            elif more := repeats_to_add(step, search.rule):
                retry.extend(connections, made.batch, more)
            else:
                submitted.append(seen.manifest.submitted)
                return step
            may_retry = False

    steps, submitted, started = list[Step](), list[datetime](), datetime.now(UTC)
    with tempfile.TemporaryDirectory(prefix="tracefleet-bisect-") as trees:
        while isinstance(found := advance(search.values, steps, search.spell), Question):
            steps.append(take(found, search.batch_for(found, Path(trees))))
            if on_step:
                on_step(steps[-1])
    # The hosts, or a program that does not travel, may have changed since.
    if earlier := [time for time in submitted if time < started]:
        note = (
            f"{len(earlier)} of {counted(len(steps), 'step')} came from an earlier search, of "
            f"{min(earlier):%Y-%m-%d %H:%M} UTC; a new --key measures anew"
        )
        found = replace(found, notes=[*found.notes, note])
    return _with_commits(_with_functions(connections, found), search)


def _finished(
    connections: Connections, batch: str, on_progress: Callable[[BatchStatus], object] | None
) -> Snapshot:
    while True:
        following.wait(connections, batch, math.inf, on_progress)
        seen = snapshots.take(connections.store, batch)
        if not seen.counts["pending"]:
            return seen
        # Redis has lost them, or an `extend` was cut off.
        if not retry.retry(connections, batch, missing_only=True).queued:
            raise TracefleetError(f"the store lacks verdicts of the batch {batch}; see its status")


def _with_functions(connections: Connections, found: Bisection) -> Bisection:
    from tracefleet.answers.compare.sides import by_parameter
    from tracefleet.results.blame import ranking

    if found.first_changed is None and not found.suspects:
        return found
    last = snapshots.take(connections.store, found.steps[-1].batch)
    ranked = ranking(connections.store, by_parameter(last, None))
    return replace(found, functions=ranked.functions, profile_notes=ranked.notes)


def _with_commits(found: Bisection, search: Search) -> Bisection:
    notes = [*dict.fromkeys(search.notes), *found.notes]
    culprit = search.commits.get(str(found.first_changed))
    if culprit and len(culprit.parents) > 1:
        span = "..".join(parent[:SHORT] for parent in culprit.parents[:2])
        notes.append(f"{culprit.id[:SHORT]} is a merge; the range {span} holds what it brought")
    named = {value for step in found.steps for value in (step.before, step.after)}
    subjects = {name: commit.subject for name, commit in search.commits.items() if name in named}
    return replace(found, notes=notes, subjects=subjects)
