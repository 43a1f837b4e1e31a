"""The fitted attributes of `FBetaSVC`, which are read from its model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fbeta.data.findings import Finding
from fbeta.data.table import Layout
from fbeta.errors import InputError
from fbeta.kernels import KERNELS
from fbeta.metrics import MacroScores, Scores, scores_table
from fbeta.model import cases
from fbeta.model.machines import Linear
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime import conventions
from fbeta.runtime.arrays import Array
from fbeta.runtime.markup import html_table
from fbeta.selection.outlook import Tradeoff


def one_or_each(values: list[Any]) -> Any:
    """Return the single value of a binary model, or else the list with one for each class."""
    return values[0] if len(values) == 1 else values


def _per_class(get: Callable[[BinaryModel], Any]) -> Any:
    """Make a fitted attribute. The numbers of several classes come as an array."""

    def attribute(estimator: "Attributes") -> Any:
        found = [get(binary) for binary in fitted(estimator).binaries]
        is_numeric = isinstance(found[0], float) or get is _coef
        return np.array(found) if is_numeric and len(found) > 1 else one_or_each(found)

    return property(attribute)


def _sigma(binary: BinaryModel) -> float | None:
    theta = binary.machine.main.theta
    return theta["sigma2"] ** 0.5 if "sigma2" in theta else None


def _support(binary: BinaryModel) -> Array:
    """A centre that is not a training row has the number -1."""
    if binary.machine.main.basis.rows is None and binary.left_out().histogram:
        raise AttributeError("this model holds no training rows: for support_, use keep_rows=True")
    parts = [(svm.basis.rows, len(svm.dual_coef)) for svm in binary.machine.svms]
    return np.concatenate([np.full(count, -1) if rows is None else rows for rows, count in parts])


def _coef(binary: BinaryModel) -> Array:
    if not isinstance(main := binary.machine.main, Linear):
        raise AttributeError('coef_ exists only with kernel="linear"')
    return main.weights


def tradeoffs(model: Model) -> list[Tradeoff]:
    """Return one for each machine. The gain is negated if ``classes_[0]`` is positive."""
    gains = -model.gains if model.labels.positive == 0 else model.gains
    pairs = zip(model.binaries, gains.tolist(), strict=True)
    return [binary.outlook.tradeoff(binary.threshold, gain) for binary, gain in pairs]


class Attributes(conventions.Classifier):
    _model: Model
    classes_: Array

    C_ = _per_class(lambda binary: binary.machine.main.theta["C"])
    sigma_ = _per_class(_sigma)
    threshold_ = _per_class(lambda binary: binary.threshold)
    support_ = _per_class(_support)
    dual_coef_ = _per_class(lambda binary: binary.machine.coef)
    intercept_ = _per_class(lambda binary: binary.machine.main.intercept)
    coef_ = _per_class(_coef)
    kernel_ = _per_class(lambda binary: KERNELS.name_of(binary.machine.main.kernel))
    scale_ = _per_class(lambda binary: binary.machine.main.metric.scale)
    plan_ = _per_class(lambda binary: binary.plan)
    selection_ = _per_class(lambda binary: binary.selection)
    rule_ = _per_class(lambda binary: binary.decision.rule)

    @property
    def tradeoff_(self) -> Any:
        return one_or_each(tradeoffs(fitted(self)))

    @property
    def feature_importances_(self) -> Array:
        """Each input column's share of the effect on the scores, over all classes."""
        model = fitted(self)
        if model.profile is None:
            raise AttributeError("feature_importances_ needs columns, not a precomputed kernel")
        squares = np.zeros(model.schema.width)
        for fit in model.fits:
            # The effects of a text are listed by word, and count for the text's column.
            places = dict(zip(fit.schema.outputs, fit.schema.owners, strict=True))
            places |= {name: place for place, name in enumerate(fit.schema.names)}
            measured = fit.profile.relevances() if fit.profile else ()
            for binary, effects in zip(fit.binaries, measured, strict=False):
                # Log odds make the machines comparable, and give no weight to one without skill.
                slope = binary.outlook.calibration.slope
                for name, size in effects.items():
                    squares[places[name] if len(squares) > 1 else 0] += (slope * size) ** 2
        sizes = np.sqrt(squares)
        return sizes / (sizes.sum() or 1.0)

    @property
    def relevances_(self) -> Any:
        model = fitted(self)
        found = [
            binary.machine.main.metric.relevances(model.relevances(place), model.schema.owners)
            for place, binary in enumerate(model.binaries)
        ]
        return one_or_each(found)

    @property
    def findings_(self) -> list[Finding]:
        return list(fitted(self).findings)

    @property
    def pairs_(self) -> dict[str, float]:
        return fitted(self).pairs()

    @property
    def fitted_kernel_(self) -> Any:
        if not fitted(self).binaries[0].machine.main.metric.has_columns:
            raise AttributeError("a precomputed kernel has no fitted_kernel_")
        return one_or_each([self._model.fitted_kernel(binary) for binary in self._model.binaries])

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
        return fitted(self).reader.layout(self.classes_.tolist())

    def _repr_html_(self) -> str | None:
        if "_model" not in vars(self):
            return None
        header = ["class", "kernel", "plan", "support vectors", "C", "threshold"]
        titles, rows = self._model.labels.titles, []
        for title, binary in zip(titles, self._model.binaries, strict=True):
            machine = binary.machine
            kernel, C = KERNELS.name_of(machine.main.kernel), machine.main.theta["C"]
            rows.append([title, kernel, binary.plan, len(machine.coef), C, binary.threshold])
        estimate = scores_table(self.estimate_, titles, "Estimate")
        return html_table(header, rows, repr(self)) + estimate


def fitted(estimator: Attributes) -> Model:
    """Return an estimator's model, for the package's own sweeps, plots and commands."""
    if "_model" not in vars(estimator):
        raise conventions.not_fitted()
    return estimator._model
