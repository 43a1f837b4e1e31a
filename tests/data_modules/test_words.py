import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.data.words import RULES, words_of

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")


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
    assert RULES[1].split("กขค 😀") == ["ก", "ข", "ค"]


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
