"""An estimator's state as it is pickled: its attributes, and the model as its versioned record."""

import copyreg
from collections.abc import Callable, Mapping
from typing import Any

from fbeta import runtime
from fbeta.errors import InputError
from fbeta.model.config import Fitted
from fbeta.model.model import Model
from fbeta.model.storage import objects, record
from fbeta.model.storage.upgrades import (
    NEWEST,
    from_release_1,
    upgraded,
    upgraded_attributes,
    upgraded_kernel,
)


def packed_model(model: Model | None, by_row: bool = False) -> dict[str, Any]:
    """What another process needs to make the model again, and to tell if it cannot."""
    stored = model and record.of(model, pickled=True, by_row=by_row)
    return {"fbeta": runtime.VERSION, "format": NEWEST, "record": stored}


def _reader(state: Mapping[str, Any]) -> Callable[[Any], Model]:
    if state["format"] > NEWEST:
        raise InputError(f"this model was pickled by the newer fbeta {state['fbeta']}: upgrade")
    return lambda stored: record.read(upgraded(state["format"], stored))


def unpacked_model(state: Mapping[str, Any]) -> Model:
    return _reader(state)(state["record"])


def packed(attributes: Mapping[str, Any]) -> dict[str, Any]:
    params = dict(attributes)
    return {
        **packed_model(params.pop("_model", None)),
        "attributes": objects.described(params, pickled=True),
    }


def unpacked(state: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that were `packed`, or that release 1.0.0 pickled."""
    if "attributes" not in state:
        return from_release_1(state)
    read = _reader(state)
    attributes = objects.restored(upgraded_attributes(state))
    if state["record"]:
        attributes["_model"] = read(state["record"])
    return attributes


def fitted_kernel(format: int, stored: Mapping[str, Any]) -> Fitted:
    """Pickles of a ``fitted_kernel_`` name this function, so it must stay."""
    if format > NEWEST:
        raise InputError("this kernel was pickled by a newer fbeta: upgrade")
    return record.fitted_kernel(upgraded_kernel(format, stored))


copyreg.pickle(Fitted, lambda kernel: (fitted_kernel, (NEWEST, record.kernel_record(kernel, True))))
