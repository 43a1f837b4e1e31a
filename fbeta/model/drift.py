"""Whether new rows' columns have clearly moved from those of training.

Every check compares one share of the rows, then and now: those that are missing, that have a common
value, or that lie below a quantile. The difference must be both large and beyond chance.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from fbeta.data.encoding import Column, numbers
from fbeta.data.schema import Schema
from fbeta.data.subjects import Subjects
from fbeta.data.table import Table
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array, as_dense
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import Units

_QUANTILES, _LEVELS = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 1), 20
#: A share has moved clearly at this Cohen's h, which is 50% against 67%, or 0 against 3%.
_CLEAR = 0.35
#: The same for the share of the rows that are flagged, and for their scores.
_CLEAR_SHARE, _CLEAR_SCORE = 0.1, 0.5
#: Left-out values may differ from those of new rows by so much, near the threshold and elsewhere.
_SHARE_SLACK, _SCORE_SLACK = 0.02, 0.15
#: The chance of any false alarm, over about so many independent checks of each column.
_FALSE_ALARMS, _CHECKS = 0.01, 8
#: Sparse rows of more columns are judged by how many values they hold.
_WIDE, _BY_COUNT = 1000, "values in a row"
#: A date is too early by this, or by the range of the training dates if that is more.
_YEARS = 5 * 365 * 86_400
#: A level of fewer rows may be among the commonest by luck, which new rows will not have.
_LEAST_COUNT = 15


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
    #: The share of new rows that will have an unseen level, by Good and Turing; 1 if unknown.
    unseen: float = 1.0


def _series(schema: Schema, X: Any) -> Iterator[tuple[Column, Array]]:
    """Each column in use, as floats with NaN where one is missing."""
    if not schema.columns or not isinstance(X := schema.checked(X), Table):
        X = schema.matrix(X)
        if sparse.issparse(X) and X.shape[1] > _WIDE:
            yield Column(_BY_COUNT, "number"), np.diff(X.indptr).astype(float)
            return
        for k, name in enumerate(schema.names):
            column = schema.columns[k] if schema.columns else Column(name, "number")
            yield column, as_dense(X[:, [k]])[:, 0].astype(float)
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
    counts = [int((values == value).sum()) for value in common]
    # The first edge is the least value, and what counts there is lying outside the range.
    below = [int(rest.searchsorted(edge, "right" if k else "left")) for k, edge in enumerate(edges)]
    return Summary(len(values), int(np.isnan(values).sum()), common, counts, edges, below)


def _evidence(units: Units, values: Array) -> float:
    return 1 / units.design_effect(values, np.ones(len(values)))


def _lone(units: Units, levels: Array) -> float:
    """The share of the rows whose level no other unit has, or was pooled."""
    codes = np.unique(levels, return_inverse=True)[1]
    numbers = units.numbers(len(levels))
    holders = np.bincount(np.unique(np.c_[codes, numbers], axis=0)[:, 0])
    return float(np.mean((holders[codes] == 1) | (levels < 0))) if len(codes) else 1.0


def summarise(
    schema: Schema, X: Any, units: Units, subjects: Subjects, clocks: Collection[str]
) -> dict[str, Summary]:
    """By column. ``clocks`` only tell the time, so that later values are no surprise."""
    found = {}
    for column, values in _series(schema, X):
        shown = values if column.kind == "category" else subjects.blurred(values)
        present = shown[~np.isnan(values)]
        levels, counts = np.unique(present, return_counts=True)
        if column.kind == "category":  # Levels have no order, and so no quantiles.
            common = levels[(levels >= 0) & (levels < _LEVELS) & (counts >= _LEAST_COUNT)]
            rest = present[:0]
        else:
            common = levels[counts >= 0.3 * len(present)]
            rest = present[~np.isin(present, common)]
        edges = np.quantile(rest, _QUANTILES, method="nearest").tolist() if len(rest) else []
        missing, evidence = np.isnan(values), 0.0
        if len(present) and column.name not in clocks:
            evidence = _evidence(units.take(~missing), present)
        found[column.name] = _counted(values, common.tolist(), edges)._replace(
            evidence=evidence,
            missing_evidence=_evidence(units, missing) if missing.any() else 1.0,
            unseen=_lone(units.take(~missing), present) if column.kind == "category" else 1.0,
        )
    return found


def suit(schema: Schema, summaries: Mapping[str, Summary]) -> bool:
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


def _as_then(values: Array, marks: list[float]) -> Array:
    """With those that differ from a mark only by float32's rounding put back on it."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
        for mark in marks:
            values = np.where(
                (values == float(np.float32(mark))) | (rounded == np.float64(mark)), mark, values
            )
    return values


def _changes(column: Column, then: Summary, values: Array) -> Iterator[tuple[Any, ...]]:
    """For each check: a row's evidence, a count and its total then and now, and what to say."""
    values = _as_then(values, then.common + then.edges)
    now = _counted(values, then.common, then.edges)
    had = then.rows - then.missing
    have = now.rows - now.missing

    def shares(what: str, a: float, n: int, b: int, m: int, evidence: float = then.evidence) -> Any:
        text = f"{what} in {b / max(m, 1):.0%} of the rows, against {a / max(n, 1):.0%}"
        return evidence, a, n, b, m, text

    yield shares("missing", then.missing, then.rows, now.missing, now.rows, then.missing_evidence)
    if column.kind == "date":  # Later dates are what new rows have, and somewhat earlier ones too.
        known = [*then.common, *then.edges] or [-np.inf]
        early = (
            int((values < min(known) - max(max(known) - min(known), _YEARS)).sum()) if had else 0
        )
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
        pairs = zip(then.below, now.below, strict=True)
        yield from ((then.evidence, a, n, b, m, text) for a, b in pairs)
    for value, a, b in zip(then.common, then.counts, now.counts, strict=True):
        name = (column.categories + column.others)[int(value)] if column.kind == "category" else 0
        yield shares(repr(name) if column.kind == "category" else f"{value:.4g}", a, had, b, have)
    what = "a rare or new value" if column.kind == "category" else "an uncommon value"
    yield shares(what, n, had, m, have)


def _surprise(a: float, n: float, b: int, m: int, clear: float = _CLEAR) -> float:
    """The log likelihood ratio of two shares against one, or 0 unless they clearly differ."""
    if not n * m or 2 * abs(np.arcsin((a / n) ** 0.5) - np.arcsin((b / m) ** 0.5)) < clear:
        return 0.0
    pooled = (a + b) / (n + m)
    expected = np.outer([n, m], [pooled, 1 - pooled])
    return float(rel_entr([[a, n - a], [b, m - b]], expected).sum())


def moved(schema: Schema, summaries: Mapping[str, Summary], X: Any) -> dict[str, str]:
    """By column, how it has moved."""
    needed, found = np.log(len(summaries) * _CHECKS / _FALSE_ALARMS), {}
    with notices.collected():  # Predicting gives them.
        for column, values in _series(schema, X):
            checks = _changes(column, summaries[column.name], values)
            strength, text = max((evidence * _surprise(*n), text) for evidence, *n, text in checks)
            if strength > needed:
                found[column.name] = f"{text} in training"
    return found


def of_scores(
    outlook: Outlook, threshold: float, values: Array, machines: int
) -> Iterator[tuple[str, str]]:
    """How new rows' values differ from the left-out ones: in the share flagged, or a quartile."""
    then, weight = outlook.left_out.values, outlook.weight
    evidence = min(1.0, *(float(weight.mean()) * own for own in outlook.left_out.evidence if own))
    needed = np.log(machines * _CHECKS / _FALSE_ALARMS)

    def moved(cut: float, clear: float, slack: float) -> str:
        before, now = np.average(then > cut, weights=weight), int((values > cut).sum())
        least, most = (np.average(then > cut + step, weights=weight) for step in (slack, -slack))
        nearest = min(1.0, float(np.clip(now / len(values), least, most)))
        if evidence * _surprise(nearest * len(then), len(then), now, len(values), clear) <= needed:
            return ""
        return f"{now / len(values):.0%} of the rows, against {before:.0%} in training"

    if how := moved(threshold, _CLEAR_SHARE, _SHARE_SLACK):
        yield "share flagged", how
    for cut in np.quantile(then, [0.5, 0.25, 0.75]):
        if how := moved(cut, _CLEAR_SCORE, _SCORE_SLACK):
            yield "score", f"above {cut - threshold:.3g} in {how}"
            return
