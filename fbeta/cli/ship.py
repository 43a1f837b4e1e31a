"""The commands that prepare for production: ``export`` and ``compile``."""

import argparse
import warnings
from typing import Any

import numpy as np

from fbeta.cli import options
from fbeta.cli.outputs import require_outputs
from fbeta.data.table import Table
from fbeta.estimator import FBetaSVC, load
from fbeta.kernels import KERNELS
from fbeta.model.export.graph import ONNX
from fbeta.selection import Plan


def add_commands(commands: Any) -> None:
    export = options.command(
        commands, "export", _export, "write a model as ONNX", "model.fbeta -o model.onnx"
    )
    export.add_argument("model", metavar="MODEL", help="a file from train -o")
    export.add_argument("-o", "--output", metavar="FILE", required=True, help="write it here")
    export.add_argument("--keep-rows", action="store_true", help="even if it holds training rows")
    options.command(commands, "compile", _compile, "fill the cache of compiled code", "")


def _export(args: argparse.Namespace) -> None:
    require_outputs(args, output=ONNX)
    load(args.model).export(args.output, args.keep_rows)
    print(f"Wrote {args.output}")


def _compile(args: argparse.Namespace) -> None:
    """Use each kind of model once, since only that tells which types the code will meet."""
    rng = np.random.default_rng(0)
    numbers, words = rng.normal(size=(1600, 3)), rng.integers(200, size=(600, 5))
    y = numbers[:, 0] > numbers[:, 1] ** 2
    kind = np.char.add("k", (numbers[:, 2] * 4).round().astype(str)).astype(object)
    X = Table(("x", "y", "z", "kind"), (*numbers.T, kind))
    texts = [" ".join(f"w{k}" for k in text) for text in words]
    cells = Plan("cells", landmarks=100, cell_rows=800)
    kernels = {k: kernel for k, kernel in KERNELS.entries.items() if kernel.measure != "given"}
    radial = [k for k, kernel in kernels.items() if kernel.measure != "dot"]
    jobs: list[Any] = [({"kernel": kernel}, X[:100], y[:100], None) for kernel in kernels]
    jobs += [({"kernel": k, "plan": plan}, X, y, None) for k in radial for plan in ("auto", cells)]
    jobs += [({"keep_rows": True}, X, y, None), ({}, X, y, np.arange(len(y)))]
    jobs += [({}, X[:300], numbers[:300].argmax(axis=1), None), ({}, texts, words[:, 0] < 50, None)]
    with warnings.catch_warnings(action="ignore"):
        for params, rows, labels, times in jobs:
            model = FBetaSVC(**params).fit(rows, labels, times=times)
            for some in (rows[:1], rows[:50]):
                model.predict(some)
                model.explain(some)
    print("The numerical code is compiled.")
