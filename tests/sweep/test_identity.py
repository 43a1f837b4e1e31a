"""What makes two jobs the same."""

import os
import runpy

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fbeta import FBetaSVC
from fbeta.errors import DataNotice
from fbeta.selection.criteria import CRITERIA
from fbeta.solvers import SMO
from fbeta.sweep import compare, read_results, summarise, sweep
from support import blobs

pytestmark = pytest.mark.usefixtures("jobs_in_a_thread")
SETS = {"a": blobs(60)}


class Bare:
    def __init__(self, tol):
        self.tol = tol

    def minimize(self, problem, start):
        return SMO(self.tol).minimize(problem, start)


def test_settings_that_a_repr_hides_make_different_jobs(tmp_path):
    settings = {"C": 1.0}

    def make(random_state):
        return LogisticRegression(**settings)

    def jobs():
        grid = {"solver": [Bare(1e-6), Bare(1e-7)]}
        rows = sweep(SETS, tmp_path / "r", grid=grid) + sweep(
            SETS, tmp_path / "r", methods={"m": make}
        )
        assert not any(row["error"] for row in rows)
        return [row["job"] for row in rows]

    first = jobs()
    settings["C"] = 1e-6
    assert len(set(first)) == 3 and [a == b for a, b in zip(first, jobs(), strict=True)] == [
        1,
        1,
        0,
    ]


OWN = """
from dataclasses import dataclass, field
import numpy as np
from fbeta.selection import Loss, register_criterion

TARGET = 1.0

def distance(C):
    return sum(abs(np.log(C / TARGET)) for _ in range(1))

@dataclass(frozen=True)
class Near:
    factor: float = field(default=1.0, repr=False)
    has_gradient = False

    def __call__(self, fit):
        return Loss(distance(fit.C * self.factor))

register_criterion("near", Near(1.0))
"""


@pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    "edit",
    [
        ("Near(1.0)", "Near(20.0)"),
        ("fit.C *", "fit.C * 20 *"),
        ("(C /", "(20 * C /"),
        ("TARGET = 1.0", "TARGET = 0.05"),
    ],
    ids=["a field", "its code", "a helper", "a constant"],
)
def test_an_edited_criterion_makes_new_jobs(edit, by_name, tmp_path):
    def run(source, name):
        (tmp_path / name).write_text(source)
        runpy.run_path(str(tmp_path / name))
        try:
            grid = {"criterion": ["near" if by_name else CRITERIA.get("near")], "sigma": 2}
            return sweep(SETS, tmp_path / "r", grid=grid)[0]
        finally:
            del CRITERIA.entries["near"]

    first = run(OWN, "a.py")
    assert run(OWN, "b.py") == first
    assert run(OWN.replace(*edit), "c.py")["selected_C"] < first["selected_C"] / 5
    assert len(compare(read_results(tmp_path / "r"), "criterion").means) == 2


def test_an_edited_helper_of_a_method_makes_new_jobs(tmp_path):
    source = "from fbeta import FBetaSVC\ndef size(): return {}\n"
    source += "def make(random_state): return FBetaSVC(C=size())\n"
    for C in (1, 2):
        (tmp_path / f"m{C}.py").write_text(source.format(C))
        methods = {"m": runpy.run_path(str(tmp_path / f"m{C}.py"))["make"]}
        assert sweep(SETS, tmp_path / "r", methods=methods)[0]["selected_C"] == C


def test_a_changed_function_is_not_finished_work(tmp_path):
    def method(C):
        return {"m": lambda random_state: FBetaSVC(C=C)}

    found = [sweep({"a": blobs()}, tmp_path / "r.csv", methods=method(C))[0] for C in (1, 2, 1)]
    assert [row["selected_C"] for row in found] == [1, 2, 1] and found[0] == found[2]


def test_changed_data_are_not_finished_work(tmp_path):
    X, y = blobs()
    (first,) = sweep({"a": (X, y)}, tmp_path / "r.csv")
    assert sweep({"a": (X.copy(), y)}, tmp_path / "r.csv") == [first]
    X[7, 1] += 1e-9
    (second,) = sweep({"a": (X, y)}, tmp_path / "r.csv")
    assert read_results(tmp_path / "r.csv") == [first, second] and first["job"] != second["job"]


def test_one_file_under_two_paths_is_one_data_set(cli):
    np.savetxt("a.csv", np.column_stack(blobs(60)), delimiter=",")
    os.link("a.csv", "link.csv")
    with pytest.warns(DataNotice, match="same data"):
        first = sweep(["a.csv", "link.csv"], "r", grid={"C": [1, 9]}, repeats=2)
    again = sweep([whole := os.path.abspath("a.csv")], "r", grid={"C": [1, 9]}, repeats=3)
    assert len(first) == 4 and {row["data"] for row in again} == {whole}
    assert len(rows := read_results("r")) == 6
    rows += [row | {"data": "link.csv"} for row in rows]
    found = compare(rows, "C")
    assert list(found.means["1"]) == ["a.csv"] and np.isnan(found.overall["9"].low)
    assert [entry["jobs"] for entry in summarise(rows, ["data", "C"])] == [3, 3]
