import ast
import re

import numpy as np

from fbeta import FBetaSVC, estimator
from fbeta.kernels import Learned
from support import ROOT

#: A part may import only from the layers before its own.
LAYERS = [
    {"errors"},
    {"runtime"},
    {"findings"},
    {"data"},
    {"units", "kernels", "io"},
    {"metrics", "export"},
    {"predict", "solvers"},
    {"svm"},
    {"estimates"},
    {"selection"},
    {"training"},
    {"storage"},
    {"cluster", "attributes"},
    {"answers"},
    {"estimator"},
    {"sweep", "testing", "backtesting", "screening"},
    {"plots"},
    {"__init__", "cli"},
    {"__main__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def nodes():
    for path in (ROOT / "fbeta").rglob("*.py"):
        part = path.relative_to(ROOT / "fbeta").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path, part, node


def imports():
    for path, part, node in nodes():
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ((part, f"{node.module}.{name.name}".split(".")) for name in node.names)
        elif isinstance(node, ast.Import):
            yield from ((part, name.name.split(".")) for name in node.names)


def test_imports_go_one_way():
    inner = {(part, name[1]) for part, name in imports() if name[0] == "fbeta" and name[1] != part}
    assert ("svm", "kernels") in inner
    assert not [(part, used) for part, used in inner if DEPTH[used] >= DEPTH[part]]


def test_the_method_and_prediction_do_not_know_the_learned_kernel():
    """They reach it only as they reach any other kernel."""

    def knows(node):
        if isinstance(node, ast.ImportFrom):
            return any(name.name == Learned.__name__ for name in node.names)
        return "learned" in (getattr(node, "value", None), getattr(node, "attr", None))

    found = {part for _, part, node in nodes() if knows(node)}
    assert "training" in found
    assert not found & {"data", "units", "solvers", "svm", "estimates", "predict"}


def test_one_part_knows_scikit_learn():
    assert {part for part, name in imports() if name[0] == "sklearn"} == {"runtime"}


def test_nothing_above_the_estimator_uses_its_private_names():
    model = FBetaSVC().fit(np.arange(40.0)[:, None], np.arange(40) > 25)
    private = {name for name in (*dir(model), *dir(estimator)) if name[0] == "_" != name[-1]}
    assert private
    used = [
        (path.name, name)
        for path, part, node in nodes()
        for name in (getattr(node, field, None) for field in ("attr", "name", "value"))
        if DEPTH[part] > DEPTH["estimator"] and isinstance(name, str) and name in private
    ]
    assert not used


def test_prediction_imports_nothing_of_training():
    used = {name[1] for part, name in imports() if part == "predict" and name[0] == "fbeta"}
    assert "kernels" in used
    assert not used & {"solvers", "svm", "estimates", "selection", "training", "storage"}


def test_only_storage_knows_of_formats_and_releases():
    """Sweeps have a format of their own, and LIBSVM's files are no versions."""
    assert {part for part, name in imports() if "upgrades" in name} <= {"storage"}
    told = {
        path.relative_to(ROOT / "fbeta").parts[0]
        for path in (ROOT / "fbeta").rglob("*.py")
        if re.search(r"(?i)(release|format|version) [1-9]", path.read_text(encoding="utf-8"))
    }
    assert "storage" in told and told <= {"storage", "sweep"}


def test_no_part_is_probed_for_what_it_has():
    """A registry alone reads what a part declares."""
    probing = [
        path.name
        for path, part, node in nodes()
        if part in ("svm", "estimates", "selection", "training", "predict")
        and isinstance(node, ast.Call)
        and (getattr(node.func, "id", ""), len(node.args)) in (("hasattr", 2), ("getattr", 3))
    ]
    assert not probing
