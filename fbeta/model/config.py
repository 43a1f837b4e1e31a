"""The estimator's parameters, as they stood at ``fit``."""

import copy
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from fbeta.kernels.fixed import KERNELS
from fbeta.runtime.registry import Registry
from fbeta.selection.criteria import CRITERIA
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.solvers import SOLVERS


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class Config:
    """Names are looked up only in training, since a loaded model predicts without them."""

    beta: float
    C: Any
    sigma: Any
    kernel: Any
    criterion: Any
    optimizer: Any
    solver: Any
    threshold: Any
    scale: str | None
    loss: str
    widths: str
    pos_label: Any
    probability: bool
    start: Mapping[str, float] | None
    reuse_solutions: bool | str
    plan: Any
    cache_mb: float
    n_jobs: int | None
    random_state: int | None
    verbose: bool
    duplicates: str
    text: Any
    assume_independent: bool
    keep_rows: bool | str
    monotone: Mapping[Any, int] | None

    @classmethod
    def of(cls, estimator: Any) -> Self:
        config = cls(*(getattr(estimator, field.name) for field in fields(cls)))
        if isinstance(state := estimator.random_state, np.random.RandomState | np.random.Generator):
            # A model stores a number. Drawing it from a copy keeps the fit reproducible.
            return replace(config, random_state=int.from_bytes(copy.deepcopy(state).bytes(4)))
        return config

    @property
    def fixed_threshold(self) -> float | None:
        return None if is_auto(self.threshold) else float(self.threshold)

    def draw_seed(self) -> int:
        """``random_state``, or a new one at each call if that is None."""
        return secrets.randbits(32) if self.random_state is None else int(self.random_state)


#: By the parameter that takes their names.
REGISTRIES: dict[str, Registry[Any]] = {
    "kernel": KERNELS,
    "criterion": CRITERIA,
    "optimizer": OPTIMIZERS,
    "solver": SOLVERS,
}
