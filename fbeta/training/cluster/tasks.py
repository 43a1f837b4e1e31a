"""Running tasks on the user's Dask client, or on Dask's own threads if there is none."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from fbeta.data.labels import Given
from fbeta.errors import FBetaError, InputError
from fbeta.metrics import MacroScores, Scores
from fbeta.model.model import Model, Prediction
from fbeta.model.storage import pickles
from fbeta.runtime import progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import import_extra, listing

_JOINED = 8


def is_distributed(X: Any) -> bool:
    """Whether X is a Dask DataFrame."""
    return hasattr(type(X), "map_partitions") and hasattr(type(X), "columns")


def connect(address: str, *, default: bool) -> Any:
    """A client of the scheduler there."""
    try:
        return import_extra("distributed", "cluster").Client(
            address, timeout=10, set_as_default=default
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}): check the address"
        ) from None


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A call that is made when it is needed, and again if its worker is lost."""
    return import_extra("dask", "cluster").delayed(function)(*arguments)


def reduced(function: Callable[..., Any], tasks: list[Any]) -> Any:
    """Their results joined, a few at a time."""
    joined = [task(function, *tasks[k : k + _JOINED]) for k in range(0, len(tasks), _JOINED)]
    return joined[0] if len(joined) == 1 else reduced(function, joined)


def opaque(value: Any) -> Any:
    """An argument that is sent once, and in which Dask does not look for tasks."""
    return import_extra("dask", "cluster").delayed(value, traverse=False)


class Runner:
    def __init__(self) -> None:
        self.distributed = import_extra("distributed", "cluster")
        try:
            self.client = self.distributed.get_client()
        except ValueError:
            self.client = None
        self.where = self.client and self.client.scheduler.address

    def keep(self, stage: str, tasks: Sequence[Any]) -> list[Any]:
        """Run the tasks. What is returned stands for their results in later tasks."""
        progress.stage(stage, len(tasks))
        if self.client is None:
            return list(import_extra("dask", "cluster").persist(*tasks))
        with self._watched():
            futures = self.client.compute(list(tasks))
            for future in self.distributed.as_completed(futures):
                if future.status != "finished":
                    future.result()
                progress.pulse(evaluations=1)
        return list(futures)

    def results(self, stage: str, tasks: Sequence[Any]) -> list[Any]:
        """Run the tasks, and fetch their results."""
        kept = self.keep(stage, tasks)
        with self._watched():
            return [job.result() if self.client else job.compute() for job in kept]

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except self.distributed.KilledWorker:
            raise FBetaError(
                "every worker that tried one task died, most likely for want of memory: "
                "use smaller partitions, or give each worker 2 GB or more"
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError) or (
                self.client and self.client.status != "running"
            ):
                raise FBetaError(
                    f"lost the Dask scheduler at {self.where}: start it again, and fit again"
                ) from None
            raise


def projected(frame: Any) -> Any:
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


def _answer(method: Callable[[Any], Any], meta: Any, X: Any, partition_info: Any = None) -> Any:
    if not len(X):
        return meta
    with in_partition(partition_info["number"]):
        values = method(X)
    if meta.ndim == 1:
        return type(meta)(values, X.index, dtype=meta.dtype)
    return type(meta)(values, X.index, meta.columns)


def predict_lazily(method: Callable[[Any], Any], X: Any, dtype: Any, columns: Any = None) -> Any:
    """A Dask Series with X's index, or a DataFrame if the answer has these ``columns``."""
    pandas, index = import_extra("pandas", "cluster"), X._meta.index
    if columns is None:
        # Dask cannot derive a Parquet schema from a column of objects.
        meta = pandas.Series([], index, "string" if np.dtype(dtype).kind == "U" else dtype)
    else:
        meta = pandas.DataFrame(np.empty((0, len(columns)), dtype), index, columns)
    # Bound to the function, where Dask takes neither for a task or a frame of its own.
    return X.map_partitions(partial(_answer, method, meta), meta=meta)


def scores_of(model: Model, given: Given) -> Scores | MacroScores:
    """Of any X. From a Dask DataFrame only decision values, labels and weights are fetched."""
    if not is_distributed(given.X):
        return model.predict(given.X).scores(given.y, given.sample_weight)
    packed = opaque(pickles.packed_model(model))
    parts = partitions(given)
    jobs = [task(_labelled, k, packed, *part) for k, part in enumerate(parts)]
    found = [arrays for arrays in Runner().results("scoring", jobs) if arrays]
    if not found:
        raise InputError("X has no rows")
    values, y, *weight = map(np.concatenate, zip(*found, strict=True))
    return Prediction(model, values).scores(y, *weight)


def _labelled(number: int, packed: Any, *part: Any) -> list[Array]:
    """In one task, since a shuffle may order the rows in another way each time that it is run."""
    with in_partition(number):
        given = aligned(Given(*part))
        if not len(given.X):
            return []
        values = pickles.unpacked_model(packed).predict(given.X).values
    return [values, *(np.asarray(series) for series in given[1:3] if series is not None)]


def require_in_memory(given: Given) -> Given:
    """For what does not run on a cluster."""
    if is_distributed(given.X):
        raise InputError(
            "this needs rows in memory: compute() a sample, and take X and y from that"
        )
    return given
