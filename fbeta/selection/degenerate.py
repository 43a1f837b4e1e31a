"""Telling whether a selected SVM is useless, from the answers that it gives left-out rows."""

from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.scaled import DISTANCES
from fbeta.metrics import Scores, count
from fbeta.runtime.arrays import Array
from fbeta.selection.plans import MOST_EXACT_SUPPORT
from fbeta.selection.validation import Task

#: A smaller difference in F-beta may be noise.
CLEAR_DIFFERENCE = 0.08
_START = "the model is degenerate: "
#: The message for each kind.
DEGENERATE = {
    "one answer": _START + "it gives one answer, {answer}, for every unseen row; {remedy}",
    "no signal": _START + "it does not tell this class from the others; {remedy}",
    "narrow kernel": _START + "its kernel is so narrow that it memorises the training rows, and "
    "gives nearly every new row one answer; {remedy}",
    "no skill": _START + "it hardly tells the classes apart (estimated recall {recall:.2f}, "
    "specificity {specificity:.2f}); {remedy}",
}


def beats_accepting_all(scores: Scores, lead: float) -> bool:
    return scores.fbeta > scores.accept_everything().fbeta + lead


def has_no_skill(scores: Scores, tuned: bool) -> bool:
    """A ``tuned`` threshold may rightly accept nearly all rows, or nearly none."""
    near_chance = not tuned and scores.recall + scores.specificity < 1.1
    return near_chance or scores.fbeta < 0.5 * scores.accept_everything().fbeta


def _is_narrow(problem: Task, theta: Theta) -> bool:
    """Whether a typical row's kernel value with its nearest neighbour is close to 0."""
    if not (problem.kernel.measure in DISTANCES and 10 <= len(problem) <= MOST_EXACT_SUPPORT):
        return False
    K = problem.expansion(theta, problem.rows.X).matrix(problem.rows.X[:: 1 + len(problem) // 40])
    return bool(np.median(np.partition(K, -2, axis=1)[:, -2]) < 0.05)


def degeneracy(problem: Task, theta: Theta, accepted: Array) -> tuple[str, dict[str, Any]] | None:
    """Return the kind of `DEGENERATE` SVM that this is, if any, and the figures for its message."""
    scores = count(problem.y > 0, accepted, problem.beta, problem.counted_weight)
    if accepted.all() or not accepted.any():
        return "one answer", {"answer": "positive" if accepted.all() else "negative"}
    if not beats_accepting_all(scores, CLEAR_DIFFERENCE) and _is_narrow(problem, theta):
        return "narrow kernel", {}
    if has_no_skill(scores, tuned=problem.threshold is None):
        return "no skill", {"recall": scores.recall, "specificity": scores.specificity}
    return None
