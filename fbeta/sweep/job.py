"""One job of a sweep: its data, its settings, and the row of results that it gives."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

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
from fbeta.sweep.identity import describe, user_code_hashes, version_of, version_of_callees
from fbeta.sweep.published import AsPublished
from fbeta.sweep.results import SETTINGS, VERSION, VERSION_SUFFIX, Row, as_row, job_key
from fbeta.training.dependence import encoded, joined, memorised, whole_units
from fbeta.training.settle import settle

#: Takes X, y and a seed, and returns the training X and y, and the test X and y.
Splitter: TypeAlias = Callable[[Any, Any, int], tuple[Any, Any, Any, Any]]
#: A longer array of per-feature weights would not fit in a cell of the results.
_MAX_WEIGHTS_IN_CELL = 300
#: The data sets that this worker process has received, by their content hashes.
WORKER_DATA: dict[str, "PreparedData"] = {}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data for a sweep, as `fbeta.FBetaSVC` takes them.

    Attributes
    ----------
    X, y, groups, pos_label
    times
        If given, the latest rows are the test rows, and fbeta fits its models for later rows.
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
class PreparedData(Dataset):
    """A validated `Dataset`, whose rows can be indexed by number."""

    #: The user's DataFrame, which is what other libraries' classifiers expect.
    frame: Any = None

    @classmethod
    def of(cls, data: Dataset) -> "PreparedData":
        X = as_input(data.X, missing=True)
        groups, times = (
            given if given is None or isinstance(given, str) else np.asarray(given)
            for given in (data.groups, data.times)
        )
        frame = data.X if is_frame(data.X) else None
        return cls(
            X, as_targets(data.y, X.shape[0]), groups, data.pos_label, times, data.test, frame
        )

    @lazy
    def units(self) -> tuple[Units, Array]:
        """The units that a split keeps whole, and the numbers of the rows that are not synthetic.

        They are found with the default settings, so that every method gets the same split.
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

    def has_undeclared_units(self) -> bool:
        """Whether splits differ from those that the declared groups and times alone would give."""
        units, real = self.units
        n = len(self.y)
        declared = declared_units(self.X, n, self.groups, self.times)
        return len(real) < n or not np.array_equal(units.numbers(n), declared.numbers(n))

    def content_hash(self) -> str:
        """Hash every value that could change a result."""
        X = self.X
        if sparse.issparse(X):
            parts = [X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64), X.shape]
        else:
            parts = [*X.columns, X.names] if isinstance(X, Table) else [X]
        parts += [self.y, self.groups, self.pos_label]
        if self.times is not None:
            parts.append(self.times)
        if self.test:
            parts.append(PreparedData.of(Dataset(*self.test)).content_hash())
        digest = hashlib.sha256()
        for part in map(np.asarray, parts):
            digest.update(repr(part.shape).encode())
            is_float = part.dtype.kind == "f"
            digest.update(
                part.astype("<f8").tobytes() if is_float else repr(part.tolist()).encode()
            )
        return digest.hexdigest()[:16]


class Splitting(NamedTuple):
    """How one repeat splits the data: by the share to hold out, or by the user's function."""

    how: float | Splitter
    seed: int
    #: The repeat's index and the number of repeats, which choose the test rows of data with times.
    origin: tuple[int, int]


class Job:
    """A fit and test of ``make(**params)``, or of an `FBetaSVC` if ``make`` is None.

    ``names`` holds the columns "data", "data_hash", "method" and "split" of its row.
    """

    def __init__(
        self,
        names: Row,
        make: Callable[..., Any] | None,
        params: Mapping[str, Any],
        splitting: Splitting,
        has_text: bool,
    ) -> None:
        self.make, self.params, self.splitting = make, params, splitting
        #: The objects behind registered names, which a worker may not have registered.
        self.objects = {
            kind: registry.entries[name]
            for kind, registry in REGISTRIES.items()
            if isinstance(name := params.get(kind), str) and name in registry.entries
        }
        has_text = has_text or bool(params.get("text") and params["text"] != "auto")
        #: With the kernel "auto", a grid of solvers would also compare kernels.
        self.default_kernel = "linear" if has_text else "rbf"
        row: Row = names | self._settings() | {"seed": splitting.seed}
        #: The columns that say what was asked for.
        self.row: Row = row | {"format": VERSION, "release": runtime.VERSION}
        self.row["job"] = job_key(as_row(row))

    def _settings(self) -> Row:
        """Describe the parameters, in their own columns or else under "other"."""
        other = {k: describe(value) for k, value in self.params.items() if k not in SETTINGS}
        if self.make:
            defaults: Row = {"beta": 1}
            other["make"] = describe(self.make)
            if version := version_of_callees(self.make):
                other["method" + VERSION_SUFFIX] = version
        else:
            usual = FBetaSVC(kernel=self.default_kernel, loss="squared_hinge", widths="shared")
            defaults = usual.get_params()
            # The names and reprs of the user's own objects stay the same when they are edited.
            for kind in filter(self._is_users_own, REGISTRIES):
                other[kind + VERSION_SUFFIX] = version_of(self.objects.get(kind, self.params[kind]))
        row = {name: describe(self.params.get(name, defaults.get(name, ""))) for name in SETTINGS}
        return row | {"other": json.dumps(other, sort_keys=True) if other else ""}

    def _is_users_own(self, kind: str) -> bool:
        if kind in self.objects:
            return self.params[kind] not in OWN.values()
        return kind in self.params and bool(user_code_hashes(self.params[kind]))

    def model(self) -> Any:
        seed = self.splitting.seed
        if self.make is not None:
            return self.make(**self.params, random_state=seed)
        if self.params.get("as_published"):
            return AsPublished(apply_dotted_settings({**self.params, **self.objects}))
        # One thread, since the workers already fill the cores.
        defaults = {"n_jobs": 1, "random_state": seed, "kernel": self.default_kernel, "text": None}
        params = {**defaults, **self.params, **self.objects}
        return FBetaSVC().set_params(**apply_dotted_settings(params))

    def require_valid(self) -> None:
        """Raise the error of settings that cannot work on any data."""
        if self.make is None and isinstance(model := self.model(), FBetaSVC):
            settle(Config.of(model))

    def failure(self, error: str) -> Row:
        return as_row(self.row | {"error": error})

    def run(self, data: PreparedData | None = None) -> Row:
        """Return the job's row of results. Without ``data``, it looks in `WORKER_DATA`."""
        try:
            _warm_up()
            with notices.collected() as caught:
                measures = self._measure(data or WORKER_DATA[self.row["data_hash"]])
        except FBetaError as error:
            return self.failure(str(error))
        except Exception as error:
            return self.failure(f"{type(error).__name__}: {error}")
        return as_row(self.row | measures | {"warnings": "; ".join(map(str, caught))})

    def _split(self, data: PreparedData, model: Any) -> tuple[Given, Any, Any]:
        """Return the training data, and the test X and y."""
        how, seed, origin = self.splitting
        frame = data.frame if self.make and not isinstance(model, FBetaSVC) else None
        if callable(how):
            X, y, X_test, y_test = how(data.X, data.y, seed)
            return Given(X, y), X_test, y_test
        if data.test:
            y_test = as_targets(data.test[1], np.shape(data.test[1])[0])
            X = data.X if frame is None else frame
            return Given(X, data.y, None, data.groups, data.times), data.test[0], y_test
        units, real = data.units
        train, test = (real[k] for k in units.held_out(data.y[real], seed, how, origin))
        X, X_test = data.X[train], data.X[test]
        if "precomputed" in (self.params.get("kernel"), getattr(model, "kernel", None)):
            X, X_test = np.asarray(X)[:, train], np.asarray(X_test)[:, train]
        elif frame is not None:
            X, X_test = rows_of(frame, train), rows_of(frame, test)
        groups, times = (v[train] if np.ndim(v) else v for v in (data.groups, data.times))
        return Given(X, data.y[train], None, groups, times), X_test, data.y[test]

    def _measure(self, data: PreparedData) -> Row:
        model = self.model()
        given, X_test, y_test = self._split(data, model)
        # All rows decide which class is positive, so that it is the same in every split.
        pos_label = self.params.get("pos_label", data.pos_label)
        labels = Labels.of(data.y, np.ones(len(data.y)), pos_label)
        positive = None if labels.positive is None else labels.named[0]
        row = {"train_rows": len(given.y), "test_rows": len(y_test), "positive_label": positive}

        beta = self.params.get("beta", 1.0)
        start, p = time.perf_counter(), None
        if isinstance(model, FBetaSVC):
            model.set_params(pos_label=positive).fit(*given)
            row["seconds"] = time.perf_counter() - start
            with threads.limit(threads.count(model.n_jobs)):
                prediction = fitted(model).predict(X_test)
            scores = prediction.scores(y_test)
            p = prediction.chances()[:, 0]
            row |= _model_columns(model)
        elif isinstance(model, AsPublished):
            with _recording_warnings():
                model.fit(given.X, given.y, positive)
            row |= {"seconds": time.perf_counter() - start, **model.columns()}
            actual, values = y_test == positive, model.decision_function(X_test)
            scores = metrics.count(actual, values > 0, beta)
            scores = scores.ranked(actual, values, np.ones(len(values)))
        else:
            threshold = None
            with _recording_warnings():
                if isinstance(self.make, peers.Thresholded):
                    seed = self.splitting.seed
                    threshold = peers.tuned_threshold(self.model, given, positive, beta, seed)
                model.fit(given.X, given.y)
            row |= {"seconds": time.perf_counter() - start, "selected_threshold": threshold}
            scores = peers.score(model, X_test, y_test, positive, beta, threshold)
            p = peers.probabilities(model, X_test, positive)

        row |= {f"test_{name}": getattr(scores, name) for name in ("precision", "recall", "fbeta")}
        if isinstance(scores, metrics.Scores):
            row |= {name: getattr(scores, name) for name in ("tp", "fp", "fn", "tn")}
            row["test_average_precision"] = scores.average_precision
            row["test_brier"] = None if p is None else np.mean((p - (y_test == positive)) ** 2)
        return row | {"accept_everything": scores.accept_everything().fbeta}


@contextmanager
def _recording_warnings() -> Iterator[None]:
    """Pass Python's warnings on as the job's own."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    notices.warn(*map(UserWarning, sorted({str(warning.message) for warning in caught})))


@cache
def _warm_up() -> None:
    """Load the compiled code, so that the first job's time does not include that."""
    X = np.sin(np.arange(90.0) ** 2).reshape(30, 3)
    with notices.collected():
        FBetaSVC(kernel="rbf", n_jobs=1).fit(X, X[:, 0] > 0)


def _model_columns(model: FBetaSVC) -> Row:
    """Report a fitted model's estimate, the work of its search, and what it selected."""
    estimate, binaries = model.estimate_, fitted(model).binaries
    searches = [binary.selection for binary in binaries if binary.selection]
    row = {f"estimated_{k}": getattr(estimate, k) for k in ("precision", "recall", "fbeta")}
    row["estimated_low"], row["estimated_high"] = estimate.interval()
    row["support_vectors"] = sum(len(binary.machine.coef) for binary in binaries)
    row["evaluations"] = sum(search.evaluations for search in searches)
    row["iterations"] = sum((binary.selection or binary).iterations for binary in binaries)
    row["residual"] = max(binary.worst_residual for binary in binaries)
    row["stop_reason"] = "; ".join(dict.fromkeys(search.reason for search in searches))
    if len(binaries) == 1:
        parameters = searches[0].best.parameters if searches else binaries[0].machine.main.theta
        other = {
            name: np.asarray(value).tolist()
            for name, value in parameters.items()
            if name not in ("C", "sigma2") and np.size(value) <= _MAX_WEIGHTS_IN_CELL
        }
        row["selected_other"] = json.dumps(other) if other else ""
        names = ("C", "sigma", "threshold", "kernel", "scale", "plan")
        row |= {f"selected_{name}": getattr(model, f"{name}_") for name in names}
    return row


def apply_dotted_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the estimator's parameters, with each name such as "optimizer.epsilon" applied."""
    params = {name: value for name, value in given.items() if "." not in name}
    for dotted in (name for name in given if "." in name):
        owner, _, name = dotted.partition(".")
        if owner == "start":
            params[owner] = {**(params.get(owner) or {}), name: given[dotted]}
            continue
        usual = {k: value for k, value in params.items() if k not in ("as_published", "bounds")}
        method = settle(Config.of(FBetaSVC().set_params(**usual)))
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
