"""What the learned kernel finds beyond single columns: pairs, local structure, words, classes."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from fbeta import FBetaSVC, load
from fbeta.cli import main
from fbeta.errors import InputError
from fbeta.kernels import Learned
from fbeta.model.attributes import fitted
from fbeta.selection import Plan
from support import blobs, quiet


def learned(X, y, **switches):
    with quiet():
        return FBetaSVC(kernel=Learned(**switches)).fit(X, y)


def orders(n, seed):
    rng = np.random.default_rng(seed)
    ordered, days = np.datetime64("2021-01-01") + rng.integers(1095, size=n), rng.poisson(5, n)
    frame = pd.DataFrame({"ordered": ordered, "delivered": ordered + days, "x": rng.random(n)})
    return frame, days > 7


def numbers(rule):
    def make(n, seed):
        frame = pd.DataFrame(
            np.random.default_rng(seed).lognormal(size=(n, 6)), columns=[*"abcdef"]
        )
        return frame, rule(frame).to_numpy()

    return make


def permits(n, seed, levels=12):
    rng, allowed = (
        np.random.default_rng(seed),
        np.random.default_rng(7).random((levels, levels)) < 0.3,
    )
    codes = rng.integers(levels, size=(n, 6))
    frame = pd.DataFrame(np.array([*"abcdefghijklmnop"])[codes], columns=["role", "room", *"wxyz"])
    return frame, allowed[codes[:, 0], codes[:, 1]]


def test_a_common_level_is_not_told_by_its_count():
    """A new row's count is one more than in training."""
    assert learned(*permits(3000, 0)).score(*permits(3000, 1)) > 0.99


@pytest.mark.parametrize(
    ("make", "title"),
    [
        (orders, "delivered - ordered"),
        (numbers(lambda X: (X.a / X.b).between(0.9, 1.2)), "a / b"),
        (numbers(lambda X: (X.c * X.e).between(1, 1.4)), "c * e"),
        (numbers(lambda X: (X.d - X.b).between(0.3, 0.6)), "d - b"),
        (partial(permits, levels=16), "role & room"),
    ],
)
def test_a_term_of_two_columns_is_found_named_and_stored(make, title, tmp_path):
    train, test = make(1000, 0), make(3000, 1)
    model, without = learned(*train), learned(*train, pairs=False)
    assert next(iter(model.pairs_)) == title and not without.pairs_
    assert model.score(*test) > 0.93
    # With rows enough, a smooth kernel learns a table of levels without the term.
    few = make(500, 0) if "&" in title else train
    errors = [1 - learned(*few, pairs=on).score(*test) for on in (True, False)]
    assert errors[0] <= 0.9 * errors[1]
    assert model.estimate_.fbeta == pytest.approx(model.score(*test), abs=0.04)
    model.save(tmp_path / "m")
    assert np.array_equal(
        load(tmp_path / "m").decision_function(test[0]), model.decision_function(test[0])
    )


def test_the_gap_between_two_dates_holds_in_later_years():
    X, y = orders(2000, 0)
    past = (X.ordered < "2022-06-01").to_numpy()
    model = FBetaSVC(kernel="learned").fit(X[past], y[past], times="ordered")
    assert model.score(X[~past], y[~past]) > 0.97


def test_noise_makes_no_pairs():
    assert sum(len(learned(*blobs(400, 8, seed)).pairs_) for seed in range(5)) <= 1


def coarse_and_fine(n, seed):
    """The first column tells the most, but only the board of the next two tells the rest."""
    X = np.random.default_rng(seed).random((n, 8))
    board = (8 * X[:, 1:3]).astype(int).sum(axis=1) % 2 > 0
    return X, (X[:, 0] > 0.5) & board


def test_a_second_metric_finds_what_only_neighbours_show(tmp_path):
    """Its search can miss the board: of the seeds 0 to 3, the first does."""
    train, test = coarse_and_fine(6000, 0), coarse_and_fine(4000, 1)
    plan = Plan("cells", landmarks=100, cell_rows=600)
    with quiet():
        model, without = (
            FBetaSVC(kernel=Learned(local=on, pairs=False), plan=plan, random_state=1).fit(*train)
            for on in (True, False)
        )
    machine = fitted(model).only().machine
    assert machine.svms[1].metric is not machine.main.metric
    assert model.score(*test) > without.score(*test) + 0.1
    assert model.estimate_.fbeta == pytest.approx(model.score(*test), abs=0.025)
    model.save(tmp_path / "m")
    assert np.array_equal(
        load(tmp_path / "m").decision_function(test[0]), model.decision_function(test[0])
    )


def tickets(n, seed, signal=True):
    rng = np.random.default_rng(seed)
    urgent, age = rng.random(n) < 0.4, rng.normal(size=n)
    filler = rng.integers(2000, size=(n, 6))
    notes = [
        " ".join([*(f"w{k}" for k in own), "urgent" * (signal and flag)])
        for own, flag in zip(filler, urgent.tolist(), strict=True)
    ]
    return pd.DataFrame({"note": notes, "age": age}), urgent & (age > 0)


def test_text_counts_beside_columns_and_its_words_are_reasons(tmp_path):
    (X, y), test = tickets(600, 0), tickets(2000, 1)
    model = FBetaSVC(kernel="learned", text=["note"]).fit(X, y)
    assert model.score(*test) > 0.9 > 0.7 > learned(X[["age"]], y).score(test[0][["age"]], test[1])
    why = model.explain(rows := test[0][test[1]][:30])
    assert why.contributions.sum(axis=1) + why.base == pytest.approx(model.decision_function(rows))
    leading = [why.columns[k] for k in np.argsort(-why.contributions.mean(axis=0))[:2]]
    assert "age" in leading and any("urgent" in name for name in leading)
    model.save(tmp_path / "m")
    assert np.array_equal(
        load(tmp_path / "m").decision_function(rows), model.decision_function(rows)
    )
    with pytest.raises(InputError, match="nope"):
        FBetaSVC(kernel="learned", text=["nope"]).fit(X, y)


def test_words_that_tell_nothing_do_not_raise_the_estimate():
    train, test = tickets(800, 0, False), tickets(4000, 1, False)
    model = FBetaSVC(kernel="learned", text=["note"]).fit(*train)
    assert model.estimate_.fbeta == pytest.approx(model.score(*test), abs=0.05)


def test_text_from_a_file(tmp_path, capsys):
    X, y = tickets(400, 0)
    X.assign(label=y * 1).to_csv(data := tmp_path / "t.csv", index=False)
    model = tmp_path / "m"
    assert not main(["train", str(data), "--kernel", "learned", "--text", "note", "-o", str(model)])
    capsys.readouterr()
    assert not main(["predict", str(model), str(data), "--reasons", "2"])
    assert "urgent" in capsys.readouterr().out


def test_a_fitted_kernel_with_text_keeps_its_words():
    (X, y), (B, y_new) = tickets(400, 0), tickets(600, 1)
    first = FBetaSVC(kernel="learned", text=["note"]).fit(X, y)
    for labels in (y_new, y_new * 1 + (B.age > 1)):
        with quiet():
            second = FBetaSVC(kernel=first.fitted_kernel_).fit(B, labels)
        K = np.reshape(second.kernel_matrix(X[:9]), (-1, 9, 9))[0]
        assert pytest.approx(first.kernel_matrix(X[:9])) == K


def test_many_classes_learn_from_each_other():
    def make(n, seed):
        X = np.random.default_rng(seed).random((n, 20))
        return X, (4 * X[:, 3]).astype(int) * 3 + (3 * X[:, 11]).astype(int)

    model, (X, y) = learned(*make(360, 0)), make(2000, 1)
    assert f1_score(y, model.predict(X), average="macro") > 0.9
    assert all(own[[3, 11]].sum() > 0.8 for own in model.relevances_)


@pytest.mark.parametrize("columns", [300, 2000])
def test_on_a_faint_signal_in_every_column_it_keeps_up_with_the_linear_kernel(columns):
    gaps = []
    for seed in range(3):
        train, test = (blobs(n, columns, seed + n, share=0.5, gap=columns**0.25) for n in (80, 600))
        with quiet():
            gaps.append(
                learned(*train).score(*test) - FBetaSVC(kernel="linear").fit(*train).score(*test)
            )
    assert np.mean(gaps) > -0.02
