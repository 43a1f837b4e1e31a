"""The estimator's parameters, as they stood at ``fit``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from fbeta.data.scaling import SCALES
from fbeta.data.twins import DUPLICATES
from fbeta.errors import InputError
from fbeta.kernels import KERNELS
from fbeta.runtime import threads
from fbeta.runtime.checks import is_number, one_of, positive, whole
from fbeta.runtime.registry import Registry
from fbeta.selection import Criterion, Optimizer, Plan
from fbeta.selection.methods import CRITERIA, OPTIMIZERS
from fbeta.solvers import SOLVERS, Solver
from fbeta.svm.problem import LOSSES

#: By the parameter that takes their names.
REGISTRIES: dict[str, Registry[Any]] = {
    "kernel": KERNELS,
    "criterion": CRITERIA,
    "optimizer": OPTIMIZERS,
    "solver": SOLVERS,
}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class Config:
    """Names are looked up when they are used, since a loaded model predicts without them."""

    beta: float
    C: Any
    sigma: Any
    kernel: Any
    criterion: str | Criterion
    optimizer: str | Optimizer
    solver: str | Solver
    threshold: Any
    scale: str | None
    loss: str
    widths: str
    pos_label: Any
    probability: bool
    start: Mapping[str, float] | None
    reuse_solutions: bool
    plan: str | Plan
    cache_mb: float
    n_jobs: int | None
    random_state: int | None
    verbose: bool
    duplicates: str = "auto"
    text: str | Sequence[str] | None = None

    @classmethod
    def of(cls, estimator: Any) -> Self:
        return cls(*(getattr(estimator, field.name) for field in fields(cls)))

    def checked(self) -> Self:
        """Raise for any parameter that is wrong by itself."""
        positive("beta", self.beta, " (at 0 or infinity one class's errors would cost nothing)")
        one_of("loss", self.loss, LOSSES)
        one_of("scale", self.scale, ("auto", *SCALES, "best", None))
        one_of("widths", self.widths, ("shared", "per_feature"))
        one_of("duplicates", self.duplicates, DUPLICATES)
        if self.random_state is not None:
            whole("random_state", self.random_state, 0)
        positive("cache_mb", self.cache_mb)
        threads.count(self.n_jobs)
        SOLVERS.get(self.solver)
        if not is_auto(self.threshold) and not is_number(self.threshold):
            raise InputError(f'threshold must be a finite number or "auto", not {self.threshold!r}')
        if self.start is not None and not (
            isinstance(self.start, Mapping) and set(self.start) <= {"C", "sigma"}
        ):
            raise InputError(f'start must be a dict of "C", "sigma" or both, not {self.start!r}')
        return self

    @property
    def texts(self) -> list[str]:
        given: Any = [self.text] if isinstance(self.text, str) else self.text
        if given is not None and not isinstance(given, list | tuple):
            raise InputError(f"text must be a list of the names of columns, not {given!r}")
        return [*map(str, given or ())]

    @property
    def fixed_threshold(self) -> float | None:
        return None if is_auto(self.threshold) else float(self.threshold)
