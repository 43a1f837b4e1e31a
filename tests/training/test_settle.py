import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from fbeta.sweep import sweep
from support import DIABETES, blobs, quiet, ring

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


BLOBS, BLOB_LABELS = blobs(80)


def notes(y, telling, seed=0):
    rng = np.random.default_rng(seed)
    words = rng.integers(300, size=(len(y), 9)).astype(str)
    return [
        " ".join([*row, "urgent" if telling and k > 0 else "fine"])
        for row, k in zip(words, y, strict=True)
    ]


@pytest.mark.parametrize(
    ("rows", "y", "kernel"),
    [
        (BLOBS, BLOB_LABELS, "learned"),
        (np.where(BLOBS > 2, np.nan, BLOBS), BLOB_LABELS, "learned"),
        (sparse.csr_array(BLOBS), BLOB_LABELS, "linear"),
        (notes(BLOB_LABELS, True), BLOB_LABELS, "linear"),
        (pd.DataFrame({"id": range(80), "note": notes(BLOB_LABELS, True)}), BLOB_LABELS, "linear"),
        (*blobs(30, 300, gap=9), "linear"),
    ],
)
def test_the_kernel_goes_by_the_data(rows, y, kernel, tmp_path):
    with quiet():
        FBetaSVC().fit(rows, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert (model.kernel_, model.get_params()) == (kernel, FBetaSVC().get_params())


@pytest.mark.parametrize(
    "named",
    [
        *({"sigma": 2}, {"start": {"C": 1}}, {"criterion": "span"}, {"solver": "smo"}),
        *({"optimizer": "bfgs"}, {"loss": "squared_hinge"}, {"widths": "shared"}, {"scale": None}),
        *({"plan": "exact"}, {"reuse_solutions": True}),
    ],
    ids=str,
)
def test_any_setting_of_the_papers_machine_means_rbf(named):
    found = [FBetaSVC(**named, **more).fit(BLOBS, BLOB_LABELS) for more in ({}, {"kernel": "rbf"})]
    assert found[0].kernel_ == "rbf"
    assert np.array_equal(*(model.decision_function(BLOBS) for model in found))


@pytest.mark.parametrize(("flags", "kernel"), [("", "learned"), ("--solver auto", "rbf")])
def test_the_command_goes_by_the_same_rule(flags, kernel, cli):
    assert json.loads(cli("train", DIABETES, *flags.split(), "--json")[0])["kernel"] == kernel


def test_a_sweep_keeps_rbf():
    assert [row["selected_kernel"] for row in sweep({"a": (BLOBS, BLOB_LABELS)})] == ["rbf"]


@pytest.mark.parametrize(
    ("telling", "params", "kind"),
    [
        (True, {}, "useful prose"),
        (False, {}, "prose"),
        (True, {"text": None}, "prose"),
        (True, {"C": 1}, "useful prose"),
        (True, {"kernel": "rbf"}, "prose"),
    ],
)
def test_prose_is_used_if_it_tells_the_classes_apart(telling, params, kind):
    def table(n, seed):
        A, y = blobs(n, 2, seed, gap=1)
        return pd.DataFrame({"a": A[:, 0], "b": A[:, 1], "note": notes(y, telling, seed)}), y

    with quiet():
        model = FBetaSVC(**params).fit(*table(300, 0))
    assert [(one.kind, one.columns) for one in model.findings_] == [(kind, ("note",))]
    assert (model.score(*table(500, 1)) > 0.9) == (kind == "useful prose")
