"""A batch file, and its expansion into cases and jobs."""

import math
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby, islice, product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, WrapValidator, model_validator

from tracefleet_shared import features
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest, Order, Until
from tracefleet_shared.spec.syntax.fields import Scalar, Spec, Title, Word
from tracefleet_shared.spec.syntax.reading import Location, fault_at, read_toml, validated
from tracefleet_shared.spec.syntax.units import Duration, Percentage
from tracefleet_shared.spec.template import Planner
from tracefleet_shared.spec.template_file import TemplateFile, find_template

JOB_LIMIT = 1_000_000
# From one look at a growing batch to the next.
_GROWTH = 1.5
# Even two cases fit a wrong seed for so many rounds only once in a million batches.
_CHECKED_ROUNDS = 20

Values = dict[str, Scalar]


def _one_complaint(value: object, validate: Callable[[object], object]) -> object:
    if not isinstance(value, str | dict):
        raise ValueError("must be a name or a path in quotes, or a table")
    return validate(value)


def _as_toml(node: object, depth: int = 0) -> Any:
    """A program's mapping as TOML would give it: lists for tuples and ranges, text for paths."""
    if depth > 32:
        raise InputError("batch: it is nested more than 32 levels deep")
    if isinstance(node, Mapping):
        return {key: _as_toml(child, depth + 1) for key, child in node.items()}
    if isinstance(node, list | tuple | range):
        return [_as_toml(child, depth + 1) for child in node]
    return os.fspath(node) if isinstance(node, os.PathLike) else node


class Repeats(Spec):
    """Repeats that go on until every comparison is clear, or known to `within`."""

    min: Annotated[int, Field(ge=2)] = 5
    max: Annotated[int, Field(le=JOB_LIMIT)]
    within: Percentage

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.max < self.min:
            raise ValueError(f"max is {self.max}, which is less than min, {self.min}")
        if not self.within:
            raise ValueError("within must be more than 0%")
        return self

    def until(self) -> Until:
        """Each look costs some of the confidence, so they come ever more rarely."""
        looks = [self.min]
        while (repeats := math.ceil(looks[-1] * _GROWTH)) * math.sqrt(_GROWTH) < self.max:
            looks.append(repeats)
        return Until(looks=sorted({*looks, self.max}), within=self.within)


def _repeats(value: object, _: Callable[[object], object]) -> object:
    """Picks the form itself, so that an error speaks of that form alone."""
    if isinstance(value, dict | Repeats):
        return Repeats.model_validate(value)
    return TypeAdapter(Annotated[int, Field(ge=1, strict=True)]).validate_python(value)


class BatchSpec(Spec):
    name: Title | None = None
    # A file, a built-in's name, or the template's own tables.
    template: Annotated[str | dict[str, Any], WrapValidator(_one_complaint)]
    repeats: Annotated[Annotated[int, Field(ge=1)] | Repeats, WrapValidator(_repeats)] = 1
    paired: bool = False
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    deadline: Duration | None = None
    max_attempts: Annotated[int, Field(ge=1, le=100)] = 3
    seed: Annotated[int, Field(ge=0, lt=1 << 53)] | None = None
    labels: dict[Title, Word] = {}
    params: dict[str, Any] = {}
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    cases: list[dict[str, Any]] = []
    exclude: list[Annotated[dict[str, Any], Field(min_length=1)]] = []
    hosts: HostChoice = HostChoice.model_construct()
    # None of these is written at its default, so a `--key` goes on naming the same batch.
    warmup: Annotated[int, Field(ge=0, le=100)] = added(Feature.WARMUP, 0)
    cooldown: Duration | None = added(Feature.COOLDOWN, None)
    # It replaces the template's, and may hold a placeholder as that may.
    before_run: str | None = added(Feature.ACTIONS, None)
    baseline: dict[str, Any] = Field(default={}, exclude_if=lambda value: not value)
    order: Order = Field(default="shuffled", exclude_if=lambda value: value == "shuffled")


@dataclass(frozen=True, slots=True)
class Case:
    params: Values
    plan: str
    needs: tuple[str, ...]


def check_size(source: str, jobs: int) -> None:
    if jobs > JOB_LIMIT:
        shown = f"{jobs:,}" if jobs < 10**18 else "over 10^18"
        raise InputError(
            f"{source}: {shown} jobs is past the limit of {JOB_LIMIT:,}; split the batch"
        )


def _shuffles(seed: int, count: int) -> Iterator[list[int]]:
    """Each round's order of the cases. Stored batches are read by it, so it must never change."""
    shuffler, order = random.Random(seed), list(range(count))
    while True:
        shuffler.shuffle(order)
        yield order.copy()


def written_cases(manifest: Manifest, jobs: Sequence[Job]) -> list[Values] | None:
    """A stored batch's cases in the order of its file; None if its seed does not explain them."""
    grouped = groupby(islice(jobs, manifest.jobs), lambda job: (job.host, job.repeat))
    rounds = [[job.params for job in group] for _, group in islice(grouped, _CHECKED_ROUNDS)]
    if not rounds:
        return None
    if manifest.order == "written":
        return rounds[0]
    orders = list(islice(_shuffles(manifest.seed, len(rounds[0])), len(rounds)))
    by_place = dict(zip(orders[0], rounds[0], strict=True))
    if rounds == [[by_place[place] for place in order] for order in orders]:
        return [by_place[place] for place in range(len(by_place))]
    # Rounds that are all alike were not shuffled.
    return rounds[0] if all(cases == rounds[0] for cases in rounds) else None


def batch_keys(batch: Path | Mapping[str, Any]) -> tuple[Path, dict[str, Any]]:
    """The path that names a batch and places its files, and its unchecked keys."""
    if isinstance(batch, Path):
        return batch, read_toml(batch)
    return Path("batch"), _as_toml(batch)


def template_of(spec: BatchSpec, path: Path) -> TemplateFile:
    """The template that the batch file at `path` holds or names."""
    if isinstance(spec.template, dict):
        return TemplateFile(path.with_name("template"), spec.template)
    try:
        (found := find_template(spec.template, path.parent)).stat()
    except (InputError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
        raise InputError(fault_at(str(path), ["template"], str(cause))) from error
    return TemplateFile(found)


class BatchFile:
    """A batch file with every case planned, so that any fault shows before a job is queued."""

    def __init__(
        self,
        batch: Path | Mapping[str, Any],
        overrides: Mapping[str, object],
        *,
        labels: Mapping[str, str] | None = None,
        repeats: int | None = None,
        origin: Path | None = None,
        folders: Mapping[str, Path] | None = None,
    ) -> None:
        """Paths in a file are relative to it, and those in a mapping to the current folder.

        A mapping that was read from the file `origin` counts as that file. A parameter in
        `folders` has its paths relative to its folder.
        """
        path, data = batch_keys(batch)
        self.path = path = origin or path
        self.source, self._folders = str(path), folders or {}
        if "workload" in data:
            where = (
                f'names it with template = "{path.name}"'
                if path is batch
                else "has it as `template`"
            )
            raise InputError(f"{path}: this is a template; a batch file {where}")
        if labels and isinstance(own := data.get("labels", {}), dict):
            data["labels"] = own | dict(labels)
        if repeats is not None:
            data["repeats"] = repeats
        self.spec = spec = validated(BatchSpec, data, self.source)
        self.until = spec.repeats.until() if isinstance(spec.repeats, Repeats) else None
        # As submitted, and at most.
        self.repeats = spec.repeats.min if isinstance(spec.repeats, Repeats) else spec.repeats
        self.most_repeats = self.until.looks[-1] if self.until else self.repeats
        self.name = spec.name or path.stem
        axes = {name: values for name, values in spec.matrix.items() if name not in overrides}
        combinations = math.prod(map(len, axes.values())) * max(len(spec.cases), 1)
        check_size(self.source, combinations * self.most_repeats)
        self.template_file = file = template_of(spec, path)
        given = [file.complete(values) for values in self._values(axes, file.accept_set(overrides))]
        self.template = file.template()
        if spec.before_run is not None:
            body = self.template.body | {"before_run": spec.before_run}
            self.template = self.template.model_copy(update={"body": body})
        self.cases = self._planned(given)
        self.baseline = self._baseline()

    def _fault(self, at: Location, message: str) -> InputError:
        return InputError(fault_at(self.source, at, message))

    def _accept(self, name: str, given: object, at: Location) -> Scalar:
        base = self._folders.get(name, self.path.parent)
        return self.template_file.accept(name, given, base, self.source, at)

    def _table(self, table: Mapping[str, object], *at: int | str) -> Values:
        return {name: self._accept(name, given, [*at, name]) for name, given in table.items()}

    def _values(self, axes: dict[str, list[Any]], overrides: Values) -> Iterator[Values]:
        """Each case crossed with the matrix; `--set` beats both, and both beat `[params]`."""
        common = self._table(self.spec.params, "params")
        cases = [self._table(case, "cases", index) for index, case in enumerate(self.spec.cases)]
        for index, case in enumerate(cases):
            for name in case.keys() & axes.keys():
                raise self._fault(["cases", index, name], "is in [matrix] too; keep one of them")
        columns = [
            [self._accept(name, given, ["matrix", name]) for given in values]
            for name, values in axes.items()
        ]
        for case, row in product(cases or [{}], product(*columns)):
            yield common | case | dict(zip(axes, row, strict=True)) | overrides

    def _exclusions(self) -> dict[tuple[str, ...], set[tuple[Scalar, ...]]]:
        """By the names that they test, so that a case costs one look-up for each such set."""
        excluded: dict[tuple[str, ...], set[tuple[Scalar, ...]]] = {}
        declared = self.template_file.head.params
        for index, table in enumerate(self.spec.exclude):
            for name in table.keys() - declared.keys():
                hint = suggest(name, declared)
                raise self._fault(["exclude", index, name], f"is not a declared parameter; {hint}")
            values = self._table(table, "exclude", index)
            excluded.setdefault(tuple(values), set()).add(tuple(values.values()))
        return excluded

    def _baseline(self) -> Values:
        if len(self.spec.baseline) > 1:
            raise self._fault(["baseline"], "must name one parameter: the one that is compared")
        baseline = self._table(self.spec.baseline, "baseline")
        for name, value in baseline.items():
            if all(case.params.get(name) != value for case in self.cases):
                raise self._fault(["baseline", name], f"no case has the value {value!r}")
        return baseline

    def _planned(self, given: list[Values]) -> list[Case]:
        planner, excluded, cases = Planner(self.template), self._exclusions(), []
        asked = {Feature.WARMUP: self.spec.warmup, Feature.COOLDOWN: self.spec.cooldown}
        common = features.as_needs(f for f in asked if asked[f])
        for accepted in given:
            values = planner.complete(accepted)
            if not any(tuple(map(values.get, names)) in rows for names, rows in excluded.items()):
                plan = planner.plan(values)
                needs = plan.needs | planner.needs | common
                cases.append(Case(values, plan.digest, tuple(sorted(needs))))
        if not cases:
            raise self._fault(["exclude"], "leaves no case to run")
        return cases

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(sorted({need for case in self.cases for need in case.needs}))

    def jobs(self, seed: int, hosts: Sequence[str] = ()) -> list[Job]:
        """In running order: repeat by repeat, each shuffled, so that drift hits all cases alike.

        With `hosts`, the whole batch goes to each of them.
        """
        check_size(self.source, len(self.cases) * self.most_repeats * max(len(hosts), 1))
        places, jobs = list(range(len(self.cases))), list[Job]()
        orders = cycle([places]) if self.spec.order == "written" else _shuffles(seed, len(places))
        # A paired group needs one host that can run all of it.
        together = self.needs if self.spec.paired else None
        for host, repeat in product(hosts or [""], range(1, self.repeats + 1)):
            for case in (self.cases[place] for place in next(orders)):
                needs = together or case.needs
                jobs.append(Job(len(jobs) + 1, repeat, case.plan, case.params, needs, host or None))
        return jobs
