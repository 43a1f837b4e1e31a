"""The facts about a model that its card and its ONNX metadata give, as plain values."""

from typing import Any

from fbeta.kernels import KERNELS
from fbeta.metrics import measures
from fbeta.model.model import Model


def stored_names(model: Model) -> dict[str, list[str]]:
    """Name the columns whose category levels or words the model stores."""
    columns = [column for fit in model.fits for column in fit.schema.columns]
    return {
        what: list(dict.fromkeys(column.name for column in columns if column.kind == kind))
        for what, kind in (("levels", "category"), ("words", "text"))
    }


def stored_lines(model: Model) -> list[str]:
    """Say that in sentences. No name is cut, since a reviewer must check each column."""
    return [
        f"The model stores the {what} of {', '.join(map(repr, names))}."
        for what, names in stored_names(model).items()
        if names
    ]


def _limits(model: Model) -> list[str]:
    left_out = model.binaries[0].left_out()
    new = "later rows" if left_out.periods else f"new {left_out.unit.removeprefix('different ')}s"
    limits = [
        f"The estimate and any promise are for {new} like those of training, with as many "
        "positives. No estimate foresees a change that the past does not show.",
        "Effects show what the model goes by, and not what causes a positive.",
        "Nothing in it describes fewer than five subjects. That is not differential privacy."
        if model.schema.private
        else "It may hold training rows, names or rare words: share it as you would the data.",
        *stored_lines(model),
    ]
    if model.route:
        limits.append("A second fit answers rows of known periods or subjects: see the findings.")
    if model.binaries[0].original:
        limits.append("The threshold and the estimate are from fresh rows, given after training.")
    return limits


def facts(model: Model) -> dict[str, Any]:
    origin, schema = model.schema.origin, model.schema
    data = {"name": origin.name, "bytes": origin.size, "sha256": origin.sha256}
    return {
        "release": model.release,
        "data": data | {"rows": model.training_rows or None, "columns": schema.width},
        "finds": list(map(str, model.labels.titles)),
        "beta": model.beta,
        "kernel": KERNELS.name_of(model.binaries[0].machine.main.kernel),
        "rule": "; ".join(dict.fromkeys(map(str, model.rules))),
        "monotone": model.monotone,
        "findings": [{"text": str(one), "warning": one.is_warning} for one in model.findings],
        "estimate": measures(model.estimate()),
        "periods": [{"from": a, "to": b} | measures(own) for a, b, own in model.by_period()],
        "effects": dict(list(model.leading().items())[:20]),
        "limits": _limits(model),
    }
