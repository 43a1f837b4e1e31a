"""What the caller should be told about a finished fit."""

import numpy as np

from fbeta.findings import note
from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.scaled import DISTANCES
from fbeta.metrics import Scores, count
from fbeta.predict.machines import Machine
from fbeta.predict.model import BinaryModel
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import plural
from fbeta.selection.base import Choice
from fbeta.svm import sparse
from fbeta.svm.fit import Fit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.problems import Problems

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


def is_skilled(scores: Scores, lead: float) -> bool:
    """Whether they beat accepting everything by that much."""
    return scores.fbeta > scores.accept_everything().fbeta + lead


def _note_convergence(choice: Choice, fit: Fit, machine: Machine) -> None:
    if residual := max(fit.residual, choice.residual):
        note("solver", residual=float(residual))
    if choice.selection and not choice.selection.converged:
        note("search", reason=choice.selection.reason)
    # A large C gives large coefficients, which multiply the rounding of the kernel's values.
    digits = np.finfo(choice.problem.rows.read(slice(1)).dtype)
    if (error := float(digits.eps * np.linalg.norm(machine.coef))) > _ROUNDING:
        note("rounding", C=float(machine.main.theta["C"]), digits=str(digits.dtype), error=error)


def _note_degenerate(choice: Choice, accepted: Array, competes: bool) -> None:
    problem, selection, remedy = choice.problem, choice.selection, "features"
    if selection is None:
        remedy = "search"
    elif selection.criterion != "span" and problem.has_span and not sparse.suits(problem):
        remedy = "criterion"
    scores = count(problem.y > 0, accepted, problem.beta, problem.counted_weight)
    if competes and not np.ptp(accepted * 1):  # Its answers also depend on the other classes.
        note("no signal", remedy=remedy)
    elif accepted.all() or not accepted.any():
        note("one answer", answer="positive" if accepted.all() else "negative", remedy=remedy)
    elif selection and not is_skilled(scores, _DROP) and _memorises(problem, choice.theta):
        note("narrow kernel", remedy=remedy)
    elif selection and _is_useless(scores, tuned=problem.threshold is None):
        note("no skill", recall=scores.recall, specificity=scores.specificity, remedy=remedy)


def diagnose(
    choice: Choice, fit: Fit, binary: BinaryModel, values: Array, problems: Problems
) -> None:
    """``values`` are those of the training rows, left out if that tells anything."""
    problem, accepted = choice.problem, values > binary.threshold
    competes = problems.data.table.labels.kind == "multiclass"
    if (
        competes
        and problem.threshold is None
        and accepted.all()
        and binary.outlook.calibration.slope
    ):
        # Alone this class would take every row, but the others will outbid it on its lowest.
        accepted = values > np.quantile(values, np.mean(problem.y < 0))
    _note_convergence(choice, fit, binary.machine)
    _note_degenerate(choice, accepted, competes)
    if problems.method.plain:
        return
    for sign, name in (1, "positive"), (-1, "negative"):
        known, unit = problem.units.fewest(problem.y == sign)
        if known <= _FEW_ROWS:
            note("few cases", cases=plural(known, f"{name} {unit}"))
