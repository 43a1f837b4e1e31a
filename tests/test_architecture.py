import ast
import re
import subprocess
import sys

import numpy as np
import pytest

from fbeta import FBetaSVC, estimator
from fbeta.kernels import Learned
from release import COMMANDS
from support import ROOT, blobs

#: A part may import only from the layers before its own.
LAYERS = [
    {"errors"},
    {"runtime"},
    {"metrics", "kernels", "solvers"},
    {"svm"},
    {"selection"},
    {"data"},
    {"io"},
    {"model"},
    {"training"},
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


def loaded_by(code):
    """The modules that a new process has loaded after running the code."""
    program = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()[-1].split()


def test_imports_go_one_way():
    inner = {(part, name[1]) for part, name in imports() if name[0] == "fbeta" and name[1] != part}
    assert ("svm", "kernels") in inner
    assert not [(part, used) for part, used in inner if DEPTH[used] >= DEPTH[part]]


def test_the_method_does_not_know_the_learned_kernel():
    """It reaches it only as it reaches any other kernel."""

    def knows(node):
        if isinstance(node, ast.ImportFrom):
            return any(name.name == Learned.__name__ for name in node.names)
        return "learned" in (getattr(node, "value", None), getattr(node, "attr", None))

    found = {part for _, part, node in nodes() if knows(node)}
    assert "training" in found
    assert not found & {"data", "solvers", "svm", "selection"}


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


@pytest.mark.parametrize("part", ["kernels", "solvers", "svm", "selection"])
def test_the_method_loads_without_the_product(part):
    loaded = loaded_by(f"import fbeta.{part}")
    parts = {name.split(".")[1] for name in loaded if name.startswith("fbeta.")}
    assert part in parts and max(map(DEPTH.get, parts)) <= DEPTH["selection"]


def test_help_and_version_load_no_numerical_library():
    calls = [["--help"], ["--version"], *([command, "--help"] for command in COMMANDS)]
    code = f"""
from contextlib import suppress
from fbeta.cli import main
for arguments in {calls}:
    with suppress(SystemExit):
        main(arguments)
"""
    assert not {"numpy", "scipy", "numba"} & set(loaded_by(code))


def test_predict_and_inspect_load_neither_plots_nor_sweeps(tmp_path):
    model, rows = str(tmp_path / "model"), str(tmp_path / "rows.csv")
    X, y = blobs()
    FBetaSVC().fit(X, y).save(model)
    np.savetxt(rows, X, delimiter=",")
    calls = [["inspect", model], ["predict", model, rows]]
    loaded = loaded_by(f"from fbeta.cli import main\nassert not any(map(main, {calls}))")
    assert not {"fbeta.plots", "fbeta.sweep", "matplotlib"} & set(loaded)


def test_only_storage_knows_of_formats_and_releases():
    """Sweeps have a format of their own, and LIBSVM's files are no versions."""
    told = {
        part
        for path in (ROOT / "fbeta").rglob("*.py")
        if re.search(
            r"(?i)(release|format|version) [1-9]|\.upgrades", path.read_text(encoding="utf-8")
        )
        for part in ["storage" if "storage" in path.parts else path.relative_to(ROOT).parts[1]]
    }
    assert "storage" in told and told <= {"storage", "sweep"}


def test_no_part_is_probed_for_what_it_has():
    """A registry alone reads what a part declares."""
    probing = [
        path.name
        for path, part, node in nodes()
        if part in ("svm", "selection", "training")
        and path.parent.name != "cluster"  # Dask's objects are recognised without importing it.
        and isinstance(node, ast.Call)
        and (getattr(node.func, "id", ""), len(node.args)) in (("hasattr", 2), ("getattr", 3))
    ]
    assert not probing
