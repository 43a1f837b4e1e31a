"""Pickles of release 1.0.0, which hold its internal classes.

Importing this module lets pickle find a stand-in for each under its old path.
"""

import sys
from collections.abc import Mapping
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from fbeta.data.encoding import Column
from fbeta.data.labels import Labels
from fbeta.data.schema import Schema
from fbeta.kernels.fixed import Linear
from fbeta.kernels.learned import unscaled
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.scaling import Scaler
from fbeta.metrics import Evidence
from fbeta.model import machines
from fbeta.model.config import Config
from fbeta.model.decision import Decision, Rule
from fbeta.model.machines import Basis, Machine
from fbeta.model.model import BinaryModel, Model, solve_and_leave_out
from fbeta.model.storage import reading
from fbeta.model.storage.upgrades import format3
from fbeta.runtime.arrays import Rows, as_float
from fbeta.selection import criteria
from fbeta.selection.left_out import Calibration, LeftOut
from fbeta.selection.outlook import Tradeoff
from fbeta.selection.units import grouped
from fbeta.selection.validation import Task
from fbeta.svm.dual import Workspace


class _Old:
    """Takes the attributes of any class of release 1.0.0."""


_OLD_PATHS: dict[str, dict[str, Any]] = {
    "features": {},
    "features.encoding": {"Column": _Old},
    "features.scaling": {"Scaler": _Old},
    "features.schema": {"Schema": _Old},
    "labels": {"Labels": _Old},
    "model.fitted": {"Fitted": _Old},
    "selection.bounds": vars(criteria),
    "selection.margin": vars(criteria),
    "selection.resampling": vars(criteria),
    "selection.span": vars(criteria),
    "selection.threshold": {"LeftOut": _Old, "Tradeoff": Tradeoff},
    "selection.tuning": {"Tuned": _Old},
    "svm.machine": {"Machine": _Old},
    "svm.points": {"Points": _Old, "as_float": as_float},
    "svm.task": {"Task": _Old},
}
for _path, _names in _OLD_PATHS.items():
    _module = sys.modules[f"fbeta.{_path}"] = ModuleType(f"fbeta.{_path}")
    vars(_module).update({k: v for k, v in _names.items() if not k.startswith("_")})


def upgrade(state: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's attributes."""
    state = format3.params(state)
    return {k: _model(v, state) if k == "_model" else v for k, v in state.items()}


def _model(old: Any, params: Mapping[str, Any]) -> Model:
    columns = tuple(Column(**vars(column)) for column in old.schema.columns)
    scalers = {name: Scaler(**vars(scaler)) for name, scaler in old.scalers.items()}
    changed = {} if params["beta"] == old.beta else {"beta": old.beta}  # By set_params.
    return Model(
        Config.of(SimpleNamespace(**{**params, **changed})),
        Schema(old.schema.width, columns, old.schema.named, reading.origin_of(old.schema.origin)),
        Labels(**vars(old.labels)),
        tuple(
            _binary(head, scalers.get(head.scale), old.beta, params["threshold"])
            for head in old.heads
        ),
        old.gains,
    )


def _binary(old: Any, scaler: Scaler | None, beta: float, given: Any) -> BinaryModel:
    machine = _machine(old.machine, scaler)
    later: Any
    source = getattr(old, "left_out", old.source)
    if hasattr(source, "values"):
        evidence = Evidence(source.evidence, source.evidence)
        later = partial(LeftOut, source.values, source.positive, source.weight, evidence)
        calibration = getattr(source, "sigmoid", None)
        goal = format3.rule_of(old.threshold, source.values, given == old.threshold)
    else:  # A plain fit, whose estimate nobody had asked for.
        shared = {k: getattr(source, k) for k in ("y", "weight", "kernel", "beta", "loss")}
        problem = Task(
            Rows(source.points.source, source.points.rows),
            **shared,
            metric=unscaled(source.kernel),
            units=grouped(source.groups),
            positive_cost=1.0 if source.standard else None,
            seed=source.seed,
        )
        work = Workspace(source.solver, source.cache_mb, reuse=False)
        later = partial(solve_and_leave_out, problem, machine.main.theta, work, True, None)
        calibration, goal = None, {"threshold": old.threshold}
    decision = Decision(
        Rule(float(beta), **goal), calibration and Calibration(*calibration), old.threshold
    )
    return BinaryModel(machine, decision, cache(later), old.plan, old.selection)


def _machine(old: Any, scaler: Scaler | None) -> Machine:
    metric, theta = unscaled(old.kernel), dict(old.theta)
    if "features" in theta:
        metric = Weighted(metric.measure, scaler, weights=theta.pop("features"))
    elif scaler:
        metric = Scaled(metric.measure, scaler)
    shared = old.kernel, metric, theta, Basis(None, old.support), old.coef, old.intercept
    if not metric.has_columns:
        return machines.Precomputed(*shared)
    kind = machines.Linear if isinstance(old.kernel, Linear) else machines.Expansion
    return kind(*shared, old.vectors)
