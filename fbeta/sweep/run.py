"""`sweep`: the product of data sets, settings and splits, less what is already done."""

import itertools
import math
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from concurrent.futures.process import BrokenProcessPool
from queue import SimpleQueue
from typing import Any

import numpy as np
from tqdm import tqdm

from fbeta.errors import InputError, LimitError
from fbeta.io import Data, read_data
from fbeta.runtime import threads
from fbeta.runtime.checks import fraction, whole
from fbeta.runtime.notices import notice
from fbeta.sweep import results
from fbeta.sweep.identity import describe
from fbeta.sweep.job import (
    Dataset,
    Job,
    Splitter,
    checked,
    content_hash,
    finds_units,
    require_valid,
)
from fbeta.sweep.results import Row
from fbeta.sweep.workers import NotRun, Submit, workers

MOST_JOBS = 200_000
#: Jobs handed over at a time. Waiting on all of a large sweep would take quadratic time.
_IN_FLIGHT = 1000
_DIED = (
    "the worker died twice on this job: it may need more memory, or the script that calls sweep "
    'may lack an `if __name__ == "__main__":` guard'
)


def sweep(
    data: Sequence[str | os.PathLike[str]] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    methods: Mapping[str, Mapping[str, Any] | Callable[..., Any]] | None = None,
    repeats: int = 1,
    holdout: float = 0.3,
    split: Splitter | None = None,
    seed: int = 0,
    jobs: int = 1,
    executor: Executor | str | None = None,
    retry_failed: bool = False,
    verbose: bool = False,
) -> list[Row]:
    """Fit and test every combination of data set, method, setting and split.

    Workers are new processes, so a script calls this under ``if __name__ == "__main__":``.

    Parameters
    ----------
    data : list of paths, or dict
        By name, each a path, an ``(X, y)``, what `fbeta.io.read_data` returns, or a `Dataset`.
    output : path, optional
        The CSV to which each row is added as its job ends. Jobs that it holds are not run again.
    grid : dict
        A list of values for each of `fbeta.FBetaSVC`'s parameters, or for a setting of one, such as
        "optimizer.epsilon" or "start.C".
    methods : dict
        By name, each a dict of parameters, or a function that makes any classifier from the
        grid's values and ``random_state``. Wrap that in `Thresholded` to have its threshold tuned.
    repeats, holdout, seed
        Repeat r tests on a stratified share ``holdout`` of the rows, drawn with ``seed + r``.
        Of rows in time, the latest ``holdout`` is cut into a part for each repeat, which trains on
        all earlier rows.
    split : callable, optional
        Instead of that: from ``(X, y, seed)`` to the training X and y, and the test X and y.
    jobs : int
        Local worker processes; -1 is one for each core.
    executor : concurrent.futures.Executor or str, optional
        Instead of those: any executor, a Dask client, or the address of its scheduler.
    retry_failed : bool
        Whether to run the jobs that ``output`` holds as failed again.
    verbose : bool
        Whether to show a progress bar.

    Returns
    -------
    list of dict
        A row for each job. One that failed has its reason under "error".
    """
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit('call sweep under `if __name__ == "__main__":`')
    grid = {
        k: list(v) if isinstance(v, list | tuple | range | np.ndarray) else [v]
        for k, v in (grid or {}).items()
    }
    data = [data] if isinstance(data, str | os.PathLike) else data
    named = data if isinstance(data, Mapping) else {os.path.normpath(path): path for path in data}
    methods = methods or {"": {}}
    total = (
        len(named) * len(methods) * whole("repeats", repeats) * math.prod(map(len, grid.values()))
    )
    if not 0 < total <= MOST_JOBS:
        raise LimitError(f"this sweep has {total:,} jobs: it must have from 1 to {MOST_JOBS:,}")
    count = threads.count(jobs)
    seeds = range(whole("seed", seed, 0), seed + repeats)
    how = split or fraction("holdout", holdout)
    sets, planned, names = {}, {}, dict[str, Any]()
    for name, source in named.items():
        dataset = _dataset(source)
        if (first_name := names.setdefault(key := content_hash(dataset), name)) != name:
            notice(f"{str(name)!r} holds the same data as {str(first_name)!r}, so it is left out")
            continue
        sets[key] = dataset
        split_name = describe(how)
        has_text = bool(getattr(dataset.X, "texts", ()))
        if dataset.test and not split:
            split_name = "test"
        elif dataset.times is not None and not split:
            # A job's part of the latest rows follows from these and its seed.
            split_name = f"latest {split_name} in {repeats} from seed {seed}"
        if not (split or dataset.test) and finds_units(dataset):
            # Stored jobs that split these units must not be taken for the new ones.
            split_name += " by units"
        for values in itertools.product(*grid.values()):
            given = dict(zip(grid, values, strict=True))
            for number, (title, method) in itertools.product(seeds, methods.items()):
                make, params = (method, {}) if callable(method) else (None, method)
                splitting = number, how, split_name, (number - seed, repeats), has_text
                job = Job(str(name), key, title, make, {**given, **params}, *splitting)
                planned[results.work_of(results.as_row(job.settings))] = job
    _require_some_valid(list(planned.values()))
    with results.opened(output) as done:
        kept = [row for row in done.rows.values() if not (retry_failed and row["error"])]
        finished = {results.work_of(row): row for row in kept}
        if missing := [job for key, job in planned.items() if key not in finished]:
            needed = {job.data_hash: sets[job.data_hash] for job in missing}
            first = len(planned) - len(missing)
            with (
                workers(executor, count, needed, missing) as submit,
                tqdm(total=len(planned), initial=first, unit="job", disable=not verbose) as bar,
            ):
                _run(missing, submit, done, bar)
        return [
            finished[key] | {"data": job.settings["data"]} if key in finished else done.rows[job.id]
            for key, job in planned.items()
        ]


def _dataset(source: Any) -> Dataset:
    if isinstance(source, str | os.PathLike):
        source = read_data(source)
    if isinstance(source, Data):
        source = Dataset(source.X, source.y, source.groups, times=source.times)
    return checked(source if isinstance(source, Dataset) else Dataset(*source))


def _require_some_valid(jobs: Sequence[Job]) -> None:
    """A product may hold combinations that cannot work, which fail as jobs. But not only such."""
    for place, job in enumerate(jobs, 1):
        try:
            return require_valid(job)
        except InputError:
            if place == len(jobs):
                raise


def _run(jobs: Sequence[Job], submit: Submit, done: results.Results, bar: Any) -> None:
    waiting, retried, lost = iter(jobs), set(), None
    running: dict[Future[Row], Job] = {}
    # Ctrl-C inside `concurrent.futures.wait` can leave the futures locked, and the sweep hung.
    finished: SimpleQueue[Future[Row]] = SimpleQueue()

    def start(job: Job) -> None:
        running[future := _submitted(submit, job)] = job
        future.add_done_callback(finished.put)

    try:
        while lost is None or not finished.empty():
            for job in itertools.islice(waiting, 0 if lost else _IN_FLIGHT - len(running)):
                start(job)
            if not running:
                return
            job = running.pop(future := threads.next_from(finished))
            try:
                row = future.result()
            except BrokenProcessPool:
                if job not in retried:
                    retried.add(job)
                    start(job)
                    continue
                row = job.failure(_DIED)
            except Exception as error:  # A job's own errors are in its row.
                if type(error).__name__ != "KilledWorker":
                    lost = error
                    continue
                row = job.failure(f"{type(error).__name__}: {error}")
            if job in retried and not row["error"]:
                row["warnings"] = f"a worker died; run again; {row['warnings']}".rstrip("; ")
            done.add(row)
            bar.update()
        raise NotRun(f"{type(lost).__name__}: {lost}".strip(": ")[:200])
    finally:
        for future in running:
            future.cancel()


def _submitted(submit: Submit, job: Job) -> "Future[Row]":
    try:
        return submit(job)
    except Exception as error:  # A caller's own pool stays broken, and a closed client closed.
        failed: Future[Row] = Future()
        failed.set_exception(RuntimeError(error))
        return failed
