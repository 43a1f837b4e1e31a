"""From encoded rows to a two-class problem for each class."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_float
from fbeta.errors import InputError
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import Training
from fbeta.kernels.recipes import Recipe
from fbeta.runtime.arrays import Matrix
from fbeta.runtime.lazy import lazy
from fbeta.svm.problem import BinaryProblem
from fbeta.training.encode import Encoded
from fbeta.training.monotone import curves_for, directions
from fbeta.training.settle import Method


class Problems:
    """Under each of the method's recipes. X is the data's, with left-out scores for any texts."""

    def __init__(self, data: Encoded, X: Matrix, method: Method, recipes: list[Recipe]) -> None:
        self.data, self.X, self.method = data, X, method
        #: The classes share these, and with them the distances.
        self.views = list(map(self._view, recipes))

    def __len__(self) -> int:
        return self.data.table.indicators.shape[1]

    @lazy
    def _rules(self) -> dict[int, int]:
        return directions(self.data, self.method)

    @lazy
    def _training(self) -> Training:
        data = self.data
        mass = np.bincount(data.classes, data.weight)
        share = data.weight / mass[data.classes] / np.count_nonzero(mass)
        rows, subjects = Rows(self.X, data.used), data.subjects(data.schema.private)
        return Training(rows, data.schema.kinds, share, data.clocks, subjects, [*self._rules])

    def after_search(self, problem: BinaryProblem) -> BinaryProblem:
        """With any curves as they suit its metric."""
        if problem.curves is None:
            return problem
        curves = curves_for(self._training, self._rules, problem.metric)
        return replace(problem, curves=curves, offset=None)

    def _view(self, recipe: Recipe) -> BinaryProblem:
        """The problem without its classes."""
        data, method, origin = self.data, self.method, None
        training, rules = self._training, self._rules
        emphasis = data.table.emphasis[data.used]
        C = method.strategy.fixed.get("C", 0.0) * float((data.weight * emphasis).mean())
        metric = recipe.start(training).suited_to(C)
        if read := [feature for feature in rules if metric.reads(feature)]:
            raise InputError(
                f"this kernel reads column {data.schema.outputs[read[0]]!r}, so its monotone rule "
                "cannot be guaranteed: use the learned kernel, or a built-in one with scaling"
            )
        if isinstance(recipe.kernel, Linear) and not (metric.scale or sparse.issparse(data.X)):
            # Dot products of large, close values lose their digits.
            origin = np.median(as_float(data.X[data.used[:100]]), axis=0)
        coded = np.equal(data.schema.kinds, "category") & data.schema.encoding.keeps_missing
        return BinaryProblem(
            Rows(self.X, data.used, metric.embed, origin),
            y=np.zeros(len(data.used)),
            weight=data.weight * emphasis,
            emphasis=emphasis,
            kernel=recipe.kernel,
            metric=metric,
            beta=method.rule.beta,
            loss=method.config.loss,
            units=data.units,
            threshold=method.rule.threshold,
            seed=method.seed,
            subjects=training.subjects.take(data.used),
            coded=tuple(np.flatnonzero(coded).tolist()),
            curves=curves_for(training, rules) if rules else None,
        )

    def candidates(self, place: int) -> list[BinaryProblem]:
        """One class against the rest, under each recipe."""
        positive = self.data.table.indicators[self.data.used, place]
        cost = self.method.positive_cost(positive, self.views[0].weight)
        y = np.where(positive, 1.0, -1.0)
        return [replace(view, y=y, positive_cost=cost) for view in self.views]
