import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.errors import InputError
from support import ring

X, Y = ring(200)


@pytest.mark.parametrize("name", ["beta", "C", "sigma"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "high", None, 1e300])
def test_bad_numbers_are_refused_by_name(name, value):
    with pytest.raises(InputError, match=f"^{name} must"):
        FBetaSVC(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    "name",
    [
        "kernel",
        "criterion",
        "optimizer",
        "solver",
        "threshold",
        "scale",
        "loss",
        "widths",
        "start",
        "plan",
        "cache_mb",
        "n_jobs",
        "random_state",
    ],
)
def test_other_bad_settings_are_refused_by_name(name):
    with pytest.raises(InputError, match=name):
        FBetaSVC(**{name: "nonsense"}).fit(X, Y)
