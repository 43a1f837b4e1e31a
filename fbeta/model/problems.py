"""From prepared rows to two-class problems."""

import secrets
from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.data.rows import Rows, as_float
from fbeta.data.twins import Twins
from fbeta.data.units import Units
from fbeta.errors import InputError
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.base import Training
from fbeta.kernels.recipes import Recipe
from fbeta.model import doubts
from fbeta.model.config import Config
from fbeta.model.model import Model
from fbeta.model.prepare import Given, Prepared, prepare
from fbeta.model.resolved import Resolved, resolve
from fbeta.model.texts import scored
from fbeta.selection.criteria import XiAlpha
from fbeta.svm.problem import BinaryProblem


class Problems:
    """All that a fit starts from; ``like`` a model's, if these are its training data again."""

    def __init__(self, config: Config, given: Given, like: Model | None = None) -> None:
        known = like and like.fitted_kernel(like.binaries[0])
        recipe = known or resolve(config).recipe
        labels = like.labels if like else None
        data = prepare(given, recipe.metric.encoding, config, recipe.schema, labels)
        self.resolved = resolve(config, Rows(data.X, data.used), data.schema.has_text)
        self.data = _left_out_by(self.resolved, data)
        if not like:
            doubts.about_data(self.resolved, data, self.data)
        self.seed = secrets.randbits(32) if config.random_state is None else config.random_state
        # The words' weights belong to a kernel that is already fitted.
        self.data, self.X = (
            (self.data, data.X) if recipe.schema else scored(self.data, int(self.seed))
        )
        #: The classes share these, and with them the distances.
        self.views = [
            self._view(candidate) for candidate in ([known] if known else self.resolved.recipes)
        ]

    @property
    def competing(self) -> bool:
        """Whether each row gets one of several classes, by thresholds that are to be chosen."""
        chosen = self.resolved.config.fixed_threshold is None
        return chosen and self.data.labels.kind == "multiclass"

    def _view(self, recipe: Recipe) -> BinaryProblem:
        """The problem under one recipe, without its classes."""
        data, config, origin = self.data, self.resolved.config, None
        mass = np.bincount(data.classes, data.weight)
        share = data.weight / mass[data.classes] / np.count_nonzero(mass)
        training = Training(Rows(self.X, data.used), data.schema.kinds, share, data.clocks)
        C = self.resolved.method.fixed.get("C", 0.0) * float(data.weight.mean())
        metric = recipe.start(training).suited_to(C)
        if isinstance(recipe.kernel, Linear) and not (metric.scale or sparse.issparse(data.X)):
            # Dot products of large, close values lose their digits.
            origin = np.median(as_float(data.X[data.used[:100]]), axis=0)
        return BinaryProblem(
            Rows(self.X, data.used, metric.embed, origin),
            y=np.zeros(len(data.used)),
            weight=data.weight,
            kernel=recipe.kernel,
            metric=metric,
            beta=float(config.beta),
            loss=config.loss,
            units=data.units,
            threshold=config.fixed_threshold,
            seed=int(self.seed),
        )

    def candidates(self, place: int) -> list[BinaryProblem]:
        """One class against the rest, under each recipe."""
        positive = self.data.indicators[self.data.used, place]
        minus, plus = np.bincount(positive, self.data.weight, 2)
        cost = self.resolved.positive_cost(float(minus / plus) if plus else 1.0)
        y = np.where(positive, 1.0, -1.0)
        return [replace(view, y=y, positive_cost=cost) for view in self.views]


def _left_out_by(resolved: Resolved, data: Prepared) -> Prepared:
    """The rows and units that this method can leave out."""
    if not resolved.plain or resolved.config.duplicates == "merge":
        data = data.merged(resolved.config.duplicates)
    if isinstance(resolved.method.criterion, XiAlpha):  # It can leave out single rows only.
        data = replace(data, units=data.declared.take(data.used))
    if data.units.count(data.weight > 0) < 2:
        raise InputError(f"all rows are in one {data.units.noun}: give two or more")
    return data


def detached(problem: BinaryProblem) -> BinaryProblem:
    """The problem on a copy of its rows, which the caller's array cannot change."""
    rows = problem.rows
    source = problem.metric.encoding.copied(rows.source, rows.index)
    return replace(problem, rows=Rows(source, np.arange(len(rows)), rows.embed, rows.origin))


def with_copies_grouped(problem: BinaryProblem) -> BinaryProblem:
    """A `detached` problem with each row's copies as its unit, if it has no other units."""
    if problem.units.codes is not None:
        return problem
    rows = problem.metric.encoding.comparable(problem.rows)
    twins = Twins.of(rows, (problem.y > 0).astype(int), problem.weight).doubtful(rows, 0)
    units = Units(twins.sets[twins.rows.argsort()], "different row")
    return replace(problem, units=units) if twins.extra else problem
