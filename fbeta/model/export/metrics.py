"""Each built-in metric and kernel, for one encoded row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import RBF, Laplacian, Polynomial, Sigmoid
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics import terms
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.metrics.terms import PRIME, Pieces
from fbeta.kernels.metrics.warped import Warped
from fbeta.model.export.graph import Tensor, joined, refusal
from fbeta.runtime.arrays import Array
from fbeta.runtime.tolerance import tolerance

#: Given vectors, and a function that picks some columns of a tensor, the row's measure to those.
Measure = Callable[[Array, Callable[[Tensor], Tensor]], Tensor]
_DAY = 86_400.0


def _curve(x: Tensor, knots: Array, rise: Array) -> Tensor:
    """For each entry, the height of its own broken line."""
    length = np.diff(knots)
    along = (x.column() - knots[:, :-1]) / np.where(length > 0, length, 1)
    return (along.clip(0, 1) * rise).sum(1)


def scaled(x: Tensor, metric: Any) -> Tensor:
    """As `Scaled.embed`."""
    if scaler := metric.scaler:
        if scaler.kind == "standard":
            x = x.clip(*scaler.shape)
        elif scaler.kind == "asinh":
            x = (x - scaler.shape[0]) / scaler.shape[1]
            x = x.op("Sign") * (x.op("Abs") + (x * x + 1).op("Sqrt")).op("Log")
        elif scaler.kind == "rank":
            knots, ranks = np.split(scaler.shape.T, 2, axis=1)
            x = _curve(x, knots, np.diff(ranks)) + ranks[:, 0]
        x = (x - scaler.centre) * scaler.factor
    if isinstance(metric, Weighted):
        x = x * metric.weights ** (0.5 if metric.measure == "sqeuclidean" else 1)
    return x


def _over(x: Tensor, divisor: float) -> Tensor:
    return (x / divisor).op("Floor")


def _modulo(x: Tensor, divisor: float) -> Tensor:
    return x - _over(x, divisor) * divisor


def _month(days: Tensor) -> Tensor:
    """From 0 for January. The calendar repeats in 146,097 days, and is regular from March on."""
    day = _modulo(days + 719_468, 146_097)
    year = _over(day - _over(day, 1460) + _over(day, 36_524) - _over(day, 146_096), 365)
    in_year = day - (365 * year + _over(year, 4) - _over(year, 100))
    return _modulo(_over(5 * in_year + 2, 153) + 2, 12)


def _terms(row: Tensor, pieces: Pieces, level: Tensor, part: int, which: Array) -> Tensor:
    """As `Term.of`, for all terms of one part."""
    x, special = row[pieces.column[which]], pieces.special[which]
    if part == terms.COUNT:
        its_level = level[pieces.among_coded(pieces.column[which])].to(np.int64)
        return row.like(np.log(pieces.counts + 1.0))[its_level]
    if part == terms.SPECIAL:
        near = (
            (x - special)
            .op("Abs")
            .test("LessOrEqual", tolerance(special, pieces.resolution[which]))
        )
        return near.to(float) + x.test("IsNaN").to(float) * np.isnan(special)
    if part == terms.HOUR:
        return _modulo(x, _DAY) / 3600
    if part in (terms.WEEKDAY, terms.MONTH):
        return _month(_over(x, _DAY)) if part == terms.MONTH else _modulo(_over(x, _DAY) + 3, 7)
    if part == terms.VALUE:
        return x
    z = row[pieces.partner[which]]
    if part == terms.RATIO:
        return x / (x.op("Abs") + special * z.op("Abs"))
    return x * z if part == terms.PRODUCT else x + special * z


def _warped(row: Tensor, metric: Warped) -> list[Tensor | None]:
    """The three runs of entries of `Warped.embed_new`."""
    pieces = metric.pieces
    runs = list[Tensor | None]([None] * 3)
    level = row
    if len(pieces.coded):
        codes = row[pieces.coded]
        level = codes.replaced(codes.test("Less", 0), pieces.levels).op("Min", pieces.levels - 1)
        runs[2] = level = level + pieces.first_level
    if len(pieces.crossed):
        first, second = pieces.among_coded(pieces.crossed.T)
        both = level[first] * len(pieces.counts) + level[second]
        runs[2] = joined([level, _modulo(both, PRIME)])
    if len(pieces.column):
        groups = {part: np.flatnonzero(pieces.part == part) for part in np.unique(pieces.part)}
        x = joined([_terms(row, pieces, level, *group) for group in groups.items()])
        x = x[np.concatenate([*groups.values()]).argsort()]
        x = x.replaced(x.test("IsNaN"), pieces.fill)
        runs[0] = _curve(x, pieces.knots, metric.rise)
        if len(pieces.standard):
            low, high, centre, factor = pieces.standard.T
            runs[1] = (x[np.arange(len(low))].clip(low, high) - centre) * (factor * metric.slope)
    return [None if run is None else run.to(np.float32).to(metric.dtype).column() for run in runs]


def measure(row: Tensor, metric: Any) -> Measure:
    if type(metric) in (Scaled, Weighted):
        z = scaled(row, metric).column()

        def plain(vectors: Array, pick: Callable[[Tensor], Tensor]) -> Tensor:
            V = pick(z.like(vectors.T))
            if metric.measure == "dot":
                return (V * z).sum()
            gaps = V - z
            return (gaps * gaps if metric.measure == "sqeuclidean" else gaps.op("Abs")).sum()

        return plain
    if not isinstance(metric, Warped):
        raise refusal("a metric of your own")
    u, v, codes = _warped(row, metric)

    def mixed(vectors: Array, pick: Callable[[Tensor], Tensor]) -> Tensor:
        U, V, C, _ = np.split(vectors.T, np.cumsum(metric.pieces.measure))
        parts = [] if u is None else [(pick(u.like(U)) - u).op("Abs").sum()]
        if v is not None:
            gaps = pick(v.like(V)) - v
            parts.append((gaps * gaps).sum())
        if codes is not None:
            differs = (pick(codes.like(C)) - codes).op("Abs").op("Min", 1)
            parts.append(codes.like(2 * metric.weight) @ differs)
        return parts[0].op("Sum", *parts[1:])

    return mixed


def kernel_values(kernel: Any, D: Tensor, theta: Theta) -> Tensor:
    kind = type(kernel)
    if kind is Learned and kernel.profile is None:
        return ((D / theta["alpha"] + 1).op("Log") * -theta["alpha"]).op("Exp")
    if kind in (RBF, Laplacian):
        return (D * -(0.5 / theta["sigma2"] if kind is RBF else theta["sigma2"] ** -0.5)).op("Exp")
    if kind not in (Polynomial, Sigmoid):
        raise refusal("a kernel or a profile of your own")
    inner = D / theta["sigma2"] + float(theta.get("offset", kernel.offset))
    return inner**kernel.degree if kind is Polynomial else inner.op("Tanh")
