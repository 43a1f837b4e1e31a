"""The estimator's parameters, checked and turned into objects."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fbeta.data.scaling import SCALES
from fbeta.errors import InputError, is_number, listing, one_of, positive, whole
from fbeta.kernels import KERNELS, Kernel
from fbeta.model.choice import Recipe
from fbeta.runtime import threads
from fbeta.runtime.registry import Registry
from fbeta.selection.methods import CRITERIA, OPTIMIZERS, choose_criterion, choose_optimizer
from fbeta.selection.plans import Plan
from fbeta.solvers import SOLVERS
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


def _hyperparameters(given: Mapping[str, Any], hint: str) -> dict[str, float]:
    """C and sigma under the names that the search uses."""
    checked = {name: positive(name, value, hint) for name, value in given.items()}
    if "sigma" in checked:
        checked["sigma2"] = checked.pop("sigma") ** 2
    return checked


@dataclass(frozen=True)
class Config:
    """Making one checks all that can be checked without the data."""

    params: Mapping[str, Any]

    def __post_init__(self) -> None:
        p = self.params
        positive("beta", p["beta"], " (at 0 or infinity one class's errors would cost nothing)")
        one_of("loss", p["loss"], LOSSES)
        one_of("scale", p["scale"], ("auto", *SCALES, "best", None))
        one_of("widths", p["widths"], ("shared", "per_feature"))
        if p["random_state"] is not None:
            whole("random_state", p["random_state"], 0)
        positive("cache_mb", p["cache_mb"])
        threads.count(p["n_jobs"])
        SOLVERS.get(p["solver"])
        if not is_auto(p["threshold"]) and not is_number(p["threshold"]):
            raise InputError(f'threshold must be a finite number or "auto", not {p["threshold"]!r}')
        if p["start"] is not None and not (
            isinstance(p["start"], Mapping) and set(p["start"]) <= {"C", "sigma"}
        ):
            raise InputError(f'start must be a dict of "C", "sigma" or both, not {p["start"]!r}')
        self.recipe(self.kernels[0])

    @property
    def kernels(self) -> list[Kernel]:
        choice = self.params["kernel"]
        return [
            KERNELS.get(one) for one in (["rbf", "laplacian"] if choice == "best" else [choice])
        ]

    @property
    def threshold(self) -> float | None:
        return None if is_auto(self.params["threshold"]) else float(self.params["threshold"])

    @property
    def seed(self) -> int:
        """A new one at each use if ``random_state`` is None."""
        given = self.params["random_state"]
        return secrets.randbits(32) if given is None else int(given)

    def scales(self, is_sparse: bool) -> list[str | None]:
        """The scalings to try."""
        choice = self.params["scale"]
        if self.kernels[0].measure == "given":
            if choice not in ("auto", None):
                raise InputError("a precomputed kernel cannot be scaled: use scale=None")
            return [None]
        if is_sparse and self.params["widths"] == "per_feature":
            raise InputError('widths="per_feature" needs a dense X: use widths="shared"')
        if choice == "best":
            return [None, "standard"] if is_sparse else list(SCALES)
        return [(None if is_sparse else "standard") if choice == "auto" else choice]

    def recipe(self, kernel: Kernel) -> Recipe:
        """How to select with this kernel."""
        p = self.params
        criterion = choose_criterion(p["criterion"], p["loss"] != "hinge" and kernel.definite)
        optimizer = choose_optimizer(p["optimizer"], criterion)
        per_feature = p["widths"] == "per_feature"
        by_distance = kernel.measure in ("sqeuclidean", "cityblock")
        if per_feature and not (by_distance and optimizer.needs_gradient):
            raise InputError(
                'widths="per_feature" needs the "rbf" or "laplacian" kernel, the squared hinge '
                f"loss, and a criterion that is descended by {listing(['bfgs', 'gradient'])}"
            )
        given = {name: p[name] for name in ("C", "sigma") if not is_auto(p[name])}
        fixed = _hyperparameters(given, ' or "auto"')
        free = {"C", *(one.name for one in kernel.parameters(1.0))} - set(fixed)
        chooses = bool(free) or per_feature or "best" in (p["scale"], p["kernel"])
        return Recipe(
            criterion,
            optimizer,
            fixed,
            start=_hyperparameters(p["start"] or {}, " in start"),
            plan=p["plan"] if isinstance(p["plan"], Plan) else Plan(p["plan"]),
            per_feature=per_feature,
            reuse_solutions=bool(p["reuse_solutions"]),
            estimated=chooses or self.threshold is None or bool(p["probability"]),
        )
