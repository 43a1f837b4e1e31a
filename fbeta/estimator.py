"""`FBetaSVC`, which joins the parts."""

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.data.table import Layout
from fbeta.estimates.comparison import Estimate, compare
from fbeta.kernels import KERNELS, Kernel
from fbeta.kernels.linear import Linear
from fbeta.metrics import MacroScores, Scores
from fbeta.model import train as fitting
from fbeta.model.config import Config
from fbeta.model.model import Model
from fbeta.runtime import conventions, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.selection import Criterion, Optimizer, Plan
from fbeta.selection.tuning import BinaryModel
from fbeta.solvers import Solver
from fbeta.storage import record as storage
from fbeta.svm.problem import CACHE_MB


def _per_class(get: Callable[[BinaryModel], Any]) -> Any:
    """A fitted attribute: one value for two classes, else one for each class."""

    def attribute(model: "FBetaSVC") -> Any:
        found = [get(head) for head in model._fitted().heads]
        if len(found) == 1:
            return found[0]
        return np.array(found) if isinstance(found[0], float) else found

    return property(attribute)


def _sigma(head: BinaryModel) -> float | None:
    theta = head.machine.theta
    return theta["sigma2"] ** 0.5 if "sigma2" in theta else None


def _coef(head: BinaryModel) -> Array:
    if not isinstance(head.machine.kernel, Linear):
        raise AttributeError('coef_ exists only with kernel="linear"')
    return head.machine.vectors


def _relevances(head: BinaryModel) -> Array:
    if "features" not in head.machine.theta:
        raise AttributeError('relevances_ exists only with widths="per_feature"')
    return head.machine.theta["features"] / head.machine.theta["features"].sum()


class FBetaSVC(conventions.Classifier):
    """A support vector machine that selects its own C, width and threshold for F-beta.

    Parameters
    ----------
    beta : float
        How many times as much recall matters as precision.
    C, sigma : float or "auto"
        A number is held fixed while the rest is selected.
    kernel : str or Kernel
        "rbf", "laplacian", "best" (the better of those two), "linear", "polynomial", "sigmoid"
        or "precomputed".
    criterion : str or Criterion
        "span", "fbeta_bound", "radius_margin", "cv", "holdout", "loo" or "xi_alpha". "auto" is
        "span", or "cv" for the hinge loss or an indefinite kernel.
    optimizer : str or Optimizer
        "bfgs", "gradient" or "grid". "auto" is "bfgs" if the criterion has a gradient.
    solver : str or Solver
        "auto", "smo", "newton", "osqp" or "slsqp".
    threshold : float or "auto"
        0 is the paper's rule.
    scale : str or None
        "standard", "rank", "asinh", "best" or None. "auto" is "standard", or None for sparse X.
    loss : {"squared_hinge", "hinge"}
    widths : {"shared", "per_feature"}
    pos_label : label, optional
        By default 1, "true", "yes" or "positive", else the rarer class. Among more than two
        classes, it sets that one against the rest.
    probability : bool
        Whether ``predict_proba`` exists.
    start : dict, optional
        The "C" and "sigma" from which to descend.
    reuse_solutions : bool
        Whether each solve of a search starts from the one before.
    plan : str or Plan
        "exact", "subsample" or "low_rank". "auto" chooses by size.
    cache_mb : float
        The memory for kernel rows.
    n_jobs : int
        Threads; -1 is every core.
    random_state : int or None
        Seeds folds, subsamples and landmarks.
    verbose : bool
        Whether to show progress on standard error.

    Attributes
    ----------
    C_, sigma_, threshold_ : float
    estimate_ : Scores
        Leave-one-out precision, recall, specificity and F-beta.
    selection_ : Selection or None
        Every point tried, and why the search stopped.

    docs/python.md lists the others.
    """

    def __init__(
        self,
        beta: float = 1.0,
        *,
        C: float | str = "auto",
        sigma: float | str = "auto",
        kernel: str | Kernel = "rbf",
        criterion: str | Criterion = "auto",
        optimizer: str | Optimizer = "auto",
        solver: str | Solver = "auto",
        threshold: float | str = "auto",
        scale: str | None = "auto",
        loss: str = "squared_hinge",
        widths: str = "shared",
        pos_label: Any = None,
        probability: bool = False,
        start: Mapping[str, float] | None = None,
        reuse_solutions: bool = True,
        plan: str | Plan = "auto",
        cache_mb: float = CACHE_MB,
        n_jobs: int | None = -1,
        random_state: int | None = 0,
        verbose: bool = False,
    ) -> None:
        self.beta = beta
        self.C = C
        self.sigma = sigma
        self.kernel = kernel
        self.criterion = criterion
        self.optimizer = optimizer
        self.solver = solver
        self.threshold = threshold
        self.scale = scale
        self.loss = loss
        self.widths = widths
        self.pos_label = pos_label
        self.probability = probability
        self.start = start
        self.reuse_solutions = reuse_solutions
        self.plan = plan
        self.cache_mb = cache_mb
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    C_ = _per_class(lambda head: head.machine.theta["C"])
    sigma_ = _per_class(_sigma)
    threshold_ = _per_class(lambda head: head.threshold)
    support_ = _per_class(lambda head: head.machine.support)
    dual_coef_ = _per_class(lambda head: head.machine.coef)
    intercept_ = _per_class(lambda head: head.machine.intercept)
    coef_ = _per_class(_coef)
    kernel_ = _per_class(lambda head: KERNELS.name_of(head.machine.kernel))
    scale_ = _per_class(lambda head: head.scale)
    plan_ = _per_class(lambda head: head.plan)
    selection_ = _per_class(lambda head: head.selection)
    relevances_ = _per_class(_relevances)
    tradeoff_ = _per_class(lambda head: head.left_out.tradeoff())

    @property
    def estimate_(self) -> Scores | MacroScores:
        return self._fitted().estimate()

    @property
    def pos_label_(self) -> Any:
        labels = self._fitted().labels
        return None if labels.positive is None else labels.named[0]

    @property
    def encoded_names_(self) -> list[str]:
        return self._fitted().schema.outputs

    @property
    def layout_(self) -> Layout:
        return self._fitted().schema.layout(self.classes_.tolist())

    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            raise conventions.not_fitted()
        return self._model

    def _adopt(self, fitted: Model) -> Self:
        self._model = fitted
        self.classes_ = fitted.labels.classes
        self.n_features_in_ = fitted.schema.width
        vars(self).pop("feature_names_in_", None)
        if fitted.schema.named:
            self.feature_names_in_ = np.array([c.name for c in fitted.schema.columns], dtype=object)
        return self

    @contextmanager
    def _working(self, verbose: bool = False) -> Iterator[list[Any]]:
        """Work within the thread budget, then warn of what was noted, at the caller's line."""
        notes: list[Any] = []
        with threads.limit(threads.count(self.n_jobs)), progress.shown(verbose):
            yield notes
        for note in notes:
            warnings.warn(note, stacklevel=4)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Select what is "auto", and train.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            A DataFrame may hold text and gaps.
        y : array-like
            A label for each row, or a 0/1 column for each of several labels.
        sample_weight : array-like, optional
        groups : array-like, optional
            Rows with the same value, such as one patient's, are left out together.
        """
        with self._working(self.verbose) as notes:
            self._fit_noting(X, y, sample_weight, groups, notes)
            if getattr(y, "shape", ())[1:] == (1,):
                notes.append(conventions.column_vector_warning())
        return self

    def _fit_noting(self, X: Any, y: Any, weight: Any, groups: Any, notes: list[Any]) -> None:
        """Fit without warning: warnings cannot be caught safely while other threads run."""
        with threads.limit(threads.count(self.n_jobs)):
            self._adopt(fitting.fit(Config(self.get_params()), X, y, weight, groups, notes))

    def decision_function(self, X: Any) -> Array:
        """The distance past the threshold: positive for ``classes_[1]``, or one for each class."""
        fitted = self._fitted()
        with self._working() as notes:
            margins = fitted.margins(fitted.values(X, notes))
        if fitted.labels.positive is None:
            return margins
        return margins[:, 0] if fitted.labels.positive else -margins[:, 0]

    def predict(self, X: Any) -> Array:
        """Labels as ``fit`` was given them."""
        fitted = self._fitted()
        with self._working() as notes:
            margins = fitted.margins(fitted.values(X, notes))
        return fitted.labels.decode(fitted.labels.accepted(margins))

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """``predict_proba(X)``: each class's probability. ``predict`` does not cut it at 0.5."""
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True")

        def predict_proba(X: Any) -> Array:
            fitted = self._fitted()
            with self._working() as notes:
                return fitted.probabilities(fitted.values(X, notes))

        return predict_proba

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """F-beta; for more than two classes, its unweighted mean over them."""
        with self._working() as notes:
            return self._fitted().scores(X, y, sample_weight, notes).fbeta

    def scores(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Scores | MacroScores:
        """Counts, precision, recall, specificity and F-beta, as in ``estimate_``."""
        with self._working() as notes:
            return self._fitted().scores(X, y, sample_weight, notes)

    def with_threshold(
        self,
        threshold: float | None = None,
        *,
        recall: float | None = None,
        precision: float | None = None,
    ) -> Self:
        """A copy with another threshold, without retraining. Give exactly one of these.

        Parameters
        ----------
        threshold : float
        recall, precision : float
            The least that the estimate must reach; the other is then as high as it can be.
        """
        rules = {"threshold": threshold, "recall": recall, "precision": precision}
        moved = self._fitted().with_threshold({k: v for k, v in rules.items() if v is not None})
        return copy.copy(self)._adopt(moved)

    def compare_estimates(
        self,
        X: Any,
        y: ArrayLike,
        methods: Sequence[str] | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> dict[str, Estimate]:
        """Estimate this model's generalisation by every method, or by those named.

        X, y, ``sample_weight`` and ``groups`` are what it was fitted on.

        Returns
        -------
        dict of Estimate
            By method, each with ``error``, ``precision``, ``recall``, ``fbeta`` and ``seconds``.
        """
        methods = [methods] if isinstance(methods, str) else methods
        settings, data = Config(self.get_params()), (X, y, sample_weight, groups)
        with self._working(self.verbose) as notes:
            task = fitting.task_of(self._fitted(), settings, data, notes)
            return compare(task, self._fitted().heads[0].machine.theta, self.threshold_, methods)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, all or nothing, for `load`."""
        storage.save(path, self.get_params(), self._fitted())


def load(path: str | os.PathLike[str]) -> FBetaSVC:
    """Read a model that `FBetaSVC.save` or ``fbeta train`` wrote. No code in the file is run."""
    params, fitted = storage.load(path, FBetaSVC._defaults())
    return FBetaSVC(**params)._adopt(fitted)
