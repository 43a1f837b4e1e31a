import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from fbeta.model.attributes import fitted
from support import DATA, DIABETES, blobs
from training.test_gates import days
from training.test_monotone import loans

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
(X, Y), (NEW, NEW_Y) = ((A.drop(columns="day"), y) for A, y in (loans(1515, 0), loans(3000, 1)))


@pytest.mark.parametrize("rules", [None, {"late": 1, "income": -1}], ids=["free", "ruled"])
def test_a_few_more_rows_change_little(rules):
    old = FBetaSVC(monotone=rules).fit(X[:1500], Y[:1500])
    old = old.with_threshold(recall=0.8, confidence=0.9)
    new = old.refit(X, Y)
    assert (new.rule_, new.pairs_.keys(), new.C_) == (old.rule_, old.pairs_.keys(), old.C_)
    assert np.array_equal(new.kernel_matrix(NEW[:9]), old.kernel_matrix(NEW[:9]))
    assert 0 < np.mean(new.predict(NEW) != old.predict(NEW)) < 0.02
    declined = NEW[old.predict(NEW)][:500]
    before, after = ([own[0].column for own in m.explain(declined).top()] for m in (old, new))
    assert np.mean([a != b for a, b in zip(before, after, strict=True)]) < 0.05
    assert new.estimate_.fbeta == pytest.approx(old.estimate_.fbeta, abs=0.015)
    assert new.estimate_.tp + new.estimate_.fn == Y.sum()


@pytest.mark.parametrize("kernel", ["learned", "rbf", "linear"])
def test_it_learns_from_other_rows(kernel):
    model = FBetaSVC(kernel=kernel).fit(X[:400], Y[:400]).refit(NEW[:1500], ~NEW_Y[:1500])
    assert model.estimate_.fbeta == pytest.approx(model.score(X, ~Y), abs=0.03)
    assert model.score(X, ~Y) > 0.8


def test_the_estimate_allows_for_what_the_kernel_learned_of_noise():
    A, y = blobs(120, 40, gap=1.5, share=0.5)
    old = FBetaSVC().fit(A, y)
    before, after = (roc_auc_score(y, own.left_out_) for own in (old, old.refit(A, y)))
    assert after < before + 0.02


def test_the_gate_moves_on_with_the_rows():
    A, y, early = days(1600, 1)
    old = FBetaSVC().fit(A[early], y[early])
    new = old.refit(A, y)
    known = [len(list(fitted(model).split(A))[1][1]) / len(A) for model in (old, new)]
    assert known[0] < 0.55 and known[1] > 0.98
    assert new.findings_[-1].figures["after"] == new.estimate_.fbeta


def test_it_needs_the_groups_that_fit_had():
    model = FBetaSVC().fit(X[:300], Y[:300], groups=np.arange(300) // 2)
    with pytest.raises(InputError, match="pass groups and times"):
        model.refit(X, Y)


def test_a_model_of_an_earlier_release():
    old, A = load(DATA / "2.1.0" / "learned_pairs.fbeta"), blobs(500, 4)[0] * 9
    A = np.resize(A, (500, old.n_features_in_)) + fitted(old).profile.typical.mean(axis=0)
    A = pd.DataFrame(A, columns=getattr(old, "feature_names_in_", None))
    assert old.refit(A, y := old.predict(A)).score(A, y) > 0.9


def test_the_commands(cli):
    cli("train", DIABETES, "--holdout", 0.5, "-o", "old")
    cli("threshold", "old", "--recall", 0.9, "-o", "careful")
    cli("train", DIABETES, "--like", "careful", "-o", "new")
    assert load("new").rule_.recall == 0.9
    assert "drop --beta" in cli("train", DIABETES, "--like", "old", "--beta", 2, status=2)[1]
    found = json.loads(cli("evaluate", "new", DIABETES, "--against", "old", "--json")[0])["against"]
    table = pd.read_csv(DIABETES)
    truth = table.pop("diabetes").to_numpy() == "positive"
    new, old = (load(name).predict(table) == "positive" for name in ("new", "old"))
    assert found["lines"] == list(np.flatnonzero(new != old) + 2)
    assert found["difference"] == pytest.approx(f1_score(truth, new) - f1_score(truth, old))

    def f1(answers, rows):
        return 2 * (truth & answers)[rows].sum(1) / (truth[rows].sum(1) + answers[rows].sum(1))

    rows = np.random.default_rng(0).integers(768, size=(2000, 768))
    ends = np.quantile(f1(new, rows) - f1(old, rows), [0.05, 0.95])
    assert found["interval"] == pytest.approx(ends, abs=0.004)
    assert "decisions changed" in cli("evaluate", "new", DIABETES, "--against", "old")[0]


def test_a_new_class_is_refused():
    three = np.digitize(X.income, X.income.quantile([0.3, 0.6]))[:300]
    for y in three, three > 0:
        model = FBetaSVC().fit(X[:300], y.astype(int))
        with pytest.raises(InputError, match=r"no class 7.*\bfit\b"):
            model.refit(X[:300], np.where(np.arange(300) < 30, 7, y))
    rest = FBetaSVC(pos_label=2).fit(X[:300], three)
    assert rest.refit(X[:300], np.where(three, three, 7)).score(X[:300], three) > 0.9


@pytest.mark.parametrize("before", [0.0, np.nan, "a", None, [1.0] + [0.0] * 299])
def test_values_in_a_column_that_was_constant_are_refused(before, cli):
    old, y = X[:300].assign(extra=before), Y[:300]
    new = old.assign(extra=np.where(y, "a", "b") if before in ("a", None) else y + 0.5)
    model = FBetaSVC().fit(old, y)
    assert model.refit(old, y).score(old, y) == pytest.approx(model.score(old, y), abs=0.05)
    with pytest.raises(InputError, match="'extra' was constant"):
        model.refit(new, y)
    for name, table in ("old.csv", old), ("new.csv", new):
        table.assign(label=y).to_csv(name, index=False)
    cli("train", "old.csv", "-o", "m")
    assert "without --like" in cli("train", "new.csv", "--like", "m", status=2)[1]


def test_a_label_that_never_occurred_is_refused():
    A = blobs(200, 3)[0]
    labels = (A > 0) * [1, 1, 0]
    model = FBetaSVC().fit(A, labels)
    with pytest.raises(InputError, match="label 2 was constant"):
        model.refit(A, A > 0)
    assert np.mean(model.refit(A, labels).predict(A) == labels) > 0.95


def test_a_constant_column_of_an_array():
    A, y = blobs(200)
    with pytest.raises(InputError, match="'x0' was constant"):
        FBetaSVC().fit(A * [0, 1, 1, 1], y).refit(A, y)


@pytest.mark.parametrize("weight", [1 + np.arange(300) % 3, 1 + 2 * Y[:300]], ids=["row", "class"])
def test_it_needs_weights_if_fit_had_them(weight, cli):
    X[:300].assign(w=weight, label=1 * Y[:300]).to_csv("a.csv", index=False)
    cli("train", "a.csv", "--weight", "w", "-o", "first")
    cli("train", "a.csv", "--like", "first", "--weight", "w", "-o", "second")
    assert "--weight" in cli("train", "a.csv", "--like", "second", status=2)[1]
    assert not fitted(load("second").refit(X[:300], Y[:300], np.ones(300))).is_weighted


def test_people_stay_groups(cli):
    table = X[:300].assign(patient=[f"P{k // 3}" for k in range(300)])
    table.assign(label=Y[:300]).to_csv("a.csv", index=False)
    cli("train", "a.csv", "-o", "old")
    cli("train", "a.csv", "--like", "old", "-o", "new")
    assert load("new").estimate_.evidence == pytest.approx(load("old").estimate_.evidence, rel=0.05)
    with pytest.raises(InputError, match="'patient'"):
        FBetaSVC().fit(table, Y[:300]).refit(X[:300], Y[:300])


def test_it_needs_groups_beside_times():
    groups, times = np.arange(300) // 2, np.arange(300)
    model = FBetaSVC().fit(X[:300], Y[:300], groups=groups, times=times)
    again = model.refit(X[:300], Y[:300], groups=groups, times=times)
    with pytest.raises(InputError, match="give groups="):
        again.refit(X[:300], Y[:300], times=times)
