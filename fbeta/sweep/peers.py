"""Fitting and scoring other libraries' classifiers in a sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta import metrics
from fbeta.data.frames import is_frame, rows_of
from fbeta.data.labels import Given, declared_units
from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.validation import FOLDS
from fbeta.sweep.identity import describe


@dataclass(frozen=True, repr=False)
class Thresholded:
    """A method of `sweep` whose classifier gets its threshold by fbeta's rule, from five folds.

    Parameters
    ----------
    make : callable
        Makes a classifier that has ``decision_function`` or ``predict_proba``.
    """

    make: Callable[..., Any]

    def __call__(self, **params: Any) -> Any:
        return self.make(**params)

    def __repr__(self) -> str:
        return f"Thresholded({describe(self.make)})"


def probabilities(model: Any, X: Any, positive: Any) -> Array | None:
    if positive is None or not hasattr(model, "predict_proba"):
        return None
    return model.predict_proba(X)[:, list(model.classes_).index(positive)]


def _decision_values(model: Any, X: Any, positive: Any) -> Array | None:
    """Return values that rise with the evidence for the positive class, like log odds."""
    if hasattr(model, "decision_function") and len(getattr(model, "classes_", ())) == 2:
        return model.decision_function(X) * (1 if model.classes_[1] == positive else -1)
    p = probabilities(model, X, positive)
    return None if p is None else np.log((p + 1e-3) / (1 - p + 1e-3))


def tuned_threshold(
    make: Callable[[], Any], given: Given, positive: Any, beta: float, seed: int
) -> float:
    """Choose a threshold on cross-validated decision values, with each unit in one fold."""
    if positive is None:
        raise InputError("a threshold is for one class against the rest: give the data a pos_label")
    X, y = given.X, given.y
    left_out = np.empty(len(y))
    for split in declared_units(X, len(y), given.groups, given.times).splits(y, seed, FOLDS):
        train, test = map(np.flatnonzero, split)
        X_train, X_test = (rows_of(X, rows) if is_frame(X) else X[rows] for rows in (train, test))
        model = make()
        model.fit(X_train, y[train])
        if (values := _decision_values(model, X_test, positive)) is None:
            raise InputError(
                "a threshold needs a classifier with decision_function or predict_proba"
            )
        left_out[test] = values
    return Outlook(LeftOut.plain(left_out, y == positive), beta).best_threshold()


def score(
    model: Any, X: Any, y: Array, positive: Any, beta: float, threshold: float | None
) -> metrics.Scores | metrics.MacroScores:
    """Score a fitted classifier at ``threshold``, or by its own predictions if that is None."""
    values = _decision_values(model, X, positive)
    if threshold is None or values is None:
        scores = metrics.scores(y, model.predict(X), beta=beta, pos_label=positive)
    else:
        scores = metrics.count(y == positive, values > threshold, beta)
    if values is not None and isinstance(scores, metrics.Scores):
        return scores.ranked(y == positive, values, np.ones(len(values)))
    return scores
