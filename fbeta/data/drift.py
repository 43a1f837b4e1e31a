"""Whether new rows' columns have clearly moved from those of training.

Every check compares one share of the rows, then and now: those that are missing, that have a common
value, or that lie below a quantile. The difference must be both large and beyond chance.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from fbeta.data.encoding import Column, numbers
from fbeta.data.schema import Schema
from fbeta.data.table import Table
from fbeta.data.units import Units
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array

_QUANTILES, _LEVELS = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1), 20
#: A share has moved clearly at this Cohen's h, which is 50% against 67%, or 0 against 3%.
_CLEAR = 0.35
#: The chance of any false alarm, over about so many independent checks of each column.
_FALSE_ALARMS, _CHECKS = 0.01, 8
#: Sparse rows of more columns are judged by how many values they hold.
_WIDE = 1000


class Summary(NamedTuple):
    """Counts of a column's rows. ``edges`` are quantiles of those without a ``common`` value."""

    rows: int
    missing: int
    common: list[float]
    counts: list[int]
    edges: list[float]
    below: list[int]
    #: Independent observations for each row, of its value and of its being missing.
    evidence: float = 1.0
    missing_evidence: float = 1.0


def _series(schema: Schema, X: Any) -> Iterator[tuple[Column, Array]]:
    """Each column in use, as floats with NaN where one is missing."""
    if not schema.columns or not isinstance(X := schema.checked(X), Table):
        X = schema.matrix(X)
        if sparse.issparse(X) and X.shape[1] > _WIDE:
            yield Column("values in a row", "number"), np.diff(X.indptr) * 1.0
            return
        for k, name in enumerate(schema.names):
            own = X[:, [k]].toarray()[:, 0] if sparse.issparse(X) else X[:, k].astype(float)
            yield schema.columns[k] if schema.columns else Column(name, "number"), own
        return
    for column in (column for column in schema.columns if column.kind != "unused"):
        values = X.columns[X.names.index(column.name)]
        if column.kind == "text":
            yield column, column.rare_words(values)
        elif column.kind == "category":
            yield column, np.where(column.missing(values), np.nan, column.codes(values, False))
        else:
            yield column, numbers(column, values)


def _counted(values: Array, common: list[float], edges: list[float]) -> Summary:
    rest = np.sort(values[~np.isnan(values) & ~np.isin(values, common)])
    counts = [int((values == one).sum()) for one in common]
    # The first edge is the least value, and what counts there is lying outside the range.
    below = [int(rest.searchsorted(edge, "right" if k else "left")) for k, edge in enumerate(edges)]
    return Summary(len(values), int(np.isnan(values).sum()), common, counts, edges, below)


def _worth(units: Units, values: Array) -> float:
    return 1 / units.design_effect(values, np.ones(len(values)))


def summarise(schema: Schema, X: Any, units: Units, clocks: Collection[str]) -> dict[str, Summary]:
    """By column. ``clocks`` only tell the time, so that later values are no surprise."""
    found = {}
    for column, values in _series(schema, X):
        present = values[~np.isnan(values)]
        levels, counts = np.unique(present, return_counts=True)
        common, rest = levels[counts >= 0.3 * len(present)], present
        if column.kind == "category":
            common = levels[(levels >= 0) & (levels < _LEVELS)]
        rest = present[~np.isin(present, common)] if column.kind != "category" else present[:0]
        edges = np.quantile(rest, _QUANTILES, method="nearest").tolist() if len(rest) else []
        missing, evidence = np.isnan(values), 0.0
        if len(present) and column.name not in clocks:
            evidence = _worth(units.take(~missing), present)
        found[column.name] = _counted(values, common.tolist(), edges)._replace(
            evidence=evidence, missing_evidence=_worth(units, missing) if missing.any() else 1.0
        )
    return found


def _changes(column: Column, then: Summary, values: Array) -> Iterator[tuple[Any, ...]]:
    """For each check: the count and its total then, the same now, and what to say."""
    now = _counted(values, then.common, then.edges)
    had, have = then.rows - then.missing, now.rows - now.missing

    def shares(what: str, a: int, n: int, b: int, m: int) -> tuple[Any, ...]:
        return a, n, b, m, f"{what} in {b / max(m, 1):.0%} of the rows, against {a / max(n, 1):.0%}"

    yield shares("missing", then.missing, then.rows, now.missing, now.rows)
    if column.kind == "date":  # Later dates are what new rows have.
        return
    n, m = had - sum(then.counts), have - sum(now.counts)
    if then.edges and m:
        rest = values[~np.isnan(values) & ~np.isin(values, then.common)]
        low, middle, high = np.quantile(rest, (0.05, 0.5, 0.95), method="nearest")
        what = "the share of unusual words is " * (column.kind == "text")
        text = "{}typically {:.4g} (most from {:.4g} to {:.4g}), against {:.4g} ({:.4g} to {:.4g})"
        text = text.format(what, middle, low, high, then.edges[4], then.edges[1], then.edges[-2])
        yield from ((a, n, b, m, text) for a, b in zip(then.below, now.below, strict=True))
    for value, a, b in zip(then.common, then.counts, now.counts, strict=True):
        name = (column.categories + column.others)[int(value)] if column.kind == "category" else 0
        yield shares(repr(name) if column.kind == "category" else f"{value:.4g}", a, had, b, have)
    what = "a rare or new value" if column.kind == "category" else "an uncommon value"
    yield shares(what, n, had, m, have)


def _surprise(a: int, n: int, b: int, m: int) -> float:
    """The log likelihood ratio of two shares against one, or 0 unless they clearly differ."""
    if not n * m or 2 * abs(np.arcsin((a / n) ** 0.5) - np.arcsin((b / m) ** 0.5)) < _CLEAR:
        return 0.0
    pooled = (a + b) / (n + m)
    expected = np.outer([n, m], [pooled, 1 - pooled])
    return float(rel_entr([[a, n - a], [b, m - b]], expected).sum())


def moved(schema: Schema, summaries: Mapping[str, Summary], X: Any) -> dict[str, str]:
    """By column, how it has moved."""
    needed, found = np.log(len(summaries) * _CHECKS / _FALSE_ALARMS), {}
    with notices.collected():  # Predicting gives them.
        for column, values in _series(schema, X):
            then = summaries[column.name]
            worths = chain([then.missing_evidence], repeat(then.evidence))  # As `_changes` goes.
            checks = zip(worths, _changes(column, then, values), strict=False)
            strength, text = max((worth * _surprise(*n), text) for worth, (*n, text) in checks)
            if strength > needed:
                found[column.name] = f"{text} in training"
    return found
