"""Notices about likely mistakes in the data, and warnings about a finished fit."""

import numpy as np
from scipy import sparse

from fbeta.data.findings import note
from fbeta.data.labels import Labels
from fbeta.data.table import Table
from fbeta.model.machines import Machine
from fbeta.model.model import BinaryModel
from fbeta.runtime.arrays import FEW_ROWS, NEGLIGIBLE_SHARE, Array, Rows
from fbeta.runtime.checks import listing, plural
from fbeta.selection.base import Choice
from fbeta.selection.degenerate import degeneracy
from fbeta.selection.validation import FOLDS, Fit
from fbeta.svm.sparse import suits
from fbeta.training.encode import EncodedData
from fbeta.training.problems import ClassProblems
from fbeta.training.settle import Settings

#: A positive class that was chosen by convention is suspect if it has this share of the rows.
_SUSPECT_POSITIVE_SHARE = 0.75
#: A fitted kernel counts as having seen the data if it was learned on this share of the rows.
_MAX_SEEN_SHARE = 0.1
#: The share of the margin by which rounding may move a decision value.
_MAX_ROUNDING_ERROR = 0.05


def note_mistakes(data: EncodedData, settings: Settings) -> None:
    """Note odd labels, columns that leak the label, and rows that a fitted kernel has seen."""
    table = data.table
    _note_labels(table.labels, table.indicators[table.used], settings.config.pos_label is None)
    _note_leaks(data)
    sketch, metric = settings.recipe.sketch, settings.recipe.metric
    rows = Rows(data.X, data.used)
    if sketch and metric.parameters() and sketch.overlap(rows) > _MAX_SEEN_SHARE:
        note("seen by the kernel")


def _note_labels(labels: Labels, indicators: Array, guessed: bool) -> None:
    shares = indicators.mean(axis=0)
    if guessed and labels.kind == "binary" and shares[0] >= _SUSPECT_POSITIVE_SHARE:
        note("common positive", label=repr(labels.named[0]), share=float(shares[0]))
    for share, how in ((0, "never"), (1, "always")):
        if flat := [labels.titles[k] for k in np.flatnonzero(shares == share)]:
            note("constant labels", labels=listing(flat), how=how)


def _note_leaks(data: EncodedData) -> None:
    """Name the columns that give the label away."""
    indicators = data.table.indicators[data.table.used]
    sides = [side for side in indicators.T if min(side.sum(), (~side).sum()) >= FOLDS]
    if len(indicators) < FEW_ROWS or not sides:
        return
    # A symptom may well mark one of several classes. A copy of the label marks them all.
    combined = set.intersection if data.table.labels.kind == "multiclass" else set.union
    if names := combined(*(_label_copies(data, side) for side in sides)):
        note("copy of the label", *sorted(names))
    missing = _missing_cells(data)
    # A column also leaks if it is missing in exactly a class's rows, or in exactly the others.
    by_class = [{k for k in missing if not np.ptp(1 * (missing[k] == side))} for side in sides]
    if names := combined(*by_class):
        note("telling gaps", *sorted(names))


def _label_copies(data: EncodedData, side: Array) -> set[str]:
    """Return the columns that have one value in just a class's rows, or in just the others."""
    X, rows, schema, found = data.X, data.table.used, data.schema, set[str]()
    if sparse.issparse(X) or not schema.encoding.has_columns:
        return found
    minority = min(side.sum(), (~side).sum())
    allowed = max(NEGLIGIBLE_SHARE * minority, side.sum() >= FEW_ROWS)
    for marked in (side, ~side):
        # Screen the columns on a few rows of each side, and check only the likely ones in full.
        own, other = (X[part[:: 1 + len(part) // 32]] for part in (rows[marked], rows[~marked]))
        value = np.sort(own, axis=0)[len(own) // 2]
        likely = np.minimum((own == value).mean(axis=0), (other != value).mean(axis=0)) > 0.8
        for k in np.flatnonzero(likely):
            if np.count_nonzero((X[rows, k] == value[k]) != marked) <= allowed:
                found.add(schema.names[schema.owners[k]])
    return found


def _missing_cells(data: EncodedData) -> dict[str, Array]:
    """Return a mask of the missing cells of each column that has any."""
    table, rows, found = data.table.X, data.table.used, {}
    if isinstance(table, Table) or data.schema.encoding.keeps_missing:
        columns = table.columns if isinstance(table, Table) else table.T
        for name, column in zip(data.schema.names, columns, strict=True):
            missing = column[rows] == "" if column.dtype.kind == "O" else np.isnan(column[rows])
            if missing.any():
                found[name] = missing
    return found


def _note_convergence(choice: Choice, fit: Fit, machine: Machine) -> None:
    if residual := max(fit.residual, choice.residual):
        note("solver", residual=float(residual))
    if choice.selection and not choice.selection.converged:
        note("search", reason=choice.selection.reason)
    # A large C gives large coefficients, which multiply the rounding of the kernel's values.
    digits = np.finfo(choice.problem.rows.read(slice(1)).dtype)
    if (error := float(digits.eps * np.linalg.norm(machine.coef))) > _MAX_ROUNDING_ERROR:
        note("rounding", C=float(machine.main.theta["C"]), digits=str(digits.dtype), error=error)


def _note_degenerate(choice: Choice, accepted: Array, competes: bool, fixed_C: bool) -> None:
    problem, selection, remedy = choice.problem, choice.selection, "features"
    if selection is None or fixed_C:
        remedy = "search"
    elif selection.criterion != "span" and problem.has_span and not suits(problem):
        remedy = "criterion"
    if competes and not np.ptp(accepted * 1):  # Its answers also depend on the other classes.
        note("no signal", remedy=remedy)
    elif (selection or not np.ptp(accepted * 1)) and (
        found := degeneracy(problem, choice.theta, accepted)
    ):
        note(found[0], **found[1], remedy=remedy)


def diagnose(
    choice: Choice, fit: Fit, binary: BinaryModel, values: Array, problems: ClassProblems
) -> None:
    """Warn of a poor fit. ``values`` are left-out values, unless those carry no information."""
    problem, accepted = choice.problem, values > binary.threshold
    competes = problems.data.table.labels.kind == "multiclass"
    takes_all = competes and problem.threshold is None and accepted.all()
    if takes_all and binary.outlook.calibration.slope:
        # Alone this class would take every row, but the other classes will win its lowest ones.
        accepted = values > np.quantile(values, np.mean(problem.y < 0))
    _note_convergence(choice, fit, binary.machine)
    _note_degenerate(choice, accepted, competes, "C" in problems.settings.strategy.fixed)
    if problems.settings.all_given:
        return
    for sign, name in (1, "positive"), (-1, "negative"):
        known, unit = problem.units.fewest(problem.y == sign)
        if known <= FOLDS:
            note("few cases", cases=plural(known, f"{name} {unit}"))
