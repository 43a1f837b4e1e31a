"""What the caller should be told about a finished fit."""

from collections.abc import Iterator

import numpy as np

from fbeta.errors import ConvergenceWarning, FBetaWarning
from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.scaled import DISTANCES
from fbeta.metrics import Scores, count
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import plural
from fbeta.selection.base import Selection
from fbeta.svm.machines import Machine
from fbeta.svm.problem import BinaryProblem

_FEW_ROWS = 5
_COMPARED = 5000
#: A difference in F-beta that is no noise.
_DROP = 0.08
#: The share of the margin by which rounding may move a decision value.
_ROUNDING = 0.05


def _memorises(problem: BinaryProblem, theta: Theta) -> bool:
    """Whether the kernel is so narrow that a typical row sees no other."""
    if not (problem.kernel.measure in DISTANCES and 10 <= len(problem) <= _COMPARED):
        return False
    K = problem.expansion(theta, problem.rows.X).matrix(problem.rows.X[:: 1 + len(problem) // 40])
    return bool(np.median(np.partition(K, -2, axis=1)[:, -2]) < 0.05)


def _is_useless(scores: Scores, tuned: bool) -> bool:
    # A tuned threshold may rightly accept nearly all rows, or nearly none.
    near_chance = not tuned and scores.recall + scores.specificity < 1.1
    return near_chance or scores.fbeta < 0.5 * scores.accept_everything().fbeta


def is_skilled(problem: BinaryProblem, accepted: Array, lead: float) -> bool:
    """Whether these answers beat accepting everything by that much."""
    scores = count(problem.y > 0, accepted, problem.beta, problem.weight)
    return scores.fbeta > scores.accept_everything().fbeta + lead


def rounding(problem: BinaryProblem, machine: Machine) -> Iterator[FBetaWarning]:
    """A large C gives large coefficients, which multiply the rounding of the kernel's values."""
    digits = np.finfo(problem.rows.read(slice(1)).dtype)
    if (error := digits.eps * np.linalg.norm(machine.coef)) > _ROUNDING:
        yield ConvergenceWarning(
            f"C = {machine.theta['C']:g} is too large for a kernel in {digits.dtype}, whose "
            f"rounding moves the decision values by {error:.2g} or more: lower C"
        )


def diagnose(
    problem: BinaryProblem,
    theta: Theta,
    selection: Selection | None,
    accepted: Array,
    residual: float,
    estimated: bool,
) -> Iterator[FBetaWarning]:
    """``accepted`` holds the model's answers on the training rows, left out if ``estimated``."""
    if residual:
        yield ConvergenceWarning(
            f"the solver did not converge (residual {residual:.1e}), so the model may be "
            "inexact: scale the features, lower C, or try another solver"
        )
    if selection is not None and not selection.converged:
        yield ConvergenceWarning(
            f"the search did not converge ({selection.reason}); the best point seen was kept: "
            "try another start, optimizer or criterion, or more evaluations"
        )
    remedy = "check that the features tell the classes apart"
    if selection is None:
        remedy = 'leave C, sigma and threshold at "auto", and ' + remedy
    elif selection.criterion != "span" and problem.has_span:
        remedy = 'try criterion="span" and threshold="auto", or another start'
    scores = count(problem.y > 0, accepted, problem.beta, problem.weight)
    skilled = scores.fbeta > scores.accept_everything().fbeta + _DROP
    if accepted.all() or not accepted.any():
        answer = "positive" if accepted.all() else "negative"
        yield FBetaWarning(
            f"the model is degenerate: it gives one answer, {answer}, for every unseen row; "
            + remedy
        )
    elif selection is not None and not skilled and _memorises(problem, theta):
        yield FBetaWarning(
            "the model is degenerate: its kernel is so narrow that it memorises the training "
            f"rows, and gives nearly every new row one answer; {remedy}"
        )
    elif selection is not None and _is_useless(scores, tuned=problem.threshold is None):
        yield FBetaWarning(
            f"the model is degenerate: it hardly tells the classes apart (estimated recall "
            f"{scores.recall:.2f}, specificity {scores.specificity:.2f}); {remedy}"
        )
    for sign, name in ((1, "positive"), (-1, "negative")):
        known, unit = problem.units.fewest(problem.y == sign)
        if estimated and known <= _FEW_ROWS:
            yield FBetaWarning(
                f"with only {plural(known, f'{name} {unit}')} the estimate is unreliable "
                "(often off by 0.2 or more), and so is the threshold: collect more"
            )
