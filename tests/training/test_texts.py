"""Raw text."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from fbeta import FBetaSVC, load
from fbeta.data.words import RULES, words_of
from fbeta.model.attributes import fitted


def messages(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.random((n, 2)) < 0.25
    chatter = [" ".join(f"w{k}" for k in rng.integers(200, size=9)) for _ in y]
    return [
        t + ", WIN a prize" * a + " Grüße" * b
        for t, (a, b) in zip(chatter, y.tolist(), strict=True)
    ], y


(TEXTS, Y), (NEW, NEW_Y) = messages(200, 0), messages(300, 1)


def test_words():
    assert RULES[1].split("Ｗin £5, GRÜSSE! 中文 हिन्दी") == [
        "win",
        "£",
        "5",
        "grüsse",
        "!",
        "中",
        "文",
        "हिन्दी",
    ]


def test_the_matrix_is_scikit_learns_tf_idf():
    schema = fitted(FBetaSVC(keep_rows=True).fit(TEXTS, Y[:, 0])).schema
    ours = schema.columns[0].categories
    options = {"tokenizer": words_of, "token_pattern": None, "lowercase": False}
    common = TfidfVectorizer(**options, ngram_range=(2, 2), min_df=5).fit(TEXTS).vocabulary_
    assert {word for word in ours if " " in word} == set(common) != set()
    theirs = TfidfVectorizer(**options, ngram_range=(1, 2), sublinear_tf=True, vocabulary=ours)
    new = [*NEW, "win win win", ""]
    weights = [0.5 if " " in word else 1 for word in ours]
    expected = normalize(theirs.fit(TEXTS).transform(new).toarray() * weights)
    assert schema.matrix(new).toarray() == pytest.approx(expected)


def test_an_unknown_word_takes_as_much_of_the_length_as_the_rarest():
    schema = fitted(FBetaSVC().fit(TEXTS, Y[:, 0])).schema
    rarest = schema.columns[0].categories[-1]
    known, unknown, blank = schema.matrix(
        [f"win {rarest} {rarest}", "win new new", "new"]
    ).toarray()
    assert unknown == pytest.approx(np.r_[known[:-1], 0]) and not blank.any()


def test_a_share_of_texts_holds_on_new_ones():
    def zipf(n, seed):
        rng = np.random.default_rng(seed)
        words = np.exp(rng.uniform(0, np.log(10**6), (n, 12))).astype(int)
        field = np.sin(words * 1.7).sum(axis=1, where=words < 300) + rng.normal(size=n)
        return [" ".join(f"w{k}" for k in text) for text in words], field > 2.5

    model = FBetaSVC().fit(*zipf(3000, 0)).with_threshold(share=0.05)
    assert model.predict(zipf(10_000, 1)[0]).mean() == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_texts_get_the_linear_kernel_and_the_model_holds_the_words(form, tmp_path):
    FBetaSVC().fit(form(TEXTS), Y[:, 0]).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.kernel_ == "linear" and model.score(form(NEW), NEW_Y[:, 0]) > 0.98
    assert not model.predict([None, "nothing known"]).any()


def test_a_kernel_that_is_named_stays():
    for model, kernel in (FBetaSVC(), "linear"), (FBetaSVC(kernel="rbf"), "rbf"):
        assert clone(pickle.loads(pickle.dumps(model))).fit(TEXTS, Y[:, 0]).kernel_ == kernel
    assert FBetaSVC(kernel="learned").fit(TEXTS, Y[:, 0]).kernel_ == "learned"


def test_micro_averages():
    noisy, model = NEW_Y ^ (np.arange(300)[:, None] % [5, 9] == 0), FBetaSVC(2).fit(TEXTS, Y)
    micro = model.scores(NEW, noisy).micro
    theirs = metrics.precision_recall_fscore_support(
        noisy, model.predict(NEW), beta=2, average="micro"
    )
    assert (micro.precision, micro.recall, micro.fbeta) == pytest.approx(theirs[:3])


def test_a_text_column_among_others(cli):
    for name, texts, y in ("a", TEXTS, Y), ("b", NEW, NEW_Y):
        amounts = 1e6 * (y[:, 1] + np.random.default_rng(0).normal(0, 0.1, len(y)))
        notes = [text.replace("Grüße", "") for text in texts]
        pd.DataFrame({"amount": amounts, "label": y.any(axis=1), "note": notes}).to_csv(
            name, index=False
        )
    assert "'note' is free text whose words tell" in cli("train", "a")[1]
    assert "'note' looks like free text" in (err := cli("train", "a", "--sigma", 1)[1])
    assert "--text" in err
    out, err = cli("train", "a", "--text", "note", "--test", "b", "--json", "-o", "m")
    assert json.loads(out)["kernel"] == "learned" and json.loads(out)["test"]["fbeta"] > 0.95
    assert cli("predict", "m", "b")[0].count("\n") == 301
