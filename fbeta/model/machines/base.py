"""The interface of every machine, and what all SVMs have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from fbeta.kernels.base import Kernel
from fbeta.kernels.metrics import BaseMetric
from fbeta.model.export.graph import Tensor
from fbeta.model.export.metrics import Measure
from fbeta.model.fields import Field, Record, array, expect, finite, read_fields, write_fields
from fbeta.runtime.arrays import Array, Matrix, Rows, as_float

#: In an ONNX graph, gives the current row's `Measure` under a metric. Each is built only once.
Measures: TypeAlias = Callable[[BaseMetric], Measure]


class Basis(NamedTuple):
    """The points with which an SVM computes kernel values: support vectors or Nyström centres."""

    #: The points as encoded rows, or None if the machine does not keep them.
    centres: Matrix | None
    #: Their numbers among the caller's rows, or None if they are not training rows.
    rows: Array | None

    @classmethod
    def of(cls, rows: Rows) -> "Basis":
        return cls(as_float(rows.source[rows.index]), rows.index)

    def take(self, part: Array | slice) -> "Basis":
        return Basis(*(None if values is None else values[part] for values in self))


class Baseline(NamedTuple):
    """What an explanation compares rows with."""

    #: A few encoded reference rows, if the model has any.
    rows: Matrix | None
    #: The mean of the training rows. It is empty if scaling has centred each column.
    mean: Array


class SharedMetrics(Protocol):
    """Stores and restores an SVM's kernel, metric and parameters, with each metric stored once."""

    #: The width of an encoded row.
    features: int

    def put(self, kernel: Kernel, metric: BaseMetric, theta: dict[str, Any]) -> dict[str, Any]: ...

    def get(self, record: Record) -> tuple[Kernel, BaseMetric, dict[str, Any]]: ...


class Machine:
    """A function from encoded rows to decision values. A subclass names its stored ``kind``."""

    kinds: ClassVar[dict[str, type["Machine"]]] = {}
    kind: ClassVar[str]
    #: A machine that holds only arrays and numbers declares them here, and needs no other code.
    stored: ClassVar[dict[str, Field]]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind = kind
            Machine.kinds[kind] = cls

    def values(self, X: Matrix, new: bool = True) -> Array:
        """Return the decision values. ``new`` is False for rows that the machine was trained on."""
        raise NotImplementedError

    def explained(self, X: Matrix, baseline: Baseline, used: Array) -> tuple[Array, float]:
        """Return what each ``used`` feature adds to each row's value, and the baseline's value."""
        raise NotImplementedError

    def exported(self, row: Tensor, measures: Measures) -> Tensor:
        """Return the value of one encoded row in an ONNX graph."""
        raise NotImplementedError

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        """Return plain values and arrays, from which `from_fields` rebuilds the machine."""
        return write_fields(self, self.stored)

    @classmethod
    def from_fields(cls, record: Record, shared: SharedMetrics) -> "Machine":
        machine = cls(**read_fields(record, cls.stored, features=shared.features))
        expect(machine.is_valid(shared.features), cls.kind)
        return machine

    def is_valid(self, features: int) -> bool:
        """Whether the ``stored`` fields fit together, beyond their shapes."""
        raise NotImplementedError

    def record(self, shared: SharedMetrics) -> dict[str, Any]:
        return {"kind": self.kind, **self.fields(shared)}

    @staticmethod
    def read(record: Record, shared: SharedMetrics) -> "Machine":
        return Machine.kinds[record["kind"]].from_fields(record, shared)

    @property
    def svms(self) -> list["SVM"]:
        """The SVMs that the machine is made of."""
        return []

    @property
    def main(self) -> "SVM":
        """The SVM that applies to every row."""
        return self.svms[0]

    def with_svms(self, change: Callable[["SVM"], "SVM"]) -> "Machine":
        return self

    @property
    def summands(self) -> list["Machine"]:
        return [self]

    @property
    def size(self) -> int:
        """How many numbers it holds, counted in encoded rows."""
        return sum(svm.size for svm in self.svms)

    @property
    def coef(self) -> Array:
        return np.concatenate([svm.dual_coef for svm in self.svms])

    def values_on(self, rows: Rows) -> Array:
        """Return the decision values of training rows, which are read block by block."""
        parts = (rows.source[rows.index[part]] for part in rows.blocks())
        return np.concatenate([self.values(X, new=False) for X in parts])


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

    def fields(self, shared: SharedMetrics) -> dict[str, Any]:
        own = {"support": self.basis.rows, "coef": self.dual_coef, "intercept": self.intercept}
        return shared.put(self.kernel, self.metric, self.theta) | own

    @staticmethod
    def common_fields(
        record: Record, shared: SharedMetrics, centres: Matrix | None = None
    ) -> tuple[Kernel, BaseMetric, dict[str, Any], Basis, Array, float]:
        """Check and return the fields of this class, in their order."""
        coef, rows = array(record["coef"], "f", len(record["coef"])), record["support"]
        basis = Basis(centres, None if rows is None else array(rows, "i", len(coef)))
        kernel, metric, theta = shared.get(record)
        expect("C" in theta, "parameters")
        return kernel, metric, theta, basis, coef, finite(record["intercept"])
