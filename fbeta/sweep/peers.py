"""Other libraries' classifiers in a sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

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


def chances(model: Any, X: Any, positive: Any) -> Array | None:
    if not hasattr(model, "predict_proba"):
        return None
    return model.predict_proba(X)[:, list(model.classes_).index(positive)]


def ranking(model: Any, X: Any, positive: Any) -> Array | None:
    """Values that rise with the evidence for the positive class, on the scale of log odds."""
    if hasattr(model, "decision_function") and len(getattr(model, "classes_", ())) == 2:
        return model.decision_function(X) * (1 if model.classes_[1] == positive else -1)
    p = chances(model, X, positive)
    return None if p is None else np.log((p + 1e-3) / (1 - p + 1e-3))


def threshold(
    make: Callable[[], Any], given: Given, positive: Any, beta: float, seed: int
) -> float:
    """The cut of the `ranking`, from models that are trained without each fold of the units."""
    if positive is None:
        raise InputError("a threshold is for one class against the rest: give the data a pos_label")
    X, y, values = given.X, given.y, np.empty(len(given.y))
    for split in declared_units(X, len(y), given.groups, given.times).splits(y, seed, FOLDS):
        train, held = map(np.flatnonzero, split)
        X_train, X_held = (rows_of(X, rows) if is_frame(X) else X[rows] for rows in (train, held))
        (model := make()).fit(X_train, y[train])
        if (found := ranking(model, X_held, positive)) is None:
            raise InputError(
                "a threshold needs a classifier with decision_function or predict_proba"
            )
        values[held] = found
    return Outlook(LeftOut.plain(values, y == positive), beta).best_threshold()
