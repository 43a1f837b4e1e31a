"""Words in every script, drift of every kind of column, and decisions at their edges."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC
from fbeta.data.words import RULES, words_of
from fbeta.errors import LimitError
from fbeta.io.results import write_columns
from fbeta.runtime.jit import interruptible
from support import peak_memory, python

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
PLAIN = {"C": 1, "sigma": 1, "threshold": 0}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("كَتَبَ الوَلَدُ", ["كتب", "الولد"]),
        ("שָׁלוֹם", ["שלום"]),
        ("İade iade", ["iade", "iade"]),
        ("हिन्दी ভাষা", ["हिन्दी", "ভাষা"]),
        ("good😀😡 ❤️ 5₹", ["good", "😀", "😡", "❤", "5", "₹"]),
        ("ok ດີຫ", ["ok", "ດ", "ີ", "ຫ", "ດີ", "ີຫ", "ດີຫ"]),
    ],
)
def test_words(text, words):
    assert words_of(text) == words


def test_thai_words_that_differ_only_in_their_order():
    rng, letters = np.random.default_rng(0), [chr(0xE01 + k) for k in range(8, 30)]
    y = rng.random(400) < 0.3
    texts = ["".join(rng.choice(letters, 9)) + ("กขค" if own else "คขก") for own in y]
    assert FBetaSVC().fit(texts[:300], y[:300]).score(texts[300:], y[300:]) > 0.95
    assert RULES[1]("กขค 😀") == ["ก", "ข", "ค"]


def test_idle_categories_do_not_drown_a_text():
    rng = np.random.default_rng(0)
    y, words = rng.random(1600) < 0.3, rng.integers(300, size=(1600, 15))
    words[y, :3] = rng.integers(25, size=(y.sum(), 3)) + 300 * (rng.random((y.sum(), 3)) < 0.6)
    X = pd.DataFrame(rng.choice(list("abcdefgh"), (1600, 30))).add_prefix("c")
    X["note"] = [" ".join(f"w{k}" for k in own) for own in words]
    alone, beside = (
        FBetaSVC(text=["note"]).fit(own[:600], y[:600]).score(own[600:], y[600:])
        for own in (X[["note"]], X)
    )
    assert beside > alone - 0.02


def columns(n, seed):
    rng = np.random.default_rng(seed)
    X = {f"of {k}": np.char.add("v", rng.integers(k, size=n).astype(str)) for k in (5, 40, 120)}
    X["few"] = rng.choice([0.1, 0.7, 1.3], n)
    X["day"] = np.datetime64("2021-01-01") + rng.integers(300, size=n)
    return pd.DataFrame(X), rng.random(n) < 0.3


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param).fit(*columns(300, 0), groups=np.arange(300) % 5)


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
    assert list(found) == [name] and words in found[name]


def test_an_explanation_names_its_class():
    X = np.random.default_rng(0).normal(size=(100, 2))
    why = FBetaSVC().fit(X, np.where(X[:, 0] > 1, "fraud", "ok")).explain([[1.5, 0]])
    assert why.towards == "ok" and why.contributions[0, 0] < 0


def test_another_beta_keeps_a_tiny_class_and_reaches_the_estimates():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.r_[2, 2, X[2:, 0] > 0]
    X[:2] = [[0, 1], [0, 1.2]]
    model = FBetaSVC().fit(X, y)
    assert model.with_threshold(beta=3).threshold_[2] == model.threshold_[2]
    y = X.sum(axis=1) + X[::-1, 0] > 1
    moved = FBetaSVC().fit(X, y).with_threshold(beta=3)
    found = moved.compare_estimates(X, y, "span")["span"]
    assert found.fbeta == pytest.approx(moved.estimate_.fbeta, abs=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "learned"])
@pytest.mark.parametrize("seed", range(4))
def test_a_share_holds_on_discrete_columns(kernel, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(3, size=(900, 3)) * 1.0
    model = FBetaSVC(kernel=kernel).fit(X, X @ [1, 0.7, 0.4] + rng.normal(size=900) > 3.3)
    assert 0 < model.with_threshold(share=0.1).predict(X).mean() <= 0.1


def test_a_terminal_gets_no_escape(monkeypatch):
    written = []
    terminal = type(
        "Terminal", (), {"isatty": lambda _: True, "write": lambda _, b: written.append(b)}
    )
    monkeypatch.setattr("sys.stdout", type("Out", (), {"buffer": terminal()}))
    write_columns(None, {}, {"reason": np.array(["a\x1b[2J"], object)})
    assert b"".join(written) == b"reason\na\\x1b[2J\n"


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


def test_lanes_follow_the_processor_that_is_compiled_for(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert python("from fbeta.runtime import lanes; print(lanes.WIDTH)").strip() == "16"


def test_ctrl_c_within_compiled_code():
    with pytest.raises(KeyboardInterrupt), interruptible():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()
    with pytest.raises(SystemError), interruptible():
        raise SystemError
