import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score, precision_recall_curve

from fbeta import FBetaSVC
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from support import quiet

SHAPES = {
    "plain": lambda v: v,
    "skewed": np.exp,
    "piled at the margin": lambda v: np.clip(v, -1, None) + 1e-3 * v,
    "heavy tails": lambda v: v**3,
    "tied": np.round,
    "outliers": lambda v: np.where(np.arange(len(v)) % 97, v, -50 * v),
}


@settings(max_examples=settings().max_examples * 8)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from(sorted(SHAPES)),
    beta=st.sampled_from([0.5, 1, 2]),
    bias=st.floats(-3, 1),
    rebound=st.sampled_from([0, 1.5, 3]),
)
def test_the_cut_scores_near_the_best_cut_of_any_values(seed, shape, beta, bias, rebound):
    """With a ``rebound``, the lowest rows are often positive again."""
    rng = np.random.default_rng(seed)
    v = rng.normal(size=4000)
    y = 1.5 * v + rebound * np.maximum(-v - 0.5, 0) + bias + rng.logistic(size=4000) > 0
    values = SHAPES[shape](v)
    cut = Outlook(LeftOut.plain(values, y), beta).best_threshold()
    p, r, _ = precision_recall_curve(y, values)
    best = np.max((1 + beta**2) * p * r / np.maximum(beta**2 * p + r, 1e-12))
    assert fbeta_score(y, values > cut, beta=beta) > best - max(0.04, y.sum() ** -0.5) - 1e-9


def test_a_share_of_texts_holds_for_new_texts():
    """Spam comes in copies, and most words are rare, so a fold knows fewer than the model."""
    rng = np.random.default_rng(0)

    def text(spam):
        words = rng.zipf(1.3, 10) % 30_000
        return " ".join(f"{'s' if spam and rng.random() < 0.5 else 'w'}{k}" for k in words)

    shares = []
    for _ in range(4):
        y, copied = rng.random(9000) < 0.13, [text(True) for _ in range(150)]
        texts = [rng.choice(copied) if k and rng.random() < 0.5 else text(k) for k in y]
        with quiet():
            model = FBetaSVC().fit(texts[:3000], y[:3000]).with_threshold(share=0.05)
        shares.append(model.predict(texts[3000:]).mean())
    assert np.mean(shares) == pytest.approx(0.05, abs=0.006)
