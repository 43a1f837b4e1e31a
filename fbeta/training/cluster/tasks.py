"""Running tasks on the user's Dask client, or on Dask's own threads if there is none."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from fbeta.errors import FBetaError, InputError
from fbeta.runtime import progress
from fbeta.runtime.checks import import_extra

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
