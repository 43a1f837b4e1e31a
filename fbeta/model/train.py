"""From the caller's data to a fitted model, with one tuned machine for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.labels import Labels, as_groups, as_targets, as_weights, distinct
from fbeta.data.rows import Rows, as_float
from fbeta.data.scaling import Scaler
from fbeta.data.schema import as_input, fit_schema
from fbeta.data.twins import find_copies
from fbeta.errors import DataNotice, FBetaWarning, InputError
from fbeta.kernels import Kernel
from fbeta.kernels.linear import Linear
from fbeta.model.config import Config
from fbeta.model.model import Model, transform
from fbeta.runtime import threads
from fbeta.runtime.arrays import Array, Matrix
from fbeta.selection.methods import trains_standard_machine
from fbeta.selection.tuning import TOO_FEW, BinaryModel, tune
from fbeta.solvers import SOLVERS
from fbeta.svm.builders import checked_kernel
from fbeta.svm.problem import BinaryProblem


class _Rows:
    """The caller's labels, weights and groups, and which rows are ``used``."""

    def __init__(self, n: int, y: Any, sample_weight: Any, groups: Any, seed: int) -> None:
        self.seed = seed
        self.y, self.weight = as_targets(y, n), as_weights(sample_weight, n)
        self.groups = as_groups(groups, n)
        self.used = np.flatnonzero(self.weight)

    def drop_copies(self, points: Rows, indicators: Array, notices: list[Any]) -> bool:
        """Keep one of each copied row, and say whether there were any."""
        single = indicators.shape[1] == 1
        classes = (
            indicators[:, 0] if single else np.unique(indicators, axis=0, return_inverse=True)[1]
        )
        used = self.used
        order, copy = find_copies(points, classes.ravel()[used], self.weight[used])
        self.used = used[order[~copy]]
        if copies := len(used) - len(self.used):
            notices.append(
                DataNotice(
                    f"{copies:,} of {len(used):,} rows are duplicates (copies of other rows): one "
                    "of each was kept, since copies make every estimate too good"
                )
            )
        return bool(copies)

    def task(
        self, settings: Config, points: Rows, kernel: Kernel, accepted: Array
    ) -> BinaryProblem:
        p, recipe, groups = settings.params, settings.recipe(kernel), None
        if self.groups is not None:
            groups = as_groups(distinct(self.groups[self.used])[1], len(self.used))
        return BinaryProblem(
            points,
            y=np.where(accepted[self.used], 1.0, -1.0),
            weight=self.weight[self.used],
            kernel=kernel,
            beta=float(p["beta"]),
            solver=SOLVERS.get(p["solver"]),
            loss=p["loss"],
            groups=groups,
            threshold=settings.threshold,
            standard=trains_standard_machine(recipe.criterion),
            spanned=recipe.estimated,
            cache_mb=float(p["cache_mb"]),
            seed=self.seed,
        )


def fit(
    settings: Config, X: Any, y: Any, sample_weight: Any, groups: Any, notes: list[Any]
) -> Model:
    """Fit a model. What the caller should be warned of is added to ``notes``."""
    # What `read_data` attached. getattr would also find a DataFrame's column of that name.
    origin, X = getattr(X, "__dict__", {}).get("origin", {}), as_input(X)
    rows = _Rows(X.shape[0], y, sample_weight, groups, settings.seed)
    labels = Labels.of(rows.y, rows.weight, settings.params["pos_label"])
    indicators = labels.indicators(rows.y)
    schema, X = fit_schema(X, rows.used, origin, notes)
    kernels = [checked_kernel(kernel, Rows(X, rows.used)) for kernel in settings.kernels]
    recipe, scales = settings.recipe(kernels[0]), settings.scales(sparse.issparse(X))

    def fit_scalers() -> dict[str, Scaler]:
        return {scale: Scaler.fit(scale, X, np.sort(rows.used)) for scale in scales if scale}

    scalers = fit_scalers()
    scaled = Rows(X, rows.used, transform(scalers, scales[0]))
    if recipe.estimated and rows.drop_copies(scaled, indicators, notes):
        scalers = fit_scalers()
    # Shared by the classes, and with them the distances.
    views = {scale: _view(X, rows.used, scalers, scale, kernels[0]) for scale in scales}
    at_once = min(threads.budget(), indicators.shape[1])

    def fit_class(accepted: Array) -> tuple[BinaryModel, list[FBetaWarning]]:
        tasks = [(s, rows.task(settings, views[s], k, accepted)) for s in scales for k in kernels]
        with threads.limit(threads.budget()):
            tasks = [(s, replace(task, cache_mb=task.cache_mb / at_once)) for s, task in tasks]
            head, own = tune(tasks, recipe)
        if isinstance(shift := views[head.scale].transform, _Shift):
            intercept = head.machine.intercept - float(head.machine.vectors @ shift.origin)
            head = replace(head, machine=replace(head.machine, intercept=intercept))
        return head, own

    heads, found = zip(*threads.each(fit_class, list(indicators.T)), strict=True)
    for label, own in zip(labels.named, found, strict=True):
        notes += [type(n)(f"class {label!r}: {n}") if len(heads) > 1 else n for n in own]
    competing = labels.kind == "multiclass" and settings.threshold is None
    gains = _gains(heads) if competing else np.ones(len(heads))
    chosen = {head.scale for head in heads}
    scalers = {scale: scaler for scale, scaler in scalers.items() if scale in chosen}
    return Model(schema, labels, scalers, heads, gains, float(settings.params["beta"]))


@dataclass(frozen=True, eq=False)
class _Shift:
    origin: Array

    def __call__(self, X: Array) -> Array:
        return as_float(X) - self.origin


def _view(
    X: Matrix, rows: Array, scalers: Mapping[str, Scaler], scale: str | None, kernel: Kernel
) -> Rows:
    if scale is None and isinstance(kernel, Linear) and not sparse.issparse(X):
        # Dot products of large, close values lose their digits. A shift moves only the intercept.
        return Rows(X, rows, _Shift(np.median(as_float(X[rows[:100]]), axis=0)))
    return Rows(X, rows, transform(scalers, scale))


def _gains(heads: Sequence[BinaryModel]) -> Array:
    """Each sigmoid's slope. A head without one wins only where every other head declines."""
    slopes = np.array([head.left_out.sigmoid[0] for head in heads])
    # A class too small to leave out has a threshold from its training values, which does tell.
    tiny = np.array([head.left_out.positive.sum() <= TOO_FEW for head in heads])
    return np.where(slopes > 0, slopes, np.where(tiny, slopes.max() or 1.0, 1e-3))


def task_of(
    fitted: Model, settings: Config, data: tuple[Any, Any, Any, Any], notices: list[DataNotice]
) -> BinaryProblem:
    """The task that a two-class model solved, given its X, y, weights and groups again."""
    if len(fitted.heads) > 1:
        raise InputError("this is for one class against the rest: name the class as pos_label")
    (head,), X = fitted.heads, fitted.schema.matrix(data[0], notices, training=True)
    rows = _Rows(X.shape[0], *data[1:], settings.seed)
    fitted.labels.require_known(rows.y)
    indicators = fitted.labels.indicators(rows.y)
    if len(np.unique(indicators[rows.used])) < 2:
        raise InputError("y has only one class: pass the rows that the model was trained on")
    kernel = checked_kernel(head.machine.kernel, Rows(X, rows.used))
    how = fitted.scalers, head.scale, kernel
    if settings.recipe(kernel).estimated:
        rows.drop_copies(_view(X, rows.used, *how), indicators, notices)
    return rows.task(settings, _view(X, rows.used, *how), kernel, indicators[:, 0])
