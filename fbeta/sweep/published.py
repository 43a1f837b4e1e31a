"""The paper's algorithm as a classifier that a sweep can fit and test."""

from typing import Any, Self

import numpy as np

from fbeta.data.encoding import INDICATORS
from fbeta.data.schema import as_input, fit_schema, origin_of
from fbeta.errors import InputError
from fbeta.kernels.scaling import SCALES, Scaler
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import listing, one_of
from fbeta.selection import select
from fbeta.sweep.results import Row

#: A job's parameters, unless the sweep gives others.
DEFAULTS = {"criterion": "fbeta_bound", "threshold": 0, "scale": None, "as_published": True}
_OF_SELECT = set(select.__kwdefaults__ or ())


class AsPublished:
    """Runs `select` on all training rows, and accepts the rows whose value is above 0."""

    def __init__(self, params: dict[str, Any]) -> None:
        refused = params.keys() - _OF_SELECT - DEFAULTS.keys()
        if refused or params["threshold"] != 0:
            raise InputError(
                f"the paper's algorithm has no setting {listing(refused or ['threshold'])}: "
                f"use {listing([*sorted(_OF_SELECT), 'scale'], 12)}"
            )
        self.scale = one_of("scale", params["scale"], (*SCALES, None))
        self.settings = {name: params[name] for name in _OF_SELECT & params.keys()}

    def _scaled(self, X: Matrix) -> Matrix:
        return self.scaler(X) if self.scaler else X

    def fit(self, X: Any, y: Array, pos_label: Any) -> Self:
        if pos_label is None:
            raise InputError("the paper's algorithm has two classes: name one as pos_label")
        rows, positive = np.arange(len(y)), y == pos_label
        self.schema, Z = fit_schema(
            as_input(X, False), rows, 1 * positive, origin_of(X), INDICATORS
        )
        self.scaler = self.scale and Scaler.fit(self.scale, Z, rows)
        with threads.limit(1):  # The workers already fill the cores.
            self.selection = select(self._scaled(Z), np.where(positive, 1, -1), **self.settings)
        return self

    def decision_function(self, X: Any) -> Array:
        return self.selection.best.decision_function(self._scaled(self.schema.matrix(X)))

    def columns(self) -> Row:
        """Report the work of the search, and what it selected."""
        found, best = self.selection, self.selection.best
        return {
            "selected_C": best.C,
            "selected_sigma": best.sigma,
            "selected_threshold": 0.0,
            "support_vectors": np.count_nonzero(np.asarray(best.alpha)),
            "evaluations": found.evaluations,
            "iterations": found.iterations,
            "stop_reason": found.reason,
        }
