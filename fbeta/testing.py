"""Checks of a new solver, kernel, metric, criterion or optimiser. They need no test framework.

Each takes a registered name or an object, and raises an ``AssertionError`` that says what is wrong.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.errors import SolverError
from fbeta.kernels import KERNELS, Kernel, Learned, Metric, Parameter
from fbeta.kernels.distances import Targets
from fbeta.kernels.learned import unlearned
from fbeta.kernels.metrics import Training
from fbeta.kernels.metrics.scaled import MEASURES
from fbeta.model.storage.objects import metric_record
from fbeta.runtime.arrays import Array, Rows
from fbeta.selection import Criterion, Optimizer, Stop
from fbeta.selection.criteria import CRITERIA, positive_cost
from fbeta.selection.estimates import CriterionFit
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.selection.validation import Task
from fbeta.solvers import LOOSE, QP, SOLVERS, Newton, Solver
from fbeta.solvers.problem import check
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import op3, op4

__all__ = ["check_criterion", "check_kernel", "check_metric", "check_optimizer", "check_solver"]

#: The relative error that is allowed in a derivative.
_MAX_DERIVATIVE_ERROR = 3e-3


def _require(holds: Any, problem: str) -> None:
    if not holds:  # Not an assert statement, which -O would remove.
        raise AssertionError(problem)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    """Turn any failure in the block into an ``AssertionError`` that names the subject."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{subject}: {error}") from None
    except Exception as error:
        raise AssertionError(f"{subject}: it raised {error!r}") from error


def _data() -> tuple[Array, Array]:
    y = np.where(np.arange(40) % 3, -1, 1)
    return np.random.default_rng(0).normal(size=(40, 3)) + y[:, None] / 2, y


def _require_slope(name: str, given: Any, function: Callable[[float], Any], step: float) -> None:
    """Compare ``given`` with the central difference of ``function`` at 1."""
    expected = (np.asarray(function(1 + step), float) - function(1 - step)) / (2 * step)
    size = max(float(np.linalg.norm(expected)), 1e-6 * float(np.linalg.norm(function(1))), 1e-300)
    error = float(np.linalg.norm(given - expected)) / size
    hint = ", and has the wrong sign" if np.sum(given * expected) < 0 else ""
    problem = f"the derivative by {name} is off by {error:.1%} of its finite difference{hint}"
    _require(error <= _MAX_DERIVATIVE_ERROR, problem)


def _shifted(parameter: Parameter, shift: Any) -> Any:
    """Return the parameter's value at this distance from its start, on the log scale."""
    return parameter.unit * np.exp(np.clip(parameter.start + shift, parameter.low, parameter.high))


def _scaled(theta: dict[str, float], name: str, factor: float) -> dict[str, float]:
    return {key: value * factor if key == name else value for key, value in theta.items()}


def _checked_solve(solver: Solver, problem: QP, start: Array | None) -> Array:
    attempt = solver.minimize(problem, None if start is None else problem.feasible(start))
    x = np.asarray(attempt.x, dtype=float)
    _require(x.shape == problem.p.shape, f"x does not have {len(problem)} values")
    _require(np.isfinite(x).all(), "x is not finite")
    allowed = LOOSE * np.abs(x).max()
    outside = max(-x.min(), (x - problem.u).max())
    unmet = abs((problem.s * x).sum() - problem.t)
    _require(outside <= allowed, f"x leaves the box 0 <= x <= u by {outside:.2g}")
    _require(unmet <= allowed, f"x misses the constraint s'x = t by {unmet:.2g}")
    solution = check(problem, attempt)
    residual, limit = solution.residual, min(attempt.tol, LOOSE)
    _require(residual <= limit, f"x is not optimal: its residual is {residual:.2g}, over {limit:g}")
    return solution.x


def check_solver(solver: str | Solver) -> None:
    """Solve easy and ill-conditioned OP3 and OP4, cold and from warm starts.

    A solver may decline the hinge loss's box with a `SolverError`.
    """
    backend, data = SOLVERS.get(solver), _data()
    cases: list[tuple[str, Callable[..., QP], float, float]] = [
        ("an easy OP3", op3, 1, 1),
        ("an ill-conditioned OP3", op3, 1000, 8),
        ("an easy OP4", op4, 1, 1),
        ("an ill-conditioned OP4", op4, 1000, 8),
        ("OP3 with a box", partial(op3, loss="hinge"), 0.5, 1.5),
    ]
    for title, build, C, sigma in cases:
        near, problem = (build(*data, C=C * k, sigma=sigma * k, beta=2) for k in (1.2, 1))
        declined = (SolverError,) if np.isfinite(problem.u).any() else ()
        with _about(f"solver {SOLVERS.name_of(backend)!r} on {title}"), suppress(*declined):
            starts = {"its own answer": _checked_solve(backend, problem, None)}
            starts["a nearby problem's answer"] = _checked_solve(backend, near, None)
            starts["a far point"] = np.linspace(0, 50, len(problem))
            for name, start in starts.items():
                with _about(f"started from {name}"):
                    _checked_solve(backend, problem, start)


def check_kernel(kernel: str | Kernel) -> None:
    """Compare each derivative with finite differences, and test a claim to be definite."""
    chosen, X = KERNELS.get(kernel), _data()[0]
    subject = f"kernel {KERNELS.name_of(chosen)!r}"
    measure = chosen.measure
    with _about(subject):
        _require(measure in (*MEASURES, "given"), f"its measure {measure!r} is unknown")
        measure = {"given": "dot"}.get(measure, measure)
        D = Targets(measure, X).against(X)
        parameters = chosen.parameters(3.0)
    for shift in (0.0, -1.0, 1.5):
        theta = {parameter.name: float(_shifted(parameter, shift)) for parameter in parameters}
        point = ", ".join(f"{name}={value:.3g}" for name, value in theta.items())
        with _about(f"{subject} at {point or 'its settings'}"):
            _check_kernel_at(chosen, D, theta, measure != "dot")


def _check_kernel_at(kernel: Kernel, D: Array, theta: dict[str, float], by_distance: bool) -> None:
    def values(name: str, factor: float) -> Array:
        moved = _scaled(theta, name, factor)
        return kernel.values(D * (factor if name == "measure" else 1), moved)

    K = kernel.values(given := D.copy(), theta)
    _require(np.array_equal(given, D), "values changed D, which the search reuses")
    _require(np.shape(K) == D.shape, "values does not have the shape of D")
    _require(np.isfinite(K).all(), "values is not finite")
    for name, value in theta.items():
        slope = value * kernel.derivative(given, theta, name)
        _require_slope(name, slope, partial(values, name), 5e-3)
    with suppress(NotImplementedError, KeyError):  # Only per-feature widths need it.
        if by_distance:
            slope = D * kernel.derivative(given, theta, "measure")
            _require_slope('"measure"', slope, partial(values, "measure"), 5e-3)
    _require(np.array_equal(given, D), "derivative changed D, which the search reuses")
    low, *_, high = np.linalg.eigvalsh(K)
    if kernel.definite:
        _require(low >= -1e-6 * high, f"it claims to be definite, but has the eigenvalue {low:.2g}")


def check_metric(metric: Metric, X: ArrayLike | None = None) -> None:
    """Check a metric's distances, their split by column, their gradient, and saving it.

    Parameters
    ----------
    metric : Metric
    X : array-like, optional
        A few dozen rows of numbers. Give them if the metric cannot take three random columns.
    """
    rows = _data()[0] if X is None else np.asarray(X, dtype=float)
    rng = np.random.default_rng(0)
    share = np.full(len(rows), 1 / len(rows))
    subject = f"metric {type(metric).__name__}"
    with _about(subject):
        kernel = Learned(metric=metric)
        training = Training(Rows(rows, np.arange(len(rows))), ["number"] * rows.shape[1], share)
        first = unlearned(kernel).start(training)
        free = first.parameters()
        taken = {"C", "alpha", "sigma2"} & {param.name for param in free}
        _require(not taken, f"the parameter names {sorted(taken)} are taken: choose others")
    for title, size in (("at its start", 0.0), ("away from its start", 0.5)):
        theta = {p.name: _shifted(p, size * rng.normal(size=np.shape(p.unit))) for p in free}
        with _about(f"{subject} {title}"):
            _check_metric_at(first, theta, rows, rng)
            metric_record(first.at(theta), kernel, pickled=False)


def _check_metric_at(first: Metric, theta: dict[str, Any], X: Array, rng: Any) -> None:
    def distances(theta: dict[str, Any]) -> Array:
        Z = first.at(theta).embed(X)
        return np.asarray(first.at(theta).targets(Z).against(Z), dtype=float)

    def weighted_sum(name: str, direction: Any, factor: float) -> float:
        return (W * distances(theta | {name: theta[name] + (factor - 1) * direction})).sum()

    metric, D, n = first.at(theta), distances(theta), len(X)
    W = rng.normal(size=(n, n))
    Z = metric.embed(X)
    close = partial(np.allclose, rtol=1e-5, atol=1e-6 * np.abs(D).max())
    _require(D.shape == (n, n) and np.isfinite(D).all() and D.any(), "D is not finite, or all 0")
    _require(close(D, D.T) and close(D.diagonal(), 0), "D is not symmetric with a diagonal of 0")
    block = metric.targets(Z[:5]).against(metric.embed(X[5:]))
    _require(close(block, D[5:, :5]), "the distance between two rows depends on the other rows")
    parts = metric.parts(Z[:, None], Z)
    _require(parts.shape == (n, n, X.shape[1]), "parts has no entry for each column")
    _require(close(parts.sum(axis=-1), D), "the parts do not add up to D")
    centred = D - D.mean(axis=0) - D.mean(axis=1)[:, None] + D.mean()
    low, *_, high = np.linalg.eigvalsh(centred)
    _require(high <= -1e-5 * low, "D is not of negative type, so kernels on it are not definite")
    slopes = metric.pull_back(X, W)
    for name, value in theta.items():
        known = name in slopes and np.shape(slopes[name]) == np.shape(value)
        _require(known, f"pull_back lacks {name}, in that parameter's shape")
        direction = value * rng.normal(size=np.shape(value))
        slope = np.sum(slopes[name] * direction)
        _require_slope(name, slope, partial(weighted_sum, name, direction), 1e-4)


def check_criterion(criterion: str | Criterion) -> None:
    """Check that the loss is finite, repeatable and not constant, and check its gradient."""
    chosen, losses = CRITERIA.get(criterion), set()
    subject = f"criterion {CRITERIA.name_of(chosen)!r}"
    for C, sigma in ((1, 1.5), (30, 0.3), (0.2, 4), (20, 3)):
        task, theta = Task.from_arrays(*_data(), C, sigma, 2, "rbf")
        task = replace(task, positive_cost=positive_cost(chosen))
        with _about(f"{subject} at C={C}, sigma={sigma}"):
            losses.add(_checked_loss(chosen, task, theta))
    _require(len(losses) > 1, f"{subject}: the loss is the same everywhere")


def _checked_loss(criterion: Criterion, task: Task, theta: dict[str, float]) -> float:
    def loss_at(theta: dict[str, float]) -> Any:
        return criterion(CriterionFit(task, theta, Workspace(Newton(1e-11), reuse=False)))

    def scaled_loss(name: str, factor: float) -> float:
        return loss_at(_scaled(theta, name, factor)).value

    loss, again = loss_at(theta), loss_at(theta).value
    _require(math.isfinite(loss.value), f"the loss is {loss.value}")
    _require(loss.value == again, f"the loss was {loss.value:g}, and then {again:g}")
    for name, value in theta.items() if criterion.has_gradient else ():
        _require(loss.value > 0, f"the loss is {loss.value:g}, but the search minimises its log")
        _require(name in (loss.gradient or ()), f"the gradient lacks {name}")
        _require_slope(name, value * loss.gradient[name], partial(scaled_loss, name), 1e-5)
    return loss.value


def _minimise_bowl(optimizer: Optimizer, centre: Array, fails_above: float) -> None:
    """The loss is infinite wherever the first coordinate is above ``fails_above``."""
    start = np.array([-2.5, 2.5])
    losses: list[float] = []

    def bowl(u: Array) -> float:
        return 1 + 0.05 * float(((u - centre) ** 2).sum())

    def objective(u: Array) -> tuple[float, Array]:
        _require((np.abs(u) <= 3 + 1e-9).all(), f"it tried {u}, outside the box from -3 to 3")
        _require(len(losses) < 100_000, "it did not stop within 100,000 evaluations")
        losses.append(math.inf if u[0] > fails_above else bowl(u))
        has_slope = optimizer.needs_gradient and losses[-1] < math.inf
        return losses[-1], 0.1 * (u - centre) if has_slope else np.zeros(len(u))

    first, least = bowl(start), bowl(np.clip(centre, -3, 3))
    stop = optimizer.minimize(objective, start, np.full(2, -3.0), np.full(2, 3.0))
    _require(isinstance(stop, Stop), f"it returned {stop!r}, and not a Stop")
    gone = (first - min(losses, default=first)) / (first - least)
    _require(gone >= 0.8, f"it went {gone:.0%} of the way to the minimum, and 80% is needed")


def check_optimizer(optimizer: str | Optimizer) -> None:
    """Minimise quadratics: one inside the box, one beyond it, and one with points that fail."""
    chosen = OPTIMIZERS.get(optimizer)
    for title, centre, fails_above in (
        ("a bowl", (1, -1), math.inf),
        ("a bowl whose minimum is outside the box", (4.5, -1), math.inf),
        ("a bowl with points where the loss is infinite", (0.5, -1), 1.2),
    ):
        with _about(f"optimizer {OPTIMIZERS.name_of(chosen)!r} on {title}"):
            _minimise_bowl(chosen, np.array(centre, dtype=float), fails_above)
