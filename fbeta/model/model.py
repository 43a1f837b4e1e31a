"""A fitted model: from the caller's rows to each machine's decision values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data import drift
from fbeta.data.labels import Labels, as_weights
from fbeta.data.repeats import Repeats
from fbeta.data.rows import blocks, stacked, stored_width
from fbeta.data.schema import Schema
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.estimates.left_out import LeftOut
from fbeta.kernels.gram import Expansion
from fbeta.kernels.recipes import Fitted
from fbeta.metrics import MacroScores, Scores, count
from fbeta.model.config import Config
from fbeta.model.profile import Profile
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array, Matrix
from fbeta.selection import Selection
from fbeta.svm.machines import Machine


@dataclass(frozen=True, eq=False)
class BinaryModel:
    """A machine for one class against the rest, its threshold, and how it was found."""

    machine: Machine
    threshold: float
    plan: str
    selection: Selection | None
    #: A function, since a plain fit leaves rows out only when this is first called.
    left_out: Callable[[], LeftOut]
    #: For sweeps, and not stored: the largest residual of any solve, and the last fit's cost.
    worst: float = 0.0
    iterations: int = 0
    repeats: Repeats | None = None
    #: The training rows' left-out values, once fresh rows have taken their place.
    original: LeftOut | None = None

    def in_training(self) -> LeftOut:
        return self.original or self.left_out()

    def with_left_out(self, left_out: LeftOut) -> "BinaryModel":
        return replace(self, left_out=lambda: left_out)

    def recalled(self, X: Matrix, values: Array) -> Array:
        """The decision values of encoded rows, given the machine's."""
        return self.repeats.recalled(X, values) if self.repeats else values


@dataclass(frozen=True, eq=False)
class Model:
    """``binaries`` has one model for each of ``labels.named``."""

    config: Config
    schema: Schema
    labels: Labels
    binaries: tuple[BinaryModel, ...]
    #: What makes one machine's margin comparable with another's: its sigmoid's slope.
    gains: Array
    profile: Profile | None = None
    #: The beta that the threshold was moved to serve, if not that of the fit.
    later_beta: float | None = None
    #: How many rows ``fit`` was given, if that is known; and `Twins.copies` among them.
    training_rows: int = 0
    copies: Array = field(default_factory=lambda: np.empty((0, 2), int))

    @property
    def beta(self) -> float:
        return self.later_beta or float(self.config.beta)

    @property
    def largest(self) -> Machine:
        """The machine with the most vectors."""
        return max(
            (binary.machine for binary in self.binaries), key=lambda binary: len(binary.coef)
        )

    def only(self) -> BinaryModel:
        """The one binary model, for what has no meaning with more."""
        if len(self.binaries) > 1:
            raise InputError("this is for one class against the rest: name the class as pos_label")
        return self.binaries[0]

    def predict(self, X: Any) -> "Prediction":
        memory.keep_freed_pages()
        return self.predict_encoded(self.schema.matrix(X))

    def predict_encoded(self, X: Matrix) -> "Prediction":
        """f(x) under each machine, computed in blocks."""
        values = np.empty((X.shape[0], len(self.binaries)))
        stays_sparse = all(binary.machine.metric.keeps_sparse for binary in self.binaries)
        for part in blocks(len(values), stored_width(X) if stays_sparse else X.shape[1]):
            rows = X[part]
            for place, binary in enumerate(self.binaries):
                values[part, place] = binary.recalled(rows, binary.machine.values(rows))
        if not np.isfinite(values).all():
            row = int((~np.isfinite(values)).any(axis=1).argmax())
            raise InputError(f"the kernel overflows on row {row}: check its values")
        return Prediction(self, values)

    def relevances(self, place: int) -> Array | None:
        """For a machine, each column's share of the effect on its score, if that is known."""
        if self.profile is None or sparse.issparse(self.profile.typical):
            return None
        sizes = self.profile.relevances()[place]
        shares = np.abs([sizes.get(name, 0.0) for name in self.schema.names])
        return shares / (shares.sum() or 1.0)

    def leading(self) -> dict[str, float]:
        """The columns or words that have an effect on the scores, with its size; largest first."""
        squares = Counter[str]()
        for sizes, gain in zip(
            self.profile.relevances() if self.profile else (), self.gains, strict=False
        ):
            squares.update({name: (gain * size) ** 2 for name, size in sizes.items() if size})
        return {name: (square / len(self.gains)) ** 0.5 for name, square in squares.most_common()}

    def pairs(self) -> dict[str, float]:
        """The terms of two columns, with their shares of the distance. The classes share them."""
        return self.largest.metric.pairs(_embedded(self.largest), self.schema)

    def fitted_kernel(self, binary: BinaryModel) -> Fitted:
        theta = {name: value for name, value in binary.machine.theta.items() if name != "C"}
        seen = self.profile and self.profile.typical
        return Fitted(binary.machine.kernel, binary.machine.metric, theta, self.schema, seen)

    def kernel_matrix(self, binary: BinaryModel, A: Any, B: Any) -> Array:
        """A is taken as new rows and B as training rows, as the machine takes them."""
        machine, A = binary.machine, self.schema.matrix(A)
        if not machine.metric.encoding.has_columns:
            raise InputError("a precomputed kernel is its own matrix: use X")
        Z = machine.metric.embed(A if B is None else self.schema.matrix(B))
        memory.require(A.shape[0] * Z.shape[0], "this kernel matrix", "pass fewer rows at a time")
        expansion = Expansion(machine.kernel, machine.metric, machine.theta, Z)
        return expansion.matrix(Z if B is None else machine.metric.embed_new(A))

    def estimate(self, among: Any = slice(None)) -> Scores | MacroScores:
        """The scores of the left-out values."""
        parts = [binary.left_out() for binary in self.binaries]
        accepted = Prediction(self, np.column_stack([part.values for part in parts])).accepted()
        pairs = zip(parts, accepted.T, strict=True)
        return self.together([part.count(answers, among) for part, answers in pairs])

    def by_period(self) -> list[tuple[str, str, Scores | MacroScores]]:
        """Each period's first and last time and its `estimate`, if the rows had times."""
        if (periods := self.binaries[0].left_out().periods) is None:
            return []
        ends = enumerate(periods.titles())
        return [(first, last, self.estimate(periods.numbers == k)) for k, (first, last) in ends]

    def together(self, parts: Sequence[Scores]) -> Scores | MacroScores:
        return parts[0] if self.labels.positive is not None else MacroScores(tuple(parts))

    def drift(self, X: Any) -> dict[str, str]:
        if self.profile is None:
            raise InputError(
                "this model has no record of its training columns, since it is from release 1.0.0 "
                "or has a precomputed kernel: train it again to check for drift"
            )
        return drift.moved(self.schema, self.profile.summaries(), X)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's decision ``values`` on some rows, a column a machine, and all that follows."""

    model: Model
    values: Array

    def margins(self) -> Array:
        """How far each value is past its machine's threshold."""
        return (
            self.values - [binary.threshold for binary in self.model.binaries]
        ) * self.model.gains

    def signed(self) -> Array:
        """The margins as ``decision_function`` gives them."""
        margins, positive = self.margins(), self.model.labels.positive
        return margins if positive is None else margins[:, 0] if positive else -margins[:, 0]

    def accepted(self) -> Array:
        """True where a row is given the machine's class."""
        return self.model.labels.accepted(self.margins())

    def chances(self) -> Array:
        """The probability of each machine's class."""
        pairs = zip(self.model.binaries, self.values.T, strict=True)
        p = np.column_stack([binary.left_out().probability(values) for binary, values in pairs])
        if self.model.labels.kind != "multiclass":
            return p
        p = np.maximum(p, 1e-300)
        return p / p.sum(axis=1, keepdims=True)

    def scores(
        self,
        y: Any,
        sample_weight: Any = None,
        *,
        among: Any = slice(None),
        units: Units | None = None,
    ) -> Scores | MacroScores:
        """With ``units``, the intervals allow for rows that are not independent."""
        labels, parts = self.model.labels, []
        y = labels.targets(y, len(self.values))
        weight = as_weights(sample_weight, len(y))[among]
        columns = (k[among].T for k in (labels.indicators(y), self.accepted(), self.values))
        for actual, accepted, values in zip(*columns, strict=True):
            evidence = units.take(among).evidence(actual, values, weight) if units else None
            parts.append(count(actual, accepted, self.model.beta, weight, evidence))
        return self.model.together(parts)


def _embedded(machine: Machine) -> Array:
    """Its vectors under its first metric, if it keeps any."""
    pieces = [piece for piece in machine.pieces if piece.metric is machine.metric]
    return stacked([getattr(piece, "vectors", np.empty((0, 0))) for piece in pieces])
