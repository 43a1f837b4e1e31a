"""Check the estimator's parameters, and resolve each "auto" and each name to an object."""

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
from fbeta.runtime.arrays import MEDIUM_SAMPLE_ROWS, Array, Rows
from fbeta.runtime.checks import is_number, listing, one_of, positive, whole
from fbeta.selection.base import Strategy
from fbeta.selection.coordinates import hyperparameters
from fbeta.selection.criteria import CRITERIA, Span, choose_criterion, positive_cost
from fbeta.selection.optimizers import OPTIMIZERS, choose_optimizer
from fbeta.selection.plans import Plan
from fbeta.selection.units import Units
from fbeta.selection.validation import FOLDS, WIDE, Task, by_folds
from fbeta.solvers import SOLVERS, Auto, Solver
from fbeta.svm.dual import Workspace
from fbeta.svm.problem import LOSSES
from fbeta.svm.sparse import SparseFit, suits
from fbeta.training.encode import LabelledData

#: Giving any of these parameters asks for the paper's SVM and its search.
PAPERS = (
    *("sigma", "criterion", "optimizer", "solver", "loss", "widths", "scale", "plan"),
    "reuse_solutions",
)
#: A column of prose is tested on this many of the largest classes.
_PROSE_TEST_CLASSES = 5
#: The standard errors by which its scores must rank a class better than chance.
_PROSE_MIN_Z_SCORE = 4.0


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimator's parameters, resolved for one table."""

    config: Config
    #: The kernels and scalings to try, with the default first.
    recipes: list[Recipe]
    strategy: Strategy
    solver: Solver
    plan: Plan
    rule: Rule
    #: The columns of free text.
    texts: frozenset[str]
    seed: int
    keeps_rows: bool
    #: Whether the encoded rows are sparse, because X is, or because each word becomes a column.
    is_sparse: bool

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
    def all_given(self) -> bool:
        """Whether even the threshold is given, so that the fit needs no left-out values."""
        return not (self.searches or self.config.fixed_threshold is None or self.config.probability)

    @property
    def single_rows(self) -> bool:
        """Whether the criterion can only leave out one row at a time."""
        return CRITERIA.declared(self.strategy.criterion, "single_rows")

    @property
    def finds_units(self) -> bool:
        """Whether to look for units that were not declared."""
        return not (self.all_given or self.config.assume_independent)

    @property
    def acts_on_units(self) -> bool:
        """Whether to train for the units that are found. The paper's criteria stay as published."""
        published = CRITERIA.declared(self.strategy.criterion, "published")
        return self.finds_units and not (published or self.single_rows)

    def follows_path(self, problem: Task) -> bool:
        """Whether to use the sparse linear SVM, with its own solver and its path of values of C."""
        named = self.config.criterion, self.config.optimizer, self.plan.name
        return all(map(is_auto, named)) and isinstance(self.solver, Auto) and suits(problem)

    def workspace(self) -> Workspace:
        return Workspace(self.solver, float(self.config.cache_mb), reuse=False)

    def plan_for(self, problem: Task, support: int = 0) -> Plan:
        return self.plan.settled(problem, self.solver, self.recipe.large_plan, support)

    def admit(self, problem: Task) -> None:
        """Refuse a problem that is too large for the plan or the solver, before any search."""
        self.plan_for(problem)
        SOLVERS.declared(self.solver, "admit")(len(problem))

    def positive_cost(self, positive: Array, weight: Array) -> float | None:
        """Return the cost of a positive row's slack among these rows. None means beta²."""
        power, criterion = self.recipe.cost_power, self.strategy.criterion
        if power and self.config.fixed_threshold is None and isinstance(criterion, Span):
            # Here beta only sets the threshold. Costs that favour the minority rank it better.
            negatives, positives = np.bincount(positive, weight, 2)
            return float(negatives / positives) ** power if positives else 1.0
        return positive_cost(criterion)


def settle(config: Config, table: LabelledData | None = None) -> Settings:
    """Resolve the parameters. Without a table, raise for all that is wrong on any data."""
    _check_values(config)
    seed = config.draw_seed()
    texts = _text_columns(config, table, seed) if table else frozenset()
    config = _without_autos(config, table, texts)
    is_sparse = bool(table and sparse.issparse(table.X))
    found = recipes(vars(config), is_sparse, bool(texts))
    if table:
        rows = Rows(table.X, table.used)
        found = [replace(recipe, kernel=checked_kernel(recipe.kernel, rows)) for recipe in found]
    recipe, solver = found[0], SOLVERS.get(config.solver)
    # The classes that train in parallel share the cache.
    parallel = min(threads.budget(), table.indicators.shape[1]) if table else 1
    config = replace(config, cache_mb=float(config.cache_mb) / parallel)
    strategy = _strategy(config, recipe, solver)
    plan = config.plan if isinstance(config.plan, Plan) else Plan(config.plan)
    rule = Rule(float(config.beta), config.fixed_threshold)
    has_text = bool(texts or (recipe.schema and recipe.schema.has_text))
    is_sparse |= has_text and not recipe.metric.takes_codes
    keeps_rows = _keeps_rows(config, recipe, plan, is_sparse)
    settings = Settings(
        config, found, strategy, solver, plan, rule, texts, seed, keeps_rows, is_sparse
    )
    check_compatible(settings)
    return settings


def _check_values(config: Config) -> None:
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


def check_compatible(settings: Settings, table: LabelledData | None = None) -> None:
    """Raise for settings that do not go together, or do not go with the table's labels or units."""
    config, recipe = settings.config, settings.recipe
    criterion, optimizer = settings.strategy.criterion, settings.strategy.optimizer
    if settings.per_feature and not (recipe.takes_widths and optimizer.needs_gradient):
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
    if not settings.keeps_rows and (reason := _why_keep_rows(config, recipe, settings.is_sparse)):
        raise InputError(f"this model must keep rows, since {reason}: use keep_rows=True")
    if table and table.units.codes is not None and settings.single_rows:
        raise InputError(
            f'criterion "{CRITERIA.name_of(criterion)}" cannot leave out whole '
            f'{table.units.noun}s: use "span" or "cv"'
        )
    if not any((config.monotone or {}).values()):
        return
    refusal = "monotone rules cannot be guaranteed with"
    if table and table.labels.positive is None:
        raise InputError(f"{refusal} several classes or labels: name one class as pos_label")
    if settings.is_sparse or not recipe.metric.has_columns:
        raise InputError(
            f"{refusal} sparse rows, words or a precomputed kernel: use the learned kernel on a "
            "table"
        )
    if config.loss == "hinge" or not recipe.kernel.definite:
        raise InputError(f"{refusal} the hinge loss or an indefinite kernel: use another")
    if not isinstance(settings.solver, Auto):
        raise InputError(f'{refusal} a named solver: leave solver at "auto"')


def _why_keep_rows(config: Config, recipe: Recipe, is_sparse: bool) -> str:
    """Return the reason why the model cannot do without training rows, or "" if it can."""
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
    """By default only the paper's SVM keeps rows, since it consists of its support vectors."""
    if not is_auto(config.keep_rows):
        return bool(config.keep_rows)
    return (
        bool(_why_keep_rows(config, recipe, is_sparse))
        or not isinstance(recipe.kernel, Linear | Learned)
        or plan.name in ("exact", "subsample")
        or config.loss == "hinge"
        or not isinstance(SOLVERS.get(config.solver), Auto)
    )


def _strategy(config: Config, recipe: Recipe, solver: Solver) -> Strategy:
    given = {k: v for k, v in (("C", config.C), ("sigma", config.sigma)) if not is_auto(v)}
    names = ["C", *(param.name for param in recipe.kernel.parameters(1.0))]
    fixed = {k: v for k, v in hyperparameters(given, ' or "auto"').items() if k in names}
    start = hyperparameters(config.start or {}, " in start")
    criterion = choose_criterion(config.criterion, config.loss, recipe.kernel)
    by_batches = recipe.learns and criterion.has_gradient and is_auto(config.optimizer)
    optimizer = choose_optimizer("adam" if by_batches else config.optimizer, criterion)
    workspace = partial(Workspace, solver, config.cache_mb, bool(config.reuse_solutions))
    return Strategy(criterion, optimizer, {**fixed, **recipe.theta}, start, workspace)


def _without_autos(config: Config, table: LabelledData | None, texts: frozenset[str]) -> Config:
    """Replace "auto" for the kernel, and for the parameters that have a plain default."""
    defaults: dict[str, Any] = {"loss": "squared_hinge", "widths": "shared"}
    defaults["reuse_solutions"] = True
    if config.assume_independent:
        defaults["duplicates"] = "keep"
    if is_auto(config.kernel):
        defaults["kernel"] = _auto_kernel(config, table, texts)
    return replace(config, **{k: v for k, v in defaults.items() if is_auto(vars(config)[k])})


def _papers_parameters(config: Config) -> list[str]:
    """Return the parameters that the caller gave, and that ask for the paper's SVM."""
    named = [name for name in PAPERS if not is_auto(vars(config)[name])]
    return named if config.start is None else [*named, "start"]


def _auto_kernel(config: Config, table: LabelledData | None, texts: frozenset[str]) -> str:
    if named := _papers_parameters(config):
        if texts:
            return "linear"
        X = table and table.X
        if isinstance(X, Table) and (X.dates or any(x.dtype == object for x in X.columns)):
            findings.note("paper's machine", setting=named[0])
        return "rbf"
    if table is None:
        return "learned"
    only_text = texts and not _has_other_columns(table, texts)
    return "linear" if only_text or sparse.issparse(table.X) or _is_wide(table) else "learned"


def _is_wide(table: LabelledData) -> bool:
    """Whether the columns are all numbers, and too many to learn anything about each of them."""
    X = table.X
    if X.shape[1] < WIDE * len(table.used):
        return False
    columns = X.columns if isinstance(X, Table) else [X]
    return all(values.dtype.kind != "O" and not np.isnan(values).any() for values in columns)


def _text_columns(config: Config, table: LabelledData, seed: int) -> frozenset[str]:
    """Return the columns of free text: those named, or else the prose that predicts the classes."""
    if not isinstance(X := table.X, Table):
        return frozenset()
    may_learn = is_auto(config.kernel) and not _papers_parameters(config)
    may_learn |= config.kernel == "learned" or isinstance(config.kernel, Learned)
    if X.texts or not (may_learn and is_auto(config.text)):
        return X.texts
    prose = frozenset(prose_columns(X[table.used])) - table.unread
    if prose and not _has_other_columns(table, prose):
        return prose
    columns = dict(zip(X.names, X.columns, strict=True))
    useful = [name for name in sorted(prose) if _predicts_a_class(columns[name], table, seed)]
    for name in useful:
        findings.note("useful prose", name)
    return frozenset(useful)


def _has_other_columns(table: LabelledData, texts: frozenset[str]) -> bool:
    """Whether any column besides these texts would be used."""
    assert isinstance(table.X, Table)
    try:
        with notices.collected():  # Encoding will give the same notices later.
            columns = fit_columns(table.X[table.used], table.classes, CODES, table.unread | texts)
    except InputError:
        return False
    return bool(columns)


def _predicts_a_class(texts: Array, table: LabelledData, seed: int) -> bool:
    """Whether a linear SVM on the words beats chance on left-out rows, for any large class."""
    from scipy.stats import rankdata

    rows = table.used[:: 1 + len(table.used) // MEDIUM_SAMPLE_ROWS]
    rows = rows[np.argsort(texts[rows], kind="stable")]  # The rows' order must not matter.
    listed = texts[rows].tolist()
    vocabulary, idf = words.vocabulary(listed)
    X = words.tf_idf(listed, {word: k for k, word in enumerate(vocabulary)}, np.array(idf))
    units = table.units.take(rows)
    if units.codes is None:  # Equal texts leave together, or copies would make any text predict.
        units = Units(np.unique(listed, return_inverse=True)[1])
    largest_first = sorted(table.indicators[rows].T, key=lambda members: -members.std())
    for members in largest_first[:_PROSE_TEST_CLASSES]:
        if min(units.count(members), units.count(~members)) < FOLDS:
            continue
        problem = word_problem(Rows(X, np.arange(len(rows))), members, np.ones(len(rows)), units)
        ranks = rankdata(by_folds(SparseFit(replace(problem, seed=seed), {"C": 0.3})).values)
        correlation = np.corrcoef(ranks, problem.y)[0, 1] if np.ptp(ranks) else 0.0
        if correlation * len(rows) ** 0.5 > _PROSE_MIN_Z_SCORE:
            return True
    return False


def word_problem(tf_idf: Rows, positive: Array, weight: Array, units: Units) -> Task:
    """Build the problem of a linear SVM on the words of one column."""
    y = np.where(positive, 1.0, -1.0)
    return Task(tf_idf, y, weight, Linear(), Scaled("dot"), 1.0, units=units)
