"""Where the jobs run. Each worker is given each data set once."""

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
from typing import Any

from fbeta.errors import FBetaError, FBetaWarning, InputError
from fbeta.runtime.checks import import_extra, listing
from fbeta.sweep import job
from fbeta.sweep.job import Dataset, Job
from fbeta.sweep.results import Row
from fbeta.training.cluster.tasks import connect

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
    job.SHARED.update(sets)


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
                job.SHARED.clear()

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
            yield lambda todo: pool.submit(
                job.run, todo, None if has_data else sets[todo.data_hash]
            )
        except NotRun as lost:
            raise FBetaError(
                f"{where} did not run every job ({lost}); finished rows are kept: run the sweep "
                "again to finish the rest"
            ) from None
