"""Cutting the kernel's feature space into cells, at quantiles of principal components."""

from dataclasses import dataclass, replace

import numpy as np

from fbeta.kernels.base import Theta
from fbeta.kernels.gram import KernelColumns
from fbeta.runtime import threads
from fbeta.runtime.arrays import SAMPLE_ROWS, Array, Matrix
from fbeta.runtime.jit import jit_sum
from fbeta.svm.problem import BinaryProblem

#: Rows are placed by kernel PCA on a few of them, the pivots.
_PIVOTS = 256
_COMPONENTS = 48
#: The kernel is widened for the pivots until its median among them is this.
_MIN_MEDIAN_KERNEL = 0.3
#: A cut keeps this far from any training row, so that rounding cannot move one across it.
_CLEARANCE = 1e-6


@jit_sum
def _descend(points: Array, normals: Array, cuts: Array, children: Array) -> Array:
    cells = np.zeros(len(points), np.int64)
    for i in range(len(points) if len(cuts) else 0):
        node = 0
        while node >= 0:
            height = 0.0
            for k in range(points.shape[1]):
                height += points[i, k] * normals[node, k]
            node = children[node, int(height > cuts[node])]
        cells[i] = ~node
    return cells


def widened(to_pivots: KernelColumns, Z: Matrix, shrink: float) -> Array:
    """Kernel values with the pivots, at ``shrink`` times the distance."""
    return to_pivots.kernel.values(to_pivots.targets.against(Z) * shrink, to_pivots.theta)


@dataclass(frozen=True, eq=False)
class Partition:
    """A tree of hyperplanes. A child is a later node, or ~c for the cell c."""

    #: From `widened` kernel values to principal components.
    components: Array
    normals: Array
    cuts: Array
    children: Array
    shrink: float = 1.0

    def cells(self, points: Array) -> Array:
        return _descend(points, self.normals, self.cuts, self.children)

    def paths(self) -> Array:
        """For each node and cell: 1 if the cell lies above the node's cut, -1 if below, else 0."""
        paths = np.zeros((len(self.cuts), len(self.cuts) + 1))
        for node in reversed(range(len(paths))):
            for child, sign in zip(self.children[node], (-1, 1), strict=True):
                paths[node, ~child if child < 0 else paths[child] != 0] = sign
        return paths


def pivots(count: int) -> slice:
    """Choose evenly spaced pivots among ``count`` rows."""
    return slice(None, None, 1 + (count - 1) // _PIVOTS)


def components(K: Array) -> Array:
    """Kernel principal components, from the kernel matrix of the pivots."""
    sizes, vectors = np.linalg.eigh(K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean())
    kept = np.flatnonzero(sizes > 1e-6 * max(K.diagonal().max(), 1e-300))[-_COMPONENTS:]
    return vectors[:, kept] / np.sqrt(sizes[kept])


def _cut(points: Array, share: float) -> tuple[Array, float] | None:
    """The hyperplane that leaves about this share below it, if the points differ at all."""
    if not points.shape[1]:
        return None
    sample = points[:: 1 + len(points) // SAMPLE_ROWS]
    sample = sample - sample.mean(axis=0)
    normal = np.linalg.eigh(sample.T @ sample)[1][:, -1]
    # An eigenvector's sign depends on rounding, and would decide which side gets the larger part.
    normal *= np.copysign(1, ((sample @ normal) ** 3).sum())
    heights = np.sort(points @ normal)
    gaps = np.flatnonzero(np.diff(heights) > 2 * _CLEARANCE)
    if not len(gaps):
        return None
    last = gaps[np.abs(gaps + 1 - share * len(points)).argmin()]
    return normal, float(heights[last : last + 2].mean())


def partition(basis: Array, points: Array, size: int) -> Partition:
    """Cells of about ``size`` points. Only one of equal points can be much larger."""
    normals, cuts, children, cells = [], [], list[list[int]](), 0
    pending = [(np.arange(len(points)), [0], 0)]
    while pending:
        rows, parent, side = pending.pop()
        parts = round(len(rows) / size + 0.4)
        if parts < 2 or not (plane := _cut(points[rows], parts // 2 / parts)):
            parent[side], cells = ~cells, cells + 1
            continue
        parent[side] = len(children)
        above = points[rows] @ plane[0] > plane[1]
        normals.append(plane[0])
        cuts.append(plane[1])
        children.append([0, 0])
        pending += [(rows[above], children[-1], 1), (rows[~above], children[-1], 0)]
    shape = len(cuts), points.shape[1]
    return Partition(
        basis, np.reshape(normals, shape), np.array(cuts), np.array(children, int).reshape(-1, 2)
    )


def cut(
    problem: BinaryProblem, theta: Theta, size: int, Z: Matrix
) -> tuple[Partition, list[Array]]:
    """Cut the rows into cells of about this size, by their kernel values with the pivots Z."""
    every, read = np.arange(len(problem)), problem.rows.read
    to_pivots, shrink = problem.expansion(theta, Z), 1.0
    # Under a narrow kernel most rows would be equally far from all pivots, and share one cell.
    while np.median(K := widened(to_pivots, Z, shrink)) < _MIN_MEDIAN_KERNEL and shrink > 1e-6:
        shrink /= 2
    basis = components(K.astype(float))
    parts = np.array_split(every, 1 + len(every) // 4096)
    points = np.vstack(
        threads.each(lambda part: widened(to_pivots, read(part), shrink) @ basis, parts)
    )
    tree = replace(partition(basis, points, size), shrink=shrink)
    cells = tree.cells(points)
    return tree, np.split(cells.argsort(kind="stable"), np.cumsum(np.bincount(cells))[:-1])
