"""What is done with one partition: its labels are counted, or some of its rows drawn."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.data.labels import Given, as_targets
from fbeta.errors import InputError
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import import_extra, listing
from fbeta.runtime.validation import as_weights, distinct
from fbeta.training.cluster import tasks


def _projected(frame: Any) -> Any:
    """The frame with its unused columns left unread, if that keeps each row in its partition."""
    blockwise = import_extra("dask.dataframe.dask_expr._expr", "cluster").Blockwise
    if frame is None or not all(isinstance(step, blockwise) for step in frame.expr.walk()):
        return frame
    simpler = frame.simplify()
    return simpler if simpler.npartitions == frame.npartitions else frame


def partitions(given: Given) -> list[Any]:
    """For each partition, the tasks that give its share of the arguments."""
    X, count = given.X, given.X.npartitions

    def parts(name: str, value: Any) -> list[Any]:
        if isinstance(value, str) and value not in X.columns:
            raise InputError(f"{name} names the column {value!r}: use one of {listing(X.columns)}")
        if (value is None and name != "y") or (
            isinstance(value, str) and name in ("groups", "times")
        ):
            return [value] * count
        if getattr(value, "npartitions", None) != count:
            raise InputError(
                f"with a Dask DataFrame, {name} must be a Dask Series with the same {count:,} "
                "partitions: take it from the same frame"
            )
        # Dask's optimiser would join small partitions, and for each argument in another way.
        return list(value.to_delayed(optimize_graph=False))

    columns = [parts(*pair) for pair in given._asdict().items()]
    return [Given(*arguments) for arguments in zip(*columns, strict=True)]


@contextmanager
def named_by(place: Callable[[int], tuple[int, int]], prefix: str = "") -> Iterator[None]:
    """Make errors name a row's partition, and its place there. Others get the ``prefix``."""

    def name(found: re.Match[str]) -> str:
        return "row {1} of partition {0}".format(*place(int(found[1]))) if found[1] else found[0]

    try:
        yield
    except InputError as error:
        message = re.sub(r"(?<!\w)'[^']*'|\brow (\d+)", name, str(error))
        raise type(error)(prefix + message if message == str(error) else message) from None


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """On one thread, since Dask runs as many tasks as there are cores."""
    with named_by(lambda row: (number, row), f"partition {number}: "), threads.limit(1):
        yield


def aligned(given: Given) -> Given:
    for name, argument in given._asdict().items():
        if not (
            argument is None or isinstance(argument, str) or argument.index.equals(given.X.index)
        ):
            raise InputError(f"X and {name} have different rows: take both from the same frame")
    return given


def counting(given: Given) -> list[Any]:
    """For each partition, the task of its `census`. It reads only the labels and weights."""
    narrow = given._replace(y=_projected(given.y), sample_weight=_projected(given.sample_weight))
    return [
        tasks.task(census, k, part.y, part.sample_weight)
        for k, part in enumerate(partitions(narrow))
    ]


def census(number: int, y: Any, weight: Any) -> tuple[int, dict[Any, Array]]:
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
