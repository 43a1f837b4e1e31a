"""Build a two-class problem for each class. A column of text enters it as a linear SVM's score."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.kernels.fixed import Linear
from fbeta.kernels.metrics import Training
from fbeta.model.config import Recipe
from fbeta.model.machines.additive import Curves
from fbeta.runtime import lazy
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.selection.path import search_path
from fbeta.selection.validation import Task, by_folds
from fbeta.training.centres import AveragedCentres, RowCentres
from fbeta.training.encode import EncodedData
from fbeta.training.monotone import curves_for, directions
from fbeta.training.offsets import Candidate, candidates_among
from fbeta.training.settle import Settings, word_problem

#: With only five folds, the left-out scores would be clearly weaker than those of new texts.
_TEXT_FOLDS = 20


def _word_svm(words: Rows, data: EncodedData, positive: Array, seed: int) -> tuple[Array, Array]:
    """Return the words' weights with the intercept last, and the left-out scores."""
    if min(map(data.units.count, (positive, ~positive))) < 2:  # Nothing could be left out.
        return np.zeros(words.features + 1), np.zeros(len(words))
    problem = word_problem(words, positive, data.weight, data.units)
    choice: Any = search_path(replace(problem, seed=seed), {})
    f = choice.fit.function()
    return np.r_[f.weights, f.intercept], by_folds(choice.fit, _TEXT_FOLDS).values


def score_texts(data: EncodedData, settings: Settings) -> tuple[EncodedData, Matrix]:
    """Train the weights of the words. Return the data with them, and an X to learn a kernel on.

    In that X each text has its left-out score, or the kernel would trust the scores too much.
    """
    if settings.recipe.schema:  # The words' weights belong to a kernel that is already fitted.
        return data, data.X
    columns, table = list(data.schema.columns), cast(Table, data.table.X)
    left_out = list[Array]()
    for place, column in enumerate(columns):
        if column.weights is not None:
            words = Rows(column.tf_idf(table.columns[place]), data.used)
            found = [
                _word_svm(words, data, positive, settings.seed) for positive in data.indicators.T
            ]
            columns[place] = replace(column, weights=np.array([weights for weights, _ in found]))
            left_out += [scores for _, scores in found]
    if not left_out:
        return data, data.X
    schema = replace(data.schema, columns=tuple(columns))
    scored = schema.matrix(table, training=True)
    # The other features stay as they are, since their exceptional values have been replaced.
    others = data.X[:, np.not_equal(data.schema.kinds, "text")]
    scored[:, np.not_equal(schema.kinds, "text")] = others
    data = replace(data, schema=schema, X=scored)
    X = data.X.copy()
    X[np.ix_(data.used, np.equal(schema.kinds, "text"))] = np.transpose(left_out)
    return data, X


class ClassProblems:
    """The problems of all classes under each recipe. X comes from `score_texts`."""

    def __init__(
        self, data: EncodedData, X: Matrix, settings: Settings, recipes: list[Recipe]
    ) -> None:
        self.data, self.X, self.settings = data, X, settings
        self.is_private = data.schema.private
        #: The subjects of all rows of X.
        self.subjects = data.subjects(self.is_private)
        # A linear SVM is stored as its weights, so it reveals no centre.
        averaged = self.is_private and not isinstance(recipes[0].kernel, Linear)
        self.selector = AveragedCentres(self.subjects) if averaged else RowCentres()
        #: One problem for each recipe. The classes share them, and with them the distances.
        self.unlabelled = list(map(self._unlabelled, recipes))

    def __len__(self) -> int:
        return self.data.table.indicators.shape[1]

    @lazy
    def _rules(self) -> dict[int, int]:
        return directions(self.data, self.settings)

    @lazy
    def _training(self) -> Training:
        data = self.data
        mass = np.bincount(data.classes, data.weight)
        share = data.weight / mass[data.classes] / np.count_nonzero(mass)
        rows, subjects = Rows(self.X, data.used), self.subjects
        return Training(rows, data.schema.kinds, share, data.clocks, subjects, [*self._rules])

    @lazy
    def own_curves(self) -> Curves | None:
        """The curves of the columns with monotone rules, before any metric is known."""
        return curves_for(self._training, self._rules) if self._rules else None

    def curves(self, problem: Task) -> Curves | None:
        """Return curves whose slopes may also depend on the leading columns of the metric."""
        return self.own_curves and curves_for(self._training, self._rules, problem.metric)

    def offset_candidates(self, problem: Task) -> list[Candidate]:
        """Return the categories, and pairs of them, whose levels might gain by an offset."""
        coded = np.equal(self.data.schema.kinds, "category") & problem.metric.takes_codes
        return candidates_among(problem, np.flatnonzero(coded), self.subjects)

    def _unlabelled(self, recipe: Recipe) -> Task:
        """Build the part of a problem that all classes share."""
        data, settings, origin = self.data, self.settings, None
        training, rules = self._training, self._rules
        class_weight = data.table.class_weight[data.used]
        C = settings.strategy.fixed.get("C", 0.0) * float((data.weight * class_weight).mean())
        metric = recipe.start(training).suited_to(C)
        if read := [feature for feature in rules if metric.reads(feature)]:
            raise InputError(
                f"this kernel reads column {data.schema.outputs[read[0]]!r}, so its monotone rule "
                "cannot be guaranteed: use the learned kernel, or a built-in one with scaling"
            )
        if isinstance(recipe.kernel, Linear) and not (metric.scale or sparse.issparse(data.X)):
            # Dot products of large, close values lose their digits.
            origin = np.median(as_float(data.X[data.used[:100]]), axis=0)
        return Task(
            Rows(self.X, data.used, metric.embed, origin),
            y=np.zeros(len(data.used)),
            weight=data.weight * class_weight,
            class_weight=class_weight,
            kernel=recipe.kernel,
            metric=metric,
            beta=settings.rule.beta,
            loss=settings.config.loss,
            units=data.units,
            threshold=settings.rule.threshold,
            seed=settings.seed,
        )

    def candidates(self, place: int) -> list[Task]:
        """Return the problem of one class against the rest, under each recipe."""
        positive = self.data.table.indicators[self.data.used, place]
        cost = self.settings.positive_cost(positive, self.unlabelled[0].weight)
        y = np.where(positive, 1.0, -1.0)
        return [replace(problem, y=y, positive_cost=cost) for problem in self.unlabelled]
