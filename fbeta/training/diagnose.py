"""What the caller should be told: of mistakes in the data, and of a finished fit."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbeta.data.findings import note
from fbeta.data.labels import Labels
from fbeta.data.table import Table
from fbeta.kernels.base import Theta
from fbeta.kernels.metrics.scaled import DISTANCES
from fbeta.metrics import Scores, count
from fbeta.model.machines import Machine
from fbeta.model.model import BinaryModel
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import listing, plural
from fbeta.selection.base import Choice
from fbeta.selection.validation import Fit, Task
from fbeta.svm.sparse import suits
from fbeta.training.encode import EncodedData
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import Settings

_FAR_COMMONER = 0.75
#: In fewer rows a column can match the label by chance.
_LEAST_ROWS = 20
#: A column that gives the label away may be wrong for this share of the rarer class, or one row.
_EXCEPTIONS = 0.02
#: A fitted kernel has seen these rows if this share of them are its own.
_SEEN = 0.1
_FEW_ROWS = 5
_COMPARED = 5000
#: A difference in F-beta that is no noise.
_DROP = 0.08
#: The share of the margin by which rounding may move a decision value.
_ROUNDING = 0.05


def note_mistakes(data: EncodedData, settings: Settings) -> None:
    table = data.table
    _note_labels(table.labels, table.indicators[table.used], settings.config.pos_label is None)
    _note_leaks(data)
    sketch, metric = settings.recipe.sketch, settings.recipe.metric
    if sketch and metric.parameters() and sketch.overlap(Rows(data.X, data.used)) > _SEEN:
        note("seen by the kernel")


def _note_labels(labels: Labels, indicators: Array, guessed: bool) -> None:
    shares = indicators.mean(axis=0)
    if guessed and labels.kind == "binary" and shares[0] >= _FAR_COMMONER:
        note("common positive", label=repr(labels.named[0]), share=float(shares[0]))
    for share, how in ((0, "never"), (1, "always")):
        if flat := [labels.titles[k] for k in np.flatnonzero(shares == share)]:
            note("constant labels", labels=listing(flat), how=how)


def _note_leaks(data: EncodedData) -> None:
    """Name the columns that are a label by another name."""
    if len(data.table.used) < _LEAST_ROWS:
        return
    sides = [
        side
        for side in data.table.indicators[data.table.used].T
        if min(side.sum(), (~side).sum()) >= 5
    ]
    if not sides:
        return
    # A symptom may well mark one of several classes. A copy of the label marks them all.
    combined = set.intersection if data.table.labels.kind == "multiclass" else set.union
    for kind, find in (("copy of the label", _copies), ("telling gaps", _telling_gaps)):
        if names := sorted(combined(*find(data, sides))):
            note(kind, *names)


def _copies(data: EncodedData, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that have one value in just its rows, or just the others."""
    X, rows, schema = data.X, data.table.used, data.schema
    if sparse.issparse(X) or not schema.encoding.has_columns:
        return [set()]

    def marking(side: Array) -> set[str]:
        allowed = max(_EXCEPTIONS * min(side.sum(), (~side).sum()), side.sum() >= _LEAST_ROWS)
        found = set()
        for marked in (side, ~side):
            own, other = (X[part[:: 1 + len(part) // 32]] for part in (rows[marked], rows[~marked]))
            value = np.sort(own, axis=0)[len(own) // 2]
            likely = np.minimum((own == value).mean(axis=0), (other != value).mean(axis=0)) > 0.8
            for k in np.flatnonzero(likely):
                if np.count_nonzero((X[rows, k] == value[k]) != marked) <= allowed:
                    found.add(schema.names[schema.owners[k]])
        return found

    return list(map(marking, sides))


def _telling_gaps(data: EncodedData, sides: Sequence[Array]) -> list[set[str]]:
    """For each class, the columns that are missing in exactly its rows, or exactly the others."""
    table, rows = data.table.X, data.table.used
    found: list[set[str]] = [set() for _ in sides]
    if isinstance(table, Table) or data.schema.encoding.keeps_missing:
        columns = table.columns if isinstance(table, Table) else table.T
        for name, column in zip(data.schema.names, columns, strict=True):
            gaps = column[rows] == "" if column.dtype.kind == "O" else np.isnan(column[rows])
            for names, side in zip(found, sides, strict=True) if gaps.any() else ():
                if (gaps == side).all() or (gaps != side).all():
                    names.add(name)
    return found


def _memorises(problem: Task, theta: Theta) -> bool:
    """Whether the kernel is so narrow that a typical row sees no other."""
    if not (problem.kernel.measure in DISTANCES and 10 <= len(problem) <= _COMPARED):
        return False
    K = problem.expansion(theta, problem.rows.X).matrix(problem.rows.X[:: 1 + len(problem) // 40])
    return bool(np.median(np.partition(K, -2, axis=1)[:, -2]) < 0.05)


def _is_useless(scores: Scores, tuned: bool) -> bool:
    # A tuned threshold may rightly accept nearly all rows, or nearly none.
    near_chance = not tuned and scores.recall + scores.specificity < 1.1
    return near_chance or scores.fbeta < 0.5 * scores.accept_everything().fbeta


def is_skilled(scores: Scores, lead: float) -> bool:
    """Whether they beat accepting everything by that much."""
    return scores.fbeta > scores.accept_everything().fbeta + lead


def _note_convergence(choice: Choice, fit: Fit, machine: Machine) -> None:
    if residual := max(fit.residual, choice.residual):
        note("solver", residual=float(residual))
    if choice.selection and not choice.selection.converged:
        note("search", reason=choice.selection.reason)
    # A large C gives large coefficients, which multiply the rounding of the kernel's values.
    digits = np.finfo(choice.problem.rows.read(slice(1)).dtype)
    if (error := float(digits.eps * np.linalg.norm(machine.coef))) > _ROUNDING:
        note("rounding", C=float(machine.main.theta["C"]), digits=str(digits.dtype), error=error)


def _note_degenerate(choice: Choice, accepted: Array, competes: bool) -> None:
    problem, selection, remedy = choice.problem, choice.selection, "features"
    if selection is None:
        remedy = "search"
    elif selection.criterion != "span" and problem.has_span and not suits(problem):
        remedy = "criterion"
    scores = count(problem.y > 0, accepted, problem.beta, problem.counted_weight)
    if competes and not np.ptp(accepted * 1):  # Its answers also depend on the other classes.
        note("no signal", remedy=remedy)
    elif accepted.all() or not accepted.any():
        note("one answer", answer="positive" if accepted.all() else "negative", remedy=remedy)
    elif selection and not is_skilled(scores, _DROP) and _memorises(problem, choice.theta):
        note("narrow kernel", remedy=remedy)
    elif selection and _is_useless(scores, tuned=problem.threshold is None):
        note("no skill", recall=scores.recall, specificity=scores.specificity, remedy=remedy)


def diagnose(
    choice: Choice, fit: Fit, binary: BinaryModel, values: Array, problems: ClassProblems
) -> None:
    """``values`` are those of the training rows, left out if that tells anything."""
    problem, accepted = choice.problem, values > binary.threshold
    competes = problems.data.table.labels.kind == "multiclass"
    if (
        competes
        and problem.threshold is None
        and accepted.all()
        and binary.outlook.calibration.slope
    ):
        # Alone this class would take every row, but the others will outbid it on its lowest.
        accepted = values > np.quantile(values, np.mean(problem.y < 0))
    _note_convergence(choice, fit, binary.machine)
    _note_degenerate(choice, accepted, competes)
    if problems.settings.plain:
        return
    for sign, name in (1, "positive"), (-1, "negative"):
        known, unit = problem.units.fewest(problem.y == sign)
        if known <= _FEW_ROWS:
            note("few cases", cases=plural(known, f"{name} {unit}"))
