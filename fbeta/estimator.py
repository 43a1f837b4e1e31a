"""`FBetaSVC`, the scikit-learn estimator, and `load`."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fbeta.data.labels import Given
from fbeta.errors import InputError
from fbeta.kernels import Kernel
from fbeta.metrics import MacroScores, Scores
from fbeta.model import cases, explain, storage
from fbeta.model.attributes import Attributes, fitted, one_or_each
from fbeta.model.cases import Similar
from fbeta.model.config import Config, is_auto
from fbeta.model.explain import Explanation
from fbeta.model.export.model import write_onnx
from fbeta.model.model import Model
from fbeta.model.recut import recut
from fbeta.model.storage import pickles
from fbeta.runtime import conventions, notices, progress, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.jit import interruptible
from fbeta.selection import Criterion, Optimizer, Plan
from fbeta.selection.estimates import Estimate, compare, unavailable
from fbeta.solvers import Solver
from fbeta.svm.primal import is_exact
from fbeta.svm.problem import CACHE_MB
from fbeta.training.cluster.tasks import (
    is_distributed,
    predict_lazily,
    require_in_memory,
    scores_of,
)
from fbeta.training.cluster.training import train_distributed
from fbeta.training.refit import compact, exact_fit, renewed
from fbeta.training.settle import settle
from fbeta.training.train import train


class FBetaSVC(Attributes):
    """A support vector machine that selects its own C, width and threshold for F-beta.

    Parameters
    ----------
    beta : float
        How many times as much recall matters as precision.
    C, sigma : float or "auto"
        A number is held fixed while the rest is selected.
    kernel : str or Kernel
        "learned", "rbf", "laplacian", "best" (the better of those two), "linear", "polynomial",
        "sigmoid" or "precomputed"; a `Learned`; or another model's ``fitted_kernel_``. "auto" is
        "learned", but "linear" for text alone, sparse rows, or ten numeric columns per row. It is
        "rbf" if any of sigma, start, criterion, optimizer, solver, loss, widths, scale, plan
        or reuse_solutions is given.
    criterion : str or Criterion
        "span", "fbeta_bound", "radius_margin", "cv", "holdout", "loo", "xi_alpha",
        "span_bound" or "vc". "auto" is "span", or "cv" for the hinge loss or an indefinite kernel.
    optimizer : str or Optimizer
        "bfgs", "gradient", "adam" or "grid". "auto" is "adam" for the learned kernel, else "bfgs"
        if the criterion has a gradient.
    solver : str or Solver
        "auto", "smo", "newton", "osqp" or "slsqp".
    threshold : float or "auto"
        0 is the paper's rule.
    scale : str or None
        "standard", "rank", "asinh", "best" or None. "auto" is "standard", but in a sparse X it
        rescales only the columns that are far larger or smaller than the rest.
    loss : {"auto", "squared_hinge", "hinge"}
        "auto" is the squared hinge.
    widths : {"auto", "shared", "per_feature"}
        "auto" is shared.
    pos_label : label, optional
        By default 1 or a label like "yes", else a clear minority class. Among more than two
        classes, it sets that one against the rest.
    probability : bool
        Whether ``predict_proba`` exists.
    start : dict, optional
        The "C" and "sigma" from which to descend.
    reuse_solutions : bool or "auto"
        Whether each solve of a search starts from the one before, as it does by default.
    plan : str or Plan
        "exact", "subsample", "low_rank" or "cells". "auto" chooses by the expected cost.
    cache_mb : float
        The memory for kernel rows.
    n_jobs : int
        Threads; -1 is every core.
    random_state : int or None
        Seeds folds, subsamples and Nyström centres.
    verbose : bool
        Whether to show progress on standard error.
    duplicates : {"auto", "keep", "merge"}
        Whether equal rows are separate cases, or copies that count as one. "auto" suits both.
    text : list of str, "auto" or None
        The columns of a DataFrame that hold free text. "auto" takes those whose words tell the
        classes apart on left-out rows.
    assume_independent : bool
        Whether to take the rows as independent. Otherwise ``fit`` looks for time, groups and
        copies that were not declared: see ``findings_``. People's ids always define groups.
    keep_rows : bool or "auto"
        Whether the model may hold training rows. If not, nothing in it describes fewer than five
        rows, or groups. "auto" is False, except for the paper's classical SVM.
    monotone : dict, optional
        By a column's name or place: 1 if the positive class may only get likelier as it rises, or
        -1 if only less likely. That holds for every row and every value.

    Attributes
    ----------
    C_, sigma_, threshold_ : float
    estimate_ : Scores
        Leave-one-out precision, recall, specificity and F-beta.
    feature_importances_ : ndarray
        Each column's share of the effect on the scores, as ``SelectFromModel`` takes it.
    rule_, findings_
        What the threshold was chosen for, and a list of what the fit noticed.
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
        kernel: str | Kernel = "auto",
        criterion: str | Criterion = "auto",
        optimizer: str | Optimizer = "auto",
        solver: str | Solver = "auto",
        threshold: float | str = "auto",
        scale: str | None = "auto",
        loss: str = "auto",
        widths: str = "auto",
        pos_label: Any = None,
        probability: bool = False,
        start: Mapping[str, float] | None = None,
        reuse_solutions: bool | str = "auto",
        plan: str | Plan = "auto",
        cache_mb: float = CACHE_MB,
        n_jobs: int | None = -1,
        random_state: int | None = 0,
        verbose: bool = False,
        duplicates: str = "auto",
        text: Sequence[str] | str | None = "auto",
        assume_independent: bool = False,
        keep_rows: bool | str = "auto",
        monotone: Mapping[str | int, int] | None = None,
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
        self.duplicates = duplicates
        self.text = text
        self.assume_independent = assume_independent
        self.keep_rows = keep_rows
        self.monotone = monotone

    def _inputs(self) -> dict[str, bool]:
        """Return scikit-learn's input tags for the X that ``fit`` takes."""
        with suppress(InputError):  # Only fit may complain of invalid parameters.
            config = Config.of(self)
            inputs = settle(config).recipe.inputs
            return inputs | {"sparse": inputs["sparse"] or is_auto(config.kernel)}
        return {"sparse": True}

    def _adopt(self, model: Model) -> Self:
        self._model = model
        self.classes_ = model.labels.classes
        self.n_features_in_ = model.schema.width
        vars(self).pop("feature_names_in_", None)
        if model.schema.named:
            self.feature_names_in_ = np.array([c.name for c in model.schema.columns], dtype=object)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return pickles.packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.unpacked(state))

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Select what is "auto", and train.

        Parameters
        ----------
        X : array, sparse matrix, DataFrame, or list or Series of texts
            A DataFrame may hold categories, dates and missing values. One of Dask's stays on its
            workers, and the other arguments are then Dask Series or names.
        y : array-like
            A label for each row, or a 0/1 column for each of several labels.
        sample_weight : array-like, optional
            Weights that only favour the minority class affect the training, but not the estimate.
        groups : array-like or str, optional
            Rows with the same value, such as one patient's, are left out together, so that the
            model and its estimate are for new groups. A named column is not a feature.
        times : array-like or str, optional
            Dates or numbers, or the name of their column. The model, its threshold, its estimate
            and its promises are then for later rows.
        """
        with self._working(self.verbose):
            trainer = train_distributed if is_distributed(X) else train
            self._adopt(trainer(Config.of(self), Given(X, y, sample_weight, groups, times)))
            if getattr(y, "shape", ())[1:] == (1,):
                notices.warn(conventions.column_vector_warning())
        return self

    @contextmanager
    def _working(self, verbose: bool = False) -> Iterator[None]:
        """Limit the threads, and afterwards raise the notices as warnings at the caller's line."""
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
            columns = self.classes_ if several else None
            return predict_lazily(copy.copy(self).decision_function, X, float, columns)
        with self._working():
            return fitted(self).predict(X).signed()

    def predict(self, X: Any) -> Array:
        """Labels as ``fit`` was given them. For a Dask DataFrame they are a lazy Series."""
        if is_distributed(X):
            several = fitted(self).labels.kind == "multilabel"
            columns = self.classes_ if several else None
            dtype = self.classes_.dtype
            if dtype.kind == "O":
                dtype = np.array(self.classes_.tolist()).dtype
            return predict_lazily(copy.copy(self).predict, X, dtype, columns)
        with self._working():
            return fitted(self).labels.decode(self._model.predict(X).accepted())

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """``predict_proba(X)``: each class's probability. ``predict`` does not cut it at 0.5."""
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True")

        def predict_proba(X: Any) -> Array:
            if is_distributed(X):
                return predict_lazily(copy.copy(self).predict_proba, X, float, self.classes_)
            with self._working():
                p = fitted(self).predict(X).chances()
                positive = self._model.labels.positive
            return p if positive is None else np.hstack([1 - p, p] if positive else [p, 1 - p])

        return predict_proba

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """F-beta; for more than two classes, its unweighted mean over them."""
        with self._working():
            return scores_of(fitted(self), Given(X, y, sample_weight)).fbeta

    def scores(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Scores | MacroScores:
        """Counts, precision, recall, specificity and F-beta, as in ``estimate_``."""
        with self._working():
            return scores_of(fitted(self), Given(X, y, sample_weight))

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
        """For each row, find the ``k`` most similar of the training rows that the model holds."""
        with self._working():
            return cases.similar(fitted(self), X, k)

    def importances(self, X: Any) -> dict[str, float]:
        """The typical size of each column's contributions on up to 1,000 rows, largest first."""
        with self._working():
            return explain.importances(fitted(self), X)

    def kernel_matrix(self, A: Any, B: Any = None) -> Array:
        """The kernel between the rows of A and the training rows B, or among the rows of A.

        Both are as `predict` takes them. With several SVMs there is a matrix for each.
        """
        with self._working():
            model = fitted(self)
            return np.asarray(one_or_each([model.kernel_matrix(k, A, B) for k in model.binaries]))

    def drift(self, X: Any) -> dict[str, str]:
        """Describe each column whose values have clearly moved since training.

        The keys "(share flagged)" and "(score)" describe such a move of the model's answers.
        """
        with self._working():
            return fitted(self).drift(X)

    def with_threshold(
        self,
        threshold: float | None = None,
        *,
        probability: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        confidence: float | None = None,
        share: float | None = None,
        beta: float | None = None,
        prevalence: float | None = None,
        costs: tuple[float, float] | None = None,
        X: Any = None,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
        assume_new: bool = False,
    ) -> Self:
        """A copy with another threshold, without retraining. Its estimate and probabilities follow.

        Give one of ``threshold``, ``probability``, ``recall``, ``precision``, ``share`` and
        ``costs``. Without one, the threshold is the best for F-beta; but fresh rows alone keep the
        model's ``rule_``.

        Parameters
        ----------
        threshold : float
            On the SVM's raw output, as ``threshold_`` is. ``tradeoff_`` converts between scales.
        probability : float
            Flag the rows whose probability of being positive is higher.
        recall, precision : float
            The minimum that the estimate must reach; the other is then as high as it can be.
        confidence : float
            Makes that a promise for new rows, which holds with this probability.
        share : float
            The largest share of the rows to accept.
        beta : float
        prevalence : float
            The share of positives among the rows to come, if it is not that of training.
        costs : (float, float)
            The costs of a miss and of a false alarm. The threshold then minimises their total.
        X, y, sample_weight, groups, times
            Fresh labelled rows, which take the place of the left-out ones.
        assume_new : bool
            Whether to take them as new even if many equal training rows.
        """
        has_extras = any(extra is not None for extra in (sample_weight, groups, times))
        if (X is None) != (y is None) or (X is None and has_extras):
            raise InputError("fresh rows need both X and y: give the other too")
        fresh = None if X is None else require_in_memory(Given(X, y, sample_weight, groups, times))
        asked: dict[str, Any] = {"threshold": threshold, "probability": probability, "share": share}
        asked |= {"recall": recall, "precision": precision, "confidence": confidence}
        asked |= {"beta": beta, "prevalence": prevalence, "costs": costs}
        with self._working():
            moved = recut(fitted(self), fresh, assume_new, **asked)
        return copy.copy(self).set_params(beta=beta or self.beta)._adopt(moved)

    def compare_estimates(
        self,
        X: Any,
        y: ArrayLike,
        methods: Sequence[str] | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> dict[str, Estimate]:
        """Estimate this model's generalisation by every method, or by those named.

        X, y, ``sample_weight``, ``groups`` and ``times`` are what it was fitted on.

        Returns
        -------
        dict of Estimate
            By method, each with ``error``, ``precision``, ``recall``, ``fbeta`` and ``seconds``.
        """
        methods = [methods] if isinstance(methods, str) else methods
        with self._working(self.verbose):
            binary = fitted(self).only()
            given = require_in_memory(Given(X, y, sample_weight, groups, times))
            fit = exact_fit(self._model, given)
            centres = settle(self._model.settled_config).plan.landmarks
            if binary.plan in ("exact", "subsample", "compact") or is_exact(fit.problem, centres):
                return compare(fit, self.threshold_, methods)
        return unavailable(methods, 'needs an exact SVM: see estimate_, or use plan="subsample"')

    def refit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """A copy that is trained on these rows, with the same columns, kernel and ``rule_``."""
        with self._working(self.verbose):
            given = require_in_memory(Given(X, y, sample_weight, groups, times))
            return copy.copy(self)._adopt(renewed(fitted(self), given))

    def compact(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """The model that ``keep_rows=False`` gives, with this one's rule. Pass what ``fit`` had."""
        with self._working(self.verbose):
            small = compact(
                fitted(self), require_in_memory(Given(X, y, sample_weight, groups, times))
            )
        changed = {name: getattr(small.config, name) for name in ("kernel", "keep_rows")}
        return copy.copy(self).set_params(**changed)._adopt(small)

    def export(self, path: str | os.PathLike[str], keep_rows: bool = False) -> None:
        """Write the model as ONNX, from the raw columns to the decision. Needs the onnx extra.

        A model that holds training rows is refused, unless ``keep_rows`` is True here or in it.
        """
        write_onnx(path, self._as_used(), keep_rows)

    def _as_used(self) -> Model:
        # These parameters affect only how a model is used, so they may change after the fit.
        usage = {name: getattr(self, name) for name in ("probability", "n_jobs", "verbose")}
        return replace(fitted(self), config=replace(self._model.config, **usage))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file for `load`. A failed write leaves any old file as it was."""
        storage.save(path, self._as_used())


def load(path: str | os.PathLike[str]) -> FBetaSVC:
    """Read a model that `FBetaSVC.save` or ``fbeta train`` wrote. No code in the file is run."""
    model = storage.load(path)
    params = dict(vars(model.config))
    if model.beta != params["beta"]:  # The threshold was moved for another beta.
        params["beta"] = model.beta
    return FBetaSVC(**params)._adopt(model)
