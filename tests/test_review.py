"""Left-out scores, similar rows, compact models, fresh rows, and notebooks."""

import csv
import json
import pickle
import zlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score
from sklearn.metrics.pairwise import rbf_kernel

from fbeta import FBetaSVC, load
from fbeta.errors import DataNotice, InputError
from fbeta.storage import container
from fbeta.storage.upgrades import NEWEST
from support import DIABETES, ROOT


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 2 + shift, "bad", "ok")


(X, Y), (NEW, NEW_Y) = rows(600), rows(5000, 1)


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, probability=True).fit(X, Y)


def test_left_out_is_in_the_callers_order(tmp_path):
    weight, plain = np.r_[0, np.ones(79)], {"C": 1, "sigma": 2, "scale": None}
    for threshold in (0, "auto"):
        model = FBetaSVC(**plain, threshold=threshold).fit(X[:80], Y[:80], weight)
        model.save(tmp_path / "m")
        found, rest = load(tmp_path / "m").left_out_, FBetaSVC(**plain, threshold=model.threshold_)
        refits = [
            rest.fit(X[:80], Y[:80], weight * (np.arange(80) != k)).decision_function(X[[k]])[0]
            for k in range(1, 80)
        ]
        assert np.isnan(found[0]) and found[1:] == pytest.approx(refits, abs=0.03)


def test_a_copy_has_the_left_out_score_of_its_row():
    with pytest.warns(DataNotice, match="duplicates"):
        found = FBetaSVC().fit(np.r_[X, X[:50]], np.r_[Y, Y[:50]]).left_out_
    assert np.array_equal(found[:50], found[600:]) and not np.isnan(found).any()
    assert not hasattr(load(ROOT / "tests/data/2.0.0/default.fbeta"), "left_out_")


def test_similar_rows_are_the_nearest_support_vectors():
    model = FBetaSVC(scale=None).fit(X, Y)
    found = model.similar(NEW[:20], 3)
    K = rbf_kernel(NEW[:20], X[model.support_], gamma=0.5 / model.sigma_**2)
    assert np.array_equal(found.rows, model.support_[np.argsort(-K)[:, :3]])
    assert found.similarity == pytest.approx(-np.sort(-K)[:, :3])
    assert np.array_equal(found.labels, Y[found.rows])
    three = np.digitize(X[:, 0], [-0.5, 0.5])
    found = FBetaSVC(kernel="learned", plan="low_rank").fit(X, three).similar(NEW[:20])
    assert np.array_equal(found.labels, three[found.rows])


def arrays(value):
    if isinstance(value, dict | list):
        for own in value.values() if isinstance(value, dict) else value:
            yield from arrays(own)
    elif isinstance(value, np.ndarray) and value.ndim == 2:
        yield from (own for own in (value, value.T) if own.shape[1] == 3)


def holds_a_row(model, path):
    model.save(path)
    raw, stored = (
        zlib.decompress(path.read_bytes()[16:-32]),
        container.read(path, NEWEST)[1],
    )
    forms = X, (X - X.mean(axis=0)) / X.std(axis=0)
    near = (
        np.abs(own[:, None] - form).max(axis=2).min()
        for own in arrays(stored)
        if len(own)
        for form in forms
    )
    return min(near) < 1e-6 or any(row.tobytes() in raw + pickle.dumps(model) for row in X)


def test_compact(model, tmp_path):
    small = model.compact(X, Y)
    assert holds_a_row(model, tmp_path / "a") and not holds_a_row(small, tmp_path / "b")
    assert len(small.dual_coef_) < len(model.dual_coef_) and small.plan_ == "compact"
    assert small.score(NEW, NEW_Y) == pytest.approx(model.score(NEW, NEW_Y), abs=0.02)
    assert small.estimate_.fbeta == pytest.approx(small.score(NEW, NEW_Y), abs=0.03)
    assert np.array_equal(load(tmp_path / "b").predict_proba(NEW), small.predict_proba(NEW))
    why = small.explain(NEW[:5])
    assert why.base + why.contributions.sum(axis=1) == pytest.approx(
        small.decision_function(NEW[:5])
    )
    with pytest.raises(InputError, match="holds no rows"):
        small.similar(NEW)


def test_compact_for_classes_and_a_linear_model(tmp_path):
    three, new = X.argmax(axis=1), NEW.argmax(axis=1)
    for kernel in ("linear", "rbf", "polynomial"):
        model = FBetaSVC(kernel=kernel).fit(X, three)
        small = model.compact(X, three)
        assert not holds_a_row(small, tmp_path / "m")
        assert small.score(NEW, new) > model.score(NEW, new) - 0.03


def test_compact_needs_what_fit_had():
    groups = np.arange(600) // 3
    model = FBetaSVC().fit(X, Y, groups=groups)
    with pytest.raises(InputError, match="pass the groups and times that fit had"):
        model.compact(X, Y)
    with pytest.raises(InputError, match="not the rows"):
        model.compact(*rows(600, 5), groups=groups)
    with pytest.warns(DataNotice, match="call with_threshold on it again"):
        model.with_threshold(recall=0.99).compact(X, Y, groups=groups)


def test_fresh_rows_recalibrate(model, tmp_path):
    (fresh, y), (later, later_y) = rows(3000, 2, -1.5), rows(5000, 3, -1.5)
    model.with_threshold(X=fresh, y=y).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert moved.score(later, later_y) > model.score(later, later_y) + 0.1
    assert moved.estimate_.fbeta == pytest.approx(moved.score(fresh, y))
    assert moved.predict_proba(fresh)[:, 0].mean() == pytest.approx(np.mean(y == "bad"), abs=0.005)
    assert np.array_equal(moved.similar(fresh[:9]).labels, model.similar(fresh[:9]).labels)
    careful = model.with_threshold(X=fresh, y=y, precision=0.9)
    assert precision_score(y, careful.predict(fresh), pos_label="bad") >= 0.9
    with pytest.raises(InputError, match="give only new ones"):
        model.with_threshold(X=X, y=Y)
    with pytest.raises(InputError, match="both X and y"):
        model.with_threshold(X=fresh)
    with pytest.raises(InputError, match="tell nothing of 'bad'"):
        model.with_threshold(X=fresh[y == "ok"], y=y[y == "ok"])


@pytest.mark.parametrize("costs", [(10, 1), (1, 3)])
def test_costs_give_the_cheapest_cut(model, costs):
    values, bad = model.threshold_ - model.decision_function(NEW), NEW_Y == "bad"

    def cost(cut):
        return costs[0] * np.sum(bad & (values <= cut)) + costs[1] * np.sum(~bad & (values > cut))

    assert cost(model.with_threshold(costs=costs).threshold_) < 1.12 * min(map(cost, values[::10]))
    with pytest.raises(InputError, match="two positive numbers"):
        model.with_threshold(costs=(0, 1))


def test_notebooks_show_tables_and_no_markup():
    table = pd.DataFrame(X[:200], columns=["<b>a", "b", "c"])
    y = np.where(Y[:200] == "bad", "<script>", "<i>")
    model, several = (
        FBetaSVC().fit(table, y),
        FBetaSVC().fit(table, np.where(X[:200, 2] > 1, "x", y)),
    )
    shown = [model, several, model.explain(table), several.explain(table[:2]), several.estimate_]
    shown += [model.estimate_, model.compare_estimates(table, y, "span")]
    pages = [one._repr_html_() for one in shown]
    assert all("<td>" in page and "<script>" not in page and "<b>" not in page for page in pages)
    assert "&lt;script&gt;" in pages[0] and "&lt;b&gt;a" in pages[2]
    assert f"{model.estimate_.fbeta:.3f}" in pages[5] and FBetaSVC()._repr_html_() is None


def test_progress_has_a_total(capsys):
    FBetaSVC(kernel="learned", verbose=True).fit(X[:100], Y[:100])
    assert "learning the kernel on 100 rows: 0/80" in capsys.readouterr().err


def test_the_commands(cli, tmp_path):
    table = pd.read_csv(DIABETES)
    label = table.columns[-1]
    table.insert(0, "old", np.where(table.age > 30, "yes", "no"))
    table.insert(0, "w", 1 + np.arange(768) % 2)
    table.to_csv("d.csv", index=False)
    flags = ["d.csv", "--label", "diabetes", "--weight", "w", "--by", "old", "--json"]
    trained = json.loads(
        cli("train", *flags, "--left-out", "out.csv", "--carry", "age", "-o", "m")[0]
    )
    expected = FBetaSVC().fit(table.drop(columns=["w", label]), table[label], table.w)
    out = pd.read_csv("out.csv")
    assert (
        out.score.to_numpy() == pytest.approx(expected.left_out_) and (out.age == table.age).all()
    )
    wrong = out.prediction != out.label
    assert out.doubt[wrong].mean() > 2 * out.doubt[~wrong].mean()
    hits = table.w[(out.label == "positive") & ~wrong & (table.old == "yes")].sum()
    assert trained["by"]["yes"]["tp"] == hits
    tested = json.loads(cli("evaluate", "m", *flags)[0])
    assert sum(own["fp"] for own in tested["by"].values()) == tested["fp"] > 0
    assert "yes (" in cli("evaluate", "m", "d.csv", "--by", "old")[0]
    near = next(csv.DictReader(cli("predict", "m", "d.csv", "--similar", "2")[0].splitlines()))
    assert near["similar_2_label"] == table[label][int(near["similar_2_row"]) - 1]
    cheap = json.loads(
        cli("threshold", "m", "d.csv", "--assume-new", "--costs", "20", "1", "--json")[0]
    )
    assert (
        cheap["estimate"]["tp"] + cheap["estimate"]["fn"] == 268
        and cheap["estimate"]["recall"] > 0.97
    )
    assert (
        "compact plan"
        in cli("train", "d.csv", "--label", "diabetes", "--compact", "-o", "small")[0]
    )
    cli("export", "small", "-o", "small.onnx")
    assert b"glucose" in (tmp_path / "small.onnx").read_bytes()
