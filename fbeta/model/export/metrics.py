"""The built-in metrics and kernels as ONNX nodes, for one encoded row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.fixed import RBF, Laplacian, Polynomial, Sigmoid
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics import terms
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.metrics.terms import PRIME, SECONDS_PER_DAY, Pieces
from fbeta.kernels.metrics.warped import Warped
from fbeta.model.export.graph import Tensor, joined, refusal
from fbeta.runtime.arrays import Array
from fbeta.runtime.tolerance import tolerance

#: Computes the row's distances or dot products with some vectors. Its second argument selects
#: among the vectors, which are the columns of the tensor that it is given.
Measure = Callable[[Array, Callable[[Tensor], Tensor]], Tensor]


def everything(vectors: Tensor) -> Tensor:
    """Select all vectors for a `Measure`."""
    return vectors


def _curve(x: Tensor, knots: Array, rise: Array) -> Tensor:
    """Evaluate each entry's own piecewise linear function."""
    length = np.diff(knots)
    along = (x.column() - knots[:, :-1]) / np.where(length > 0, length, 1)
    return (along.clip(0, 1) * rise).sum(1)


def scaled(x: Tensor, metric: Any) -> Tensor:
    """Mirror `Scaled.embed`."""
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


def _floor_divide(x: Tensor, divisor: float) -> Tensor:
    return (x / divisor).op("Floor")


def _modulo(x: Tensor, divisor: float) -> Tensor:
    return x - _floor_divide(x, divisor) * divisor


def _month(days: Tensor) -> Tensor:
    """Return the month, from 0. The calendar repeats every 146,097 days, counted from March."""
    day = _modulo(days + 719_468, 146_097)
    leap_days = _floor_divide(day, 1460) - _floor_divide(day, 36_524) + _floor_divide(day, 146_096)
    year = _floor_divide(day - leap_days, 365)
    in_year = day - (365 * year + _floor_divide(year, 4) - _floor_divide(year, 100))
    return _modulo(_floor_divide(5 * in_year + 2, 153) + 2, 12)


def _terms(row: Tensor, pieces: Pieces, level: Tensor, part: int, which: Array) -> Tensor:
    """Mirror `Term.of`, for all terms of one kind."""
    x, special = row[pieces.column[which]], pieces.special[which]
    if part == terms.COUNT:
        its_level = level[pieces.among_coded(pieces.column[which])].to(np.int64)
        return row.like(np.log(pieces.counts + 1.0))[its_level]
    if part == terms.SPECIAL:
        allowed = tolerance(special, pieces.resolution[which])
        near = (x - special).op("Abs").test("LessOrEqual", allowed)
        return near.to(float) + x.test("IsNaN").to(float) * np.isnan(special)
    if part == terms.HOUR:
        return _modulo(x, SECONDS_PER_DAY) / 3600
    if part in (terms.WEEKDAY, terms.MONTH):
        days = _floor_divide(x, SECONDS_PER_DAY)
        return _month(days) if part == terms.MONTH else _modulo(days + 3, 7)
    if part == terms.VALUE:
        return x
    z = row[pieces.partner[which]]
    if part == terms.RATIO:
        return x / (x.op("Abs") + special * z.op("Abs"))
    return x * z if part == terms.PRODUCT else x + special * z


def _warped(row: Tensor, metric: Warped) -> list[Tensor | None]:
    """Mirror `Warped.embed_new`. Return its three blocks: curves, smooth terms and categories."""
    pieces = metric.pieces
    blocks = list[Tensor | None]([None] * 3)
    level = row
    if len(pieces.coded):
        codes = row[pieces.coded]
        level = codes.replaced(codes.test("Less", 0), pieces.levels).op("Min", pieces.levels - 1)
        blocks[2] = level = level + pieces.first_level
    if len(pieces.crossed):
        first, second = pieces.among_coded(pieces.crossed.T)
        both = level[first] * len(pieces.counts) + level[second]
        blocks[2] = joined([level, _modulo(both, PRIME)])
    if len(pieces.column):
        groups = {part: np.flatnonzero(pieces.part == part) for part in np.unique(pieces.part)}
        x = joined([_terms(row, pieces, level, *group) for group in groups.items()])
        x = x[np.concatenate([*groups.values()]).argsort()]
        x = x.replaced(x.test("IsNaN"), pieces.fill)
        blocks[0] = _curve(x, pieces.knots, metric.rise)
        if len(pieces.standard):
            low, high, centre, factor = pieces.standard.T
            blocks[1] = (x[np.arange(len(low))].clip(low, high) - centre) * (factor * metric.slope)
    return [block and block.to(np.float32).to(metric.dtype).column() for block in blocks]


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
