import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import InputError, LimitError
from support import DATA, blobs, peak_memory, phone_calls

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


PLAIN = {"C": 1, "sigma": 1, "threshold": 0}


def columns(n, seed):
    rng = np.random.default_rng(seed)
    X = {f"of {k}": np.char.add("v", rng.integers(k, size=n).astype(str)) for k in (5, 40, 120)}
    X["few"] = rng.choice([0.1, 0.7, 1.3], n)
    X["day"] = np.datetime64("2021-01-01") + rng.integers(300, size=n)
    return pd.DataFrame(X), rng.random(n) < 0.3


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, keep_rows=True).fit(
        *columns(300, 0), groups=np.arange(300) % 5
    )


def test_drift_keeps_its_rate_on_many_levels_and_float32():
    models = [FBetaSVC(**PLAIN).fit(*columns(300, seed)) for seed in range(10)]
    batches = [columns(1000, seed)[0].astype({"few": "f"}) for seed in range(10, 20)]
    assert np.mean([bool(one.drift(X)) for one in models for X in batches]) <= 0.02


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("of 120", lambda X: X["of 120"].where(X.index % 2 == 0, "new"), "an unseen level in 5"),
        ("few", np.nan, "missing in 100%"),
        ("day", np.datetime64("1970-01-01", "s"), "many years before those of training in 100%"),
    ],
)
def test_drift_is_named(model, name, value, words):
    X = columns(500, 1)[0].assign(**{name: value})
    found = model.drift(X)
    assert list(of_columns(found)) == [name] and words in found[name]


def test_hashed_columns_cost_by_their_content(monkeypatch):
    monkeypatch.setattr("fbeta.runtime.memory.capacity", lambda: 1e9)
    rng = np.random.default_rng(0)
    X = sparse.csr_array(
        (np.ones(600), rng.integers(2**24, size=600), np.arange(0, 601, 3)), (200, 2**24)
    )

    def fit():
        with pytest.raises(LimitError, match="16,777,216 columns"):
            FBetaSVC(kernel="linear").fit(X, np.arange(200) % 2)

    assert peak_memory(fit) < 1e8


(X, Y), (NEW, NEW_Y) = phone_calls(700, 0), phone_calls(8000, 1)


def test_drift(table_model, tmp_path):
    table_model.save(tmp_path / "m")
    table_model, fresh = load(tmp_path / "m"), NEW[:300]
    assert not any(
        table_model.drift(NEW[k : k + size]) for size in (1, 30, 3000) for k in range(0, 900, 90)
    )
    for change, said in [
        ({"minutes": fresh.minutes * 60}, "typically 1"),
        ({"refund": fresh.refund / 100}, "typically 0.0"),
        ({"noise": np.nan}, "missing in 100%"),
        ({"town": "Lima"}, "unseen level in 100%"),
    ]:
        ((name, how),) = of_columns(table_model.drift(fresh.assign(**change))).items()
        assert name in change and said in how
    with pytest.raises(InputError, match="no record"):
        load(DATA / "1.0.0" / "default.fbeta").drift(np.ones((9, 3)))


def test_drift_of_an_array():
    A, y = blobs(300)
    assert list(of_columns(FBetaSVC().fit(A, y).drift(A + [0, 2, 0, 0]))) == ["x1"]


def of_columns(found):
    return {name: how for name, how in found.items() if not name.startswith("(")}


def test_drift_sees_a_scrambled_join():
    def rows(n, seed):
        rng = np.random.default_rng(seed)
        limit = rng.normal(size=n)
        X = pd.DataFrame({"limit": limit, "debt": limit + 0.4 * rng.normal(size=n)})
        return X, X.debt - X.limit + 0.2 * rng.normal(size=n) > 0.5

    model, (new, _) = FBetaSVC().fit(*rows(1000, 0)), rows(1000, 1)
    assert not model.drift(new)
    moved = model.drift(new.assign(limit=new.limit.to_numpy()[::-1]))
    assert "(share flagged)" in moved and not set(moved) & set(new)
