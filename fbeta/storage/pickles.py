"""An estimator's state as it is pickled: its attributes, and the model as its versioned record.

Release 1.0.0 pickled its internal classes. Importing this module lets pickle find a stand-in for
each under its old path, and `unpacked` builds today's model from them.
"""

import copyreg
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from fbeta.data.encoding import Column
from fbeta.data.labels import Labels
from fbeta.data.rows import Rows, as_float
from fbeta.data.scaling import Scaler
from fbeta.data.schema import Schema
from fbeta.data.units import Evidence, grouped
from fbeta.errors import InputError
from fbeta.estimates.comparison import Estimate
from fbeta.estimates.left_out import LeftOut, Tradeoff
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.scaled import Scaled, Weighted
from fbeta.kernels.recipes import DEFAULT_KERNEL, DefaultKernel, Fitted, unscaled
from fbeta.model.config import Config
from fbeta.model.fitting import leave_out_later
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime import version
from fbeta.selection import criteria
from fbeta.storage import objects, reading, record
from fbeta.storage.upgrades import NEWEST, upgraded, upgraded_kernel
from fbeta.svm.dual import Workspace
from fbeta.svm.machines import KernelMachine, LinearMachine, Machine, PrecomputedMachine
from fbeta.svm.problem import BinaryProblem

#: The parameters that earlier releases did not have.
_LATER = {"duplicates": "auto", "text": None}


def packed_model(model: Model | None) -> dict[str, Any]:
    """What another process needs to make the model again, and to tell if it cannot."""
    stored = model and record.of(model, pickled=True)
    return {"fbeta": version.VERSION, "format": NEWEST, "record": stored}


def _reader(state: Mapping[str, Any]) -> Callable[[Any], Model]:
    if state["format"] > NEWEST:
        raise InputError(f"this model was pickled by the newer fbeta {state['fbeta']}: upgrade")
    return lambda stored: reading.read(upgraded(state["format"], stored))


def unpacked_model(state: Mapping[str, Any]) -> Model:
    return _reader(state)(state["record"])


def packed(attributes: Mapping[str, Any]) -> dict[str, Any]:
    params = dict(attributes)
    return {
        **packed_model(params.pop("_model", None)),
        "kernel_named": not isinstance(params.get("kernel"), DefaultKernel),
        "attributes": objects.described(params, pickled=True),
    }


def unpacked(state: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that were `packed`, or that release 1.0.0 pickled."""
    if "attributes" not in state:
        state = {**_LATER, **state}
        return {k: _model(v, state) if k == "_model" else v for k, v in state.items()}
    read = _reader(state)
    attributes = _LATER | objects.restored(state["attributes"])
    if not state.get("kernel_named", True):
        attributes["kernel"] = DEFAULT_KERNEL
    if state["record"]:
        attributes["_model"] = read(state["record"])
    return attributes


def fitted_kernel(format: int, stored: Mapping[str, Any]) -> Fitted:
    """Pickles of a ``fitted_kernel_`` name this function, so it must stay."""
    if format > NEWEST:
        raise InputError("this kernel was pickled by a newer fbeta: upgrade")
    return reading.fitted_kernel(upgraded_kernel(format, stored))


copyreg.pickle(Fitted, lambda kernel: (fitted_kernel, (NEWEST, record.fitted_kernel(kernel, True))))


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
    "selection.estimates": {"Estimate": Estimate},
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


def _model(old: Any, params: Mapping[str, Any]) -> Model:
    columns = tuple(Column(**vars(column)) for column in old.schema.columns)
    scalers = {name: Scaler(**vars(scaler)) for name, scaler in old.scalers.items()}
    changed = {} if params["beta"] == old.beta else {"beta": old.beta}  # By set_params.
    return Model(
        Config.of(SimpleNamespace(**{**params, **changed})),
        Schema(old.schema.width, columns, old.schema.named, reading.origin_of(old.schema.origin)),
        Labels(**vars(old.labels)),
        tuple(_binary(head, scalers.get(head.scale)) for head in old.heads),
        old.gains,
    )


def _binary(old: Any, scaler: Scaler | None) -> BinaryModel:
    machine = _machine(old.machine, scaler)
    source = getattr(old, "left_out", old.source)
    if hasattr(source, "values"):
        evidence = Evidence(source.evidence, source.evidence)
        fields = source.values, source.positive, source.weight, source.beta, evidence
        later = partial(LeftOut, *fields, None, getattr(source, "sigmoid", None))
    else:  # A plain fit, whose estimate nobody had asked for.
        shared = {k: getattr(source, k) for k in ("y", "weight", "kernel", "beta", "loss")}
        problem = BinaryProblem(
            Rows(source.points.source, source.points.rows),
            **shared,
            metric=unscaled(source.kernel),
            units=grouped(source.groups),
            positive_cost=1.0 if source.standard else None,
            seed=source.seed,
        )
        work = Workspace(source.solver, source.cache_mb, reuse=False)
        later = partial(leave_out_later, problem, machine.theta, work)
    return BinaryModel(machine, old.threshold, old.plan, old.selection, cache(later))


def _machine(old: Any, scaler: Scaler | None) -> Machine:
    metric, theta = unscaled(old.kernel), dict(old.theta)
    if "features" in theta:
        metric = Weighted(metric.measure, scaler, weights=theta.pop("features"))
    elif scaler:
        metric = Scaled(metric.measure, scaler)
    shared = old.kernel, metric, theta, old.support, old.coef, old.intercept
    if not metric.encoding.has_columns:
        return PrecomputedMachine(*shared)
    return (LinearMachine if isinstance(old.kernel, Linear) else KernelMachine)(
        *shared, old.vectors
    )
