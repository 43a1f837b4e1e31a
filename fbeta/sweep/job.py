"""One job of a sweep: what identifies it, and running it."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from fbeta import metrics, runtime
from fbeta.data.frames import is_frame, rows_of
from fbeta.data.labels import Given, Labels, as_targets, declared_units
from fbeta.data.schema import as_input
from fbeta.data.table import Table
from fbeta.errors import FBetaError, InputError
from fbeta.estimator import FBetaSVC
from fbeta.model.attributes import fitted
from fbeta.model.config import REGISTRIES, Config
from fbeta.model.storage.objects import OWN, settings_of
from fbeta.runtime import lazy, notices, threads
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing, one_of
from fbeta.selection.units import Units
from fbeta.sweep import peers
from fbeta.sweep.identity import callers_code, describe, helpers_of, version_of
from fbeta.sweep.results import SETTINGS, VERSION, VERSIONED, Row, as_row, key_of
from fbeta.training.dependence import encoded, joined, memorised, whole_units
from fbeta.training.settle import settle

#: From X, y and a seed to the training X and y, and the test X and y.
Splitter: TypeAlias = Callable[[Any, Any, int], tuple[Any, Any, Any, Any]]
#: With "auto", a grid of solvers would compare kernels.
_DEFAULTS = {"kernel": "rbf", "loss": "squared_hinge", "widths": "shared"}
#: More per-feature weights would not fit in a cell.
_MOST_LISTED = 300
#: The data sets that this worker has been given, by hash.
SHARED: dict[str, "Dataset"] = {}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data for a sweep, as `fbeta.FBetaSVC` takes them.

    Attributes
    ----------
    X, y, groups, pos_label
    times
        If given, the latest rows are tested on, and fbeta's models are for later rows.
    test
        If given, the ``(X, y)`` to test on, after training on all rows.
    """

    X: Any
    y: Any
    groups: Any = None
    pos_label: Any = None
    times: Any = None
    test: Any = None


@dataclass(frozen=True, eq=False)
class _Framed(Dataset):
    #: The caller's DataFrame, which is what other libraries' classifiers expect.
    frame: Any = None

    @lazy
    def units(self) -> tuple[Units, Array]:
        """What splits keep whole, and the rows that they share out, as for ``train --holdout``.

        The default settings find them, so that every method gets the same split.
        """
        given = Given(self.X, self.y, None, self.groups, self.times)
        model = FBetaSVC(pos_label=self.pos_label, n_jobs=1, random_state=0)
        # Other methods may take data that the default refuses. Each job gives its own notices.
        with suppress(FBetaError), notices.collected(), threads.limit(1):
            data, method = encoded(given, Config.of(model))
            units, real = whole_units(given, data, method)
            # A fit is the only costly step, so it is made only if some column may name subjects.
            if any(any(data.proposals.of("subjects", side)) for side in data.indicators.T):
                units = reduce(joined, memorised(data, model.fit(*given).findings_), units)
            return units.take(real), real
        return declared_units(self.X, len(self.y), self.groups, self.times), np.arange(len(self.y))


def checked(data: Dataset) -> Dataset:
    """The data as arrays, whose rows can be picked by number."""
    X = as_input(data.X, missing=True)
    groups, times = (
        given if given is None or isinstance(given, str) else np.asarray(given)
        for given in (data.groups, data.times)
    )
    y = as_targets(data.y, X.shape[0])
    frame = data.X if is_frame(data.X) else None
    return _Framed(X, y, groups, data.pos_label, times, data.test, frame)


def finds_units(data: Dataset) -> bool:
    """Whether splits differ from those that the declared groups and times alone would give."""
    assert isinstance(data, _Framed)
    (units, real), rows = data.units, len(data.y)
    declared = declared_units(data.X, rows, data.groups, data.times)
    return len(real) < rows or not np.array_equal(units.numbers(rows), declared.numbers(rows))


def content_hash(data: Dataset) -> str:
    """Changes with any value that could change a result."""
    X, digest = data.X, hashlib.sha256()
    parts = [*X.columns, X.names] if isinstance(X, Table) else [X]
    optional = [] if data.times is None else [data.times]
    optional += [content_hash(checked(Dataset(*data.test)))] if data.test else []
    if sparse.issparse(X):
        parts = [X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64), X.shape]
    for part in map(np.asarray, (*parts, data.y, data.groups, data.pos_label, *optional)):
        digest.update(repr(part.shape).encode())
        numeric = part.dtype.kind == "f"
        digest.update(part.astype("<f8").tobytes() if numeric else repr(part.tolist()).encode())
    return digest.hexdigest()[:16]


class Job:
    """``make`` is None for an `FBetaSVC` with ``params``.

    Of rows in time it tests on one part of the latest: ``trial`` is which, and of how many.
    """

    def __init__(
        self,
        data: str,
        data_hash: str,
        method: str,
        make: Callable[..., Any] | None,
        params: Mapping[str, Any],
        seed: int,
        split: float | Splitter,
        split_name: str,
        trial: tuple[int, int] = (0, 1),
        has_text: bool = False,
    ) -> None:
        self.data_hash, self.make, self.params = data_hash, make, params
        self.seed, self.split, self.trial = seed, split, trial
        #: The objects behind registered names, which a worker may not have registered.
        self.objects = {
            kind: registry.entries[name]
            for kind, registry in REGISTRIES.items()
            if isinstance(name := params.get(kind), str) and name in registry.entries
        }
        given = dict(params)
        has_text = has_text or bool(params.get("text") and params["text"] != "auto")
        defaults = _DEFAULTS | ({"kernel": "linear"} if has_text else {})
        #: What a sweep means by the settings that are not given.
        self.defaults = {"kernel": defaults["kernel"], "text": None}
        shown = {"beta": 1} if make else FBetaSVC().get_params() | defaults
        row = {"data": data, "data_hash": data_hash, "method": method}
        row |= {name: describe(given.pop(name, shown.get(name, ""))) for name in SETTINGS}
        other = {name: describe(value) for name, value in given.items()}
        other |= {"make": describe(make)} if make else {}
        other |= {f"{name}{VERSIONED}": mark for name, mark in self._versions().items() if mark}
        row["other"] = json.dumps(other, sort_keys=True) if other else ""
        row |= {"split": split_name, "seed": str(seed)}
        self.id = key_of(as_row(row))
        #: The columns that say what was asked for.
        self.settings: Row = {"format": VERSION, "job": self.id, "release": runtime.VERSION, **row}

    def _versions(self) -> dict[str, str]:
        """Of the caller's own parts, whose names and reprs stay the same when they are edited."""
        if self.make:
            return {"method": helpers_of(self.make)}
        parts = {kind: part for kind, part in self.params.items() if kind in REGISTRIES}
        return {
            kind: version_of(self.objects.get(kind, part))
            for kind, part in parts.items()
            if (part not in OWN.values() if kind in self.objects else callers_code(part))
        }

    def model(self) -> Any:
        if self.make is not None:
            return self.make(**self.params, random_state=self.seed)
        # One thread, since the workers already fill the cores.
        params = {"n_jobs": 1, "random_state": self.seed, **self.defaults, **self.params}
        return FBetaSVC().set_params(**apply_dotted_settings(params | self.objects))

    def failure(self, problem: str) -> Row:
        return as_row(self.settings | {"error": problem})


@cache
def warm_up() -> None:
    """Load the compiled code, so that the first job is not charged for it."""
    X = np.sin(np.arange(90.0) ** 2).reshape(30, 3)
    with notices.collected():
        FBetaSVC(kernel="rbf", n_jobs=1).fit(X, X[:, 0] > 0)


def run(job: Job, data: Dataset | None = None) -> Row:
    """The job's row. Without ``data``, this worker must have been given it."""
    try:
        warm_up()
        with notices.collected() as notes:
            found = _measure(job, data or SHARED[job.data_hash])
    except Exception as error:
        known = isinstance(error, FBetaError)
        return job.failure(str(error) if known else f"{type(error).__name__}: {error}")
    return as_row(job.settings | found | {"warnings": "; ".join(map(str, notes))})


def _halves(job: Job, data: Dataset, model: Any) -> tuple[Given, Any, Any]:
    """The training data, and the test X and y."""
    frame = None if isinstance(model, FBetaSVC) else getattr(data, "frame", None)
    if callable(job.split):
        X, y, X_test, y_test = job.split(data.X, data.y, job.seed)
        return Given(X, y), X_test, y_test
    if data.test:
        y_test = as_targets(data.test[1], np.shape(data.test[1])[0])
        X = data.X if frame is None else frame
        return Given(X, data.y, None, data.groups, data.times), data.test[0], y_test
    assert isinstance(data, _Framed)
    units, real = data.units
    train, test = (real[k] for k in units.held_out(data.y[real], job.seed, job.split, job.trial))
    X, X_test = data.X[train], data.X[test]
    if "precomputed" in (job.params.get("kernel"), getattr(model, "kernel", None)):
        X = np.asarray(X)[:, train]
        X_test = np.asarray(X_test)[:, train]
    elif frame is not None:
        X, X_test = rows_of(frame, train), rows_of(frame, test)
    groups, times = (v[train] if np.ndim(v) else v for v in (data.groups, data.times))
    return Given(X, data.y[train], None, groups, times), X_test, data.y[test]


def _measure(job: Job, data: Dataset) -> Row:
    model = job.model()
    given, X_test, y_test = _halves(job, data, model)
    # From all rows, so that every split has the same positive class.
    labels = Labels.of(data.y, np.ones(len(data.y)), job.params.get("pos_label", data.pos_label))
    positive = None if labels.positive is None else labels.named[0]
    row = {"train_rows": len(given.y), "test_rows": len(y_test), "positive_label": positive}

    began, p = time.perf_counter(), None
    if isinstance(model, FBetaSVC):
        model.set_params(pos_label=positive).fit(*given)
        row["seconds"] = time.perf_counter() - began
        with threads.limit(threads.count(model.n_jobs)):
            prediction = fitted(model).predict(X_test)
        scores = prediction.scores(y_test)
        p = prediction.chances()[:, 0]
        row |= _selected(model)
    else:
        beta, cut = job.params.get("beta", 1.0), None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if isinstance(job.make, peers.Thresholded):
                cut = peers.threshold(job.model, given, positive, beta, job.seed)
            model.fit(given.X, given.y)
        row |= {"seconds": time.perf_counter() - began, "selected_threshold": cut}
        notices.warn(*map(UserWarning, sorted({str(warning.message) for warning in caught})))
        p, ranking = (get(model, X_test, positive) for get in (peers.chances, peers.ranking))
        if cut is None or ranking is None:
            scores = metrics.scores(y_test, model.predict(X_test), beta=beta, pos_label=positive)
        else:
            scores = metrics.count(y_test == positive, ranking > cut, beta)
        if ranking is not None and isinstance(scores, metrics.Scores):
            scores = scores.ranked(y_test == positive, ranking, np.ones(len(ranking)))

    row |= {f"test_{name}": getattr(scores, name) for name in ("precision", "recall", "fbeta")}
    if isinstance(scores, metrics.Scores):
        row |= {name: getattr(scores, name) for name in ("tp", "fp", "fn", "tn")}
        row["test_average_precision"] = scores.average_precision
        row["test_brier"] = None if p is None else np.mean((p - (y_test == positive)) ** 2)
    return row | {"accept_everything": scores.accept_everything().fbeta}


def _selected(model: FBetaSVC) -> Row:
    estimate, binaries = model.estimate_, fitted(model).binaries
    row = {
        f"estimated_{name}": getattr(estimate, name) for name in ("precision", "recall", "fbeta")
    }
    row["estimated_low"], row["estimated_high"] = estimate.interval()
    row["support_vectors"] = sum(len(binary.machine.coef) for binary in binaries)
    row["evaluations"] = sum(
        binary.selection.evaluations for binary in binaries if binary.selection
    )
    row["iterations"] = sum((binary.selection or binary).iterations for binary in binaries)
    row["residual"] = max(binary.worst_residual for binary in binaries)
    row["stop_reason"] = "; ".join(
        dict.fromkeys(binary.selection.reason for binary in binaries if binary.selection)
    )
    if len(binaries) == 1:
        selection, machine = binaries[0].selection, binaries[0].machine.main
        other = {
            k: np.asarray(v).tolist()
            for k, v in (selection.best.parameters if selection else machine.theta).items()
            if k not in ("C", "sigma2") and np.size(v) <= _MOST_LISTED
        }
        row["selected_other"] = json.dumps(other) if other else ""
        names = ("C", "sigma", "threshold", "kernel", "scale", "plan")
        row |= {f"selected_{name}": getattr(model, f"{name}_") for name in names}
    return row


def require_valid(job: Job) -> None:
    """Raise the error of settings that can never work."""
    if job.make is None:
        settle(Config.of(job.model()))


def apply_dotted_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The estimator's parameters, with each dotted name applied to the object that it is of."""
    params = {name: value for name, value in given.items() if "." not in name}
    for dotted in (name for name in given if "." in name):
        owner, _, name = dotted.partition(".")
        if owner == "start":
            params[owner] = {**(params.get(owner) or {}), name: given[dotted]}
            continue
        method = settle(Config.of(FBetaSVC().set_params(**params)))
        parts: dict[str, Any] = {
            "kernel": method.recipe.kernel,
            "criterion": method.strategy.criterion,
            "optimizer": method.strategy.optimizer,
            "solver": method.solver,
            "plan": method.plan,
        }
        part = parts[one_of("parameter with settings", owner, [*parts, "start"])]
        if name not in (known := settings_of(part)):
            raise InputError(
                f"{name} must be left out, since it is no setting of this {owner}, which has "
                f"{listing(known) or 'none'}"
            )
        params[owner] = replace(part, **{name: given[dotted]})
    return params
