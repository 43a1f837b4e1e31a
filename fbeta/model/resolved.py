"""The estimator's parameters as the objects that they name, with every "auto" decided."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fbeta.data.rows import Rows
from fbeta.errors import InputError
from fbeta.kernels.metrics.given import checked_kernel
from fbeta.kernels.recipes import DefaultKernel, Recipe, recipes
from fbeta.model.config import Config, is_auto
from fbeta.runtime.checks import listing, positive
from fbeta.selection.base import Criterion, Method, Optimizer
from fbeta.selection.criteria import Span
from fbeta.selection.methods import OPTIMIZERS, choose_criterion, choose_optimizer, positive_cost
from fbeta.selection.plans import Plan
from fbeta.solvers import SOLVERS, Solver
from fbeta.solvers.auto import Auto
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import BinaryProblem


@dataclass(frozen=True, eq=False)
class Resolved:
    """The ``recipes`` are the candidates, of which the first is the usual one."""

    config: Config
    recipes: list[Recipe]
    method: Method
    solver: Solver
    plan: Plan

    @property
    def recipe(self) -> Recipe:
        return self.recipes[0]

    @property
    def per_feature(self) -> bool:
        return self.config.widths == "per_feature"

    @property
    def searches(self) -> bool:
        free = len(self.method.fixed) <= len(self.recipe.kernel.parameters(1.0))
        return free or self.per_feature or self.recipe.learns or len(self.recipes) > 1

    @property
    def plain(self) -> bool:
        """Whether nothing is selected, so that rows are left out only if the caller asks."""
        return not (self.searches or self.config.fixed_threshold is None or self.config.probability)

    @property
    def by_path(self) -> bool:
        """Whether no method is named, so that the sparse linear machine may take its own."""
        named = self.config.criterion, self.config.optimizer, self.plan.name
        return all(map(is_auto, named)) and isinstance(self.solver, Auto)

    def workspace(self) -> Workspace:
        return Workspace(self.solver, float(self.config.cache_mb), reuse=False)

    def with_cache(self, cache_mb: float) -> "Resolved":
        workspace = partial(Workspace, self.solver, cache_mb, bool(self.config.reuse_solutions))
        config = replace(self.config, cache_mb=cache_mb)
        return replace(self, config=config, method=replace(self.method, workspace=workspace))

    def plan_for(self, problem: BinaryProblem, support: int = 0) -> Plan:
        return self.plan.settled(problem, self.solver, self.recipe.large_plan, support)

    def admit(self, problem: BinaryProblem) -> None:
        """Refuse a plan or a solver that cannot work, before any search."""
        self.plan_for(problem)
        getattr(self.solver, "admit", lambda rows: None)(len(problem))

    def positive_cost(self, odds: float) -> float | None:
        """What a positive row's slack costs if not beta², given the odds against a positive."""
        power, criterion = self.recipe.cost_power, self.method.criterion
        if power and self.config.fixed_threshold is None and isinstance(criterion, Span):
            # The threshold serves beta. Costs that lean to the rarer class rank its rows better.
            return odds**power
        return positive_cost(criterion)


def _hyperparameters(given: Mapping[str, Any], hint: str) -> dict[str, float]:
    """C and sigma under the names that the search uses."""
    checked = {name: positive(name, value, hint) for name, value in given.items()}
    if "sigma" in checked:
        checked["sigma2"] = checked.pop("sigma") ** 2
    return checked


def _methods(config: Config, recipe: Recipe) -> tuple[Criterion, Optimizer]:
    criterion = choose_criterion(
        config.criterion, config.loss != "hinge" and recipe.kernel.definite
    )
    by_batches = recipe.learns and criterion.has_gradient and is_auto(config.optimizer)
    optimizer = choose_optimizer("adam" if by_batches else config.optimizer, criterion)
    per_feature = config.widths == "per_feature"
    if per_feature and not (recipe.takes_widths and optimizer.needs_gradient):
        raise InputError(
            'widths="per_feature" needs the "rbf" or "laplacian" kernel, the squared hinge '
            f"loss, and a criterion that is descended by {listing(['bfgs', 'gradient'])}"
        )
    if recipe.learns and not optimizer.needs_gradient:
        name = "optimizer" if criterion.has_gradient else "criterion"
        name, usual = ("loss", "squared_hinge") if config.loss == "hinge" else (name, "auto")
        raise InputError(
            f"a metric is learned by its gradient, which {OPTIMIZERS.name_of(optimizer)!r} does "
            f'not follow: leave {name} at "{usual}", or use kernel=model.fitted_kernel_ of a model '
            "that was fitted so"
        )
    return criterion, optimizer


def resolve(config: Config, rows: Rows | None = None, has_text: bool = False) -> Resolved:
    """For these encoded rows. Without them, it raises for all that is wrong whatever they are."""
    config = config.checked()
    if isinstance(config.kernel, DefaultKernel):
        config = replace(config, kernel=config.kernel(has_text))
    found = recipes(vars(config), rows and rows.source)
    if rows:
        found = [replace(recipe, kernel=checked_kernel(recipe.kernel, rows)) for recipe in found]
    given = {k: v for k, v in (("C", config.C), ("sigma", config.sigma)) if not is_auto(v)}
    names = ["C", *(param.name for param in found[0].kernel.parameters(1.0))]
    fixed = {k: v for k, v in _hyperparameters(given, ' or "auto"').items() if k in names}
    start = _hyperparameters(config.start or {}, " in start")
    solver = SOLVERS.get(config.solver)
    workspace = partial(Workspace, solver, float(config.cache_mb), bool(config.reuse_solutions))
    method = Method(*_methods(config, found[0]), {**fixed, **found[0].theta}, start, workspace)
    plan = config.plan if isinstance(config.plan, Plan) else Plan(config.plan)
    return Resolved(config, found, method, solver, plan)
