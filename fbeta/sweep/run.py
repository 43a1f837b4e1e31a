"""`sweep`: the product of data sets, settings and splits, less what is already done."""

import itertools
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
from tqdm import tqdm

from fbeta.errors import FBetaError, FBetaWarning, InputError, LimitError
from fbeta.io import Data, read_data
from fbeta.runtime import threads
from fbeta.runtime.checks import fraction, import_extra, listing, whole
from fbeta.runtime.notices import notice
from fbeta.sweep import results
from fbeta.sweep.identity import describe
from fbeta.sweep.job import (
    SHARED,
    Dataset,
    Job,
    Splitter,
    checked,
    content_hash,
    finds_units,
    require_valid,
    run,
)
from fbeta.sweep.results import Row
from fbeta.training.cluster.tasks import connect

MOST_JOBS = 200_000
#: Jobs handed over at a time. Waiting on all of a large sweep would take quadratic time.
_IN_FLIGHT = 1000
_DIED = (
    "the worker died twice on this job: it may need more memory, or the script that calls sweep "
    'may lack an `if __name__ == "__main__":` guard'
)


Submit = Callable[[Job], "Future[Row]"]
#: As text, since a worker without fbeta could not unpickle a function of it.
_HAS_FBETA = "bool(__import__('importlib.util').util.find_spec('fbeta'))"


def can_be_sent(jobs: Sequence[Job]) -> bool:
    """Whether a new process could unpickle the jobs. It cannot import a lambda, or a notebook."""
    try:
        pickled = pickle.dumps(list(jobs))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    main = getattr(sys.modules.get("__main__"), "__file__", "")
    return b"__main__" not in pickled or os.path.isfile(main)


class NotRun(Exception):
    """A job was lost on its way, which says nothing about the job."""


def _receive(sets: Mapping[str, Dataset]) -> None:
    SHARED.update(sets)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers(Executor):
    """Processes that are replaced when they die.

    Each has a pool of its own: in a shared pool, one death fails every job.
    """

    def __init__(self, count: int, sets: Mapping[str, Dataset]) -> None:
        self.sets, self.threads = sets, ThreadPoolExecutor(count)
        self.local = threading.local()
        self.pools: list[ProcessPoolExecutor] = []
        self.lock, self.closed = threading.Lock(), False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return self.threads.submit(self._call, fn, *args, **kwargs)

    def _call(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if getattr(self.local, "pool", None) is None:
            self.local.pool = self._start()
        try:
            return self.local.pool.submit(fn, *args, **kwargs).result()
        except BrokenProcessPool:
            self.local.pool = None
            raise

    def _start(self) -> ProcessPoolExecutor:
        # Spawned, since a fork would inherit the lock on the results file.
        context = multiprocessing.get_context("spawn")
        with self.lock:
            if self.closed:
                raise BrokenProcessPool
            self.pools.append(pool := ProcessPoolExecutor(1, context, _start_worker))
            started = pool.submit(_receive, self.sets)
        started.result()
        return pool

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        with self.lock:
            self.closed = True
            for pool in self.pools:
                processes = list((pool._processes or {}).values())
                # Before the kill: on Windows, a pool can hang if told to stop as its worker dies.
                pool.shutdown(wait=False, cancel_futures=True)
                for process in processes:
                    process.kill()
                    process.join()
        self.threads.shutdown()


@contextmanager
def _on_cluster(client: Any, sets: Mapping[str, Dataset]) -> Iterator[None]:
    """Give the data to every Dask worker, and to any that joins or is restarted."""
    distributed = import_extra("distributed", "cluster")
    name = f"fbeta-{os.urandom(8).hex()}"

    class Share(distributed.WorkerPlugin):  # type: ignore[name-defined]
        def setup(self, worker: Any) -> None:
            _receive(sets)

        def teardown(self, worker: Any) -> None:
            others = [plugin for key, plugin in worker.plugins.items() if key.startswith("fbeta-")]
            if all(plugin is self for plugin in others):
                SHARED.clear()

    if bare := [k for k, has in client.run(eval, _HAS_FBETA).items() if not has]:
        raise InputError(f"the worker(s) {listing(bare)} cannot import fbeta: install it there")
    client.register_plugin(Share(), name=name)
    before = set(client.nthreads())
    if not before:
        warnings.warn(FBetaWarning("the cluster has no workers yet: waiting for one"), stacklevel=1)
    try:
        yield
        if lost := before - set(client.nthreads()):
            message = f"lost the worker(s) {listing(lost)}; their jobs were run on the others"
            warnings.warn(FBetaWarning(message), stacklevel=1)
    finally:
        with suppress(Exception):  # The scheduler may be gone, and the results are safe.
            if client.status == "running":
                client.unregister_worker_plugin(name)


@contextmanager
def workers(
    executor: Any, count: int, sets: Mapping[str, Dataset], jobs: Sequence[Job]
) -> Iterator[Submit]:
    """A function that starts a job."""
    with ExitStack() as stack:
        if isinstance(executor, str):
            executor = stack.enter_context(connect(executor, default=False))
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        elif executor is None and not can_be_sent(jobs):
            if count > 1:
                message = (
                    "a lambda, or a function of a notebook, cannot be sent to workers, so the jobs "
                    "run one at a time: define it in a module"
                )
                warnings.warn(FBetaWarning(message), stacklevel=1)
            executor = stack.enter_context(ThreadPoolExecutor(1))
        pool: Any = executor or stack.enter_context(LocalWorkers(count, sets))
        if hasattr(pool, "_client"):
            stack.enter_context(_on_cluster(pool._client, sets))
        has_data = executor is None or hasattr(pool, "_client")
        where = (
            f"the scheduler {pool._client.scheduler.address}"
            if hasattr(pool, "_client")
            else "the executor"
        )
        try:
            yield lambda todo: pool.submit(run, todo, None if has_data else sets[todo.data_hash])
        except NotRun as lost:
            raise FBetaError(
                f"{where} did not run every job ({lost}); finished rows are kept: run the sweep "
                "again to finish the rest"
            ) from None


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
