import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

from fbeta import FBetaSVC
from fbeta.errors import InputError
from fbeta.metrics import MacroScores, Scores, count, fbeta_score, scores
from support import blobs


@given(
    st.lists(st.tuples(st.booleans(), st.booleans(), st.floats(0.1, 5)), min_size=1),
    st.floats(0.05, 20),
)
def test_agrees_with_scikit_learn(rows, beta):
    truth, guess, weight = zip(*rows, strict=True)
    ours = scores(truth, guess, beta=beta, sample_weight=weight)
    theirs = precision_recall_fscore_support(
        truth, guess, beta=beta, sample_weight=weight, average="binary", zero_division=0
    )
    assert (ours.precision, ours.recall, ours.fbeta) == pytest.approx(theirs[:3])


def test_no_true_positive_scores_zero():
    assert fbeta_score([0, 1], [1, 0]) == fbeta_score([1, 0, 1], [0, 0, 0]) == 0


def test_the_ends_of_beta_are_precision_and_recall():
    truth, guess = [1, 1, 1, 0], [1, 0, 0, 1]
    assert fbeta_score(truth, guess, beta=0) == 1 / 2
    assert fbeta_score(truth, guess, beta=np.inf) == 1 / 3


def test_bad_input():
    for bad, cause in [
        ({"beta": -1}, "beta"),
        ({"beta": np.nan}, "beta"),
        ({"pos_label": 7}, "0, 1"),
        ({"sample_weight": [1]}, "sample_weight"),
    ]:
        with pytest.raises(InputError, match=cause):
            scores([0, 1], [1, 1], **bad)
    with pytest.raises(InputError, match="continuous"):
        scores([0, 1], [0.1, 0.9], pos_label=1)
    with pytest.raises(InputError, match="mixed"):
        scores([0, 1], ["0", "1"])


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    shares, rng = [0.1, 0.08, 0.04, 0.78], np.random.default_rng(0)
    truth = Scores(*shares, beta=2).fbeta
    intervals = [Scores(*rng.multinomial(200, shares), beta=2).interval() for _ in range(400)]
    assert 0.86 < np.mean([low <= truth <= high for low, high in intervals]) < 0.94


def test_a_macro_interval_lies_around_its_score():
    scores = MacroScores((Scores(3, 0, 0, 300, 1),) * 30 + (Scores(2, 1, 1, 300, 1),) * 10)
    low, high = scores.interval()
    assert low + 0.01 < scores.fbeta < high - 0.01


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3), st.integers(1, 9)), min_size=1))
def test_ranking_measures_are_scikit_learns(rows):
    actual, values, weight = map(np.array, zip(*rows, strict=True))
    found = count(actual, values > 0, 1.0).ranked(actual, values, weight)
    if actual.all() or not actual.any():
        assert found.auc is found.average_precision is None
    else:
        theirs = (
            f(actual, values, sample_weight=weight)
            for f in (roc_auc_score, average_precision_score)
        )
        assert (found.auc, found.average_precision) == pytest.approx(tuple(theirs))


def test_models_give_them_for_their_positive_class():
    (X, y), (new, truth) = (
        (A, np.where(b > 0, "bad", "ok")) for A, b in (blobs(400), blobs(900, seed=1))
    )
    model = FBetaSVC().fit(X, y)
    expected = average_precision_score(truth == "bad", -model.decision_function(new))
    assert model.scores(new, truth).average_precision == pytest.approx(expected)
    assert model.estimate_.auc == pytest.approx(
        roc_auc_score(y == "bad", -model.left_out_), abs=1e-3
    )
    three = FBetaSVC().fit(X, X[:, :3].argmax(axis=1))
    expected = roc_auc_score(np.eye(3)[new[:, :3].argmax(axis=1)], three.decision_function(new))
    assert three.scores(new, new[:, :3].argmax(axis=1)).auc == pytest.approx(expected)
