"""What a release shows its users, as plain values. scripts/pin.py stores them."""

import dataclasses
import importlib
import inspect
import io
import json
import re
import tempfile
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from fbeta import FBetaSVC
from fbeta.cli import main
from fbeta.errors import InputError
from fbeta.io import read_data

MODULES = "metrics io kernels selection svm solvers sweep testing plots errors".split()  # noqa: SIM905
COMMANDS = [
    "train",
    "predict",
    "evaluate",
    "inspect",
    "estimate",
    "solvers",
    "sweep",
    "threshold",
    "compare",
    "export",
    "compile",
    "backtest",
    "screen",
]
SWEEP = "sweep train.csv train.svm --beta 1 2 --repeats 2 -o results.csv".split()  # noqa: SIM905
ATTRIBUTES = (
    *("C_", "sigma_", "threshold_", "kernel_", "scale_", "plan_", "support_", "dual_coef_"),
    *("intercept_", "coef_", "classes_", "pos_label_", "n_features_in_"),
    *("feature_names_in_", "encoded_names_"),
)


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def _opened(rows, model, folder):
    if isinstance(rows, str):
        return read_data(folder / rows, label=None, like=model.layout_).X
    return pd.DataFrame(**rows) if isinstance(rows, dict) else rows


def facts(model, rows, folder):
    """All that a fitted model tells. ``rows`` is a list, a DataFrame's parts or a file's name."""
    rows = _opened(rows, model, folder)
    searches = np.ravel(model.selection_)
    curve = np.ravel(model.tradeoff_)[0]
    return plain(
        {
            "repr": repr(model),
            "values": model.decision_function(rows),
            "labels": model.predict(rows),
            "probabilities": model.predict_proba(rows) if model.probability else None,
            "estimate": [model.estimate_.precision, model.estimate_.recall, model.estimate_.fbeta],
            "tradeoff": [curve.threshold[:3], curve.precision[:9]],
            "selection": [s and [repr(s), s.best.value, s.points[0].gradient] for s in searches],
            **{name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)},
        }
    )


def decisions(model, rows, moved, folder):
    """A two-class model's intervals, promise and reasons, and the drift of both sets of rows."""
    rows, moved = _opened(rows, model, folder), _opened(moved, model, folder)
    promise, reasons = None, model.explain(rows)
    with suppress(InputError):  # It is refused if the fit doubts that the rows are independent.
        promised = model.with_threshold(recall=0.7, confidence=0.9)
        promise = [promised.threshold_, promised.estimate_.recall, promised.predict(rows)]
    return plain(
        {
            "interval": model.estimate_.interval(),
            "recall interval": model.estimate_.interval(0.8, "recall"),
            "promise": promise,
            "reasons": [reasons.columns, reasons.base, reasons.contributions],
            "drift": [
                model.drift(rows),
                {k: v for k, v in model.drift(moved).items() if k[0] != "("},
            ],
        }
    )


def _signature(function):
    with suppress(ValueError):  # Exceptions have none.
        return [
            [one.name, one.kind.name, "required" if one.default is one.empty else repr(one.default)]
            for one in inspect.signature(function).parameters.values()
        ]
    return []


def _printed(*arguments):
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main(arguments)
    return out.getvalue()


def _keys(record, prefix=""):
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict) and key != "columns":
            yield from _keys(value, f"{prefix}{key}.")


def unwrapped(page):
    """A page's text, with each shell command on one line."""
    return re.sub(r" \\\n +", " ", page.read_text(encoding="utf-8"))


def programs(root):
    """By page of the manual under ``root``: its examples in order, as [language, code]."""
    found = {}
    for path in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
        blocks = re.findall(r"```(\w+)\n(.*?)```", unwrapped(path), re.DOTALL)
        steps = [
            [kind, code] for kind, code in blocks if kind == "python" or _is_command(kind, code)
        ]
        found |= {path.name: steps} if steps else {}
    return found


def _is_command(kind, code):
    return kind == "sh" and code.startswith("fbeta ")


def documented(shown, manual):
    """Of an `interface`, only what the text of a manual names."""
    words = set(re.findall(r"--?[a-zA-Z][\w-]*|\w+", manual))

    def named(key):
        return key.split()[0].split(".")[-1] in words

    names = {
        key: " ".join(name for name in own.split() if named(name) or key.endswith("bases"))
        for key, own in shown["names"].items()
        if named(key)
    }
    signatures = {key: own for key, own in shown["signatures"].items() if named(key)}
    return {"signatures": signatures, "names": {key: own for key, own in names.items() if own}}


def interface():
    """Signatures with their defaults, and the names of members, flags and JSON keys."""
    signatures, names = {}, {}
    for path in ("fbeta", *(f"fbeta.{name}" for name in MODULES)):
        module = importlib.import_module(path)
        names[path] = sorted(module.__all__)
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
                members = {*dir(value), *(one.name for one in fields)}
                members |= set(getattr(value, "__annotations__", ()))
                names[f"{path}.{name}"] = sorted(one for one in members if one[0] != "_")
                names[f"{path}.{name} bases"] = [base.__name__ for base in value.__mro__][
                    : None if issubclass(value, Exception) else 0
                ]
            if callable(value):
                signatures[f"{path}.{name}"] = _signature(value)
    for name, method in inspect.getmembers(FBetaSVC, inspect.isfunction):
        if name[0] != "_":
            signatures[f"FBetaSVC.{name}"] = _signature(method)
    for command in COMMANDS:
        flags = re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", _printed(command, "--help"))
        names[f"fbeta {command}"] = sorted(set(flags))
    data = str(Path(__file__).parent / "data" / "diabetes.csv")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for arguments in (
            ["train", data, "--holdout", "0.8", "--widths", "per_feature", "-o", "m"],
            ["evaluate", "m", data],
            ["inspect", "m"],
            ["estimate", data, "--method", "span"],
        ):
            record = json.loads(_printed(*arguments, "--json"))
            names[f"fbeta {arguments[0]} --json"] = sorted(_keys(record))
    return {
        "signatures": {
            key: [" ".join(map(str, p)) for p in own] for key, own in signatures.items()
        },
        "names": {key: " ".join(own) for key, own in names.items() if own},
    }
