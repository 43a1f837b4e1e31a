"""The estimator's parameters as the objects that they name, with every "auto" settled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data import findings, words
from fbeta.data.duplicates import DUPLICATES
from fbeta.data.encoding import CODES, fit_columns, prose_columns
from fbeta.data.table import Table
from fbeta.errors import InputError
from fbeta.kernels.fixed import Linear
from fbeta.kernels.learned import Learned
from fbeta.kernels.metrics.scaled import Scaled, checked_kernel
from fbeta.kernels.scaling import SCALES
from fbeta.model.config import Config, Recipe, is_auto, recipes
from fbeta.model.decision import Rule
from fbeta.runtime import notices, threads
from fbeta.runtime.arrays import Array, Rows
from fbeta.runtime.checks import is_number, listing, one_of, positive, whole
from fbeta.selection.base import Criterion, Optimizer, Strategy
from fbeta.selection.coordinates import hyperparameters
from fbeta.selection.criteria import CRITERIA, Span, choose_criterion, positive_cost
from fbeta.selection.optimizers import OPTIMIZERS, choose_optimizer
from fbeta.selection.plans import Plan
from fbeta.selection.units import Units
from fbeta.selection.validation import WIDE, Task, by_folds
from fbeta.solvers import SOLVERS, Auto, Solver
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import LOSSES
from fbeta.svm.sparse import SparseFit
from fbeta.training.encode import LabelledData

#: The settings of the paper's machine and its search.
PAPERS = (
    *("sigma", "criterion", "optimizer", "solver", "loss", "widths", "scale", "plan"),
    "reuse_solutions",
)
#: Prose is tried on so many rows and classes, and must rank them this many standard errors
#: better than chance.
_TRIED_ROWS, _TRIED_CLASSES, _SIGNIFICANT = 5000, 5, 4.0


def papers_settings(config: Config) -> list[str]:
    """The settings that the caller gave, and that ask for the paper's machine."""
    named = [name for name in PAPERS if not is_auto(vars(config)[name])]
    return named if config.start is None else [*named, "start"]


def _ranks_classes(texts: Array, table: LabelledData, seed: int) -> bool:
    """Whether a linear SVM on the words tells any of the larger classes, on left-out rows."""
    from scipy.stats import rankdata

    rows = table.used[:: 1 + len(table.used) // _TRIED_ROWS]
    rows = rows[np.argsort(texts[rows], kind="stable")]  # So that the rows' order decides nothing.
    known, rarity = words.vocabulary(listed := texts[rows].tolist())
    X = words.tf_idf(listed, {word: k for k, word in enumerate(known)}, np.array(rarity))
    # Equal texts leave together, or copies would make any text look telling.
    units = table.units.take(rows)
    units = Units(np.unique(listed, return_inverse=True)[1]) if units.codes is None else units
    sides = sorted(table.indicators[rows].T, key=lambda side: -side.std())[:_TRIED_CLASSES]
    for side in sides:
        if min(units.count(side), units.count(~side)) < 5:
            continue
        y, view = np.where(side, 1.0, -1.0), Rows(X, np.arange(len(rows)))
        problem = Task(
            view, y, np.ones(len(y)), Linear(), Scaled("dot"), 1.0, units=units, seed=seed
        )
        ranks = rankdata(by_folds(SparseFit(problem, {"C": 0.3})).values)
        if np.ptp(ranks) and np.corrcoef(ranks, y)[0, 1] * len(y) ** 0.5 > _SIGNIFICANT:
            return True
    return False


def _has_other_columns(table: LabelledData, texts: frozenset[str]) -> bool:
    """Whether anything but these texts would be used."""
    assert isinstance(table.X, Table)
    try:
        with notices.collected():  # Encoding will give them.
            return bool(
                fit_columns(table.X[table.used], table.classes, CODES, table.unread | texts)
            )
    except InputError:
        return False


def texts_of(config: Config, table: LabelledData | None, seed: int) -> frozenset[str]:
    """The columns to use as free text: those named, or else the prose that tells the classes."""
    if table is None or not isinstance(X := table.X, Table):
        return frozenset()
    if X.texts or not is_auto(config.text):
        return X.texts
    prose = frozenset(prose_columns(X[table.used])) - table.unread
    if prose and not _has_other_columns(table, prose):
        return prose
    columns = dict(zip(X.names, X.columns, strict=True))
    useful = [name for name in sorted(prose) if _ranks_classes(columns[name], table, seed)]
    for name in useful:
        findings.note("useful prose", name)
    return frozenset(useful)


def _is_wide(table: LabelledData) -> bool:
    """Whether there are so many columns, all of numbers, that nothing can be learned of each."""
    X = table.X
    if X.shape[1] < WIDE * len(table.used):
        return False
    columns = X.columns if isinstance(X, Table) else [X]
    return all(values.dtype.kind != "O" and not np.isnan(values).any() for values in columns)


def kernel_of(config: Config, table: LabelledData | None, texts: frozenset[str]) -> str:
    if named := papers_settings(config):
        X = table and table.X
        if (
            isinstance(X, Table)
            and not texts
            and (X.dates or any(x.dtype == object for x in X.columns))
        ):
            findings.note("paper's machine", setting=named[0])
        return "linear" if texts else "rbf"
    if table is None:
        return "learned"
    only_text = texts and not _has_other_columns(table, texts)
    return "linear" if only_text or sparse.issparse(table.X) or _is_wide(table) else "learned"


@dataclass(frozen=True, eq=False)
class Settings:
    """The ``recipes`` are the candidates, of which the first is the usual one."""

    config: Config
    recipes: list[Recipe]
    strategy: Strategy
    solver: Solver
    plan: Plan
    rule: Rule
    #: The columns of free text.
    texts: frozenset[str]
    seed: int
    keeps_rows: bool

    @property
    def recipe(self) -> Recipe:
        return self.recipes[0]

    @property
    def per_feature(self) -> bool:
        return self.config.widths == "per_feature"

    @property
    def searches(self) -> bool:
        """Whether anything is left to select: C, the kernel's parameters, a metric or a recipe."""
        free = len(self.strategy.fixed) < 1 + len(self.recipe.kernel.parameters(1.0))
        return free or self.per_feature or self.recipe.learns or len(self.recipes) > 1

    @property
    def plain(self) -> bool:
        """Whether nothing is selected, so that rows are left out only if the caller asks."""
        return not (self.searches or self.config.fixed_threshold is None or self.config.probability)

    @property
    def by_path(self) -> bool:
        """Whether no settings is named, so that the sparse linear machine may take its own."""
        named = self.config.criterion, self.config.optimizer, self.plan.name
        return all(map(is_auto, named)) and isinstance(self.solver, Auto)

    @property
    def single_rows(self) -> bool:
        """Whether the criterion can leave out nothing larger."""
        return CRITERIA.declared(self.strategy.criterion, "single_rows")

    @property
    def finds_units(self) -> bool:
        """Whether to look for units that were not declared."""
        return not (self.plain or self.config.assume_independent)

    @property
    def acts_on_units(self) -> bool:
        """Whether to train for the units that are found. The paper's criteria stay as published."""
        published = CRITERIA.declared(self.strategy.criterion, "published")
        return self.finds_units and not (published or self.single_rows)

    def workspace(self) -> Workspace:
        return Workspace(self.solver, float(self.config.cache_mb), reuse=False)

    def plan_for(self, problem: Task, support: int = 0) -> Plan:
        return self.plan.settled(problem, self.solver, self.recipe.large_plan, support)

    def admit(self, problem: Task) -> None:
        """Refuse a plan or a solver that cannot work, before any search."""
        self.plan_for(problem)
        SOLVERS.declared(self.solver, "admit")(len(problem))

    def positive_cost(self, positive: Array, weight: Array) -> float | None:
        """What a positive row's slack costs among these rows, if not beta²."""
        power, criterion = self.recipe.cost_power, self.strategy.criterion
        if power and self.config.fixed_threshold is None and isinstance(criterion, Span):
            # The threshold serves beta. Costs that lean to the rarer class rank its rows better.
            minus, plus = np.bincount(positive, weight, 2)
            return float(minus / plus) ** power if plus else 1.0
        return positive_cost(criterion)


def _methods(config: Config, recipe: Recipe) -> tuple[Criterion, Optimizer]:
    criterion = choose_criterion(config.criterion, config.loss, recipe.kernel)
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


def _checked(config: Config) -> None:
    """Raise for any parameter that is wrong by itself."""
    positive("beta", config.beta, " (at 0 or infinity one class's errors would cost nothing)")
    one_of("loss", config.loss, ("auto", *LOSSES))
    one_of("scale", config.scale, ("auto", *SCALES, "best", None))
    one_of("widths", config.widths, ("auto", "shared", "per_feature"))
    one_of("duplicates", config.duplicates, DUPLICATES)
    if config.random_state is not None:
        whole("random_state", config.random_state, 0)
    positive("cache_mb", config.cache_mb)
    threads.count(config.n_jobs)
    if not isinstance(config.assume_independent, bool | np.bool_):
        raise InputError(
            f"assume_independent must be True or False, not {config.assume_independent!r}"
        )
    if not (is_auto(config.keep_rows) or isinstance(config.keep_rows, bool | np.bool_)):
        raise InputError(f'keep_rows must be True, False or "auto", not {config.keep_rows!r}')
    if (rules := config.monotone) is not None and not (
        isinstance(rules, Mapping)
        and all(isinstance(k, str | Integral) for k in rules)
        and all(is_number(sign) and sign in (-1, 0, 1) for sign in rules.values())
    ):
        raise InputError(f"monotone must be a dict of columns, each with 1 or -1, not {rules!r}")
    if not is_auto(config.threshold) and not is_number(config.threshold):
        raise InputError(f'threshold must be a finite number or "auto", not {config.threshold!r}')
    if (start := config.start) is not None and not (
        isinstance(start, Mapping) and set(start) <= {"C", "sigma"}
    ):
        raise InputError(f'start must be a dict of "C", "sigma" or both, not {start!r}')


def _without_autos(
    config: Config, table: LabelledData | None, seed: int
) -> tuple[Config, frozenset[str]]:
    """With the kernel, the loss and the like named; and the columns of text."""
    kernel = config.kernel
    free = is_auto(kernel) and not papers_settings(config)
    takes_prose = free or kernel == "learned" or isinstance(kernel, Learned)
    texts = texts_of(config if takes_prose else replace(config, text=None), table, seed)
    usual = {"loss": "squared_hinge", "widths": "shared", "reuse_solutions": True}
    usual |= {"duplicates": "keep"} if config.assume_independent else {}
    named: dict[str, Any] = {k: value for k, value in usual.items() if is_auto(vars(config)[k])}
    named |= {"kernel": kernel_of(config, table, texts)} if is_auto(kernel) else {}
    return replace(config, **named), texts


def _needs_rows(config: Config, recipe: Recipe, is_sparse: bool) -> str:
    """Why there can be no model without them, if there cannot."""
    if recipe.schema and not recipe.schema.private:
        return "the fitted kernel is of a model that keeps rows"
    if not recipe.metric.has_columns:
        return "a precomputed kernel has no columns to average"
    if isinstance(recipe.kernel, Linear):
        return ""
    if is_sparse:
        return 'text and sparse rows cannot be averaged, and only kernel="linear" needs none'
    definite = config.loss == "squared_hinge" and recipe.kernel.definite
    return "" if definite else "centres need the squared hinge loss and a definite kernel"


def _keeps_rows(config: Config, recipe: Recipe, plan: Plan, is_sparse: bool) -> bool:
    """By default only the paper's machine does, which is its support vectors."""
    reason = _needs_rows(config, recipe, is_sparse)
    if not is_auto(config.keep_rows):
        if reason and not config.keep_rows:
            raise InputError(f"this model must keep rows, since {reason}: use keep_rows=True")
        return bool(config.keep_rows)
    is_dual = (
        plan.name in ("exact", "subsample")
        or config.loss == "hinge"
        or not isinstance(SOLVERS.get(config.solver), Auto)
    )
    return bool(reason or is_dual or not isinstance(recipe.kernel, Linear | Learned))


def settle(config: Config, table: LabelledData | None = None) -> Settings:
    """Without a table, it raises for all that is wrong whatever the data are."""
    _checked(config)
    seed = config.draw_seed()
    config, texts = _without_autos(config, table, seed)
    is_sparse = bool(table and sparse.issparse(table.X))
    found = recipes(vars(config), is_sparse, bool(texts))
    if table:
        rows = Rows(table.X, table.used)
        found = [replace(recipe, kernel=checked_kernel(recipe.kernel, rows)) for recipe in found]
    given = {k: v for k, v in (("C", config.C), ("sigma", config.sigma)) if not is_auto(v)}
    names = ["C", *(param.name for param in found[0].kernel.parameters(1.0))]
    fixed = {k: v for k, v in hyperparameters(given, ' or "auto"').items() if k in names}
    start = hyperparameters(config.start or {}, " in start")
    solver = SOLVERS.get(config.solver)
    # The classes that train side by side share the cache.
    abreast = min(threads.budget(), table.indicators.shape[1]) if table else 1
    config = replace(config, cache_mb=float(config.cache_mb) / abreast)
    workspace = partial(Workspace, solver, config.cache_mb, bool(config.reuse_solutions))
    strategy = Strategy(*_methods(config, found[0]), {**fixed, **found[0].theta}, start, workspace)
    plan = config.plan if isinstance(config.plan, Plan) else Plan(config.plan)
    rule = Rule(float(config.beta), config.fixed_threshold)
    has_words = bool(texts or (found[0].schema and found[0].schema.has_text))
    as_words = has_words and not found[0].metric.takes_codes
    keeps_rows = _keeps_rows(config, found[0], plan, as_words or is_sparse)
    return Settings(config, found, strategy, solver, plan, rule, texts, seed, keeps_rows)
