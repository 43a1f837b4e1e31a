"""A fitted model: from the caller's rows to each machine's decision values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.labels import Labels, as_targets, as_weights
from fbeta.data.rows import as_float, blocks, stored_width
from fbeta.data.scaling import Scaler
from fbeta.data.schema import Schema
from fbeta.errors import DataNotice, InputError, is_number
from fbeta.metrics import MacroScores, Scores, count
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix
from fbeta.selection.tuning import BinaryModel


def transform(scalers: Mapping[str, Scaler], scale: str | None) -> Callable[[Matrix], Matrix]:
    """The function that scales rows in that way."""
    return as_float if scale is None else scalers[scale]


@dataclass(frozen=True, eq=False)
class Model:
    """``heads`` has a machine for each of ``labels.named``."""

    schema: Schema
    labels: Labels
    scalers: Mapping[str, Scaler]
    heads: tuple[BinaryModel, ...]
    #: What makes one head's margin comparable with another's: its sigmoid's slope.
    gains: Array
    beta: float

    def values(self, X: Any, notices: list[DataNotice]) -> Array:
        """f(x) under each head, computed in blocks."""
        memory.keep_freed_pages()
        X = self.schema.matrix(X, notices)
        out = np.empty((X.shape[0], len(self.heads)))
        stays_sparse = all(scaler.kind == "sparse" for scaler in self.scalers.values())
        for part in blocks(len(out), stored_width(X) if stays_sparse else X.shape[1]):
            scaled = {s: transform(self.scalers, s)(X[part]) for s in {h.scale for h in self.heads}}
            for place, head in enumerate(self.heads):
                rows = scaled[head.scale]
                given = head.machine.kernel.measure == "given" and sparse.issparse(rows)
                out[part, place] = head.machine.values(rows.toarray() if given else rows)
        if not np.isfinite(out).all():
            row = int((~np.isfinite(out)).any(axis=1).argmax())
            raise InputError(f"the kernel overflows on row {row}: check its values")
        return out

    def margins(self, values: Array) -> Array:
        """How far each value is past its head's threshold."""
        return (values - [head.threshold for head in self.heads]) * self.gains

    def probabilities(self, values: Array) -> Array:
        """A column for each of ``labels.classes``."""
        p = np.column_stack(
            [h.left_out.probability(values[:, k]) for k, h in enumerate(self.heads)]
        )
        if self.labels.positive is not None:
            return np.hstack([1 - p, p] if self.labels.positive else [p, 1 - p])
        if self.labels.kind == "multiclass":
            p = np.maximum(p, 1e-300)
            return p / p.sum(axis=1, keepdims=True)
        return p

    def count(self, actual: Array, values: Array, *weighting: Any) -> Scores | MacroScores:
        accepted = self.labels.accepted(self.margins(values))
        parts = [
            count(*own, self.beta, *weighting) for own in zip(actual.T, accepted.T, strict=True)
        ]
        return parts[0] if self.labels.positive is not None else MacroScores(tuple(parts))

    def scores(
        self, X: Any, y: Any, sample_weight: Any, notices: list[DataNotice]
    ) -> Scores | MacroScores:
        values = self.values(X, notices)
        y = as_targets(y, len(values))
        self.labels.require_known(y)
        return self.count(self.labels.indicators(y), values, as_weights(sample_weight, len(y)))

    def estimate(self) -> Scores | MacroScores:
        """The scores of the left-out values."""
        parts = [head.left_out for head in self.heads]
        actual = np.column_stack([part.positive for part in parts])
        values = np.column_stack([part.values for part in parts])
        return self.count(actual, values, parts[0].weight, parts[0].evidence)

    def with_threshold(self, rules: Mapping[str, Any]) -> "Model":
        """``rules`` holds one of "threshold", "recall" and "precision"."""
        if len(rules) != 1:
            raise InputError("give exactly one of threshold, recall and precision")
        ((name, wish),) = rules.items()
        wishes = list(wish) if np.ndim(wish) == 1 else [wish] * len(self.heads)
        if len(wishes) != len(self.heads) or not all(map(is_number, wishes)):
            raise InputError(f"{name} must be a finite number, or one for each class: not {wish!r}")
        if name != "threshold":
            if not all(0 < one <= 1 for one in wishes):
                raise InputError(f"{name} must be above 0 and at most 1, not {wish!r}")
            if self.labels.kind == "multiclass":
                raise InputError(
                    f"the classes compete for each row, so no threshold assures a {name}: "
                    "fit that class against the rest with pos_label"
                )
            pairs = zip(self.heads, wishes, strict=True)
            wishes = [head.left_out.threshold_for(name, least) for head, least in pairs]
        moved = [replace(h, threshold=float(t)) for h, t in zip(self.heads, wishes, strict=True)]
        return replace(self, heads=tuple(moved))
