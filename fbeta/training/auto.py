"""What ``kernel="auto"`` and ``text="auto"`` mean for a table."""

import numpy as np
from scipy import sparse

from fbeta import findings
from fbeta.data import words
from fbeta.data.encoding import CODES
from fbeta.data.fitting import fit_columns, prose_columns
from fbeta.data.rows import Rows
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.estimates.resampling import by_folds
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.predict.config import Config, is_auto
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.svm.problem import WIDE, BinaryProblem
from fbeta.svm.sparse import SparseFit
from fbeta.training.table import Labelled
from fbeta.units.units import Units

#: The settings of the paper's machine and its search.
PAPERS = (
    *("sigma", "criterion", "optimizer", "solver", "loss", "widths", "scale", "plan"),
    "reuse_solutions",
)
#: Prose is tried on so many rows and classes, and must rank them this many standard errors
#: better than chance.
_TRIED_ROWS, _TRIED_CLASSES, _SIGNIFICANT = 5000, 5, 4.0


def papers_settings(config: Config) -> list[str]:
    """The settings that the caller gave, and that ask for the paper's machine."""
    named = [name for name in PAPERS if not is_auto(vars(config)[name])]
    return named if config.start is None else [*named, "start"]


def _ranks_classes(texts: Array, table: Labelled, seed: int) -> bool:
    """Whether a linear SVM on the words tells any of the larger classes, on left-out rows."""
    from scipy.stats import rankdata

    rows = table.used[:: 1 + len(table.used) // _TRIED_ROWS]
    rows = rows[np.argsort(texts[rows], kind="stable")]  # So that the rows' order decides nothing.
    known, rarity = words.vocabulary(listed := texts[rows].tolist())
    X = words.tf_idf(listed, {word: k for k, word in enumerate(known)}, np.array(rarity))
    # Equal texts leave together, or copies would make any text look telling.
    units = table.units.take(rows)
    units = Units(np.unique(listed, return_inverse=True)[1]) if units.codes is None else units
    sides = sorted(table.indicators[rows].T, key=lambda side: -side.std())[:_TRIED_CLASSES]
    for side in sides:
        if min(units.count(side), units.count(~side)) < 5:
            continue
        y, view = np.where(side, 1.0, -1.0), Rows(X, np.arange(len(rows)))
        problem = BinaryProblem(
            view, y, np.ones(len(y)), Linear(), Scaled("dot"), 1.0, units=units, seed=seed
        )
        ranks = rankdata(by_folds(SparseFit(problem, {"C": 0.3})).values)
        if np.ptp(ranks) and np.corrcoef(ranks, y)[0, 1] * len(y) ** 0.5 > _SIGNIFICANT:
            return True
    return False


def _has_other_columns(table: Labelled, texts: frozenset[str]) -> bool:
    """Whether anything but these texts would be used."""
    assert isinstance(table.X, Table)
    try:
        with notices.collected():  # Encoding will give them.
            return bool(
                fit_columns(table.X[table.used], table.classes, CODES, table.unread | texts)
            )
    except InputError:
        return False


def texts_of(config: Config, table: Labelled | None, seed: int) -> frozenset[str]:
    """The columns to use as free text: those named, or else the prose that tells the classes."""
    if table is None or not isinstance(X := table.X, Table):
        return frozenset()
    if X.texts or not is_auto(config.text):
        return X.texts
    prose = frozenset(prose_columns(X[table.used])) - table.unread
    if prose and not _has_other_columns(table, prose):
        return prose
    columns = dict(zip(X.names, X.columns, strict=True))
    useful = [name for name in sorted(prose) if _ranks_classes(columns[name], table, seed)]
    for name in useful:
        findings.note("useful prose", name)
    return frozenset(useful)


def _is_wide(table: Labelled) -> bool:
    """Whether there are so many columns, all of numbers, that nothing can be learned of each."""
    X = table.X
    if X.shape[1] < WIDE * len(table.used):
        return False
    columns = X.columns if isinstance(X, Table) else [X]
    return all(values.dtype.kind != "O" and not np.isnan(values).any() for values in columns)


def kernel_of(config: Config, table: Labelled | None, texts: frozenset[str]) -> str:
    if named := papers_settings(config):
        X = table and table.X
        if (
            isinstance(X, Table)
            and not texts
            and (X.dates or any(x.dtype == object for x in X.columns))
        ):
            findings.note("paper's machine", setting=named[0])
        return "linear" if texts else "rbf"
    if table is None:
        return "learned"
    only_text = texts and not _has_other_columns(table, texts)
    return "linear" if only_text or sparse.issparse(table.X) or _is_wide(table) else "learned"
