"""`sweep`: plan the jobs, and run the unfinished ones on local processes or on a cluster."""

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
from fbeta.sweep import published
from fbeta.sweep.identity import describe
from fbeta.sweep.job import WORKER_DATA, Dataset, Job, PreparedData, Splitter, Splitting
from fbeta.sweep.results import Results, Row, as_row, content_key
from fbeta.training.cluster.tasks import connect

MAX_JOBS = 200_000
#: Submitting all jobs of a large sweep at once would hold up its first results.
_MAX_PENDING_JOBS = 1000
_WORKER_DIED = (
    "the worker died twice on this job: it may need more memory, or the script that calls sweep "
    'may lack an `if __name__ == "__main__":` guard'
)
#: This is text, since a worker without fbeta could not unpickle one of fbeta's functions.
_HAS_FBETA = "bool(__import__('importlib.util').util.find_spec('fbeta'))"


def sweep(
    data: Sequence[str | os.PathLike[str]] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    methods: Mapping[str, Mapping[str, Any] | Callable[..., Any]] | None = None,
    as_published: bool = False,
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
    as_published : bool
        Whether fbeta's jobs run `fbeta.selection.select`, with the threshold at 0. The grid then
        holds that function's parameters, or "scale".
    repeats, holdout, seed
        Repeat r tests on a stratified share ``holdout`` of the rows, drawn with ``seed + r``.
        If the data have times, the latest ``holdout`` is cut into one test set for each repeat,
        which trains on all earlier rows.
    split : callable, optional
        Replaces ``holdout``. It takes ``(X, y, seed)``, and returns
        ``(X_train, y_train, X_test, y_test)``.
    jobs : int
        The number of local worker processes; -1 is one for each core.
    executor : concurrent.futures.Executor or str, optional
        Replaces ``jobs``: any executor, a Dask client, or the address of its scheduler.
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
    if not 0 < total <= MAX_JOBS:
        raise LimitError(f"this sweep has {total:,} jobs: it must have from 1 to {MAX_JOBS:,}")
    processes = threads.count(jobs)
    seed = whole("seed", seed, 0)
    how = split or fraction("holdout", holdout)
    splittings = [Splitting(how, seed + repeat, (repeat, repeats)) for repeat in range(repeats)]

    datasets: dict[str, PreparedData] = {}
    first_names: dict[str, Any] = {}
    planned: dict[str, Job] = {}
    for name, source in named.items():
        dataset = _load(source)
        data_hash = dataset.content_hash()
        if (first := first_names.setdefault(data_hash, name)) != name:
            notice(f"{str(name)!r} holds the same data as {str(first)!r}, so it is left out")
            continue
        datasets[data_hash] = dataset
        split_name = _split_name(dataset, how, repeats, seed)
        names = {"data": str(name), "data_hash": data_hash, "split": split_name}
        has_text = bool(getattr(dataset.X, "texts", ()))
        for *values, splitting in itertools.product(*grid.values(), splittings):
            for title, method in methods.items():
                make, params = (method, {}) if callable(method) else (None, method)
                params = {**dict(zip(grid, values, strict=True)), **params}
                params = published.DEFAULTS | params if as_published and not make else params
                job = Job(names | {"method": title}, make, params, splitting, has_text)
                planned[content_key(as_row(job.row))] = job
    _require_some_valid(list(planned.values()))

    with ExitStack() as stack:
        results = Results(output, stack)
        kept = [row for row in results.rows.values() if not (retry_failed and row["error"])]
        finished = {content_key(row): row for row in kept}
        if missing := [job for key, job in planned.items() if key not in finished]:
            needed = {job.row["data_hash"]: datasets[job.row["data_hash"]] for job in missing}
            workers = _Workers(stack, executor, processes, needed, missing)
            initial = len(planned) - len(missing)
            with tqdm(total=len(planned), initial=initial, unit="job", disable=not verbose) as bar:
                _run(missing, workers, results, bar)
    return [
        finished[key] | {"data": job.row["data"]}
        if key in finished
        else results.rows[job.row["job"]]
        for key, job in planned.items()
    ]


def _load(source: Any) -> PreparedData:
    if isinstance(source, str | os.PathLike):
        source = read_data(source)
    if isinstance(source, Data):
        source = Dataset(source.X, source.y, source.groups, times=source.times)
    return PreparedData.of(source if isinstance(source, Dataset) else Dataset(*source))


def _split_name(data: PreparedData, how: float | Splitter, repeats: int, seed: int) -> str:
    """Return the column "split", which is part of a job's identity."""
    name = describe(how)
    if callable(how):
        return name
    if data.test:
        return "test"
    if data.times is not None:  # A job's test rows follow from these values and its own seed.
        name = f"latest {name} in {repeats} from seed {seed}"
    # Older releases split undeclared units, so their stored jobs must not count as these.
    return f"{name} by units" if data.has_undeclared_units() else name


def _require_some_valid(jobs: Sequence[Job]) -> None:
    """Raise an error if no job's settings can work. If only some cannot, they fail as jobs."""
    for job in jobs[:-1]:
        with suppress(InputError):
            return job.require_valid()
    jobs[-1].require_valid()


def _run(jobs: Sequence[Job], workers: "_Workers", results: Results, bar: Any) -> None:
    """Add each job's row to the results as it ends. A job whose process dies is retried once."""
    waiting = iter(jobs)
    running: dict[Future[Row], Job] = {}
    retried = set()
    executor_error = None
    # Ctrl-C inside `concurrent.futures.wait` can leave the futures locked, and the sweep hung.
    finished: SimpleQueue[Future[Row]] = SimpleQueue()

    def start(job: Job) -> None:
        future = workers.submit(job)
        running[future] = job
        future.add_done_callback(finished.put)

    try:
        while executor_error is None or not finished.empty():
            if executor_error is None:
                for job in itertools.islice(waiting, _MAX_PENDING_JOBS - len(running)):
                    start(job)
            if not running:
                return
            future = threads.next_from(finished)
            job = running.pop(future)
            try:
                row = future.result()
            except BrokenProcessPool:
                if job not in retried:
                    retried.add(job)
                    start(job)
                    continue
                row = job.failure(_WORKER_DIED)
            except Exception as error:  # A job reports its own errors in its row.
                reason = f"{type(error).__name__}: {error}"
                if type(error).__name__ != "KilledWorker":
                    executor_error = reason.strip(": ")[:200]
                    continue
                row = job.failure(reason)
            if job in retried and not row["error"]:
                row["warnings"] = f"a worker died; run again; {row['warnings']}".rstrip("; ")
            results.add(row)
            bar.update()
        raise FBetaError(
            f"{workers.name} did not run every job ({executor_error}); finished rows are kept: "
            "run the sweep again to finish the rest"
        )
    finally:
        for future in running:
            future.cancel()


class _Workers:
    """Runs jobs on the user's executor or on local processes, until ``stack`` is closed.

    Local processes and Dask's workers receive each data set once, and others with every job.
    """

    def __init__(
        self,
        stack: ExitStack,
        executor: Any,
        processes: int,
        datasets: Mapping[str, PreparedData],
        jobs: Sequence[Job],
    ) -> None:
        self.name = "the executor"
        self.unsent = datasets
        if isinstance(executor, str):
            executor = stack.enter_context(connect(executor, default=False))
        if hasattr(executor, "get_executor"):  # This is a Dask client.
            executor = executor.get_executor(pure=False)
        if hasattr(executor, "_client"):
            stack.enter_context(_shared_on_cluster(executor._client, datasets))
            self.name = f"the scheduler {executor._client.scheduler.address}"
            self.unsent = {}
        elif executor is None and _can_be_sent(jobs):
            executor = stack.enter_context(_LocalProcesses(processes, datasets))
            self.unsent = {}
        elif executor is None:
            if processes > 1:
                message = (
                    "a lambda, or a function of a notebook, cannot be sent to workers, so the jobs "
                    "run one at a time: define it in a module"
                )
                warnings.warn(FBetaWarning(message), stacklevel=1)
            executor = stack.enter_context(ThreadPoolExecutor(1))
        self.executor: Executor = executor

    def submit(self, job: Job) -> Future[Row]:
        try:
            return self.executor.submit(Job.run, job, self.unsent.get(job.row["data_hash"]))
        except Exception as error:  # The user's broken pool or closed client allows no retry.
            failed: Future[Row] = Future()
            failed.set_exception(RuntimeError(error))
            return failed


def _can_be_sent(jobs: Sequence[Job]) -> bool:
    """Whether a new process could unpickle the jobs. It cannot import a lambda, or a notebook."""
    try:
        pickled = pickle.dumps(list(jobs))
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    main = getattr(sys.modules.get("__main__"), "__file__", "")
    return b"__main__" not in pickled or os.path.isfile(main)


def _receive(datasets: Mapping[str, PreparedData]) -> None:
    WORKER_DATA.update(datasets)


def _start_worker() -> None:
    """Leave Ctrl-C to the parent process, and exit when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _LocalProcesses(Executor):
    """Worker processes that are replaced when they die.

    Each has its own pool, fed by its own thread, since in a shared pool one death fails every job.
    """

    def __init__(self, count: int, datasets: Mapping[str, PreparedData]) -> None:
        self.datasets, self.threads = datasets, ThreadPoolExecutor(count)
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
            started = pool.submit(_receive, self.datasets)
        started.result()
        return pool

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        with self.lock:
            self.closed = True
            for pool in self.pools:
                processes = list((pool._processes or {}).values())
                # This comes first: on Windows, a pool can hang if it is stopped as its worker dies.
                pool.shutdown(wait=False, cancel_futures=True)
                for process in processes:
                    process.kill()
                    process.join()
        self.threads.shutdown()


@contextmanager
def _shared_on_cluster(client: Any, datasets: Mapping[str, PreparedData]) -> Iterator[None]:
    """Give the data to every Dask worker, and to any that joins or is restarted."""
    distributed = import_extra("distributed", "cluster")
    name = f"fbeta-{os.urandom(8).hex()}"

    class Share(distributed.WorkerPlugin):  # type: ignore[name-defined]
        def setup(self, worker: Any) -> None:
            _receive(datasets)

        def teardown(self, worker: Any) -> None:
            sweeps = [plugin for key, plugin in worker.plugins.items() if key.startswith("fbeta-")]
            if all(plugin is self for plugin in sweeps):  # No other sweep still needs its data.
                WORKER_DATA.clear()

    if lacking := [worker for worker, has in client.run(eval, _HAS_FBETA).items() if not has]:
        raise InputError(f"the worker(s) {listing(lacking)} cannot import fbeta: install it there")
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
