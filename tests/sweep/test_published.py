import numpy as np
import pytest

from fbeta.errors import InputError
from fbeta.metrics import scores
from fbeta.selection import GradientSteps, select
from fbeta.sweep import Dataset, read_results, sweep
from support import DIABETES, diabetes, quiet

X, Y = diabetes(300)
DATA = {"diabetes": Dataset(X[:120], Y[:120], test=(X[120:], Y[120:]))}


@pytest.mark.parametrize(
    ("grid", "settings"),
    [
        ({}, {}),
        ({"bounds": {"sigma": (2, 9)}, "solver": "smo"},) * 2,
        ({"criterion": "radius_margin"},) * 2,
        (
            {"optimizer": "gradient", "optimizer.learning_rate": 0.5},
            {"optimizer": GradientSteps(0.5)},
        ),
    ],
)
@pytest.mark.usefixtures("jobs_in_a_thread")
def test_a_job_is_select_itself_with_the_threshold_at_zero(grid, settings):
    (row,) = sweep(DATA, grid={"beta": 2, **grid}, as_published=True)
    with quiet():
        found = select(X[:120], Y[:120], beta=2, **settings)
    tested = scores(Y[120:], np.sign(found.best.decision_function(X[120:])), beta=2)
    assert (row["selected_C"], row["selected_sigma"]) == (found.best.C, found.best.sigma)
    assert (row["tp"], row["fp"], row["stop_reason"]) == (tested.tp, tested.fp, found.reason)
    assert ("degenerate" in row["warnings"]) == (not grid)


@pytest.mark.parametrize("setting", [{"C": 1}, {"threshold": 0.5}, {"plan": "exact"}])
def test_settings_that_the_paper_lacks_are_refused(setting):
    with pytest.raises(InputError, match=f"has no setting '{next(iter(setting))}'"):
        sweep(DATA, grid=setting, as_published=True)


def test_the_flag_makes_jobs_of_its_own(cli):
    shared = "sweep", DIABETES, "--holdout", 0.8, "--scale", "standard", "-o", "r"
    cli(*shared, "--criterion", "fbeta_bound", "--threshold", 0)
    cli(*shared, "--as-published")
    usual, published = read_results("r")
    assert "as_published" in published["other"] and "epsilon=1e-06" in published["stop_reason"]
    assert published["criterion"] == usual["criterion"] and published["test_fbeta"] > 0.4
