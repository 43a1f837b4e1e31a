"""The solvers command, which lists the backends or times them."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from statistics import median
from typing import Any

from fbeta.cli import report
from fbeta.cli.files import read_options
from fbeta.cli.flags import PARAMETERS
from fbeta.data.labels import Given
from fbeta.errors import FBetaError, InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import read_data
from fbeta.io.files import name_of
from fbeta.io.output import table, table_with_notes
from fbeta.io.targets import require_classes
from fbeta.model.config import Config
from fbeta.runtime import notices, threads
from fbeta.runtime.checks import one_of, whole
from fbeta.selection import samples
from fbeta.selection.coordinates import parameters
from fbeta.selection.validation import Task
from fbeta.solvers import QP, SOLVERS, Auto, solve
from fbeta.svm.problem import CACHE_MB
from fbeta.training.dependence import find_units
from fbeta.training.encode import encode, read_table
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import settle

#: The format of each column of the table. "seconds" is the median of the runs.
_FORMATS = {"problem": "", "backend": "", "start": "", "seconds": ".4f", "fastest": ".4f"}
_FORMATS |= {"slowest": ".4f", "runs": "", "iterations": ",", "objective": ".8g", "residual": ".0e"}
#: Without --repeats, a solve is repeated until it reaches one of these limits.
_MAX_RUNS, _MAX_SECONDS = 5, 2.0
#: A warm start is the solution for hyperparameters that are smaller by this factor.
_WARM_START_FACTOR = 1.1


def _task(args: Namespace) -> tuple[Task, dict[str, float]]:
    """Read the data as one binary task, and choose the hyperparameters to time it at."""
    data = read_data(args.data, **read_options(args))
    label = require_classes(data.X, data.y, args.positive, name_of(args.data))
    params = {name: value for name, value in vars(args).items() if name in PARAMETERS}
    config = Config.of(FBetaSVC(**params, pos_label=label, solver=Auto()))
    with notices.warned(stacklevel=1):
        given = read_table(Given(data.X, data.y), config)
        method = settle(config, given)
        rows = find_units(encode(given, method.recipe, method.texts), method)
        problems = ClassProblems(rows, rows.X, method, method.recipes)
    if method.recipe.learns:
        raise InputError("the learned kernel has no fixed problem to time: use another --kernel")
    if len(problems) > 1:
        raise InputError("there are several classes: name one with --positive")
    task, fixed = problems.candidates(0)[0], dict(method.strategy.fixed)
    if args.rows is not None:
        task = task.take(samples.subsample(task, whole("--rows", args.rows, 10))[1])
    return task, {free.name: free.first for free in parameters(task, fixed, {})} | fixed


def _timings(
    task: Task, theta: dict[str, float], problem: str, backend: str, repeats: int | None
) -> Iterator[dict[str, Any]]:
    """Time OP3 or OP4 from a cold start and then a warm one, kernel matrix included."""

    def build(theta: dict[str, float]) -> QP:
        return getattr(task, problem.lower())(task.gram(theta, CACHE_MB), theta["C"])

    row = dict.fromkeys(_FORMATS) | {"problem": problem, "backend": backend}
    try:
        nearby = solve(build({name: value / _WARM_START_FACTOR for name, value in theta.items()}))
        for title, start in (("cold", None), ("warm", nearby.x)):
            times = list[float]()
            while len(times) < (repeats or _MAX_RUNS) and (repeats or sum(times) < _MAX_SECONDS):
                began = time.perf_counter()
                solution = solve(build(theta), backend, start)
                times.append(time.perf_counter() - began)
            yield row | {
                "start": title,
                "seconds": median(times),
                "fastest": min(times),
                "slowest": max(times),
                "runs": len(times),
                **{k: getattr(solution, k) for k in ("iterations", "objective", "residual")},
                "note": "" if solution.converged else "did not converge",
            }
    except FBetaError as error:
        yield row | {"start": "", "note": str(error)}


def run_solvers(args: Namespace) -> None:
    backends = [one_of("solver", k, SOLVERS.entries) for k in args.backends or SOLVERS.entries]
    if args.data is None:
        docs = {name: solver.__doc__ or "" for name, solver in SOLVERS.entries.items()}
        return report.show(table([[k, doc.partition("\n")[0]] for k, doc in docs.items()], left=2))
    repeats = None if args.repeats is None else whole("--repeats", args.repeats)
    task, theta = _task(args)
    tiny = task.take(samples.subsample(task, 10)[1])
    records = list[dict[str, Any]]()
    with threads.limit(1):
        for problem, backend in product(("OP3", "OP4"), backends):
            list(_timings(tiny, theta, problem, backend, 1))  # Load its code before it is timed.
            records += _timings(task, theta, problem, backend, repeats)
    rows = [[*_FORMATS, ""]]
    for record in records:
        cells = ["-" if record[k] is None else format(record[k], f) for k, f in _FORMATS.items()]
        rows.append([*cells, record["note"]])
    values = ", ".join(f"{name} = {value:.4g}" for name, value in theta.items())
    title = f"{len(task):,} rows, one thread, {values}; seconds are the median of the runs"
    report.show([title, "", *table_with_notes(rows, left=3)], records, args.json)
