"""The estimator's parameters, as they stood at ``fit``."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from fbeta.data.scaling import SCALES
from fbeta.data.twins import DUPLICATES
from fbeta.errors import InputError
from fbeta.kernels import KERNELS, Kernel
from fbeta.kernels.learned import Learned
from fbeta.runtime import threads
from fbeta.runtime.checks import is_number, listing, one_of, positive, whole
from fbeta.runtime.registry import Registry
from fbeta.selection import Criterion, Optimizer, Plan
from fbeta.selection.adam import Adam
from fbeta.selection.criteria import Span
from fbeta.selection.methods import CRITERIA, OPTIMIZERS, choose_criterion, choose_optimizer
from fbeta.solvers import SOLVERS, Solver
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import LOSSES

#: By the parameter that takes their names.
REGISTRIES: dict[str, Registry[Any]] = {
    "kernel": KERNELS,
    "criterion": CRITERIA,
    "optimizer": OPTIMIZERS,
    "solver": SOLVERS,
}


#: Equal to "rbf", but not the same object. So text can tell it from a kernel that was named.
UNNAMED_KERNEL = "RBF".lower()


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _hyperparameters(given: Mapping[str, Any], hint: str) -> dict[str, float]:
    """C and sigma under the names that the search uses."""
    checked = {name: positive(name, value, hint) for name, value in given.items()}
    if "sigma" in checked:
        checked["sigma2"] = checked.pop("sigma") ** 2
    return checked


@dataclass(frozen=True)
class Config:
    """Names are looked up when they are used, since a loaded model predicts without them."""

    beta: float
    C: Any
    sigma: Any
    kernel: str | Kernel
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

    @classmethod
    def of(cls, estimator: Any) -> Self:
        return cls(*(getattr(estimator, one.name) for one in fields(cls)))

    def checked(self) -> Self:
        """Raise for all that can be found wrong without the data."""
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
        if not _is_auto(self.threshold) and not is_number(self.threshold):
            raise InputError(f'threshold must be a finite number or "auto", not {self.threshold!r}')
        if self.start is not None and not (
            isinstance(self.start, Mapping) and set(self.start) <= {"C", "sigma"}
        ):
            raise InputError(f'start must be a dict of "C", "sigma" or both, not {self.start!r}')
        kernel = self.kernels()[0]
        if self.learned:
            self._require_learnable()
        self.methods(kernel), self.fixed(kernel), self.started(), self.size_plan()
        return self

    def _require_learnable(self) -> None:
        conflicts = {
            "sigma": (not _is_auto(self.sigma) or "sigma" in (self.start or {}), '"auto"'),
            "scale": (self.scale not in ("auto", "standard", None), '"auto"'),
            "widths": (self.per_feature, '"shared"'),
            "loss": (self.loss == "hinge", '"squared_hinge"'),
            "criterion": (self.criterion not in ("auto", "span", Span()), '"auto" or "span"'),
            "optimizer": (
                not (_is_auto(self.optimizer) or isinstance(OPTIMIZERS.get(self.optimizer), Adam)),
                '"auto" or "adam"',
            ),
        }
        for name, (conflict, allowed) in conflicts.items():
            if conflict:
                raise InputError(
                    "the learned kernel finds every column's scale and width by Adam on the span "
                    f'criterion: leave {name} at {allowed}, or use kernel="rbf"'
                )

    def kernels(self) -> list[Kernel]:
        """The kernels to try."""
        names: list[Any] = ["rbf", "laplacian"] if self.kernel == "best" else [self.kernel]
        return [KERNELS.get(one) for one in names]

    def scales(self, is_sparse: bool) -> list[str | None]:
        """The scalings to try."""
        if self.kernels()[0].measure == "given":
            if self.scale not in ("auto", None):
                raise InputError("a precomputed kernel cannot be scaled: use scale=None")
            return [None]
        if is_sparse and self.learned:
            raise InputError(
                'the learned kernel cannot take text or a sparse X: use kernel="linear" or "rbf", '
                "or for numbers in few columns a dense X"
            )
        if is_sparse and self.per_feature:
            raise InputError('widths="per_feature" needs a dense X: use widths="shared"')
        if self.scale == "best":
            return [None, "standard"] if is_sparse else list(SCALES)
        return [(None if is_sparse else "standard") if self.scale == "auto" else self.scale]

    def methods(self, kernel: Kernel) -> tuple[Criterion, Optimizer]:
        """How to select with this kernel."""
        criterion = choose_criterion(self.criterion, self.loss != "hinge" and kernel.definite)
        by_batches = self.learned and _is_auto(self.optimizer)
        optimizer = choose_optimizer("adam" if by_batches else self.optimizer, criterion)
        by_distance = kernel.measure in ("sqeuclidean", "cityblock")
        if self.per_feature and not (by_distance and optimizer.needs_gradient):
            raise InputError(
                'widths="per_feature" needs the "rbf" or "laplacian" kernel, the squared hinge '
                f"loss, and a criterion that is descended by {listing(['bfgs', 'gradient'])}"
            )
        return criterion, optimizer

    def fixed(self, kernel: Kernel) -> dict[str, float]:
        """The hyperparameters that are given, among those that this kernel has."""
        given = {k: v for k, v in (("C", self.C), ("sigma", self.sigma)) if not _is_auto(v)}
        names = ["C", *(one.name for one in kernel.parameters(1.0))]
        return {k: v for k, v in _hyperparameters(given, ' or "auto"').items() if k in names}

    def started(self) -> dict[str, float]:
        return _hyperparameters(self.start or {}, " in start")

    def size_plan(self) -> Plan:
        return self.plan if isinstance(self.plan, Plan) else Plan(self.plan)

    def workspace(self, reuse: bool = False) -> Workspace:
        reuse = reuse and bool(self.reuse_solutions)
        return Workspace(SOLVERS.get(self.solver), float(self.cache_mb), reuse)

    @property
    def by_path(self) -> bool:
        """Whether no method is named, so that the sparse linear machine may take its own."""
        named = self.criterion, self.optimizer, self.solver, self.size_plan().name
        return all(map(_is_auto, named))

    @property
    def learned(self) -> bool:
        return self.kernel == "learned" or isinstance(self.kernel, Learned)

    @property
    def per_feature(self) -> bool:
        return self.widths == "per_feature"

    @property
    def fixed_threshold(self) -> float | None:
        return None if _is_auto(self.threshold) else float(self.threshold)

    @property
    def plain(self) -> bool:
        """Whether nothing is selected, so that rows are left out only if the caller asks."""
        kernel = self.kernels()[0]
        free = len(self.fixed(kernel)) <= len(kernel.parameters(1.0))
        chooses = free or self.per_feature or "best" in (self.scale, self.kernel)
        return not (chooses or self.fixed_threshold is None or self.probability)
