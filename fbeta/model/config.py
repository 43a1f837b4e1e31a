"""The estimator's parameters as they stood at ``fit``, and the kernels that they stand for."""

import copy
import secrets
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from fbeta.data.encoding import encoding_for
from fbeta.data.schema import Schema
from fbeta.data.sketch import Sketch
from fbeta.errors import InputError
from fbeta.kernels.base import Kernel, Theta
from fbeta.kernels.fixed import KERNELS
from fbeta.kernels.gram import KernelColumns
from fbeta.kernels.learned import COST_POWER, Learned, unlearned, unscaled
from fbeta.kernels.metrics import BaseMetric, Training
from fbeta.kernels.metrics.scaled import DISTANCES, KernelValues, Scaled, Scaling
from fbeta.kernels.scaling import SCALES
from fbeta.runtime.arrays import Matrix
from fbeta.runtime.registry import Registry
from fbeta.selection.criteria import CRITERIA
from fbeta.selection.optimizers import OPTIMIZERS
from fbeta.solvers import SOLVERS


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True)
class Config:
    """Names are looked up only in training, since a loaded model predicts without those objects."""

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
        """Return ``random_state``, or a new seed at each call if that is None."""
        return secrets.randbits(32) if self.random_state is None else int(self.random_state)


#: The registry for each parameter that takes a registered name.
REGISTRIES: dict[str, Registry[Any]] = {
    "kernel": KERNELS,
    "criterion": CRITERIA,
    "optimizer": OPTIMIZERS,
    "solver": SOLVERS,
}


@dataclass(frozen=True, eq=False)
class Recipe:
    """A candidate for ``kernel=``: a kernel and its untrained metric, with their defaults."""

    kernel: Kernel
    metric: BaseMetric
    #: The kernel's parameters that are not to be selected.
    theta: Theta = field(default_factory=dict)
    #: For a fitted kernel: how the columns are encoded, some typical rows, and a sketch.
    schema: Schema | None = None
    seen: Matrix | None = None
    sketch: Sketch | None = None

    @property
    def learns(self) -> bool:
        """Whether the metric's parameters are to be searched for."""
        return isinstance(self.kernel, Learned)

    @property
    def learns_locally(self) -> bool:
        """Whether the SVMs of the cells get a learned metric of their own."""
        return self.learns and isinstance(self.kernel, Learned) and self.kernel.local

    @property
    def large_plan(self) -> str:
        """The plan for more rows than an exact SVM can take."""
        return "cells" if isinstance(self.kernel, Learned) else "low_rank"

    @property
    def cost_power(self) -> float | None:
        """The power of the class odds that a positive's error costs, or None if beta sets that."""
        return COST_POWER if isinstance(self.kernel, Learned) else None

    @property
    def takes_widths(self) -> bool:
        return isinstance(self.metric, Scaling) and self.metric.measure in DISTANCES

    @property
    def inputs(self) -> dict[str, bool]:
        """The kinds of X that it takes, as scikit-learn's input tags."""
        encoding = encoding_for(self.metric)
        scaled = isinstance(self.metric, Scaling | Scaled)
        return {
            "sparse": scaled and encoding.has_columns,
            "pairwise": not encoding.has_columns,
            "allow_nan": encoding.keeps_missing,
        }

    def start(self, training: Training) -> BaseMetric:
        return self.metric.start(training)


class Fitted(Recipe):
    """A model's ``fitted_kernel_``. Given as ``kernel=``, it leaves only the SVM to train."""

    learns = False

    def start(self, training: Training) -> BaseMetric:
        return self.metric

    def __repr__(self) -> str:
        # A sweep identifies its jobs by this text, so it must change whenever the kernel does.
        mark = zlib.crc32(repr(dict(self.theta)).encode())
        if self.seen is not None:
            Z = self.metric.embed(self.seen)
            K = KernelColumns(self.kernel, self.metric, self.theta, Z).matrix(Z)
            mark = zlib.crc32(K.astype(np.float32).tobytes(), mark)
        return f"<fitted {KERNELS.name_of(self.kernel)} kernel #{mark:08x}>"


def recipes(params: Mapping[str, Any], is_sparse: bool, has_text: bool) -> list[Recipe]:
    """Return the candidates that the estimator's parameters stand for."""
    choice = params["kernel"]
    scale = params["scale"]
    if isinstance(choice, Fitted):
        return [_without_conflicts(choice, params, is_sparse, {})]
    names = ["rbf", "laplacian"] if choice == "best" else [choice]
    kernels = [KERNELS.get(name) for name in names]
    if isinstance(first := kernels[0], Learned):
        recipe = Recipe(first, unlearned(first))
        return [_without_conflicts(recipe, params, is_sparse, {"standard", None})]
    if not unscaled(first).has_columns:
        if scale not in ("auto", None):
            raise InputError("a precomputed kernel cannot be scaled: use scale=None")
        return [Recipe(first, KernelValues())]
    is_sparse |= has_text  # Each word is a column.
    if is_sparse and params["widths"] != "shared":
        raise InputError('widths="per_feature" needs a dense X: use widths="shared"')
    best = ["auto", "standard"] if is_sparse else SCALES
    scales = {"auto": best[:1], "best": best}.get(scale, [scale])
    return [Recipe(kernel, Scaling(kernel.measure, kind)) for kind in scales for kernel in kernels]


def _without_conflicts(
    recipe: Recipe, params: Mapping[str, Any], is_sparse: bool, scales: Any
) -> Recipe:
    """Check that no parameter conflicts with a kernel that has its own scales and widths."""
    free = {param.name for param in recipe.kernel.parameters(1.0)} - set(recipe.theta)
    sigma = params["sigma"] != "auto" or "sigma" in (params["start"] or {})
    for name, conflict, allowed in (
        ("sigma", sigma and "sigma2" not in free, "auto"),
        ("scale", params["scale"] not in ("auto", *scales), "auto"),
        ("widths", params["widths"] != "shared", "shared"),
    ):
        if conflict:
            raise InputError(
                f"this kernel has its own scale and width for every column: leave {name} at "
                f'"{allowed}", or use kernel="rbf"'
            )
    if is_sparse and not recipe.inputs["sparse"]:
        raise InputError(
            'this kernel cannot take a sparse X: use kernel="linear" or "rbf", '
            "or for numbers in few columns a dense X"
        )
    return recipe
