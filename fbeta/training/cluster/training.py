"""A fit on more rows than one machine holds. docs/method.md has the reasons.

A pilot is trained on a sample that favours the rare class. It then scores every row where it
lies, and the rows are drawn again, each by how much it matters. Weighted by the inverse of their
chances, those stand for the table in the machine, the threshold and the estimate.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fbeta.data.duplicates import Sketch
from fbeta.data.labels import Given, Labels, as_targets, declared_units
from fbeta.data.subjects import Subjects
from fbeta.errors import InputError
from fbeta.model.config import Config
from fbeta.model.explain import with_relevances
from fbeta.model.machines.additive import keys_of
from fbeta.model.machines.base import SVM
from fbeta.model.model import BinaryModel, Model
from fbeta.model.profile import SUMMARISED, Profile, profile_of
from fbeta.model.recut import with_rules
from fbeta.model.storage import pickles
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import import_extra
from fbeta.runtime.validation import as_weights, distinct, positive_index
from fbeta.training.cluster import levels, tasks
from fbeta.training.cluster.levels import Sums
from fbeta.training.cluster.tasks import aligned, in_partition
from fbeta.training.encode import named_texts
from fbeta.training.offsets import Candidate
from fbeta.training.refit import problems_like, refit
from fbeta.training.settle import settle
from fbeta.training.train import train

#: The most rows that one worker trains on, which 2 GB hold. A smaller table is taken whole.
MAX_TRAINING_ROWS = 400_000
#: The pilot has this share of them.
_PILOT_SHARE = 0.1
#: A kernel can fit the noise of fewer rare rows, and only its own fit corrects for that.
_MIN_MINORITY_ROWS_TO_RESAMPLE = 2000


def counting(given: Given) -> list[Any]:
    """For each partition, the task of its `census`. It reads only the labels and weights."""
    narrow = given._replace(
        y=tasks.projected(given.y), sample_weight=tasks.projected(given.sample_weight)
    )
    return [
        tasks.task(count_labels, k, part.y, part.sample_weight)
        for k, part in enumerate(tasks.partitions(narrow))
    ]


def count_labels(number: int, y: Any, weight: Any) -> tuple[int, dict[Any, Array]]:
    """The number of rows, and for each label its rows and their weight."""
    if not len(y):
        return 0, {}
    with in_partition(number):
        if (labels := as_targets(y, len(y))).ndim > 1:
            raise InputError("a Dask DataFrame can have one label a row: fit each label in turn")
        classes, codes = distinct(labels)
        idle = weight is not None and (np.asarray(weight) == 0).all()
        weights = np.zeros(len(y)) if idle else as_weights(weight, len(y))
    sums = np.c_[np.bincount(codes, weights > 0), np.bincount(codes, weights)]
    return len(y), {k: row for k, row in zip(classes.tolist(), sums, strict=True) if row[0]}


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows, with their ``numbers`` in the table and the ``chance`` that each had."""

    given: Given
    numbers: Array
    chance: Array

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        def join(values: Sequence[Any]) -> Any:
            if values[0] is None or isinstance(values[0], str):
                return values[0]
            # Unlike pandas', this keeps categories whose levels differ between partitions.
            return import_extra("dask.dataframe.dispatch", "cluster").concat(list(values))

        given = Given(*map(join, zip(*(part.given for part in parts), strict=True)))
        numbers, chance = zip(*((part.numbers, part.chance) for part in parts), strict=True)
        return cls(given, np.concatenate(numbers), np.concatenate(chance))


def draw(
    number: int, first: int, seed: Sequence[int], chances: Callable[[Given], Any], *part: Any
) -> Sample:
    """Rows of a partition that starts at row ``first``. They depend on nothing but the seed."""
    given, rows = Given(*part), len(part[0])
    with in_partition(number), notices.collected():
        aligned(given)
        chance = np.broadcast_to(np.minimum(chances(given), 1) if rows else 1.0, rows)
    kept = np.flatnonzero(np.random.default_rng([*seed, number]).random(rows) < chance)
    drawn = [argument.iloc[kept] if hasattr(argument, "iloc") else argument for argument in given]
    return Sample(Given(*drawn), first + kept, chance[kept])


#: The rarer classes have this share of a sample, if they have as many rows.
_RARE = 0.3
#: This share of the commoner class is drawn evenly, which limits the weights.
_EVEN = 0.2


@dataclass(frozen=True, eq=False)
class Census:
    """What every stage knows of the fit."""

    config: Config
    seed: int
    #: Each partition's first row, and then the number of rows.
    firsts: Array
    #: The label of each machine: one, against all others, or those of classes that compete.
    named: list[Any]
    #: By class, with any others first.
    rows: Array
    mass: Array
    #: The most rows that one worker trains on.
    most: int

    @classmethod
    def of(
        cls, config: Config, counted: Sequence[tuple[int, dict[Any, Array]]], most: int
    ) -> "Census":
        totals: dict[Any, Any] = defaultdict(float)
        for label, sums in (pair for _, census in counted for pair in census.items()):
            totals[label] += sums
        firsts = np.cumsum([0, *(rows for rows, _ in counted)])
        if not totals:
            raise InputError("X has no rows, or none with weight: training needs some")
        classes = distinct(np.array(list(totals), dtype=object))[0]
        sums, named = np.array([totals[label] for label in classes]), classes.tolist()
        if Labels.of(classes, np.ones(len(classes)), config.pos_label).positive is not None:
            place = positive_index(classes, sums[:, 0], config.pos_label)
            sums, named = np.array([sums.sum(axis=0) - sums[place], sums[place]]), [named[place]]
        return cls(config, config.draw_seed(), firsts, named, sums[:, 0], sums[:, 1], most)

    @property
    def is_binary(self) -> bool:
        return len(self.named) == 1

    @property
    def positive(self) -> Any:
        return self.named[0] if self.is_binary else None

    def classes(self, given: Given) -> Array:
        """Each row's place in ``rows``."""
        places = {label: k for k, label in enumerate(self.named, self.is_binary)}
        labels, codes = distinct(np.asarray(given.y))
        return np.array([places.get(label, 0) for label in labels.tolist()])[codes]

    def rates(self, size: float) -> Array:
        """Each class's chance, for a sample of about this size."""
        least = np.minimum(_RARE * size / (len(self.rows) - 1) / self.rows, 1)
        rates = np.maximum(least, size / self.rows.sum())
        for _ in self.rows:  # The others make room for the classes that were raised.
            raised = rates <= least
            rest = (size - least[raised] @ self.rows[raised]) / self.rows[~raised].sum()
            rates = np.maximum(least, rest)
        return np.minimum(rates, 1)

    def by_class(self, size: float) -> Callable[[Given], Array]:
        return lambda given: self.rates(size)[self.classes(given)]

    def by_score(self, pilot: Model) -> Callable[[Given], Array]:
        """For two classes. A common row's chance goes by the root of its chance of being rare."""
        rates, rare = self.rates(self.most), int(self.rows.argmin())
        left_out, outlook = pilot.only().left_out(), pilot.only().outlook

        def root_chance(values: Array) -> Array:
            p = outlook.probability(values)
            return np.sqrt(p if rare else 1 - p) + 1e-9

        seen = root_chance(left_out.values[left_out.positive != rare])
        rate, scale = rates[1 - rare], 1.0
        for _ in range(30):  # Until the chances, which end at 1, have the mean that is wanted.
            scale *= rate / np.minimum(_EVEN * rate + scale * seen, 1).mean()

        def chances(given: Given) -> Array:
            common = _EVEN * rate + scale * root_chance(pilot.predict(given.X).values[:, 0])
            return np.where(self.classes(given) == rare, rates[rare], common)

        return chances

    @contextmanager
    def working(self, sample: Sample) -> Iterator[list[Warning]]:
        def place(row: int) -> tuple[int, int]:
            number = int(self.firsts.searchsorted(sample.numbers[row], "right")) - 1
            return number, sample.numbers[row] - self.firsts[number]

        with (
            tasks.named_by(place),
            notices.collected() as found,
            threads.limit(threads.count(self.config.n_jobs)),
        ):
            yield found


@dataclass(frozen=True, eq=False)
class InTransit:
    """A model on its way between workers, the numbers of its sample's rows, and its warnings."""

    #: As bytes: Dask hangs if a task fills a model's caches while it is being sent.
    pickled: bytes
    sketch: Sketch
    numbers: Array
    warnings: list[Warning]

    @classmethod
    def of(cls, model: Model, sample: Sample, warnings: list[Warning]) -> "InTransit":
        """Without the parts that are computed on demand, whose caches cannot be pickled."""

        def bare(fit: Model) -> Model:
            binaries = tuple(binary.with_left_out(binary.left_out()) for binary in fit.binaries)
            return replace(fit, binaries=binaries, profile=None)

        pickled = import_extra("cloudpickle", "cluster").dumps(model.with_fits(bare))
        return cls(pickled, cast(Profile, model.profile).sketch, sample.numbers, warnings)

    def model(self) -> Model:
        """A copy for one task."""
        return cast(Model, pickle.loads(self.pickled))


def _whole(census: Census, parts: Sequence[Sample]) -> Any:
    with census.working(sample := Sample.joined(parts)) as found:
        return pickles.packed_model(train(census.config, sample.given), by_row=True), found


def _at_prevalence(prevalence: float | None, fit: Model) -> Model:
    """With its threshold set for this prevalence, unless it has several classes."""
    rules = [replace(rule, prevalence=prevalence) for rule in fit.rules]
    return with_rules(fit, rules) if len(rules) == 1 else fit


def _pilot(census: Census, parts: Sequence[Sample], counts: levels.Counts) -> InTransit:
    """Trained on the classes as they were drawn, and set for them as they are."""
    with census.working(sample := Sample.joined(parts)) as found:
        config = replace(census.config, pos_label=census.positive, random_state=census.seed)
        model = train(replace(config, text=None), sample.given, levels.shared(counts))
        counted = census.mass if model.is_weighted else census.rows
        model = model.with_fits(partial(_at_prevalence, float(counted[1] / counted.sum())))
    return InTransit.of(model, sample, found)


def _sampling_rates(census: Census, pilot: InTransit) -> Callable[[Given], Array]:
    if not census.is_binary:
        return census.by_class(census.most)
    return lambda given: census.by_score(pilot.model())(given)


def _summed(census: Census, pilot: InTransit, number: int, *part: Any) -> list[list[Sums]]:
    """For each of the pilot's fits."""
    rates = census.rates(census.most * _PILOT_SHARE)
    return [
        levels.summed(fit, rates, number, census.firsts[number], *part)
        for fit in pilot.model().fits
    ]


def _final(
    census: Census, pilot: InTransit, parts: Sequence[Sample], sums: list[list[Sums]]
) -> InTransit:
    def refitted(fit: Model) -> Model:
        problems, own = problems_like(fit, given, first.reader, 1 / sample.chance), sums.pop()
        X, used = problems.data.X, problems.data.used

        def candidates(place: int) -> list[Candidate]:
            if not own:
                return []
            part, may = levels.parts_of(fit, given, sample.numbers)
            return [
                one.candidate(place, keys_of(X, one.features)[used], part[used], may) for one in own
            ]

        # The weights restore the table's prevalence.
        return refit(_at_prevalence(None, fit), problems, more=candidates)

    with census.working(sample := Sample.joined(parts)) as found:
        given, sums = sample.given, list(sums)
        first = pilot.model()
        model = first.with_fits(refitted)
    return InTransit.of(model, sample, [*pilot.warnings, *found])


def _finished(census: Census, trained: InTransit, parts: Sequence[Sample]) -> Any:
    model = trained.model().with_fits(
        partial(_for_the_table, census, trained, Sample.joined(parts))
    )
    return pickles.packed_model(model, by_row=True), list(dict.fromkeys(trained.warnings))


def _for_the_table(census: Census, trained: InTransit, even: Sample, model: Model) -> Model:
    """One fit with the table's own row numbers, and a profile of rows that were drawn evenly."""
    schema = model.schema
    with census.working(even):
        given = even.given
        table = schema.ordered(schema.checked(even.given.X))
        X = schema.matrix(table)
        units = declared_units(given.X, X.shape[0], given.groups, given.times)
        clocks = {schema.names[schema.owners[k]] for k in units.clocks(X)}
        clocks |= {name for one in model.findings if one.action == "times" for name in one.columns}
        rows = Rows(X, np.arange(X.shape[0]))
        subjects = Subjects.of(units, rows.index, schema.private)
        profile = profile_of(schema, table, rows, units, subjects, clocks, trained.sketch)

    def of_table(svm: SVM) -> SVM:
        if (rows := svm.basis.rows) is None:
            return svm
        return replace(svm, basis=svm.basis._replace(rows=trained.numbers[rows]))

    def renumbered(binary: BinaryModel) -> BinaryModel:
        own = binary.by_row or binary.left_out()
        own = replace(own, rows=trained.numbers[own.rows])
        binary = replace(binary, by_row=own) if binary.by_row else binary.with_left_out(own)
        return replace(binary, machine=binary.machine.with_svms(of_table))

    binaries = tuple(map(renumbered, model.binaries))
    model = replace(model, config=census.config, binaries=binaries, profile=profile)
    model = replace(
        model, training_rows=int(census.firsts[-1]), copies=trained.numbers[model.copies]
    )
    classes, weight = census.classes(given), as_weights(given.sample_weight, len(rows))
    return with_relevances(model, X, rows.index, classes, weight)


def train_distributed(config: Config, given: Given) -> Model:
    """As `train`, for a Dask DataFrame. Every stage runs on a worker."""
    settle(config)
    runner, parts = tasks.Runner(), tasks.partitions(given)
    counts = counting(given)
    census = Census.of(config, runner.results("counting the labels", counts), MAX_TRAINING_ROWS)
    sent, total = tasks.opaque(census), census.firsts[-1]

    def drawn(stage: int, chances: Any) -> list[Any]:
        return [
            tasks.task(draw, k, census.firsts[k], (census.seed, stage), chances, *part)
            for k, part in enumerate(parts)
        ]

    def stage(name: str, function: Any, *arguments: Any) -> Any:
        return runner.keep(name, [tasks.task(function, sent, *arguments)])[0]

    if total <= census.most:
        last = tasks.task(_whole, sent, runner.keep("reading", drawn(0, lambda given: 1.0)))
    else:
        if named_texts(config):
            raise InputError(
                f"past {census.most:,} rows, a Dask DataFrame cannot have text: drop it"
            )
        once = (
            census.is_binary
            and census.rows.min() < _MIN_MINORITY_ROWS_TO_RESAMPLE
            and config.fixed_threshold is None
        )
        first = drawn(0, census.by_class(census.most * (1 if once else _PILOT_SHARE)))
        counted = tasks.reduced(levels.joined, [tasks.task(levels.counted, *one) for one in parts])
        # Together, so that each partition is read once for all three.
        *both, known = runner.keep(
            "sampling", [*first, *drawn(1, lambda given: SUMMARISED / total), counted]
        )
        trained = stage("learning the kernel", _pilot, both[: len(parts)], known)
        if not once:
            chances = tasks.task(_sampling_rates, sent, trained)
            sums = [tasks.task(_summed, sent, trained, k, *part) for k, part in enumerate(parts)]
            *second, sums = runner.keep(
                f"scoring {total:,} rows", [*drawn(2, chances), tasks.reduced(levels.added, sums)]
            )
            trained = stage("training", _final, trained, second, sums)
        last = tasks.task(_finished, sent, trained, both[len(parts) :])
    ((packed, found),) = runner.results("training", [last])
    notices.warn(*found)
    return pickles.unpacked_model(packed)
