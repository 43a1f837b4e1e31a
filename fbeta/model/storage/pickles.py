"""The pickled state of an estimator: its attributes, and its model as a versioned record."""

import copyreg
from typing import Any

from fbeta import runtime
from fbeta.errors import InputError
from fbeta.model.config import Fitted
from fbeta.model.fields import (
    Record,
)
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
    """Return a model's record with its format, from which another process can rebuild it."""
    stored = model and record.write(model, pickled=True, by_row=by_row)
    return {"fbeta": runtime.VERSION, "format": NEWEST, "record": stored}


def _require_known_format(state: Record) -> None:
    if state["format"] > NEWEST:
        raise InputError(f"this model was pickled by the newer fbeta {state['fbeta']}: upgrade")


def unpacked_model(state: Record) -> Model:
    _require_known_format(state)
    return record.read(upgraded(state["format"], state["record"]))


def packed(attributes: Record) -> dict[str, Any]:
    params = dict(attributes)
    model = params.pop("_model", None)
    return packed_model(model) | {"attributes": objects.write_params(params, pickled=True)}


def unpacked(state: Record) -> dict[str, Any]:
    """Return the attributes that were `packed`, or that release 1.0.0 pickled."""
    if "attributes" not in state:
        return from_release_1(state)
    _require_known_format(state)
    attributes = objects.read_params(upgraded_attributes(state))
    if state["record"]:
        attributes["_model"] = unpacked_model(state)
    return attributes


def fitted_kernel(format: int, stored: Record) -> Fitted:
    """Pickles of a ``fitted_kernel_`` name this function, so it must keep its name."""
    if format > NEWEST:
        raise InputError("this kernel was pickled by a newer fbeta: upgrade")
    return record.read_kernel(upgraded_kernel(format, stored))


copyreg.pickle(Fitted, lambda kernel: (fitted_kernel, (NEWEST, record.write_kernel(kernel, True))))
