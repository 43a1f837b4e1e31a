"""A table's classes, and the chances by which their rows are drawn."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.data.labels import Given, Labels
from fbeta.errors import InputError
from fbeta.model.config import Config
from fbeta.model.model import Model
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.validation import distinct, positive_index
from fbeta.training.cluster import samples
from fbeta.training.cluster.samples import Sample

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
            samples.named_by(place),
            notices.collected() as found,
            threads.limit(threads.count(self.config.n_jobs)),
        ):
            yield found
