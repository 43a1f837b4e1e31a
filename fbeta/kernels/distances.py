"""Distances and dot products between dense or sparse rows.

Dense distances sum the differences themselves. The usual |x|² + |z|² - 2 x.z loses every digit
on a column of large, close values.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from fbeta.data.rows import as_dense
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.jit import jit, jit_sum

_KINDS = {"sqeuclidean": 0, "cityblock": 1, "dot": 2}
#: The right-hand rows are stored transposed, in panels of so many.
_PANEL = 32
#: A tile's sums must stay in the processor's vector registers.
_TILE_ROWS = 4
_TILE_WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 8


@intrinsic(prefer_literal=True)
def _tile(_: Any, kind: Any, a: Any, b: Any, d: Any, out: Any, stride: Any) -> Any:
    """Measure four rows at address ``a`` against a slice of a panel at ``b``, into ``out``.

    Written in LLVM's vectors because a plain loop stores each sum after every feature, which
    is three times slower.
    """
    if not isinstance(kind, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, a, b, d, out, stride = arguments
        double = ir.DoubleType()
        vector = ir.VectorType(double, _TILE_WIDTH)
        zeros, lane = ir.Constant(vector, None), ir.IntType(32)
        everywhere = ir.Constant(ir.VectorType(lane, _TILE_WIDTH), None)
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), f"llvm.fabs.v{_TILE_WIDTH}f64"
        )

        def at(address: Any, offset: Any, element: Any) -> Any:
            moved = builder.add(address, builder.mul(offset, d.type(8)))
            return builder.inttoptr(moved, element.as_pointer())

        sums = [cgutils.alloca_once_value(builder, zeros) for _ in range(_TILE_ROWS)]
        with cgutils.for_range(builder, d) as loop:
            z = builder.load(at(b, builder.mul(loop.index, d.type(_PANEL)), vector), align=8)
            for row, total in enumerate(sums):
                x = builder.load(
                    at(a, builder.add(builder.mul(d, d.type(row)), loop.index), double)
                )
                x = builder.shuffle_vector(
                    builder.insert_element(zeros, x, lane(0)), zeros, everywhere
                )
                if kind.literal_value == 1:
                    term = builder.call(fabs, [builder.fsub(x, z)])
                else:
                    pair = [builder.fsub(x, z)] * 2 if kind.literal_value == 0 else [x, z]
                    term = builder.fmul(*pair, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in enumerate(sums):
            target = at(out, builder.mul(stride, d.type(row)), vector)
            builder.store(builder.load(total), target, align=8)

    return types.void(kind, a, b, d, out, stride), generate


@jit
def _dense(kind: int, A: Array, panels: Array, out: Array) -> None:
    n, m = out.shape
    d = A.shape[1]
    edge = np.empty((_TILE_ROWS, _TILE_WIDTH))
    for j in range(0, m, _TILE_WIDTH):
        b = np.int64(panels.ctypes.data) + 8 * (j // _PANEL * d * _PANEL + j % _PANEL)
        for i in range(0, n, _TILE_ROWS):
            a = np.int64(A.ctypes.data) + 8 * i * d
            inside = i + _TILE_ROWS <= n and j + _TILE_WIDTH <= m
            target, stride = np.int64(edge.ctypes.data), _TILE_WIDTH
            if inside:
                target, stride = np.int64(out.ctypes.data) + 8 * (i * m + j), m
            if kind == 0:
                _tile(0, a, b, d, target, stride)
            elif kind == 1:
                _tile(1, a, b, d, target, stride)
            else:
                _tile(2, a, b, d, target, stride)
            if not inside:
                for row in range(min(_TILE_ROWS, n - i)):
                    for column in range(min(_TILE_WIDTH, m - j)):
                        out[i + row, j + column] = edge[row, column]


@jit
def _add_shared(kind: int, A: tuple[Array, ...], B: tuple[Array, ...], out: Array) -> None:
    """Correct ``out`` for the features that a CSR row of A and a CSC row of B both have."""
    (a_values, a_features, a_starts), (b_values, b_rows, b_starts) = A, B
    for i in range(len(out)):
        row = out[i]
        for entry in range(a_starts[i], a_starts[i + 1]):
            x, feature = a_values[entry], a_features[entry]
            for other in range(b_starts[feature], b_starts[feature + 1]):
                z = b_values[other]
                if kind == 1:
                    row[b_rows[other]] += abs(x - z) - abs(x) - abs(z)
                else:
                    row[b_rows[other]] += x * z if kind == 2 else -2.0 * x * z


def from_origin(measure: str, A: Matrix) -> Array:
    """Each row's L1 norm for "cityblock", else its squared length."""
    return np.asarray((abs(A) if measure == "cityblock" else A * A).sum(axis=1)).ravel()


class Targets:
    """Rows laid out once, so that any others can be measured against them quickly."""

    def __init__(self, measure: str, B: Matrix) -> None:
        self.measure = measure
        self.size, self.features = B.shape
        self.sparse = sparse.issparse(B)
        if self.sparse:
            # Sparse distances do cancel, so a full column of large values goes the dense way.
            large = np.bincount(B.indices[np.abs(B.data) > 1e3])
            self.full = np.flatnonzero(large == self.size) if measure != "dot" else large[:0]
            if len(self.full):
                self.dense, B = Targets(measure, B[:, self.full].toarray()), self._rest(B)
            self.index, self.norms = B.tocsc(), from_origin(measure, B)
            self.depth = 2 + 8 * B.nnz // max(1, self.size)
        else:
            padded = np.zeros((-(-self.size // _PANEL), _PANEL, self.features))
            padded.reshape(-1, self.features)[: self.size] = B
            self.panels = np.ascontiguousarray(padded.transpose(0, 2, 1))
            self.depth = self.features

    def _rest(self, A: Matrix) -> Matrix:
        values = np.where(np.isin(A.indices, self.full), 0.0, A.data)
        return sparse.csr_array((values, A.indices, A.indptr), A.shape)

    def against(self, A: Matrix) -> Array:
        """The measure between each row of A and each target."""
        if A.shape[1] != self.features:
            raise ValueError(f"rows of {A.shape[1]} features against targets of {self.features}")
        kind, n = _KINDS[self.measure], A.shape[0]
        if self.sparse:
            A = sparse.csr_array(A)
            out = np.zeros((n, self.size))
            if len(self.full):
                out, A = self.dense.against(A[:, self.full]), self._rest(A)
            if kind != 2:
                out += self.norms
                out += from_origin(self.measure, A)[:, None]
            rows, columns = ((M.data, M.indices, M.indptr) for M in (A, self.index))
            _add_shared(kind, rows, columns, out)
            return out if kind == 2 else np.maximum(out, 0.0, out=out)
        A = np.require(as_dense(A), np.float64, ["C", "W"])
        if n % _TILE_ROWS:  # A tile reads all its rows.
            A = np.concatenate([A, np.zeros((-n % _TILE_ROWS, self.features))])
        out = np.empty((n, self.size))
        _dense(kind, A, self.panels, out)
        return out


@jit_sum
def _by_feature(squared: bool, columns: Array, W: Array) -> Array:
    out = np.zeros(columns.shape[0])
    for i in range(len(W)):
        for k in range(columns.shape[0]):
            total = 0.0
            for j in range(len(W)):
                gap = columns[k, i] - columns[k, j]
                total += W[i, j] * (gap * gap if squared else abs(gap))
            out[k] += total
    return out


def by_feature(measure: str, X: Array, W: Array) -> Array:
    """Each feature's part of sum(W * D), where D holds the distances among the rows of X."""
    return _by_feature(measure == "sqeuclidean", np.ascontiguousarray(X.T), W)
