"""One tuned machine: search, train on all rows, leave rows out, and set the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fbeta.data.twins import with_copies_grouped
from fbeta.errors import FBetaWarning
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import CrossValidation, LeaveOneOut, as_left_out
from fbeta.kernels.base import Theta
from fbeta.model.choice import Choice, Recipe, choose
from fbeta.model.diagnosis import diagnose
from fbeta.runtime import progress
from fbeta.runtime.lazy import lazy
from fbeta.selection import plans
from fbeta.selection.base import Criterion, Selection
from fbeta.selection.plans import Plan
from fbeta.selection.span import left_out_by_span
from fbeta.svm.dual import DualFit
from fbeta.svm.machines import Machine
from fbeta.svm.primal import PrimalFit
from fbeta.svm.problem import BinaryProblem

#: The span costs O(|S|³); past this many support vectors, five refits are cheaper.
_MOST_SPANNED = 4000
#: A class with no more rows than this may show nothing when they are left out.
TOO_FEW = 2


@dataclass(frozen=True, eq=False)
class BinaryModel:
    """A machine with its threshold, and how it was found."""

    machine: Machine
    scale: str | None
    threshold: float
    plan: str
    selection: Selection | None
    #: The left-out values, or the task from which to compute them.
    source: LeftOut | BinaryProblem

    @lazy
    def left_out(self) -> LeftOut:
        if isinstance(self.source, LeftOut):
            return self.source
        return leave_out(DualFit(with_copies_grouped(self.source), self.machine.theta), None)


def leave_out(fit: DualFit | PrimalFit, criterion: Criterion | None) -> LeftOut:
    """Left-out decision values, by the cheapest method that is honest for this machine."""
    task = fit.task
    if isinstance(fit, PrimalFit):
        if task.groups is None:
            return as_left_out(task, fit.left_out())
    elif len(fit.solution.support) <= _MOST_SPANNED:
        if isinstance(criterion, LeaveOneOut):
            return criterion.left_out(fit)
        if task.smooth:
            return as_left_out(task, left_out_by_span(fit))
    folds = criterion if isinstance(criterion, CrossValidation) else CrossValidation()
    # On other folds than a search's, whose luck the selected point has used up.
    return folds.left_out(fit, shuffle=1)


def tune(
    candidates: Sequence[tuple[str | None, BinaryProblem]], recipe: Recipe
) -> tuple[BinaryModel, list[FBetaWarning]]:
    """Fit the best of the candidates: one task under each scaling and kernel, with the scaling."""
    scale, task = candidates[0]
    plan = recipe.plan.settled(task)
    getattr(task.solver, "admit", lambda rows: None)(len(task))
    found = choose(candidates, recipe, plan)
    theta = recipe.held(task)
    if found is not None:
        scale, task, theta = found.scale, found.task, dict(found.trial.theta)
    progress.stage(f"training on {len(task):,} rows")
    fit = _train(task, theta, plan, found)
    machine = fit.machine()
    source: LeftOut | BinaryProblem
    if recipe.estimated or isinstance(fit, PrimalFit):
        progress.stage("estimating")
        source = leave_out(fit, recipe.criterion)
        threshold = _threshold(fit, source) if task.threshold is None else task.threshold
        values = source.values if source.sigmoid[0] else fit.values
    else:
        source = replace(task, points=task.points.detached(task.kernel.measure))
        threshold, values = task.threshold or 0.0, fit.values
    selection = found.selection if found else None
    unconverged = max(fit.unconverged, found.unconverged if found else 0.0)
    notes = diagnose(task, theta, selection, values > threshold, unconverged, recipe.estimated)
    return BinaryModel(machine, scale, threshold, plan.name, selection, source), list(notes)


def _threshold(fit: DualFit | PrimalFit, left_out: LeftOut) -> float:
    if not left_out.sigmoid[0] and plans.rare_rows(fit.task).sum() <= TOO_FEW:
        # Leaving out the only example of a class says nothing about the machine that has it.
        return as_left_out(fit.task, fit.values).best_threshold()
    return left_out.best_threshold()


def _train(
    task: BinaryProblem, theta: Theta, plan: Plan, found: Choice | None
) -> DualFit | PrimalFit:
    if plan.name == "low_rank":
        pilot = found.trial if found else DualFit(plans.subsample(task, plan.search_rows)[0], theta)
        guess = pilot.machine().values_on(task.points)
        return PrimalFit(task, theta, plans.landmarks(task, plan.landmarks, guess), guess)
    return found.trial if found and found.trial.task is task else DualFit(task, theta)
