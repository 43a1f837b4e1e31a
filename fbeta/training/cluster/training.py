"""A fit on more rows than one machine holds. See docs/learned-kernel.md.

A pilot model is trained on a sample that favours the minority class. It then scores every row on
the worker that holds it, and a second sample favours the rows that matter most. Weighted by their
inverse probabilities, those rows stand for the table in the SVM, the threshold and the estimate.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fbeta.data.labels import Given, Labels, as_targets, declared_units
from fbeta.data.sketch import Sketch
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
from fbeta.training.encode import named_texts
from fbeta.training.offsets import Candidate
from fbeta.training.refit import problems_like, refit
from fbeta.training.settle import settle
from fbeta.training.train import train

#: One worker can train on this number of rows in 2 GB. A larger table is sampled.
MAX_TRAINING_ROWS = 400_000
#: The size of the pilot's sample, as a share of the final one.
_PILOT_SHARE = 0.1
#: With fewer rows of the minority class the kernel may fit their noise, which only the estimate
#: of the same fit corrects for. Then the pilot takes a full sample, and is the final model.
_MIN_MINORITY_ROWS_TO_RESAMPLE = 2000
#: The minority classes make up this share of a sample, if they have enough rows.
_MINORITY_SHARE = 0.3
#: This share of the majority class's sample is drawn uniformly, which bounds the weights.
_UNIFORM_SHARE = 0.2


def _count_labels(number: int, y: Any, weight: Any) -> tuple[int, dict[Any, Array]]:
    """Return a partition's number of rows, and each label's number of rows and total weight."""
    if not len(y):
        return 0, {}
    with tasks.in_partition(number):
        if (labels := as_targets(y, len(y))).ndim > 1:
            raise InputError("a Dask DataFrame can have one label a row: fit each label in turn")
        classes, codes = distinct(labels)
        has_no_weight = weight is not None and (np.asarray(weight) == 0).all()
        weights = np.zeros(len(y)) if has_no_weight else as_weights(weight, len(y))
    sums = np.c_[np.bincount(codes, weights > 0), np.bincount(codes, weights)]
    return len(y), {k: row for k, row in zip(classes.tolist(), sums, strict=True) if row[0]}


@dataclass(frozen=True, eq=False)
class Sample:
    """Drawn rows, with their ``numbers`` in the table and each one's ``chance`` of being drawn."""

    given: Given
    numbers: Array
    chance: Array

    @classmethod
    def joined(cls, parts: Sequence["Sample"]) -> "Sample":
        def join(values: Sequence[Any]) -> Any:
            if values[0] is None or isinstance(values[0], str):
                return values[0]
            # Unlike pandas, Dask keeps a column categorical if the partitions' levels differ.
            return import_extra("dask.dataframe.dispatch", "cluster").concat(list(values))

        given = Given(*map(join, zip(*(part.given for part in parts), strict=True)))
        numbers, chance = zip(*((part.numbers, part.chance) for part in parts), strict=True)
        return cls(given, np.concatenate(numbers), np.concatenate(chance))


def _draw(
    number: int, first: int, seed: Sequence[int], chances: Callable[[Given], Any], *part: Any
) -> Sample:
    """Sample partition ``number``, which starts at row ``first``. A retry draws the same rows."""
    given, rows = Given(*part), len(part[0])
    with tasks.in_partition(number), notices.collected():
        tasks.require_aligned(given)
        chance = np.broadcast_to(np.minimum(chances(given), 1) if rows else 1.0, rows)
    kept = np.flatnonzero(np.random.default_rng([*seed, number]).random(rows) < chance)
    drawn = [argument.iloc[kept] if hasattr(argument, "iloc") else argument for argument in given]
    return Sample(Given(*drawn), first + kept, chance[kept])


@dataclass(frozen=True, eq=False)
class Census:
    """The table's classes and their sizes, which decide each row's chance of being drawn."""

    config: Config
    seed: int
    #: The number of each partition's first row, and then the number of all rows.
    starts: Array
    #: The label that each SVM accepts: the positive one, or every class.
    named: list[Any]
    #: The number of rows and the total weight of each class. For one SVM, negatives come first.
    rows: Array
    weight: Array
    max_rows: int

    @classmethod
    def of(cls, config: Config, counted: Sequence[tuple[int, dict[Any, Array]]]) -> "Census":
        totals: dict[Any, Any] = defaultdict(float)
        for _, by_label in counted:
            for label, sums in by_label.items():
                totals[label] += sums
        starts = np.cumsum([0, *(rows for rows, _ in counted)])
        if not totals:
            raise InputError("X has no rows, or none with weight: training needs some")
        classes = distinct(np.array(list(totals), dtype=object))[0]
        sums, named = np.array([totals[label] for label in classes]), classes.tolist()
        if Labels.of(classes, np.ones(len(classes)), config.pos_label).positive is not None:
            place = positive_index(classes, sums[:, 0], config.pos_label)
            sums, named = np.array([sums.sum(axis=0) - sums[place], sums[place]]), [named[place]]
        return cls(
            config, config.draw_seed(), starts, named, sums[:, 0], sums[:, 1], MAX_TRAINING_ROWS
        )

    @property
    def is_binary(self) -> bool:
        return len(self.named) == 1

    @property
    def positive(self) -> Any:
        return self.named[0] if self.is_binary else None

    def classes(self, given: Given) -> Array:
        """Return the index of each row's class in ``rows``."""
        places = {label: k for k, label in enumerate(self.named, self.is_binary)}
        labels, codes = distinct(np.asarray(given.y))
        return np.array([places.get(label, 0) for label in labels.tolist()])[codes]

    def rates(self, size: float) -> Array:
        """Return each class's sampling rate, for a sample of about ``size`` rows."""
        floor = np.minimum(_MINORITY_SHARE * size / (len(self.rows) - 1) / self.rows, 1)
        rates = np.maximum(floor, size / self.rows.sum())
        for _ in self.rows:  # The other classes make room for those that were raised to the floor.
            raised = rates <= floor
            rest = (size - floor[raised] @ self.rows[raised]) / self.rows[~raised].sum()
            rates = np.maximum(floor, rest)
        return np.minimum(rates, 1)

    def by_class(self, size: float) -> Callable[[Given], Array]:
        """Make a function that gives each row the sampling rate of its class."""
        return lambda given: self.rates(size)[self.classes(given)]

    def by_score(self, pilot: Model) -> Callable[[Given], Array]:
        """Like `by_class`, but draw rows of a binary majority by the root of P(minority class)."""
        rates, minority = self.rates(self.max_rows), int(self.rows.argmin())
        left_out, outlook = pilot.only().left_out(), pilot.only().outlook

        def importance(values: Array) -> Array:
            p = outlook.probability(values)
            return np.sqrt(p if minority else 1 - p) + 1e-9

        seen = importance(left_out.values[left_out.positive != minority])
        rate, scale = rates[1 - minority], 1.0
        for _ in range(30):  # Find the scale at which the chances, capped at 1, have this mean.
            scale *= rate / np.minimum(_UNIFORM_SHARE * rate + scale * seen, 1).mean()

        def chances(given: Given) -> Array:
            values = pilot.predict(given.X).values[:, 0]
            of_majority = _UNIFORM_SHARE * rate + scale * importance(values)
            return np.where(self.classes(given) == minority, rates[minority], of_majority)

        return chances

    @contextmanager
    def working(self, sample: Sample) -> Iterator[list[Warning]]:
        """Collect warnings, limit threads, and let errors name a sampled row's partition."""

        def locate(row: int) -> tuple[int, int]:
            number = int(self.starts.searchsorted(sample.numbers[row], "right")) - 1
            return number, sample.numbers[row] - self.starts[number]

        with (
            tasks.locating_errors(locate),
            notices.collected() as found,
            threads.limit(threads.count(self.config.n_jobs)),
        ):
            yield found


@dataclass(frozen=True, eq=False)
class InTransit:
    """A model on its way between workers, with its sample's row numbers and its warnings."""

    #: The model travels as bytes, since Dask hangs if a task fills its caches while it is sent.
    pickled: bytes
    sketch: Sketch
    numbers: Array
    warnings: list[Warning]

    @classmethod
    def of(cls, model: Model, sample: Sample, warnings: list[Warning]) -> "InTransit":
        """Pack a model without the parts that are computed lazily, which cannot be pickled."""

        def bare(fit: Model) -> Model:
            binaries = tuple(binary.with_left_out(binary.left_out()) for binary in fit.binaries)
            return replace(fit, binaries=binaries, profile=None)

        pickled = import_extra("cloudpickle", "cluster").dumps(model.with_fits(bare))
        return cls(pickled, cast(Profile, model.profile).sketch, sample.numbers, warnings)

    def model(self) -> Model:
        """Unpack a copy for one task."""
        return cast(Model, pickle.loads(self.pickled))


def _train_on_all(census: Census, parts: Sequence[Sample]) -> Any:
    with census.working(sample := Sample.joined(parts)) as found:
        return pickles.packed_model(train(census.config, sample.given), by_row=True), found


def _at_prevalence(prevalence: float | None, fit: Model) -> Model:
    """Set a binary fit's threshold for this prevalence, or for its sample's if that is None."""
    rules = [replace(rule, prevalence=prevalence) for rule in fit.rules]
    return with_rules(fit, rules) if len(rules) == 1 else fit


def _train_pilot(census: Census, parts: Sequence[Sample], counts: levels.Counts) -> InTransit:
    """Train on the sample without weights, and set the threshold for the table's prevalence."""
    with census.working(sample := Sample.joined(parts)) as found:
        config = replace(census.config, pos_label=census.positive, random_state=census.seed)
        model = train(replace(config, text=None), sample.given, levels.common_levels(counts))
        counted = census.weight if model.is_weighted else census.rows
        model = model.with_fits(partial(_at_prevalence, float(counted[1] / counted.sum())))
    return InTransit.of(model, sample, found)


def _sampling_rates(census: Census, pilot: InTransit) -> Callable[[Given], Array]:
    if not census.is_binary:
        return census.by_class(census.max_rows)
    return lambda given: census.by_score(pilot.model())(given)


def _sum_residuals(census: Census, pilot: InTransit, number: int, *part: Any) -> list[list[Sums]]:
    rates = census.rates(census.max_rows * _PILOT_SHARE)
    return [
        levels.sum_residuals(fit, rates, number, census.starts[number], Given(*part))
        for fit in pilot.model().fits
    ]


def _train_final(
    census: Census, pilot: InTransit, parts: Sequence[Sample], sums: list[list[Sums]]
) -> InTransit:
    """Train the pilot's kernel on the weighted sample, with level offsets from all rows."""
    sample = Sample.joined(parts)
    model = pilot.model()
    reader = model.reader
    sums_by_fit = reversed(sums)  # `with_fits` visits the last fit first.

    def refitted(fit: Model) -> Model:
        problems = problems_like(fit, sample.given, reader, 1 / sample.chance)
        X, used = problems.data.X, problems.data.used
        own = next(sums_by_fit)

        def candidates(label: int) -> list[Candidate]:
            if not own:
                return []
            folds, usable = levels.folds_of(fit, sample.given, sample.numbers)
            return [
                one.candidate(label, keys_of(X, one.features)[used], folds[used], usable)
                for one in own
            ]

        # The weights restore the table's prevalence.
        return refit(_at_prevalence(None, fit), problems, more=candidates)

    with census.working(sample) as found:
        model = model.with_fits(refitted)
    return InTransit.of(model, sample, [*pilot.warnings, *found])


def _finish(census: Census, trained: InTransit, parts: Sequence[Sample]) -> Any:
    uniform = Sample.joined(parts)
    model = trained.model().with_fits(partial(_for_whole_table, census, trained, uniform))
    return pickles.packed_model(model, by_row=True), list(dict.fromkeys(trained.warnings))


def _for_whole_table(census: Census, trained: InTransit, uniform: Sample, model: Model) -> Model:
    """Give a fit the table's own row numbers, and a profile of the uniform sample."""
    schema = model.schema
    with census.working(uniform):
        given = uniform.given
        table = schema.ordered(schema.checked(given.X))
        X = schema.matrix(table)
        units = declared_units(given.X, X.shape[0], given.groups, given.times)
        clocks = {schema.names[schema.owners[k]] for k in units.clocks(X)}
        clocks |= {name for one in model.findings if one.action == "times" for name in one.columns}
        rows = Rows(X, np.arange(X.shape[0]))
        subjects = Subjects.of(units, rows.index, schema.private)
        profile = profile_of(schema, table, rows, units, subjects, clocks, trained.sketch)

    def renumbered_svm(svm: SVM) -> SVM:
        if (rows := svm.basis.rows) is None:
            return svm
        return replace(svm, basis=svm.basis._replace(rows=trained.numbers[rows]))

    def renumbered(binary: BinaryModel) -> BinaryModel:
        own = binary.by_row or binary.left_out()
        own = replace(own, rows=trained.numbers[own.rows])
        binary = replace(binary, by_row=own) if binary.by_row else binary.with_left_out(own)
        return replace(binary, machine=binary.machine.with_svms(renumbered_svm))

    binaries = tuple(map(renumbered, model.binaries))
    model = replace(model, config=census.config, binaries=binaries, profile=profile)
    model = replace(
        model, training_rows=int(census.starts[-1]), copies=trained.numbers[model.copies]
    )
    classes, weight = census.classes(given), as_weights(given.sample_weight, len(rows))
    return with_relevances(model, X, rows.index, classes, weight)


def train_distributed(config: Config, given: Given) -> Model:
    """Do what `train` does, for a Dask DataFrame. Every stage runs on a worker."""
    settle(config)
    runner = tasks.Runner()
    parts = tasks.partitions(given)
    # Counting needs to read only the labels and the weights.
    y, weight = tasks.projected(given.y), tasks.projected(given.sample_weight)
    counting = [
        tasks.task(_count_labels, k, part.y, part.sample_weight)
        for k, part in enumerate(tasks.partitions(given._replace(y=y, sample_weight=weight)))
    ]
    census = Census.of(config, runner.results("counting the labels", counting))
    if census.starts[-1] <= census.max_rows:
        rows = runner.keep("reading", _drawing(census, parts, 0, lambda given: 1.0))
        last = tasks.task(_train_on_all, tasks.opaque(census), rows)
    else:
        last = _train_on_samples(census, parts, runner)
    ((packed, warnings),) = runner.results("training", [last])
    notices.warn(*warnings)
    return pickles.unpacked_model(packed)


def _drawing(census: Census, parts: list[Given], stage: int, chances: Any) -> list[Any]:
    """Make the tasks that draw a sample from each partition."""
    return [
        tasks.task(_draw, k, census.starts[k], (census.seed, stage), chances, *part)
        for k, part in enumerate(parts)
    ]


def _train_on_samples(census: Census, parts: list[Given], runner: tasks.Runner) -> Any:
    """Run the stages for a table that is too large for one worker. Return the last one's task."""
    if named_texts(census.config):
        raise InputError(
            f"past {census.max_rows:,} rows, a Dask DataFrame cannot have text: drop it"
        )
    sent, total = tasks.opaque(census), census.starts[-1]
    few_minority_rows = census.is_binary and census.rows.min() < _MIN_MINORITY_ROWS_TO_RESAMPLE
    pilot_is_final = few_minority_rows and census.config.fixed_threshold is None
    pilot_rows = census.max_rows * (1 if pilot_is_final else _PILOT_SHARE)

    sample = _drawing(census, parts, 0, census.by_class(pilot_rows))
    uniform = _drawing(census, parts, 1, lambda given: SUMMARISED / total)
    counts = tasks.tree_reduce(levels.merge_counts, [tasks.task(levels.count, *k) for k in parts])
    # These run as one stage, so that each partition is read once for all three.
    *drawn, counts = runner.keep("sampling", [*sample, *uniform, counts])
    sample, uniform = drawn[: len(parts)], drawn[len(parts) :]
    (model,) = runner.keep("learning the kernel", [tasks.task(_train_pilot, sent, sample, counts)])

    if not pilot_is_final:
        sample = _drawing(census, parts, 2, tasks.task(_sampling_rates, sent, model))
        summing = [
            tasks.task(_sum_residuals, sent, model, k, *part) for k, part in enumerate(parts)
        ]
        sums = tasks.tree_reduce(levels.merge_sums, summing)
        *sample, sums = runner.keep(f"scoring {total:,} rows", [*sample, sums])
        (model,) = runner.keep("training", [tasks.task(_train_final, sent, model, sample, sums)])
    return tasks.task(_finish, sent, model, uniform)
