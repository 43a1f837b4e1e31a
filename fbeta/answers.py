"""What a fitted `FBetaSVC` says of new rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.attributes import Attributes, fitted
from fbeta.cluster.answers import lazily, scored
from fbeta.cluster.tasks import is_distributed
from fbeta.data.given import Given
from fbeta.metrics import MacroScores, Scores
from fbeta.predict import cases, explain
from fbeta.predict.cases import Similar
from fbeta.predict.explain import Explanation
from fbeta.runtime import notices, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import interruptible


class Answers(Attributes):
    """Lazy answers come from a copy, which a later ``fit`` cannot change."""

    n_jobs: int | None
    probability: bool

    @contextmanager
    def _working(self, verbose: bool = False) -> Iterator[None]:
        """Work within the thread budget, then warn of what was noted, at the caller's line."""
        budget = threads.count(self.n_jobs)
        with (
            notices.warned(stacklevel=4),
            threads.limit(budget),
            progress.shown(verbose),
            interruptible(),
        ):
            yield

    def decision_function(self, X: Any) -> Array:
        """The distance past the threshold: positive for ``classes_[1]``, or one for each class."""
        if is_distributed(X):
            several = fitted(self).labels.positive is None
            return lazily(
                copy(self).decision_function, X, float, self.classes_ if several else None
            )
        with self._working():
            return fitted(self).predict(X).signed()

    def predict(self, X: Any) -> Array:
        """Labels as ``fit`` was given them. For a Dask DataFrame they are a lazy Series."""
        if is_distributed(X):
            several = fitted(self).labels.kind == "multilabel"
            columns = self.classes_ if several else None
            dtype = (
                np.array(self.classes_.tolist()).dtype
                if self.classes_.dtype == object
                else self.classes_.dtype
            )
            return lazily(copy(self).predict, X, dtype, columns)
        with self._working():
            return fitted(self).labels.decode(self._model.predict(X).accepted())

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """``predict_proba(X)``: each class's probability. ``predict`` does not cut it at 0.5."""
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True")

        def predict_proba(X: Any) -> Array:
            if is_distributed(X):
                return lazily(copy(self).predict_proba, X, float, self.classes_)
            with self._working():
                p = fitted(self).predict(X).chances()
                positive = self._model.labels.positive
            return p if positive is None else np.hstack([1 - p, p] if positive else [p, 1 - p])

        return predict_proba

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """F-beta; for more than two classes, its unweighted mean over them."""
        with self._working():
            return scored(fitted(self), Given(X, y, sample_weight)).fbeta

    def scores(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Scores | MacroScores:
        """Counts, precision, recall, specificity and F-beta, as in ``estimate_``."""
        with self._working():
            return scored(fitted(self), Given(X, y, sample_weight))

    def explain(self, X: Any) -> Explanation:
        """Each column's contribution to each row's ``decision_function``.

        Returns
        -------
        Explanation
            With ``columns``, ``contributions``, ``base``, ``towards`` and ``top(k)``.
        """
        with self._working():
            return explain.explain(fitted(self), X)

    def similar(self, X: Any, k: int = 5) -> Similar:
        """For each row, the ``k`` most like it of the training rows that the model holds."""
        with self._working():
            return cases.similar(fitted(self), X, k)

    def importances(self, X: Any) -> dict[str, float]:
        """By column, its contribution's typical size on up to 1,000 of the rows; largest first."""
        with self._working():
            return explain.importances(fitted(self), X)

    def kernel_matrix(self, A: Any, B: Any = None) -> Array:
        """The kernel between the rows of A and the training rows B, or among the rows of A.

        Both are as `predict` takes them. With several SVMs there is a matrix for each.
        """
        with self._working():
            return np.asarray(self._each(lambda binary: self._model.kernel_matrix(binary, A, B)))

    def drift(self, X: Any) -> dict[str, str]:
        """The columns whose values have clearly moved from training, each with how.

        The keys "(share flagged)" and "(score)" tell the same of the model's answers.
        """
        with self._working():
            return fitted(self).drift(X)
