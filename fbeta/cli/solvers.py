"""The ``solvers`` command."""

import argparse
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from fbeta.cli import options, report
from fbeta.data.labels import Given
from fbeta.errors import FBetaError, InputError
from fbeta.estimator import FBetaSVC
from fbeta.io import read_data
from fbeta.io.files import name_of
from fbeta.io.targets import require_classes
from fbeta.model.config import Config
from fbeta.runtime import notices, threads
from fbeta.runtime.checks import whole
from fbeta.selection import samples
from fbeta.selection.coordinates import parameters
from fbeta.selection.validation import Task
from fbeta.solvers import QP, SOLVERS, Auto, solve
from fbeta.svm.problem import CACHE_MB
from fbeta.training.dependence import find_units
from fbeta.training.encode import encode, read_table
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import settle

#: With their formats. "seconds" is the median of the "runs".
_COLUMNS = {"problem": "", "backend": "", "start": "", "seconds": ".4f", "fastest": ".4f"}
_COLUMNS |= {"slowest": ".4f", "runs": "", "iterations": ",", "objective": ".8g", "residual": ".0e"}
#: Unless the repeats are given, a solve runs so often, or until it has taken so many seconds.
_RUNS, _PATIENCE = 5, 2.0
#: A warm start is the solution at hyperparameters smaller by this factor, as late in a search.
_NEARBY = 1.1


def add_commands(commands: Any) -> None:
    summary = "list the solver backends, or time each on OP3 and OP4 for your data"
    parser = options.command(commands, "solvers", _solvers, summary, "data.csv --C 10 --rows 300")
    parser.add_argument("data", nargs="?", metavar="DATA", help="a data file")
    for name in ("beta", "C", "sigma", "kernel", "scale", "loss"):
        kind, text = options.MODEL[name]
        text = "default: where a search starts" if name in ("C", "sigma") else text
        parser.add_argument(
            f"--{name}", type=kind, metavar="X", help=text, default=argparse.SUPPRESS
        )
    parser.add_argument(
        "--solver",
        dest="backends",
        nargs="+",
        choices=SOLVERS.entries,
        metavar="X",
        help="only these",
    )
    parser.add_argument("--positive", metavar="LABEL", help="the class to find")
    parser.add_argument("--rows", type=int, metavar="N", help="take a sample of so many")
    parser.add_argument(
        "--repeats", type=int, metavar="N", help="runs of each solve (default: 5, or fewer if slow)"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    options.add_reading(parser, "label", "ignore", "categorical", "numeric", "text")


def _problem(args: argparse.Namespace) -> tuple[Task, dict[str, float]]:
    data = read_data(args.data, **options.reading(args))
    label = require_classes(data.X, data.y, args.positive, name_of(args.data))
    params = {name: value for name, value in vars(args).items() if name in options.MODEL}
    config = Config.of(FBetaSVC(**params, pos_label=label, solver=Auto()))
    with notices.warned(stacklevel=1):
        method = settle(config, table := read_table(Given(data.X, data.y), config))
        rows = find_units(encode(table, method.recipe, method.texts), method)
        problems = ClassProblems(rows, rows.X, method, method.recipes)
    if method.recipe.learns:
        raise InputError("a kernel that is yet to be learned has no problem: use another --kernel")
    if len(problems) > 1:
        raise InputError("there are several classes: name one with --positive")
    problem = problems.candidates(0)[0]
    fixed = dict(method.strategy.fixed)
    if args.rows is not None:
        problem = problem.take(samples.subsample(problem, whole("--rows", args.rows, 10))[1])
    return problem, {
        parameter.name: parameter.first for parameter in parameters(problem, fixed, {})
    } | fixed


def _timed(
    build: Callable[[float], QP], backend: str, repeats: int | None
) -> Iterator[dict[str, Any]]:
    """Cold, then warm. The time includes the kernel matrix."""
    try:
        near = solve(build(1 / _NEARBY)).x
        for title, start in (("cold", None), ("warm", near)):
            times = list[float]()
            while len(times) < (repeats or _RUNS) and (repeats or sum(times) < _PATIENCE):
                began = time.perf_counter()
                solution = solve(build(1.0), backend, start)
                times.append(time.perf_counter() - began)
            yield {
                "start": title,
                "seconds": median(times),
                "fastest": min(times),
                "slowest": max(times),
                "runs": len(times),
                **{k: getattr(solution, k) for k in ("iterations", "objective", "residual")},
                "note": "" if solution.converged else "did not converge",
            }
    except FBetaError as error:
        yield {"start": "", "note": str(error)}


def _solvers(args: argparse.Namespace) -> None:
    if args.data is None:
        rows = [
            [k, (solver.__doc__ or "").partition("\n")[0]] for k, solver in SOLVERS.entries.items()
        ]
        return report.show(report.table(rows, left=2), None, as_json=False)
    repeats = None if args.repeats is None else whole("--repeats", args.repeats)
    (problem, theta), found = _problem(args), list[dict[str, Any]]()

    def builder(svm: Task, name: str) -> Callable[[float], QP]:
        def build(factor: float) -> QP:
            moved = {key: factor * value for key, value in theta.items()}
            return getattr(svm, name.lower())(svm.gram(moved, CACHE_MB), moved["C"])

        return build

    small = problem.take(samples.subsample(problem, 10)[1])
    with threads.limit(1):
        for name in ("OP3", "OP4"):
            for backend in args.backends or SOLVERS.entries:
                list(_timed(builder(small, name), backend, 1))  # Loads its code.
                own = dict.fromkeys(_COLUMNS) | {"problem": name, "backend": backend}
                found += [own | row for row in _timed(builder(problem, name), backend, repeats)]
    cells = [
        [row[k] if row[k] is None else format(row[k], f) for k, f in _COLUMNS.items()]
        for row in found
    ]
    notes = ["", *(row["note"] for row in found)]
    table = zip(report.table([list(_COLUMNS), *cells], 3), notes, strict=True)
    values = ", ".join(f"{k} = {v:.4g}" for k, v in theta.items())
    title = f"{len(problem):,} rows, one thread, {values}; seconds are the median of the runs"
    report.show(
        [title, "", *(f"{line}  {note}".rstrip() for line, note in table)], found, args.json
    )
