"""A fitted model: from the caller's rows to each machine's decision values."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.duplicates import Duplicates
from fbeta.data.encoding import encoding_for
from fbeta.data.findings import Finding, weighting
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.errors import InputError
from fbeta.kernels.base import Theta
from fbeta.kernels.gram import KernelColumns
from fbeta.metrics import MEASURES, MacroScores, Scores, count
from fbeta.model import drift
from fbeta.model.config import Config, Fitted, is_auto
from fbeta.model.decision import Decision, Rule
from fbeta.model.machines import Expansion, Machine
from fbeta.model.profile import Profile
from fbeta.runtime import VERSION, lazy, memory, notices
from fbeta.runtime.arrays import Array, Matrix, blocks, stacked, stored_width
from fbeta.runtime.validation import as_weights
from fbeta.selection import validation
from fbeta.selection.base import Selection
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import Units
from fbeta.selection.validation import Task
from fbeta.svm.dual import DualFit, Workspace
from fbeta.svm.sparse import SparseFit, suits


@dataclass(frozen=True, eq=False)
class BinaryModel:
    """The machine for one class against the rest, with its threshold and how it was selected."""

    machine: Machine
    decision: Decision
    #: This is a function, since a fit that selects nothing computes them only when asked.
    left_out: Callable[[], LeftOut]
    plan: str
    selection: Selection | None
    #: The largest residual of any solve, and the last solve's iterations. They are not stored.
    worst_residual: float = 0.0
    iterations: int = 0
    #: The training rows' left-out values, once fresh rows have taken their place.
    original: LeftOut | None = None
    #: Each training row's own left-out value, if ``left_out`` is a histogram. It is not stored.
    by_row: LeftOut | None = None

    @property
    def threshold(self) -> float:
        return self.decision.threshold

    @lazy
    def outlook(self) -> Outlook:
        return self.decision.outlook(self.left_out())

    def in_training(self) -> LeftOut:
        """Return the training rows' left-out values, even if fresh rows have replaced them."""
        return self.original or self.left_out()

    def with_left_out(self, left_out: LeftOut) -> "BinaryModel":
        return replace(self, left_out=lambda: left_out)

    def cut_at(self, threshold: float) -> "BinaryModel":
        """Move the threshold, and keep the rule."""
        return replace(self, decision=replace(self.decision, threshold=float(threshold)))


class Route(NamedTuple):
    """A second model for rows of known periods or subjects, for which the ``gate`` is positive."""

    #: It takes rows as the second model encodes them.
    gate: Machine
    model: "Model"


@dataclass(frozen=True, eq=False)
class Model:
    """All that is stored of a fit. ``binaries`` has an entry for each of ``labels.named``."""

    config: Config
    schema: Schema
    labels: Labels
    binaries: tuple[BinaryModel, ...]
    #: The factors that make the machines' margins comparable: the slopes of their sigmoids.
    gains: Array
    profile: Profile | None = None
    #: How many rows ``fit`` was given, or 0 if that is unknown.
    training_rows: int = 0
    #: Pairs of row numbers: a duplicate, and the row that stood for it in training.
    copies: Array = field(default_factory=lambda: np.empty((0, 2), int))
    findings: tuple[Finding, ...] = ()
    route: Route | None = None
    #: The release of fbeta that trained it.
    release: str = VERSION

    @property
    def fits(self) -> list["Model"]:
        """This model, which is for new periods or subjects, and those that it routes rows to."""
        return [self, *(self.route.model.fits if self.route else ())]

    def with_fits(self, change: Callable[["Model"], "Model"]) -> "Model":
        """Apply a change to each of the `fits`, from the last to the first."""
        route = self.route and self.route._replace(model=self.route.model.with_fits(change))
        return replace(change(replace(self, route=None)), route=route)

    @property
    def reader(self) -> Schema:
        """The schema that has every column that any of the `fits` uses."""
        return self.fits[-1].schema

    @property
    def widest(self) -> "Model":
        """The first of the `fits` that uses every column."""
        return max(self.fits, key=lambda fit: len(set(fit.schema.owners)))

    @property
    def thresholds(self) -> Array:
        return np.array([binary.threshold for binary in self.binaries])

    @property
    def rules(self) -> list[Rule]:
        return [binary.decision.rule for binary in self.binaries]

    @property
    def beta(self) -> float:
        """The beta of the fit, unless the threshold was later moved for another."""
        return self.rules[0].beta

    @property
    def competing(self) -> bool:
        """Whether each row gets exactly one of several classes, by thresholds that fbeta chose."""
        return self.labels.kind == "multiclass" and self.rules[0].threshold is None

    @property
    def is_compact(self) -> bool:
        """Whether the model holds no training rows."""
        return self.schema.private or self.binaries[0].plan == "compact"

    @property
    def keeps_sparse(self) -> bool:
        return all(binary.machine.main.metric.keeps_sparse for binary in self.binaries)

    @property
    def monotone(self) -> dict[str, int]:
        """The sign of each monotone constraint, by the name of its column."""
        signs = (self.config.monotone or {}).items()
        return {self.schema.name_of(key): int(sign) for key, sign in signs if sign}

    @property
    def found_units(self) -> list[Finding]:
        """The findings of undeclared times or groups that were acted on, in the order of `fits`."""
        return [one for one in self.findings if one.action in ("times", "groups")]

    @property
    def is_weighted(self) -> bool:
        """Whether its estimate counts rows by their sample weights."""
        return any(one.kind == "weights" for one in self.findings)

    @property
    def doubts(self) -> list[Finding]:
        """The findings that new rows may score below the estimate. Fresh rows remove them."""
        return [] if self.binaries[0].original else [one for one in self.findings if one.falls]

    def by_row(self) -> "Model":
        """Return the model with each training row's own left-out value, if it still has those."""
        binaries = (b.with_left_out(b.by_row or b.in_training()) for b in self.binaries)
        return replace(self, binaries=tuple(binaries))

    @property
    def settled_config(self) -> Config:
        """The parameters, with the kernel that "auto" turned out to be."""
        kernel = self.binaries[0].machine.main.kernel if is_auto(self.config.kernel) else None
        return replace(self.config, kernel=kernel or self.config.kernel, text=None)

    @property
    def largest(self) -> Machine:
        """The machine with the most vectors."""
        return max((binary.machine for binary in self.binaries), key=lambda m: len(m.coef))

    def only(self) -> BinaryModel:
        """Return the one binary model, for results that have no meaning with several."""
        if len(self.binaries) > 1:
            raise InputError("this is for one class against the rest: name the class as pos_label")
        return self.binaries[0]

    def split(self, X: Any) -> Iterator[tuple["Model", Array, Matrix]]:
        """Yield each of the `fits`, the rows that it answers, and X as it encodes it."""
        fit, X = self, self.reader.checked(X)
        encoded = self.schema.matrix(X)
        rows = np.arange(encoded.shape[0])
        while route := fit.route:
            theirs = encoded
            if route.model.schema.columns != fit.schema.columns or fit.schema.has_text:
                with notices.collected():  # Most ids are unseen, which needs no notice.
                    theirs = route.model.schema.matrix(X)
            known = route.gate.values(theirs)[rows] > 0
            yield fit, rows[~known], encoded
            fit, rows, encoded = route.model, rows[known], theirs
        yield fit, rows, encoded

    def predict(self, X: Any) -> "Prediction":
        memory.keep_freed_pages()
        if self.route is None:
            return self.predict_encoded(self.schema.matrix(X))
        parts = [(rows, fit.predict_encoded(Z[rows])) for fit, rows, Z in self.split(X)]
        values = np.empty((sum(len(rows) for rows, _ in parts), len(self.binaries)))
        for rows, part in parts:  # Rescale to this fit, so that the margins stay the same.
            values[rows] = self.thresholds + part.margins() / self.gains
        return Prediction(self, values, parts)

    def predict_encoded(self, X: Matrix) -> "Prediction":
        """Compute f(x) for each machine, block by block."""
        values = np.empty((X.shape[0], len(self.binaries)))
        for part in blocks(len(values), stored_width(X) if self.keeps_sparse else X.shape[1]):
            rows = X[part]
            for place, binary in enumerate(self.binaries):
                values[part, place] = binary.machine.values(rows)
        if not np.isfinite(values).all():
            row = int((~np.isfinite(values)).any(axis=1).argmax())
            raise InputError(f"the kernel overflows on row {row}: check its values")
        return Prediction(self, values)

    def relevances(self, place: int) -> Array | None:
        """Return each column's share of the effect on one machine's score, if that is known."""
        if (profile := self.widest.profile) is None or sparse.issparse(profile.typical):
            return None
        sizes = profile.relevances()[place]
        shares = np.abs([sizes.get(name, 0.0) for name in self.schema.names])
        return shares / (shares.sum() or 1.0)

    def leading(self) -> dict[str, float]:
        """Return the size of the effect of each column or word that has one, largest first."""
        if (profile := self.widest.profile) is None:
            return {}
        squares = Counter[str]()
        for sizes, gain in zip(profile.relevances(), self.widest.gains, strict=False):
            squares.update({name: (gain * size) ** 2 for name, size in sizes.items() if size})
        return {name: (square / len(self.gains)) ** 0.5 for name, square in squares.most_common()}

    def pairs(self) -> dict[str, float]:
        """Return the learned kernel's terms of two columns, with their shares of the distance."""
        metric, svms = self.largest.main.metric, self.largest.svms
        held = [svm.vectors for svm in svms if isinstance(svm, Expansion) and svm.metric is metric]
        if not held:
            return {}
        return metric.pairs(stacked(held), [self.schema.names[k] for k in self.schema.owners])

    def fitted_kernel(self, binary: BinaryModel) -> Fitted:
        main = binary.machine.main
        theta = {name: value for name, value in main.theta.items() if name != "C"}
        seen = (self.profile.typical, self.profile.sketch) if self.profile else ()
        return Fitted(main.kernel, main.metric, theta, self.schema, *seen)

    def kernel_matrix(self, binary: BinaryModel, A: Any, B: Any) -> Array:
        """Return kernel values between A, embedded as new rows, and B, as training rows."""
        machine, A = binary.machine.main, self.schema.matrix(A)
        if not machine.metric.has_columns:
            raise InputError("a precomputed kernel is its own matrix: use X")
        Z = machine.metric.embed(A if B is None else self.schema.matrix(B))
        memory.require(A.shape[0] * Z.shape[0], "this kernel matrix", "pass fewer rows at a time")
        expansion = KernelColumns(machine.kernel, machine.metric, machine.theta, Z)
        return expansion.matrix(Z if B is None else machine.metric.embed_new(A))

    def estimate(self, among: Any = slice(None)) -> Scores | MacroScores:
        """Score the left-out values, or those ``among`` some rows."""
        parts = []
        falls = {k: max(one.falls[k] for one in self.doubts) for k in MEASURES if self.doubts}
        for binary, answers in zip(self.binaries, self.left_out().accepted().T, strict=True):
            own, outlook = binary.left_out(), binary.outlook
            rows = own.positive[among], own.values[among], outlook.weight[among]
            counted = outlook.count(answers, among).ranked(*rows)
            parts.append(replace(counted, falls=falls, weighted=self.is_weighted))
        return self.together(parts)

    def left_out(self) -> "Prediction":
        return Prediction(self, np.column_stack([b.left_out().values for b in self.binaries]))

    def by_period(self) -> list[tuple[str, str, Scores | MacroScores]]:
        """Return each period's first time, last time and `estimate`, if the rows had times."""
        if (periods := self.binaries[0].left_out().periods) is None:
            return []
        ends = enumerate(periods.titles())
        return [(first, last, self.estimate(periods.numbers == k)) for k, (first, last) in ends]

    def together(self, parts: Sequence[Scores]) -> Scores | MacroScores:
        """Combine the scores of each machine into those of the model."""
        return parts[0] if self.labels.positive is not None else MacroScores(tuple(parts))

    def drift(self, X: Any, prediction: "Prediction | None" = None) -> dict[str, str]:
        """Describe the columns and scores that have moved. A ``prediction`` of X saves time."""
        if self.profile is None:
            raise InputError(
                "this model has no record of its training columns, as with a precomputed kernel: "
                "train it again to check for drift"
            )
        found, X = dict[str, str](), self.reader.checked(X)
        with notices.collected():  # predict reports the same notices.
            prediction = prediction or self.predict(X)
        for part in [own for _, own in prediction.parts if len(own.values)] or [prediction]:
            machines = zip(self.labels.titles, part.model.binaries, part.values.T, strict=True)
            for title, binary, values in machines:
                which = f" for {title!r}" if len(self.gains) > 1 else ""
                moved = drift.moved_scores(
                    binary.outlook, binary.threshold, values, len(self.gains)
                )
                found = {f"({name}{which})": how for name, how in moved} | found
        return drift.moved_columns(self.schema, self.profile.summaries(), X) | found


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's decision ``values`` on some rows, with a column for each machine."""

    model: Model
    values: Array
    #: If the model has several fits: the rows that each answers, and its prediction for them.
    parts: Sequence[tuple[Array, "Prediction"]] = ()

    def margins(self) -> Array:
        """Return how far each value is past its machine's threshold."""
        return (self.values - self.model.thresholds) * self.model.gains

    def signed(self) -> Array:
        """Return the margins as ``decision_function`` gives them."""
        margins, positive = self.margins(), self.model.labels.positive
        return margins if positive is None else margins[:, 0] if positive else -margins[:, 0]

    def accepted(self) -> Array:
        """Return True where a row is given the machine's class."""
        return self.model.labels.accepted(self.margins())

    def chances(self) -> Array:
        """Return the probability of each machine's class."""
        if self.parts:
            rows, chances = zip(*((rows, part.chances()) for rows, part in self.parts), strict=True)
            return np.vstack(chances)[np.concatenate(rows).argsort()]
        pairs = zip(self.model.binaries, self.values.T, strict=True)
        p = np.column_stack([binary.outlook.probability(values) for binary, values in pairs])
        if self.model.labels.kind != "multiclass":
            return p
        p = np.maximum(p, 1e-300)
        return p / p.sum(axis=1, keepdims=True)

    def scores(
        self,
        y: Any,
        sample_weight: Any = None,
        *,
        among: Any = slice(None),
        units: Units | None = None,
    ) -> Scores | MacroScores:
        """With ``units``, the intervals allow for rows that are not independent."""
        labels, parts = self.model.labels, []
        y = labels.targets(y, len(self.values))
        weight = as_weights(sample_weight, len(y))[among]
        weighted = bool(weighting(weight))
        columns = (k[among].T for k in (labels.indicators(y), self.accepted(), self.values))
        for actual, accepted, values in zip(*columns, strict=True):
            evidence = units.take(among).evidence(actual, values, weight) if units else None
            counted = count(actual, accepted, self.model.beta, weight, evidence)
            parts.append(replace(counted.ranked(actual, values, weight), weighted=weighted))
        return self.model.together(parts)


def solve_and_leave_out(
    problem: Task, theta: Theta, work: Workspace, grouped: bool, rows: Array | None
) -> LeftOut:
    """Train again to compute the left-out values of a fit that did not need them at first.

    If ``grouped``, duplicates are left out together. ``rows`` are the numbers of the rows in X.
    """
    if grouped and problem.units.codes is None:
        view = encoding_for(problem.metric).comparable(problem.rows)
        classes = (problem.y > 0).astype(int)
        duplicates = Duplicates.of(view, classes, problem.weight).possible_copies(view, 0)
        units = Units(duplicates.sets[duplicates.rows.argsort()], "different row")
        problem = replace(problem, units=units) if duplicates.extra else problem
    fit = SparseFit(problem, theta) if suits(problem) else DualFit(problem, theta, work)
    left_out = validation.leave_out(fit)
    work.last = None
    return replace(left_out, rows=rows)
