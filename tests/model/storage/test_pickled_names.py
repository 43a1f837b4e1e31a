"""Pickles that name a class by a module path which no longer exists."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from fbeta import load
from fbeta.kernels import Polynomial
from fbeta.model.storage import pickled_names
from fbeta.runtime import moved
from support import DATA, quiet

FORMER_MODULES = [
    f"fbeta.{part}.{module}".rstrip(".")
    for part, modules in moved._FORMER_MODULES.items()
    for module in modules.split() or [""]
]
#: Where release 3.0.0 defined the objects that its users could pickle.
RELEASE_3 = {
    "estimates.comparison": "Estimate Estimates",
    "findings": "Finding",
    "io.reading": "Data",
    "kernels.laplacian": "Laplacian",
    "kernels.learned": "Learned",
    "kernels.linear": "Linear Precomputed",
    "kernels.polynomial": "Polynomial",
    "kernels.rbf": "RBF",
    "kernels.sigmoid": "Sigmoid",
    "metrics": "Scores MacroScores",
    "predict.cases": "Similar",
    "predict.decision": "Rule",
    "predict.explain": "Reason",
    "predict.history": "Point Selection",
    "predict.outlook": "Tradeoff",
    "predict.promises": "Promise",
    "selection.adam": "Adam",
    "selection.criteria": "CrossValidation Holdout",
    "selection.descent": "BFGS GradientSteps",
    "selection.grid": "Grid",
    "selection.plans": "Plan",
    "solvers.auto": "Auto",
    "solvers.newton": "Newton",
    "solvers.osqp": "OSQP",
    "solvers.problem": "QP",
    "solvers.slsqp": "SLSQP",
    "solvers.smo": "SMO",
    "solvers.solution": "Attempt Solution",
    "sweep.comparison": "Comparison",
    "sweep.job": "Dataset",
    "sweep.peers": "Thresholded",
}


@pytest.mark.parametrize("module", FORMER_MODULES)
def test_an_object_loads_under_each_former_module(module):
    # Protocol 0 is text, so that a module's name can be replaced.
    stored, current = pickle.dumps(Polynomial(4), protocol=0), Polynomial.__module__.encode()
    assert current in stored
    assert pickle.loads(stored.replace(current, module.encode())) == Polynomial(4)


@pytest.mark.parametrize("module", RELEASE_3)
def test_each_class_is_found_where_release_3_had_it(module):
    for name in RELEASE_3[module].split():
        found = pickle.loads(f"cfbeta.{module}\n{name}\n.".encode())
        assert found.__name__ == name and found is getattr(pickled_names, name, found)


def test_a_fitted_kernel_of_release_3_loads():
    folder = DATA / "3.0.0"
    stored = (folder / "fitted_kernel.pickle").read_bytes()
    assert b"fbeta.storage.pickles" in stored
    kernel, model = pickle.loads(stored), load(folder / "learned.fbeta")
    rows = pd.DataFrame(**json.loads((folder / "expected.json").read_text())["learned"]["rows"])
    expected = model.fitted_kernel_
    with quiet():
        X = expected.schema.matrix(rows)
    assert repr(kernel) == repr(expected) and kernel.theta == expected.theta
    assert np.array_equal(kernel.metric.embed(X), expected.metric.embed(X))
