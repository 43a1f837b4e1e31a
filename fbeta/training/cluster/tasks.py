"""Running a task for each partition of a Dask DataFrame, and predicting and scoring that way.

Tasks run on the user's Dask client, or on Dask's own threads if there is none.
"""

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

_RESULTS_PER_REDUCTION = 8


def is_distributed(X: Any) -> bool:
    """Whether X is a Dask DataFrame."""
    return hasattr(type(X), "map_partitions") and hasattr(type(X), "columns")


def connect(address: str, *, default: bool) -> Any:
    """Return a client of the scheduler at ``address``."""
    distributed = import_extra("distributed", "cluster")
    try:
        return distributed.Client(address, timeout=10, set_as_default=default)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address} ({error}): check the address"
        ) from None


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """Delay a call. Dask makes it when it is needed, and again if its worker is lost."""
    return import_extra("dask", "cluster").delayed(function)(*arguments)


def tree_reduce(function: Callable[..., Any], tasks: list[Any]) -> Any:
    """Make a task that combines the results of ``tasks`` with ``function``, a few at a time."""
    step = _RESULTS_PER_REDUCTION
    joined = [task(function, *tasks[k : k + step]) for k in range(0, len(tasks), step)]
    return joined[0] if len(joined) == 1 else tree_reduce(function, joined)


def opaque(value: Any) -> Any:
    """Wrap an argument, so that Dask sends it once and does not search it for tasks."""
    return import_extra("dask", "cluster").delayed(value, traverse=False)


class Runner:
    """Runs stages of tasks, shows their progress, and explains the loss of workers."""

    def __init__(self) -> None:
        self.distributed = import_extra("distributed", "cluster")
        try:
            self.client = self.distributed.get_client()
        except ValueError:
            self.client = None
        self.address = self.client and self.client.scheduler.address

    def keep(self, stage: str, tasks: Sequence[Any]) -> list[Any]:
        """Run the tasks, and leave their results on the workers. Return handles for later tasks."""
        progress.stage(stage, len(tasks))
        if self.client is None:
            return list(import_extra("dask", "cluster").persist(*tasks))
        with self._explaining_losses():
            futures = self.client.compute(list(tasks))
            for future in self.distributed.as_completed(futures):
                if future.status != "finished":
                    future.result()
                progress.pulse(evaluations=1)
        return list(futures)

    def results(self, stage: str, tasks: Sequence[Any]) -> list[Any]:
        """Run the tasks, and fetch their results."""
        kept = self.keep(stage, tasks)
        with self._explaining_losses():
            return [job.result() if self.client else job.compute() for job in kept]

    @contextmanager
    def _explaining_losses(self) -> Iterator[None]:
        try:
            yield
        except self.distributed.KilledWorker:
            raise FBetaError(
                "every worker that tried one task died, most likely for want of memory: "
                "use smaller partitions, or give each worker 2 GB or more"
            ) from None
        except Exception as error:
            is_closed = self.client and self.client.status != "running"
            if is_closed or isinstance(error, CancelledError):
                raise FBetaError(
                    f"lost the Dask scheduler at {self.address}: start it again, and fit again"
                ) from None
            raise


def projected(frame: Any) -> Any:
    """Let Dask skip the frame's unused columns, if that keeps each row in its partition."""
    blockwise = import_extra("dask.dataframe.dask_expr._expr", "cluster").Blockwise
    if frame is None or not all(isinstance(step, blockwise) for step in frame.expr.walk()):
        return frame
    simpler = frame.simplify()
    return simpler if simpler.npartitions == frame.npartitions else frame


def partitions(given: Given) -> list[Any]:
    """Split the arguments of a fit into one `Given` of delayed values for each partition."""
    X, count = given.X, given.X.npartitions

    def parts(name: str, value: Any) -> list[Any]:
        if isinstance(value, str) and value not in X.columns:
            raise InputError(f"{name} names the column {value!r}: use one of {listing(X.columns)}")
        names_column = isinstance(value, str) and name in ("groups", "times")
        if names_column or (value is None and name != "y"):
            return [value] * count
        if getattr(value, "npartitions", None) != count:
            raise InputError(
                f"with a Dask DataFrame, {name} must be a Dask Series with the same {count:,} "
                "partitions: take it from the same frame"
            )
        # Dask's optimiser would merge small partitions, and differently for each argument.
        return list(value.to_delayed(optimize_graph=False))

    columns = [parts(*pair) for pair in given._asdict().items()]
    return [Given(*arguments) for arguments in zip(*columns, strict=True)]


@contextmanager
def locating_errors(locate: Callable[[int], tuple[int, int]], prefix: str = "") -> Iterator[None]:
    """Make an error that names a row name its partition too. Other errors get the ``prefix``."""

    def rename(match: re.Match[str]) -> str:
        if not match[1]:  # This is the user's text, in quotes.
            return match[0]
        partition, row = locate(int(match[1]))
        return f"row {row} of partition {partition}"

    try:
        yield
    except InputError as error:
        message = re.sub(r"(?<!\w)'[^']*'|\brow (\d+)", rename, str(error))
        raise type(error)(prefix + message if message == str(error) else message) from None


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Name the partition in errors. Use one thread, since Dask runs a task on every core."""
    with locating_errors(lambda row: (number, row), f"partition {number}: "), threads.limit(1):
        yield


def require_aligned(given: Given) -> Given:
    for name, argument in given._asdict().items():
        if not isinstance(argument, str | None) and not argument.index.equals(given.X.index):
            raise InputError(f"X and {name} have different rows: take both from the same frame")
    return given


def _predict_partition(
    method: Callable[[Any], Any], meta: Any, X: Any, partition_info: Any = None
) -> Any:
    if not len(X):
        return meta
    with in_partition(partition_info["number"]):
        values = method(X)
    if meta.ndim == 1:
        return type(meta)(values, X.index, dtype=meta.dtype)
    return type(meta)(values, X.index, meta.columns)


def predict_lazily(method: Callable[[Any], Any], X: Any, dtype: Any, columns: Any = None) -> Any:
    """Apply ``method`` to each partition. Return a Dask Series, or a DataFrame of ``columns``."""
    pandas, index = import_extra("pandas", "cluster"), X._meta.index
    if columns is None:
        # Dask cannot derive a Parquet schema from a column of objects.
        meta = pandas.Series([], index, "string" if np.dtype(dtype).kind == "U" else dtype)
    else:
        meta = pandas.DataFrame(np.empty((0, len(columns)), dtype), index, columns)
    # Inside a partial, Dask cannot mistake these arguments for tasks or frames of its own.
    return X.map_partitions(partial(_predict_partition, method, meta), meta=meta)


def scores_of(model: Model, given: Given) -> Scores | MacroScores:
    """Score a model on any X. From Dask, only decision values, labels and weights are fetched."""
    if not is_distributed(given.X):
        return model.predict(given.X).scores(given.y, given.sample_weight)
    packed = opaque(pickles.packed_model(model))
    parts = partitions(given)
    jobs = [task(_values_and_labels, k, packed, *part) for k, part in enumerate(parts)]
    found = [arrays for arrays in Runner().results("scoring", jobs) if arrays]
    if not found:
        raise InputError("X has no rows")
    values, y, *weight = map(np.concatenate, zip(*found, strict=True))
    return Prediction(model, values).scores(y, *weight)


def _values_and_labels(number: int, packed: Any, *part: Any) -> list[Array]:
    """One task returns both, since a shuffle may order the rows differently each time it runs."""
    with in_partition(number):
        given = require_aligned(Given(*part))
        if not len(given.X):
            return []
        values = pickles.unpacked_model(packed).predict(given.X).values
    columns = values, given.y, given.sample_weight
    return [np.asarray(column) for column in columns if column is not None]


def require_in_memory(given: Given) -> Given:
    """Refuse a Dask DataFrame, for a method that cannot run on a cluster."""
    if is_distributed(given.X):
        raise InputError(
            "this needs rows in memory: compute() a sample, and take X and y from that"
        )
    return given
