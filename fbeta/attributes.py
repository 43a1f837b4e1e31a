"""What a fitted `FBetaSVC` shows of its model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.kernels import KERNELS
from fbeta.metrics import MacroScores, Scores, scores_table
from fbeta.model import cases
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime import conventions
from fbeta.runtime.arrays import Array
from fbeta.runtime.markup import html_table
from fbeta.svm.machines import LinearMachine


def _per_class(get: Callable[[BinaryModel], Any]) -> Any:
    """A fitted attribute: one value for two classes, else one for each class."""

    def attribute(estimator: "Attributes") -> Any:
        found = [get(binary) for binary in fitted(estimator).binaries]
        if len(found) == 1:
            return found[0]
        return np.array(found) if isinstance(found[0], float) or get is _coef else found

    return property(attribute)


def _sigma(binary: BinaryModel) -> float | None:
    theta = binary.machine.theta
    return theta["sigma2"] ** 0.5 if "sigma2" in theta else None


def _coef(binary: BinaryModel) -> Array:
    if not isinstance(binary.machine, LinearMachine):
        raise AttributeError('coef_ exists only with kernel="linear"')
    return binary.machine.weights


class Attributes(conventions.Classifier):
    _model: Model
    classes_: Array

    C_ = _per_class(lambda binary: binary.machine.theta["C"])
    sigma_ = _per_class(_sigma)
    threshold_ = _per_class(lambda binary: binary.threshold)
    support_ = _per_class(lambda binary: binary.machine.support)
    dual_coef_ = _per_class(lambda binary: binary.machine.coef)
    intercept_ = _per_class(lambda binary: binary.machine.intercept)
    coef_ = _per_class(_coef)
    kernel_ = _per_class(lambda binary: KERNELS.name_of(binary.machine.kernel))
    scale_ = _per_class(lambda binary: binary.machine.metric.scale)
    plan_ = _per_class(lambda binary: binary.plan)
    selection_ = _per_class(lambda binary: binary.selection)
    tradeoff_ = _per_class(lambda binary: binary.left_out().tradeoff())

    @property
    def relevances_(self) -> Any:
        model = fitted(self)
        found = [
            binary.machine.metric.relevances(model.relevances(place), model.schema)
            for place, binary in enumerate(model.binaries)
        ]
        return found[0] if len(found) == 1 else found

    @property
    def pairs_(self) -> dict[str, float]:
        return fitted(self).pairs()

    @property
    def fitted_kernel_(self) -> Any:
        if not fitted(self).binaries[0].machine.metric.encoding.has_columns:
            raise AttributeError("a precomputed kernel has no fitted_kernel_")
        return self._each(self._model.fitted_kernel)

    @property
    def estimate_(self) -> Scores | MacroScores:
        return fitted(self).estimate()

    @property
    def left_out_(self) -> Array:
        try:
            return cases.left_out(fitted(self)).signed()
        except InputError as error:
            raise AttributeError(error) from None

    @property
    def pos_label_(self) -> Any:
        labels = fitted(self).labels
        return None if labels.positive is None else labels.named[0]

    @property
    def encoded_names_(self) -> list[str]:
        return fitted(self).schema.outputs

    @property
    def layout_(self) -> Layout:
        return fitted(self).schema.layout(self.classes_.tolist())

    def _each(self, get: Callable[[BinaryModel], Any]) -> Any:
        found = [get(binary) for binary in fitted(self).binaries]
        return found[0] if len(found) == 1 else found

    def _repr_html_(self) -> str | None:
        if "_model" not in vars(self):
            return None
        header = ["class", "kernel", "plan", "support vectors", "C", "threshold"]
        titles, rows = self._model.labels.titles, []
        for title, binary in zip(titles, self._model.binaries, strict=True):
            machine = binary.machine
            kernel, C = KERNELS.name_of(machine.kernel), machine.theta["C"]
            rows.append([title, kernel, binary.plan, len(machine.coef), C, binary.threshold])
        estimate = scores_table(self.estimate_, titles, "Estimate")
        return html_table(header, rows, repr(self)) + estimate


def fitted(estimator: Attributes) -> Model:
    """The model inside, for the package's own sweeps, plots and commands."""
    if "_model" not in vars(estimator):
        raise conventions.not_fitted()
    return estimator._model
