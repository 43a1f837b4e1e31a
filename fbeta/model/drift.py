"""Detects drift: columns and scores of new rows that have clearly moved from those of training.

Every check compares a share of the rows, then and now: those that are missing, that have a common
value, or that lie below a quantile. The difference must be both large and significant.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from fbeta.data.encoding import Column, numbers
from fbeta.data.identifiers import MIN_ID_LEVELS
from fbeta.data.schema import Schema
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.kernels.metrics.terms import SECONDS_PER_DAY
from fbeta.model.fields import finite
from fbeta.runtime import notices
from fbeta.runtime.arrays import FEW_ROWS, Array, as_dense
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import Units

_QUANTILES = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1)
#: The smallest effects that count, as Cohen's h. 0.35 is 50% against 67%, or 0 against 3%.
_MIN_COLUMN_EFFECT, _MIN_FLAGGED_EFFECT, _MIN_SCORE_EFFECT = 0.35, 0.1, 0.5
#: How far left-out values may be from those of new rows, near the threshold and elsewhere.
_FLAGGED_SLACK, _SCORE_SLACK = 0.02, 0.15
_FALSE_ALARM_RATE = 0.01
_INDEPENDENT_CHECKS_PER_COLUMN = 8
#: Wider sparse rows are judged only by how many values they hold, under the name `_BY_COUNT`.
_MAX_SPARSE_COLUMNS = 1000
_BY_COUNT = "values in a row"
#: A date counts as too early by this many seconds, or by the span of training if that is more.
_MIN_TOO_EARLY = 5 * 365 * SECONDS_PER_DAY


class Summary(NamedTuple):
    """The distribution of a column, as counts of rows."""

    rows: int
    missing: int
    #: The commonest values, and how many rows have each.
    common: list[float]
    counts: list[int]
    #: Quantiles of the other values, and how many of those lie below each.
    edges: list[float]
    below: list[int]
    #: The effective sample size per row, for its value and for its being missing.
    evidence: float = 1.0
    missing_evidence: float = 1.0
    #: The Good-Turing estimate of the share of new rows with an unseen level, or 1 if unknown.
    unseen: float = 1.0

    @classmethod
    def read(cls, *stored: Any) -> "Summary":
        rows, missing, common, counts, edges, below, *rest = stored
        lists = [*map(float, common)], [*map(int, counts)], [*map(float, edges)], [*map(int, below)]
        return cls(int(rows), int(missing), *lists, *map(finite, rest))


def _columns_as_floats(schema: Schema, X: Any) -> Iterator[tuple[Column, Array]]:
    """Yield each column that is in use, with NaN where a value is missing."""
    if not schema.columns or not isinstance(X := schema.checked(X), Table):
        X = schema.matrix(X)
        if sparse.issparse(X) and X.shape[1] > _MAX_SPARSE_COLUMNS:
            yield Column(_BY_COUNT, "number"), np.diff(X.indptr).astype(float)
            return
        for k, name in enumerate(schema.names):
            column = schema.columns[k] if schema.columns else Column(name, "number")
            yield column, as_dense(X[:, [k]])[:, 0].astype(float)
        return
    given = dict(zip(X.names, X.columns, strict=True))
    for column in (column for column in schema.columns if column.kind != "unused"):
        values = given[column.name]
        if column.kind == "text":
            yield column, column.rare_words(values)
        elif column.kind == "category":
            yield column, np.where(column.missing(values), np.nan, column.codes(values, False))
        else:
            yield column, numbers(column, values)


def _counted(values: Array, common: list[float], edges: list[float]) -> Summary:
    rest = np.sort(values[~np.isnan(values) & ~np.isin(values, common)])
    counts = [int((values == value).sum()) for value in common]
    # The first edge is the minimum, so only values strictly below it count there.
    below = [int(rest.searchsorted(edge, "right" if k else "left")) for k, edge in enumerate(edges)]
    return Summary(len(values), int(np.isnan(values).sum()), common, counts, edges, below)


def _evidence(units: Units, values: Array) -> float:
    return 1 / units.design_effect(values, np.ones(len(values)))


def _singleton_share(units: Units, levels: Array) -> float:
    """Return the share of the rows whose level was pooled, or belongs to a single unit."""
    codes = np.unique(levels, return_inverse=True)[1]
    numbers = units.numbers(len(levels))
    holders = np.bincount(np.unique(np.c_[codes, numbers], axis=0)[:, 0])
    return float(np.mean((holders[codes] == 1) | (levels < 0))) if len(codes) else 1.0


def summarise(
    schema: Schema, X: Any, units: Units, subjects: Subjects, time_columns: Collection[str]
) -> dict[str, Summary]:
    """Summarise each column. New values of the ``time_columns`` are expected, and not checked."""
    found = {}
    for column, values in _columns_as_floats(schema, X):
        shown = values if column.kind == "category" else subjects.blurred(values)
        present = shown[~np.isnan(values)]
        levels, counts = np.unique(present, return_counts=True)
        if column.kind == "category":  # Levels have no order, and so no quantiles.
            common = levels[(levels >= 0) & (levels < MIN_ID_LEVELS) & (counts >= FEW_ROWS)]
            rest = present[:0]
        else:
            common = levels[counts >= 0.3 * len(present)]
            rest = present[~np.isin(present, common)]
        edges = np.quantile(rest, _QUANTILES, method="nearest").tolist() if len(rest) else []
        missing, evidence = np.isnan(values), 0.0
        if len(present) and column.name not in time_columns:
            evidence = _evidence(units.take(~missing), present)
        found[column.name] = _counted(values, common.tolist(), edges)._replace(
            evidence=evidence,
            missing_evidence=_evidence(units, missing) if missing.any() else 1.0,
            unseen=_singleton_share(units.take(~missing), present)
            if column.kind == "category"
            else 1.0,
        )
    return found


def are_valid(summaries: Mapping[str, Summary], schema: Schema) -> bool:
    """Whether stored summaries are ones that `summarise` could have made."""
    used = {column.name: column for column in schema.columns if column.kind != "unused"}

    def is_sound(name: str, summary: Summary) -> bool:
        counts = [summary.missing, *summary.counts, *summary.below]
        column = used.get(name, Column(name, "number"))
        levels = range(len(column.categories + column.others))
        return (
            all(0 <= count <= summary.rows < 2**53 for count in counts)
            and len(summary.common) == len(summary.counts)
            and len(summary.edges) == len(summary.below) in (0, len(_QUANTILES))
            and (column.kind != "category" or all(code in levels for code in summary.common))
        )

    named = set(summaries) in ({_BY_COUNT}, set(used or schema.names))
    return named and all(is_sound(*pair) for pair in summaries.items())


def _snapped(values: Array, marks: list[float]) -> Array:
    """Set values that differ from a mark only by float32's rounding to that mark."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
        for mark in marks:
            is_mark = (values == float(np.float32(mark))) | (rounded == np.float64(mark))
            values = np.where(is_mark, mark, values)
    return values


def _checks(column: Column, then: Summary, values: Array) -> Iterator[tuple[float, str]]:
    """Yield the strength and the description of each check: a of n rows then, b of m rows now."""
    values = _snapped(values, then.common + then.edges)
    now = _counted(values, then.common, then.edges)
    had = then.rows - then.missing
    have = now.rows - now.missing

    def shares(what: str, a: float, n: int, b: int, m: int, evidence: float = then.evidence) -> Any:
        text = f"{what} in {b / max(m, 1):.0%} of the rows, against {a / max(n, 1):.0%}"
        return evidence * _log_ratio(a, n, b, m, _MIN_COLUMN_EFFECT), text

    yield shares("missing", then.missing, then.rows, now.missing, now.rows, then.missing_evidence)
    if column.kind == "date":  # Later dates are expected, and so are somewhat earlier ones.
        known = [*then.common, *then.edges] or [-np.inf]
        earliest = min(known) - max(max(known) - min(known), _MIN_TOO_EARLY)
        early = int((values < earliest).sum()) if had else 0
        yield shares("a date many years before those of training", 0, had, early, have, 1.0)
        return
    if column.kind == "category" and (unseen := int((values < 0).sum())) > then.unseen * have:
        yield shares("an unseen level", then.unseen * had, had, unseen, have)
    n, m = had - sum(then.counts), have - sum(now.counts)
    if then.edges and m:
        rest = values[~np.isnan(values) & ~np.isin(values, then.common)]
        low, middle, high = np.quantile(rest, (0.05, 0.5, 0.95), method="nearest")
        what = "the share of unusual words is " if column.kind == "text" else ""
        text = "{}typically {:.4g} (most from {:.4g} to {:.4g}), against {:.4g} ({:.4g} to {:.4g})"
        text = text.format(what, middle, low, high, then.edges[4], then.edges[1], then.edges[-2])
        for a, b in zip(then.below, now.below, strict=True):
            yield then.evidence * _log_ratio(a, n, b, m, _MIN_COLUMN_EFFECT), text
    levels = column.categories + column.others
    for value, a, b in zip(then.common, then.counts, now.counts, strict=True):
        name = repr(levels[int(value)]) if column.kind == "category" else f"{value:.4g}"
        yield shares(name, a, had, b, have)
    what = "a rare or new value" if column.kind == "category" else "an uncommon value"
    yield shares(what, n, had, m, have)


def _log_ratio(a: float, n: float, b: int, m: int, effect: float) -> float:
    """Return the log likelihood ratio of a/n differing from b/m, or 0 for a smaller ``effect``."""
    if not n * m or 2 * abs(np.arcsin((a / n) ** 0.5) - np.arcsin((b / m) ** 0.5)) < effect:
        return 0.0
    pooled = (a + b) / (n + m)
    expected = np.outer([n, m], [pooled, 1 - pooled])
    return float(rel_entr([[a, n - a], [b, m - b]], expected).sum())


def _critical_ratio(columns: int) -> float:
    """Return the log likelihood ratio that a check must exceed, with Bonferroni's correction."""
    return float(np.log(columns * _INDEPENDENT_CHECKS_PER_COLUMN / _FALSE_ALARM_RATE))


def moved_columns(schema: Schema, summaries: Mapping[str, Summary], X: Any) -> dict[str, str]:
    """Describe how each column has moved, for those that have."""
    needed, found = _critical_ratio(len(summaries)), {}
    with notices.collected():  # predict reports the same notices.
        for column, values in _columns_as_floats(schema, X):
            strength, text = max(_checks(column, summaries[column.name], values))
            if strength > needed:
                found[column.name] = f"{text} in training"
    return found


def moved_scores(
    outlook: Outlook, threshold: float, values: Array, machines: int
) -> Iterator[tuple[str, str]]:
    """Describe how new values differ from the left-out ones, at the threshold or a quartile."""
    then, weight = outlook.left_out.values, outlook.weight
    evidence = min(1.0, *(float(weight.mean()) * own for own in outlook.left_out.evidence if own))
    needed = _critical_ratio(machines)

    def moved(cut: float, effect: float, slack: float) -> str:
        before, now = np.average(then > cut, weights=weight), int((values > cut).sum())
        least, most = (np.average(then > cut + step, weights=weight) for step in (slack, -slack))
        nearest = min(1.0, float(np.clip(now / len(values), least, most)))
        ratio = _log_ratio(nearest * len(then), len(then), now, len(values), effect)
        if evidence * ratio <= needed:
            return ""
        return f"{now / len(values):.0%} of the rows, against {before:.0%} in training"

    if how := moved(threshold, _MIN_FLAGGED_EFFECT, _FLAGGED_SLACK):
        yield "share flagged", how
    for cut in np.quantile(then, [0.5, 0.25, 0.75]):
        if how := moved(cut, _MIN_SCORE_EFFECT, _SCORE_SLACK):
            yield "score", f"above {cut - threshold:.3g} in {how}"
            return
