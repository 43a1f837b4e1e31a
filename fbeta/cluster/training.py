"""A fit on more rows than one machine holds. docs/method.md has the reasons.

A pilot is trained on a sample that favours the rare class. It then scores every row where it
lies, and the rows are drawn again, each by how much it matters. Weighted by the inverse of their
chances, those stand for the table in the machine, the threshold and the estimate.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from fbeta.cluster import samples, tasks
from fbeta.cluster.samples import Sample
from fbeta.data.given import Given
from fbeta.data.labels import Labels, as_weights, distinct, positive_index
from fbeta.data.rows import Rows
from fbeta.data.sketch import Sketch
from fbeta.errors import InputError
from fbeta.predict.config import Config
from fbeta.predict.machines.base import SVM
from fbeta.predict.model import Model
from fbeta.predict.profile import SUMMARISED, Profile, profile_of
from fbeta.predict.recut import with_rules
from fbeta.predict.relevances import with_relevances
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.storage import pickles
from fbeta.training.refit import refit_all
from fbeta.training.settle import settle
from fbeta.training.table import named_texts
from fbeta.training.train import train
from fbeta.units.declared import declared_units

#: The most rows that one worker trains on, which 2 GB hold. A smaller table is taken whole.
MOST_ROWS = 400_000
#: The pilot has this share of them.
_PILOT = 0.1
#: The rarer class has at most this share of a sample.
_RARE = 0.3
#: This share of the commoner class is drawn evenly, which limits the weights.
_EVEN = 0.2
#: A kernel can fit the noise of fewer rare rows, and only its own fit corrects for that.
_PLENTY = 2000


@dataclass(frozen=True, eq=False)
class Census:
    """What every stage knows of the fit."""

    config: Config
    seed: int
    #: Each partition's first row, and then the number of rows.
    firsts: Array
    #: The positive label, and the rows and the weight of the other labels and of that one.
    positive: Any
    rows: Array
    mass: Array
    most: int

    def is_positive(self, given: Given) -> Array:
        return np.asarray(np.asarray(given.y) == self.positive)

    def rates(self, size: float) -> Array:
        """Each class's chance, for a sample of about this size."""
        rare = min(self.rows.min(), _RARE * size)
        wanted = np.where(np.arange(2) == self.rows.argmin(), rare, size - rare)
        return np.minimum(wanted / self.rows, 1)

    def by_class(self, size: float) -> Callable[[Given], Array]:
        return lambda given: self.rates(size)[self.is_positive(given).astype(int)]

    def sampling_rates(self, pilot: "Trained") -> Callable[[Given], Array]:
        """A common row's chance goes by the root of the probability that it is rare."""
        model = pilot.model
        rates = self.rates(self.most)
        rare = int(self.rows.argmin())
        left_out, outlook = model.only().left_out(), model.only().outlook

        def doubt(values: Array) -> Array:
            p = outlook.probability(values)
            return np.sqrt(p if rare else 1 - p) + 1e-9

        seen = doubt(left_out.values[left_out.positive != rare])
        rate = rates[1 - rare]
        scale = 1.0
        for _ in range(30):  # Until the chances, which end at 1, have the mean that is wanted.
            scale *= rate / np.minimum(_EVEN * rate + scale * seen, 1).mean()

        def chances(given: Given) -> Array:
            common = _EVEN * rate + scale * doubt(model.predict(given.X).values[:, 0])
            return np.where(self.is_positive(given) == rare, rates[rare], common)

        return chances

    @contextmanager
    def working(self, sample: Sample) -> Iterator[list[Warning]]:
        def place(row: int) -> tuple[int, int]:
            number = int(self.firsts.searchsorted(sample.numbers[row], "right")) - 1
            return number, sample.numbers[row] - self.firsts[number]

        with (
            samples.named_by(place),
            notices.collected() as found,
            threads.limit(threads.count(self.config.n_jobs)),
        ):
            yield found


@dataclass(frozen=True, eq=False)
class Trained:
    """A model on its way between workers, the numbers of its sample's rows, and its warnings."""

    model: Model
    sketch: Sketch
    numbers: Array
    warnings: list[Warning]

    @classmethod
    def of(cls, model: Model, sample: Sample, warnings: list[Warning]) -> "Trained":
        """Without the parts that are computed on demand, whose caches cannot be pickled."""

        def bare(fit: Model) -> Model:
            binaries = (fit.only().with_left_out(fit.only().left_out()),)
            return replace(fit, binaries=binaries, profile=None)

        return cls(
            model.with_fits(bare), cast(Profile, model.profile).sketch, sample.numbers, warnings
        )


def _whole(census: Census, parts: Sequence[Sample]) -> Any:
    with census.working(sample := Sample.joined(parts)) as found:
        return pickles.packed_model(train(census.config, sample.given), by_row=True), found


def _at_prevalence(prevalence: float | None, fit: Model) -> Model:
    return with_rules(fit, [replace(fit.rules[0], prevalence=prevalence)])


def _pilot(census: Census, parts: Sequence[Sample]) -> Trained:
    """Trained on the classes as they were drawn, and set for them as they are."""
    with census.working(sample := Sample.joined(parts)) as found:
        config = replace(census.config, pos_label=census.positive, random_state=census.seed)
        model = train(replace(config, text=None), sample.given)
        prevalence = float(census.mass[1] / census.mass.sum())
        model = model.with_fits(partial(_at_prevalence, prevalence))
    return Trained.of(model, sample, found)


def _final(census: Census, pilot: Trained, parts: Sequence[Sample]) -> Trained:
    with census.working(sample := Sample.joined(parts)) as found:
        weight = as_weights(sample.given.sample_weight, len(sample.chance)) / sample.chance
        given = sample.given._replace(sample_weight=weight)
        # The weights restore the table's prevalence.
        model = refit_all(pilot.model.with_fits(partial(_at_prevalence, None)), given)
    return Trained.of(model, sample, [*pilot.warnings, *found])


def _finished(census: Census, trained: Trained, parts: Sequence[Sample]) -> Any:
    model = trained.model.with_fits(partial(_for_the_table, census, trained, Sample.joined(parts)))
    return pickles.packed_model(model, by_row=True), list(dict.fromkeys(trained.warnings))


def _for_the_table(census: Census, trained: Trained, even: Sample, model: Model) -> Model:
    """One fit with the table's own row numbers, and a profile of rows that were drawn evenly."""
    binary, schema = model.only(), model.schema
    with census.working(even):
        given = even.given
        table = schema.ordered(schema.checked(even.given.X))
        X = schema.matrix(table)
        units = declared_units(given.X, X.shape[0], given.groups, given.times)
        clocks = {schema.names[schema.owners[k]] for k in units.clocks(X)}
        clocks |= {name for one in model.findings if one.action == "times" for name in one.columns}
        rows = Rows(X, np.arange(X.shape[0]))
        subjects = units.subjects(rows.index, schema.private)
        profile = profile_of(schema, table, rows, units, subjects, clocks, trained.sketch)
    own = model.by_row().only().left_out()
    own = replace(own, rows=trained.numbers[own.rows])
    binary = replace(binary, by_row=own) if binary.by_row else binary.with_left_out(own)

    def renumbered(svm: SVM) -> SVM:
        rows = svm.basis.rows
        return (
            svm
            if rows is None
            else replace(svm, basis=svm.basis._replace(rows=trained.numbers[rows]))
        )

    machine = binary.machine.with_svms(renumbered)
    binaries = (replace(binary, machine=machine),)
    model = replace(model, config=census.config, binaries=binaries, profile=profile)
    model = replace(
        model, training_rows=int(census.firsts[-1]), copies=trained.numbers[model.copies]
    )
    positive, weight = census.is_positive(given), as_weights(given.sample_weight, len(rows))
    return with_relevances(model, X, rows.index, positive, weight)


def _census(config: Config, counted: Sequence[tuple[int, dict[Any, Array]]]) -> Census:
    totals: dict[Any, Any] = defaultdict(float)
    for label, sums in (pair for _, census in counted for pair in census.items()):
        totals[label] += sums
    firsts = np.cumsum([0, *(rows for rows, _ in counted)])
    if not totals:
        raise InputError("X has no rows, or none with weight: training needs some")
    classes = distinct(np.array(list(totals), dtype=object))[0]
    labels = Labels.of(classes, np.ones(len(classes)), config.pos_label)
    if labels.positive is None and firsts[-1] > MOST_ROWS:
        raise InputError(
            f"past {MOST_ROWS:,} rows, a Dask DataFrame is fitted for one class against the "
            f"rest, and y has {len(classes):,}: name one with pos_label"
        )
    sums = np.array([totals[label] for label in classes])
    place = positive_index(classes, sums[:, 0], config.pos_label)
    rows, mass = np.c_[sums.sum(axis=0) - sums[place], sums[place]]
    seed = secrets.randbits(32) if config.random_state is None else int(config.random_state)
    return Census(config, seed, firsts, classes[place], rows, mass, MOST_ROWS)


def train_distributed(config: Config, given: Given) -> Model:
    """As `train`, for a Dask DataFrame. Every stage runs on a worker."""
    settle(config)
    runner, parts = tasks.Runner(), samples.partitions(given)
    counts = [
        tasks.task(samples.census, k, part.y, part.sample_weight) for k, part in enumerate(parts)
    ]
    census = _census(config, runner.results("counting the labels", counts))
    sent, total = tasks.opaque(census), census.firsts[-1]

    def drawn(stage: int, chances: Any) -> list[Any]:
        return [
            tasks.task(samples.draw, k, census.firsts[k], (census.seed, stage), chances, *part)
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
        once = census.rows.min() < _PLENTY and config.fixed_threshold is None
        first = drawn(0, census.by_class(census.most * (1 if once else _PILOT)))
        # Together, so that each partition is read once for both.
        both = runner.keep("sampling", first + drawn(1, lambda given: SUMMARISED / total))
        trained = stage("learning the kernel", _pilot, both[: len(parts)])
        if not once:
            chances = stage("learning the kernel", Census.sampling_rates, trained)
            second = runner.keep(f"scoring {total:,} rows", drawn(2, chances))
            trained = stage("training", _final, trained, second)
        last = tasks.task(_finished, sent, trained, both[len(parts) :])
    ((packed, found),) = runner.results("training", [last])
    notices.warn(*found)
    return pickles.unpacked_model(packed)
