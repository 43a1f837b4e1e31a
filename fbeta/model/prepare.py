"""From the caller's data to two-class problems."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.labels import Labels, as_groups, as_targets, as_weights, column_names, distinct
from fbeta.data.rows import Rows, as_float
from fbeta.data.scaling import Comparable, Scaler, standardised
from fbeta.data.schema import as_input, fit_schema, origin_of
from fbeta.data.twins import find_twins, merge_twins
from fbeta.errors import InputError
from fbeta.kernels import Kernel
from fbeta.kernels.basis import fit_basis
from fbeta.kernels.distances import among
from fbeta.kernels.learned import Learned, Metric
from fbeta.kernels.linear import Linear
from fbeta.model import doubts
from fbeta.model.config import UNNAMED_KERNEL, Config
from fbeta.model.model import Model
from fbeta.model.profile import Profile, profile_of
from fbeta.runtime.arrays import Array
from fbeta.runtime.notices import notice
from fbeta.selection.criteria import XiAlpha
from fbeta.selection.methods import positive_cost
from fbeta.svm.builders import checked_kernel
from fbeta.svm.problem import BinaryProblem

#: A share of rows too small to move an estimate, and to be worth the slower span with groups.
_FEW_CONFLICTS = 0.02


class Prepared:
    """The data, checked, encoded and scaled; ``like`` a model's, if they are its training data."""

    def __init__(
        self, config: Config, X: Any, y: Any, weight: Any, groups: Any, like: Model | None = None
    ) -> None:
        origin = origin_of(X)
        X = like.schema.matrix(X, training=True) if like else as_input(X, config.learned)
        names, self.weight = column_names(y), as_weights(weight, X.shape[0])
        y = like.labels.targets(y, X.shape[0]) if like else as_targets(y, X.shape[0])
        self.config, self.groups = config, as_groups(groups, X.shape[0])
        self.seed = secrets.randbits(32) if config.random_state is None else config.random_state
        self.used = np.flatnonzero(self.weight)
        self.labels = like.labels if like else Labels.of(y, self.weight, config.pos_label, names)
        self.indicators = self.labels.indicators(y)
        if like and len(np.unique(self.indicators[self.used])) < 2:
            raise InputError("y has only one class: pass the rows that the model was trained on")
        self.like, self.given = like, X
        if like:
            self.schema, self.X = like.schema, X
        else:
            self.schema, self.X = fit_schema(X, self.used, origin, config.learned)
        if self.schema.has_text and config.kernel is UNNAMED_KERNEL:
            config = self.config = replace(config, kernel="linear").checked()
        kernels = [like.only().machine.kernel] if like else config.kernels()
        self.kernels = [checked_kernel(kernel, Rows(self.X, self.used)) for kernel in kernels]
        scalers = self._scalers()
        if not like:
            doubts.about_labels(self.labels, self.indicators[self.used], config.pos_label is None)
            doubts.about_columns(self.schema, self.X, self.indicators, self.used)
        if not config.plain and self._merge_twins(scalers[0]):
            scalers = self._scalers()
        #: The rows under each scaling. The classes share them, and with them the distances.
        self.views = [self._view(scaler) for scaler in scalers]

    def _scalers(self) -> list[Any]:
        scales, rows = self.config.scales(sparse.issparse(self.X)), np.sort(self.used)
        if self.config.learned:  # Each class gets a metric of its own.
            return [None]
        if self.like:
            return [self.like.only().scaler]
        return [Scaler.fit(scale, self.X, rows) if scale else None for scale in scales]

    def _view(self, scaler: Scaler | None) -> Rows:
        origin = None
        if scaler is None and isinstance(self.kernels[0], Linear) and not sparse.issparse(self.X):
            # Dot products of large, close values lose their digits.
            origin = np.median(as_float(self.X[self.used[:100]]), axis=0)
        return Rows(self.X, self.used, scaler, origin)

    def _merge_twins(self, scaler: Scaler | None) -> bool:
        """Let each set of twins count as one row, and say whether there were any."""
        used, classes = self.used, self.indicators[self.used]
        if classes.shape[1] > 1:
            classes = np.unique(classes, axis=0, return_inverse=True)[1]
        rows = Rows(self.X, used, scaler)
        if self.schema.coded:
            coded = np.flatnonzero(np.equal(self.schema.kinds, "category"))
            rows = Rows(self.X, used, Comparable.fit(self.X, used, coded))
        elif not scaler and self.kernels[0].measure != "given":
            rows = standardised(rows)
        classes = classes.ravel().astype(int)
        order, sets = find_twins(rows, classes, self.weight[used])
        kept, weight = merge_twins(sets, classes[order], self.weight[used[order]])
        self.used = used[order[kept]]
        self.weight[self.used] = weight
        # Twins with different labels remain. Each would mislead the other's left-out value.
        conflicts = len(kept) - len(np.unique(sets)) > _FEW_CONFLICTS * len(kept)
        if conflicts and self.groups is None and self._takes_groups():
            self.groups = np.zeros(len(self.weight), int)
            self.groups[self.used] = sets[kept]
        if twins := len(used) - len(np.unique(sets)):
            notice(
                f"{twins:,} of {len(used):,} rows are duplicates (exact or near copies of other "
                "rows): each set of them counts as one row, since copies make every estimate too "
                "good"
            )
        return bool(twins)

    def _takes_groups(self) -> bool:
        return not isinstance(self.config.methods(self.kernels[0])[0], XiAlpha)

    def profile(self) -> Profile | None:
        given = self.kernels[0].measure == "given"
        return None if given else profile_of(self.schema, self.given, self.views[0], self.groups)

    def candidates(self, place: int) -> list[BinaryProblem]:
        """One class against the rest, under each scaling and kernel."""
        if self.config.learned:
            metric: Any = self.like.only().scaler if self.like else self._even_metric(place)
            return [self._problem(place, self._view(metric), Learned(metric.basis.measure))]
        return [
            self._problem(place, rows, kernel) for rows in self.views for kernel in self.kernels
        ]

    def _even_metric(self, place: int) -> Any:
        """Its pieces are cut with the two classes weighted equally."""
        side, weight = self.indicators[self.used, place].astype(int), self.weight[self.used]
        share = weight / np.bincount(side, weight)[side] / 2
        return Metric.even(fit_basis(self.X[self.used], self.schema.kinds, share))

    def _problem(self, place: int, rows: Rows, kernel: Kernel) -> BinaryProblem:
        config, used = self.config, self.used
        groups = None if self.groups is None else distinct(self.groups[used])[1]
        positive, cost = self.indicators[used, place], positive_cost(config.methods(kernel)[0])
        if config.learned and config.fixed_threshold is None and positive.any():
            # The threshold serves beta. Costs that lean to the rarer class rank its rows better.
            cost = float(np.divide(*np.bincount(positive, self.weight[used])) ** (1 / 3))
        return BinaryProblem(
            rows,
            y=np.where(positive, 1.0, -1.0),
            weight=self.weight[used],
            kernel=kernel,
            beta=float(config.beta),
            loss=config.loss,
            groups=as_groups(groups, len(used)),
            positive_cost=cost,
            threshold=config.fixed_threshold,
            seed=int(self.seed),
        )


def detached(problem: BinaryProblem) -> BinaryProblem:
    """The problem on a copy of its rows, which the caller's array cannot change."""
    given = problem.kernel.measure == "given"
    source: Array = among("given", problem.rows) if given else problem.rows.X
    return replace(problem, rows=Rows(source, np.arange(len(problem))))


def with_copies_grouped(problem: BinaryProblem) -> BinaryProblem:
    """The problem with each row's copies as its group, for a machine trained on them all."""
    if problem.groups is not None:
        return problem
    rows = problem.rows if problem.kernel.measure == "given" else standardised(problem.rows)
    order, sets = find_twins(rows, problem.y > 0, problem.weight)
    names, groups = np.unique(sets[order.argsort()], return_inverse=True)
    return replace(problem, groups=groups) if len(names) < len(problem) else problem
