"""A fitted model: from the caller's rows to each machine's decision values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbeta.data.labels import Labels, as_weights
from fbeta.data.rows import as_float, blocks, stored_width
from fbeta.data.scaling import Scaler
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.learned import Metric
from fbeta.metrics import MacroScores, Scores, count
from fbeta.model.config import Config
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import is_number
from fbeta.selection import Selection
from fbeta.svm.machines import Machine


@dataclass(frozen=True, eq=False)
class BinaryModel:
    """A machine for one class against the rest, its threshold, and how it was found."""

    machine: Machine
    scaler: Scaler | Metric | None
    threshold: float
    plan: str
    selection: Selection | None
    #: A function, since a plain fit leaves rows out only when this is first called.
    left_out: Callable[[], LeftOut]


@dataclass(frozen=True, eq=False)
class Model:
    """``binaries`` has one model for each of ``labels.named``."""

    config: Config
    schema: Schema
    labels: Labels
    binaries: tuple[BinaryModel, ...]
    #: What makes one machine's margin comparable with another's: its sigmoid's slope.
    gains: Array

    def only(self) -> BinaryModel:
        """The one binary model, for what has no meaning with more."""
        if len(self.binaries) > 1:
            raise InputError("this is for one class against the rest: name the class as pos_label")
        return self.binaries[0]

    def predict(self, X: Any) -> "Prediction":
        """f(x) under each machine, computed in blocks."""
        memory.keep_freed_pages()
        X = self.schema.matrix(X)
        values = np.empty((X.shape[0], len(self.binaries)))
        scalers = {one.scaler for one in self.binaries}
        stays_sparse = all(scaler is None or scaler.kind == "sparse" for scaler in scalers)
        for part in blocks(len(values), stored_width(X) if stays_sparse else X.shape[1]):
            for scaler in scalers:
                rows = (scaler.on_new if scaler else as_float)(X[part])
                for place, one in enumerate(self.binaries):
                    if one.scaler is scaler:
                        values[part, place] = one.machine.values(rows)
        if not np.isfinite(values).all():
            row = int((~np.isfinite(values)).any(axis=1).argmax())
            raise InputError(f"the kernel overflows on row {row}: check its values")
        return Prediction(self, values)

    def estimate(self) -> Scores | MacroScores:
        """The scores of the left-out values."""
        parts = [one.left_out() for one in self.binaries]
        prediction = Prediction(self, np.column_stack([part.values for part in parts]))
        actual = np.column_stack([part.positive for part in parts])
        return prediction.count(actual, parts[0].weight, parts[0].evidence)

    def with_threshold(self, rules: Mapping[str, Any]) -> "Model":
        """``rules`` holds one of "threshold", "recall" and "precision"."""
        if len(rules) != 1:
            raise InputError("give exactly one of threshold, recall and precision")
        ((name, wish),) = rules.items()
        wishes = list(wish) if np.ndim(wish) == 1 else [wish] * len(self.binaries)
        if len(wishes) != len(self.binaries) or not all(map(is_number, wishes)):
            raise InputError(f"{name} must be a finite number, or one for each class: not {wish!r}")
        if name != "threshold":
            if not all(0 < one <= 1 for one in wishes):
                raise InputError(f"{name} must be above 0 and at most 1, not {wish!r}")
            if self.labels.kind == "multiclass":
                raise InputError(
                    f"the classes compete for each row, so no threshold assures a {name}: "
                    "fit that class against the rest with pos_label"
                )
            pairs = zip(self.binaries, wishes, strict=True)
            wishes = [one.left_out().threshold_for(name, least) for one, least in pairs]
        moved = [replace(h, threshold=float(t)) for h, t in zip(self.binaries, wishes, strict=True)]
        return replace(self, binaries=tuple(moved))


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's decision ``values`` on some rows, a column a machine, and all that follows."""

    model: Model
    values: Array

    def margins(self) -> Array:
        """How far each value is past its machine's threshold."""
        return (self.values - [one.threshold for one in self.model.binaries]) * self.model.gains

    def accepted(self) -> Array:
        """True where a row is given the machine's class."""
        return self.model.labels.accepted(self.margins())

    def chances(self) -> Array:
        """The probability of each machine's class."""
        pairs = zip(self.model.binaries, self.values.T, strict=True)
        p = np.column_stack([one.left_out().probability(values) for one, values in pairs])
        if self.model.labels.kind != "multiclass":
            return p
        p = np.maximum(p, 1e-300)
        return p / p.sum(axis=1, keepdims=True)

    def count(self, actual: Array, weight: Array, evidence: float = 1.0) -> Scores | MacroScores:
        beta, pairs = float(self.model.config.beta), zip(actual.T, self.accepted().T, strict=True)
        parts = tuple(count(*pair, beta, weight, evidence) for pair in pairs)
        return parts[0] if self.model.labels.positive is not None else MacroScores(parts)

    def scores(self, y: Any, sample_weight: Any = None) -> Scores | MacroScores:
        labels = self.model.labels
        y = labels.targets(y, len(self.values))
        return self.count(labels.indicators(y), as_weights(sample_weight, len(y)))
