"""What every machine can do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from fbeta.kernels.base import Kernel
from fbeta.kernels.metrics import BaseMetric
from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import Measure
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float
from fbeta.runtime.records import array, expect, finite

Record: TypeAlias = Mapping[str, Any]
#: For the one row of an ONNX graph: its measure under a metric, which is built once.
Measures: TypeAlias = Callable[[BaseMetric], Measure]


class Basis(NamedTuple):
    """The points that a machine expands in."""

    #: Encoded rows. None if the machine does not keep them.
    centres: Matrix | None
    #: Their numbers among the caller's rows. None if they are no training rows.
    rows: Array | None

    @classmethod
    def of(cls, rows: Rows) -> "Basis":
        return cls(as_float(rows.source[rows.index]), rows.index)

    def take(self, part: Array | slice) -> "Basis":
        return Basis(*(None if values is None else values[part] for values in self))


class Baseline(NamedTuple):
    """What an explanation compares rows with."""

    #: A few encoded rows, if the model has any.
    rows: Matrix | None
    #: Of the training rows, or empty if scaling has centred each column.
    mean: Array


class Shelf(Protocol):
    """Where a model's record keeps the kernels and metrics that its machines share."""

    #: The width of an encoded row.
    features: int

    def put(self, kernel: Kernel, metric: BaseMetric, theta: dict[str, Any]) -> dict[str, Any]: ...

    def get(self, record: Record) -> tuple[Kernel, BaseMetric, dict[str, Any]]: ...


class Machine:
    """A function from encoded rows to decision values. A subclass names its ``kind``."""

    kinds: ClassVar[dict[str, type["Machine"]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind, Machine.kinds[kind] = kind, cls

    def values(self, X: Matrix, new: bool = True) -> Array:
        """Of rows that are ``new``, or were trained on."""
        raise NotImplementedError

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        """What each ``used`` feature adds to each row's value, and the baseline's value."""
        raise NotImplementedError

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        """The value of one encoded row, in an ONNX graph."""
        raise NotImplementedError

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        """Plain values and arrays, from which `from_fields` makes the machine again."""
        raise NotImplementedError

    @classmethod
    def from_fields(cls, record: Record, shelf: Shelf) -> "Machine":
        raise NotImplementedError

    @property
    def svms(self) -> list["SVM"]:
        """Those that it is made of. The first counts for every row."""
        return []

    def with_svms(self, change: Callable[["SVM"], "SVM"]) -> "Machine":
        return self

    @property
    def summands(self) -> list["Machine"]:
        return [self]

    @property
    def size(self) -> int:
        """How many rows' worth of numbers it holds."""
        return sum(svm.size for svm in self.svms)

    @property
    def main(self) -> "SVM":
        return self.svms[0]

    @property
    def coef(self) -> Array:
        return np.concatenate([svm.dual_coef for svm in self.svms])

    def values_on(self, rows: Rows) -> Array:
        """Of training rows, read block by block."""
        parts = (rows.source[rows.index[part]] for part in rows.blocks())
        return np.concatenate([self.values(X, new=False) for X in parts])

    def record(self, shelf: Shelf) -> dict[str, Any]:
        return {"kind": self.kind, **self.fields(shelf)}

    @staticmethod
    def read(record: Record, shelf: Shelf) -> "Machine":
        return Machine.kinds[record["kind"]].from_fields(record, shelf)


@dataclass(frozen=True, eq=False)
class SVM(Machine):
    """f(x) = sum(dual_coef * k(x, centre)) + intercept."""

    kernel: Kernel
    metric: BaseMetric
    theta: dict[str, Any]
    basis: Basis
    dual_coef: Array
    intercept: float

    @property
    def svms(self) -> list["SVM"]:
        return [self]

    def with_svms(self, change: Callable[["SVM"], "SVM"]) -> "SVM":
        return change(self)

    @property
    def size(self) -> int:
        return len(self.dual_coef)

    def embedded(self, X: Matrix, new: bool = True) -> Matrix:
        return self.metric.embed_new(X) if new else self.metric.embed(X)

    def fields(self, shelf: Shelf) -> dict[str, Any]:
        own = {"support": self.basis.rows, "coef": self.dual_coef, "intercept": self.intercept}
        return shelf.put(self.kernel, self.metric, self.theta) | own

    @staticmethod
    def shared_fields(
        record: Record, shelf: Shelf, centres: Matrix | None = None
    ) -> tuple[Kernel, BaseMetric, dict[str, Any], Basis, Array, float]:
        """The fields of this class, checked and in their order."""
        coef, rows = array(record["coef"], "f", len(record["coef"])), record["support"]
        basis = Basis(centres, None if rows is None else array(rows, "i", len(coef)))
        kernel, metric, theta = shelf.get(record)
        expect("C" in theta, "parameters")
        return kernel, metric, theta, basis, coef, finite(record["intercept"])
