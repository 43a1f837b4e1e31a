"""Monotone constraints. Such a column leaves the kernel, and enters as ramps of a fixed sign."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from fbeta.data.encoding import NUMERIC
from fbeta.errors import InputError
from fbeta.kernels.metrics import BaseMetric, Training
from fbeta.kernels.metrics.terms import shapes
from fbeta.model.machines import Curves
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.validation import LARGEST
from fbeta.selection.validation import Task
from fbeta.svm.primal import Centres, Features, PrimalFit
from fbeta.training.encode import EncodedData
from fbeta.training.offsets import MAX_PAIRED_COLUMNS
from fbeta.training.settle import Settings

#: The prior standard deviation of a whole curve or a product, where that of the kernel is 1.
_PRIOR_STD = 0.3
#: Each column also has a few long ramps. Only these are multiplied with those of other columns.
_LONG_RAMPS = 3
#: A constrained column's slope may depend on this many unconstrained columns.
_FREE_PARTNERS = 3
#: No value comes near this, so a ramp that starts here is 1 only for a missing value.
_UNREACHABLE = LARGEST**5


class _Ramp(NamedTuple):
    """Goes from 0 at ``start`` to 1 at ``end``, and is ``if_missing`` for a missing value."""

    feature: int
    start: float
    end: float
    if_missing: float

    @classmethod
    def between(cls, feature: int, ends: Array, fill: float) -> "_Ramp":
        start, end = ends
        return cls(feature, start, end, float(np.clip((fill - start) / (end - start), 0, 1)))

    def reversed(self) -> "_Ramp":
        return _Ramp(self.feature, self.end, self.start, 1 - self.if_missing)


#: A weight, and the one or two ramps that it multiplies.
_Term = tuple[float, _Ramp, _Ramp | None]


def directions(data: EncodedData, settings: Settings) -> dict[int, int]:
    """Map each constrained feature to 1 if the score may only rise with it, or else to -1."""
    rules: Mapping[Any, int] = settings.config.monotone or {}
    schema, found = data.schema, dict[int, int]()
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
    """Return a column's own terms and its long ramps. All rise in the direction of ``sign``."""
    values = training.blur.take(training.rows.index).blurred(training.X[:, feature] * 1.0)
    terms, present = list[_Term](), values[~np.isnan(values)]
    if len(present) < len(values):
        flag = _Ramp(feature, _UNREACHABLE, 2 * _UNREACHABLE, 1.0)
        terms += [(_PRIOR_STD, flag, None), (-_PRIOR_STD, flag, None)]
    if not len(present) or not np.ptp(present):
        return terms, []
    (fill,), (knots,), (rise,), _ = shapes(values[None].astype(float), training.share, True)
    knots, rise = np.unique(knots)[::sign], rise[np.diff(knots) > 0][::sign] / rise.sum()
    short = [_Ramp.between(feature, knots[k : k + 2], fill) for k in range(len(rise))]
    terms += [
        (_PRIOR_STD * share**0.5, ramp, None) for share, ramp in zip(rise, short, strict=True)
    ]
    cuts = np.unique(np.linspace(0, len(rise), _LONG_RAMPS + 1).round().astype(int))
    long = [_Ramp.between(feature, knots[cuts[k : k + 2]], fill) for k in range(len(cuts) - 1)]
    return terms + [(_PRIOR_STD, ramp, None) for ramp in long], long


def _products(long: list[list[_Ramp]]) -> Iterator[_Term]:
    """Yield ab and -(1 - a)(1 - b) for the ramps of two columns. Both rise with a and b."""
    for first, second in combinations(long[:MAX_PAIRED_COLUMNS], 2):
        for a, b in product(first, second):
            yield from ((_PRIOR_STD, a, b), (-_PRIOR_STD, a.reversed(), b.reversed()))


def _partners(training: Training, metric: BaseMetric) -> list[int]:
    """Return the unconstrained columns that count most in the distance."""
    rows = training.rows.source[training.rows.index[:: 1 + len(training.rows) // 256]]
    shares = metric.by_feature(metric.typical_parts(metric.embed(rows)), rows.shape[1])
    read = [k for k in training.order if shares[k] > 0]
    return sorted(read, key=lambda k: -shares[k])[:_FREE_PARTNERS]


def curves_for(
    training: Training, rules: Mapping[int, int], metric: BaseMetric | None = None
) -> Curves | None:
    """Build the curves. Each weight has its required sign, and the size of its prior.

    Given the ``metric``, a constrained column's slope may also depend on the leading other ones.
    """
    columns = [_of_column(training, k, rules[k]) for k in training.order if k in rules]
    terms = [term for own, _ in columns for term in own]
    terms += _products([long for _, long in columns])
    for feature in _partners(training, metric) if metric else ():
        free = _of_column(training, feature, 1)[1]
        ruled = [ramp for _, long in columns[:MAX_PAIRED_COLUMNS] for ramp in long]
        terms += [(_PRIOR_STD, a, g) for a, b in product(ruled, free) for g in (b, b.reversed())]
    if not terms:
        return None
    ramps = list(dict.fromkeys(ramp for _, *both in terms for ramp in both if ramp))
    factors = [[ramps.index(a), ramps.index(b) if b else -1] for _, a, b in terms]
    weights = np.array([weight for weight, *_ in terms])
    features, starts, ends, if_missing = map(np.array, zip(*ramps, strict=True))
    return Curves(features, starts, ends, if_missing, np.array(factors), weights)


def on_curves(problem: Task, curves: Curves | None) -> Task:
    """Fit the curves alone and make them the offset, so that the search fits what is left."""
    if curves is None or not np.ptp(problem.y):
        return problem
    theta = {param.name: param.first for param in problem.kernel.parameters(1.0)}
    theta["C"] = 1 / float(problem.weight.mean())
    features = Features(problem, theta, Centres(problem.rows.read(slice(1))), curves.weighted_terms)
    alone = PrimalFit(problem, theta, features, np.zeros(len(problem)))
    return replace(problem, offset=alone.values)
