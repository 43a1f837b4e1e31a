"""Columns with a monotone rule leave the kernel, and enter as ramps whose weights keep a sign."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.encoding import NUMERIC
from fbeta.errors import InputError
from fbeta.kernels.metrics import BaseMetric, Training
from fbeta.kernels.metrics.terms import shapes
from fbeta.model.machines import Curves
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.selection.validation import Task
from fbeta.solvers import Auto
from fbeta.svm.primal import Centres, Features, PrimalFit
from fbeta.training.encode import EncodedData
from fbeta.training.settle import Settings

#: The spread that the ridge expects of a whole curve or a product, beside the kernel's 1.
_SPREAD = 0.3
#: Products are of so many long ramps of each column, among so many columns.
_LONG_RAMPS, _MOST_PAIRED = 3, 6
#: And with so many free columns.
_PARTNERS = 3
#: No value reaches this, so a ramp from here on is 1 only for a missing one.
_BEYOND = 1e300


class _Ramp(NamedTuple):
    feature: int
    start: float
    end: float
    gap: float

    @classmethod
    def between(cls, feature: int, ends: Array, fill: float) -> "_Ramp":
        start, end = ends
        return cls(feature, start, end, float(np.clip((fill - start) / (end - start), 0, 1)))

    def reversed(self) -> "_Ramp":
        return _Ramp(self.feature, self.end, self.start, 1 - self.gap)


#: A weight, and the one or two ramps that it multiplies.
_Term = tuple[float, _Ramp, _Ramp | None]


def _obstacle(data: EncodedData, settings: Settings) -> str:
    if data.table.labels.positive is None:
        return "several classes or labels: name one class as pos_label"
    if sparse.issparse(data.X) or not data.schema.encoding.has_columns:
        return "sparse rows, words or a precomputed kernel: use the learned kernel on a table"
    if settings.config.loss == "hinge" or not settings.recipe.kernel.definite:
        return "the hinge loss or an indefinite kernel: use another"
    return "" if isinstance(settings.solver, Auto) else 'a named solver: leave solver at "auto"'


def directions(data: EncodedData, settings: Settings) -> dict[int, int]:
    """By encoded feature: 1 if the positive class's score may only rise with it, -1 if fall."""
    rules: Mapping[Any, int] = settings.config.monotone or {}
    schema, found = data.schema, dict[int, int]()
    if any(rules.values()) and (obstacle := _obstacle(data, settings)):
        raise InputError(f"monotone rules cannot be guaranteed with {obstacle}")
    for key, sign in rules.items():
        name = schema.name_of(key)
        if name not in schema.names:
            raise InputError(f"monotone names {key!r}: use one of {listing(schema.names, 20)}")
        place = schema.names.index(name)
        kind = schema.columns[place].kind if schema.columns else "number"
        if sign and kind not in (*NUMERIC, "unused"):
            held = "categories" if kind == "category" else kind
            raise InputError(
                f"column {name!r} holds {held}, without an order for a "
                "monotone rule: give it as numbers, or drop its rule"
            )
        is_ruled = sign and place in schema.owners
        if is_ruled and found.setdefault(schema.owners.index(place), int(sign)) != sign:
            raise InputError(f"column {name!r} has two opposite rules: drop one")
    return found


def _of_column(training: Training, feature: int, sign: int) -> tuple[list[_Term], list[_Ramp]]:
    """Its own terms, and its long ramps. All rise as the score may."""
    values = training.blur.take(training.rows.index).blurred(training.X[:, feature] * 1.0)
    terms, present = list[_Term](), values[~np.isnan(values)]
    if len(present) < len(values):
        flag = _Ramp(feature, _BEYOND, 2 * _BEYOND, 1.0)
        terms += [(_SPREAD, flag, None), (-_SPREAD, flag, None)]
    if not len(present) or not np.ptp(present):
        return terms, []
    (fill,), (knots,), (rise,), _ = shapes(values[None].astype(float), training.share, True)
    knots, rise = np.unique(knots)[::sign], rise[np.diff(knots) > 0][::sign] / rise.sum()
    short = [_Ramp.between(feature, knots[k : k + 2], fill) for k in range(len(rise))]
    terms += [(_SPREAD * share**0.5, ramp, None) for share, ramp in zip(rise, short, strict=True)]
    cuts = np.unique(np.linspace(0, len(rise), _LONG_RAMPS + 1).round().astype(int))
    long = [_Ramp.between(feature, knots[cuts[k : k + 2]], fill) for k in range(len(cuts) - 1)]
    return terms + [(_SPREAD, ramp, None) for ramp in long], long


def _products(long: list[list[_Ramp]]) -> Iterator[_Term]:
    """Both of two ramps, and either of them. Each rises with both."""
    for first, second in combinations(long[:_MOST_PAIRED], 2):
        for a, b in product(first, second):
            yield from ((_SPREAD, a, b), (-_SPREAD, a.reversed(), b.reversed()))


def _partners(training: Training, metric: BaseMetric) -> list[int]:
    """The free columns that count most in the distance."""
    rows = training.rows.source[training.rows.index[:: 1 + len(training.rows) // 256]]
    shares = metric.by_feature(metric.typical_parts(metric.embed(rows)), rows.shape[1])
    read = [k for k in training.order if shares[k] > 0]
    return sorted(read, key=lambda k: -shares[k])[:_PARTNERS]


def curves_for(
    training: Training, rules: Mapping[int, int], metric: BaseMetric | None = None
) -> Curves | None:
    """With each weight at its sign, and at the size that the ridge expects of it.

    Given the ``metric``, a ruled column's slope may also depend on the leading free ones.
    """
    columns = [_of_column(training, k, rules[k]) for k in training.order if k in rules]
    terms = [term for own, _ in columns for term in own]
    terms += _products([long for _, long in columns])
    for feature in _partners(training, metric) if metric else ():
        free = _of_column(training, feature, 1)[1]
        ruled = [ramp for _, long in columns[:_MOST_PAIRED] for ramp in long]
        terms += [(_SPREAD, a, g) for a, b in product(ruled, free) for g in (b, b.reversed())]
    if not terms:
        return None
    ramps = list(dict.fromkeys(ramp for _, *both in terms for ramp in both if ramp))
    factors = [[ramps.index(a), ramps.index(b) if b else -1] for _, a, b in terms]
    weights = np.array([weight for weight, *_ in terms])
    features, starts, ends, gaps = map(np.array, zip(*ramps, strict=True))
    return Curves(features, starts, ends, gaps, np.array(factors), weights)


def on_curves(problem: Task, curves: Curves | None) -> Task:
    """For the search: the problem of what the kernel must add to the curves alone."""
    if curves is None or not np.ptp(problem.y):
        return problem
    theta = {param.name: param.first for param in problem.kernel.parameters(1.0)}
    theta["C"] = 1 / float(problem.weight.mean())
    features = Features(problem, theta, Centres(problem.rows.read(slice(1))), curves.weighted_terms)
    alone = PrimalFit(problem, theta, features, np.zeros(len(problem)))
    return replace(problem, offset=alone.values)
