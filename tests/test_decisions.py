"""Reasons, thresholds for a job, time, drift, serving and the report."""

import csv
import io
import json
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import binomtest
from sklearn.base import clone

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError
from fbeta.estimator import fitted
from fbeta.selection import Plan
from fbeta.svm.attribution import attribute
from fbeta.sweep import read_results
from support import DATA, DIABETES, blobs, quiet, ring


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"minutes": rng.lognormal(3, 0.5, n), "noise": rng.normal(size=n)})
    X["town"] = rng.choice(["Oslo", "Rome", "Bern"], n)
    X["refund"] = np.where(rng.random(n) < 0.85, 0, rng.lognormal(2, 0.5, n))
    field = 4 * np.log(X.minutes / 20) + 2 * (X.town == "Rome") + rng.normal(size=n)
    return X, np.where(field > 2.5, "fraud", "ok")


(X, Y), (NEW, NEW_Y) = table(700, 0), table(8000, 1)


@pytest.fixture(scope="module", params=["learned", "rbf"])
def model(request):
    return FBetaSVC(2, kernel=request.param, probability=True).fit(X, Y)


def checked_shares(machine, rows, references, used):
    """`attribute`, whose shares must lack no more than rounding and a cell's own level."""
    shares = attribute(machine, rows, references, used)

    def exactly(piece, Z):
        D = piece.metric.targets(piece.vectors).against(Z).astype(float)
        return piece.kernel.values(D, piece.theta) @ piece.coef

    rise = np.zeros(rows.shape[0])
    for piece, own, Z in machine.summands(rows):
        if len(piece.coef):
            rise[own] += exactly(piece, Z) - exactly(piece, piece.metric.embed(references)).mean()
    assert shares.sum(axis=1) == pytest.approx(rise, abs=2e-4)
    return shares


def assert_adds_up(model, rows):
    # explain spreads whatever the shares lack, so they are also checked before that.
    with mock.patch("fbeta.model.explanation.attribute", side_effect=checked_shares) as checked:
        found = model.explain(rows)
    assert checked.called or hasattr(model, "coef_")
    assert found.contributions.sum(axis=1) + found.base == pytest.approx(
        model.decision_function(rows)
    )
    return found


def test_contributions_add_up_and_an_irrelevant_column_gets_about_none(model):
    found, sizes = assert_adds_up(model, NEW[:200]), model.importances(NEW[:200])
    assert found.columns == list(X) and list(sizes)[:2] == ["minutes", "town"]
    learned = clone(model).fit(*table(1400, 0)).importances(NEW[:200])
    assert learned["noise"] < 0.12 * learned["minutes"]
    # Long calls speak for "fraud", and the decision function is positive for "ok".
    assert np.corrcoef(found.contributions[:, 0], NEW.minutes[:200])[0, 1] < -0.8


@pytest.mark.parametrize(
    "params",
    [{"kernel": k} for k in ("learned", "rbf", "laplacian", "polynomial")]
    + [{"widths": "per_feature"}],
)
def test_the_shares_are_exact_before_rounding_is_spread(params):
    A, y = ring(150, extra=1)
    one = fitted(FBetaSVC(**params).fit(A, y)).only()
    rows, start = A[:20], A[:1]
    shares = attribute(one.machine, rows, start, np.arange(3))
    assert shares.sum(axis=1) == pytest.approx(
        one.machine.values(A[:20]) - one.machine.values(A[:1]), abs=2e-4
    )
    moved = A[:1] + [0, 1, 0]
    assert attribute(one.machine, moved, start, np.arange(3))[0, ::2] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("scale", ["auto", None])
def test_a_linear_contribution_is_the_weight_times_the_centred_value(scale):
    A, y = blobs()
    model = FBetaSVC(kernel="linear", scale=scale).fit(A + 5, y)
    expected = model.coef_ * (A - A.mean(axis=0)) / (A.std(axis=0) if scale else 1)
    assert assert_adds_up(model, A + 5).contributions == pytest.approx(expected)


def test_other_models_are_explained_too():
    A, y = ring(900, extra=1)
    assert_adds_up(FBetaSVC(plan=Plan("cells", landmarks=30, cell_rows=300)).fit(A, y), A[:50])
    assert_adds_up(FBetaSVC().fit(B := sparse.csr_array(A * (A > -0.5)), y), B[:50])
    assert assert_adds_up(FBetaSVC().fit(A[:200], A[:200].argmax(1)), A[:5]).base.shape == (3,)
    for name in ("default", "per_feature", "sparse", "linear_unscaled", "classes"):
        assert_adds_up(load(DATA / "1.0.0" / f"{name}.fbeta"), A[:5])
    with pytest.raises(InputError, match="precomputed"), quiet():
        FBetaSVC(kernel="precomputed").fit(K := A[:99] @ A[:99].T, y[:99]).explain(K)


def test_the_reasons_of_a_text_are_its_words():
    texts = [f"w{k % 17} w{k % 23 + 20} {'prize' if k % 4 == 0 else 'hello'}" for k in range(100)]
    model = FBetaSVC().fit(texts, np.arange(100) % 4 == 0)
    found = assert_adds_up(model, ["A prize, w3!", "w3"])
    assert (
        sorted(found.columns) == ["prize", "w3"]
        and found.contributions[1, found.columns.index("prize")] == 0
    )
    assert set(list(model.importances(texts))[:2]) == {"prize", "hello"}


@pytest.mark.parametrize("measure", ["recall", "precision"])
def test_a_promise_is_more_careful_than_the_textbook_and_can_be_refused(model, measure):
    own = model.with_threshold(**{measure: 0.8}, confidence=0.95).estimate_
    trials = own.tp + (own.fn if measure == "recall" else own.fp)
    assert binomtest(int(own.tp), int(trials), 0.8, "greater").pvalue < 0.05
    assert getattr(own, measure) < 0.93
    with pytest.raises(InputError, match=r"cannot promise.*at most 0\.9") as refusal:
        model.with_threshold(**{measure: 0.999}, confidence=0.95)
    most = float(str(refusal.value).split("at most ")[1].split(",")[0])
    assert (
        getattr(model.with_threshold(**{measure: most}, confidence=0.95).estimate_, measure) > most
    )


def test_another_prevalence(model, tmp_path):
    keep = (NEW_Y == "ok") | (np.arange(8000) % 10 == 0)
    rows, truth = NEW[keep], NEW_Y[keep]
    model.with_threshold(prevalence=(share := np.mean(truth == "fraud"))).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert moved.score(rows, truth) > model.score(rows, truth) + 0.08
    low, high = moved.estimate_.interval()
    assert low < moved.score(rows, truth) < high
    assert moved.predict_proba(rows)[:, 0].mean() == pytest.approx(share, rel=0.2)
    back = moved.with_threshold(prevalence=np.mean(Y == "fraud"))
    assert back.threshold_ == pytest.approx(model.threshold_)


def test_another_beta_and_a_share(model, tmp_path):
    model.with_threshold(beta=0.5).save(tmp_path / "m")
    moved = load(tmp_path / "m")
    assert (moved.beta, moved.estimate_.beta, moved.scores(X, Y).beta, model.beta) == (
        0.5,
        0.5,
        0.5,
        2,
    )
    assert moved.estimate_.precision > model.estimate_.precision + 0.1
    assert np.mean(model.with_threshold(share=0.1).predict(NEW) == "fraud") == pytest.approx(
        0.1, abs=0.025
    )
    for wishes in (
        {},
        {"confidence": 0.9},
        {"share": 0.1, "recall": 0.5},
        {"prevalence": 1},
        {"beta": 0},
    ):
        with pytest.raises(InputError):
            model.with_threshold(**wishes)


def test_drift(model, tmp_path):
    model.save(tmp_path / "m")
    model, fresh = load(tmp_path / "m"), NEW[:300]
    assert not any(
        model.drift(NEW[k : k + size]) for size in (1, 30, 3000) for k in range(0, 900, 90)
    )
    for change, said in [
        ({"minutes": fresh.minutes * 60}, "typically 1"),
        ({"refund": fresh.refund / 100}, "typically 0.0"),
        ({"noise": np.nan}, "missing in 100%"),
        ({"town": "Lima"}, "unseen level in 100%"),
    ]:
        ((name, how),) = model.drift(fresh.assign(**change)).items()
        assert name in change and said in how
    with pytest.raises(InputError, match="no record"):
        load(DATA / "1.0.0" / "default.fbeta").drift(np.ones((9, 3)))


def test_drift_of_an_array():
    A, y = blobs(300)
    assert list(FBetaSVC().fit(A, y).drift(A + [0, 2, 0, 0])) == ["x1"]


def test_dicts(model):
    records = NEW[:5].assign(extra=1).to_dict("records")
    assert model.decision_function(records) == pytest.approx(model.decision_function(NEW[:5]))
    assert model.predict(records[2]) == model.predict(NEW[:5])[2]
    with quiet():
        assert model.decision_function(records[0] | {"noise": None}) == pytest.approx(
            model.decision_function(NEW[:1].assign(noise=np.nan))
        )
    with pytest.raises(InputError, match="row 1 lacks 'noise'"):
        model.predict([records[0], {"minutes": 3}])


def test_the_report(model):
    figure, own = plots.report(model), model.estimate_
    assert len(figure.axes) == 6 and f"{own.recall:.0%}" in figure.get_suptitle()
    assert f"{own.tp:.0f} found, {own.fn:.0f} missed" in figure.axes[0].lines[2].get_label()
    said, seen = figure.axes[1].lines[1].get_data()
    assert np.abs(np.subtract(said, seen)).max() < 0.2
    assert (
        "minutes" in figure.axes[3].get_title()
        and np.ptp(figure.axes[3].lines[0].get_ydata()) > 0.5
    )
    assert len(plots.report(load(DATA / "1.0.0" / "classes.fbeta")).axes) == 2


def test_the_commands(cli):
    X.assign(label=Y).to_csv("a", index=False)
    NEW[:60].assign(minutes=NEW.minutes * 60, label=NEW_Y[:60]).to_csv("b", index=False)
    assert "Leading columns: minutes, town" in cli("train", "a", "-o", "m", "--report", "r.png")[0]
    out, err = cli("predict", "m", "a", "--reasons", 4)
    for row, minutes in zip(csv.DictReader(io.StringIO(out)), X.minutes, strict=True):
        reasons = {row[f"reason_{k}"]: row[f"reason_{k}_value"] for k in (1, 2, 3, 4)}
        assert float(reasons["minutes"]) == pytest.approx(minutes) and not err
        assert minutes < 60 or (
            row["reason_1"] == "minutes" and float(row["reason_1_contribution"]) > 0
        )
    for command in ("predict", "evaluate"):
        assert "'minutes' has drifted" in cli(command, "m", "b")[1]
    assert cli("threshold", "m")[0].count("chosen") == 1
    record = json.loads(
        cli("threshold", "m", "--recall", 0.9, "--confidence", 0.9, "-o", "n", "--json")[0]
    )
    assert (
        load("n").threshold_
        == record["threshold"]
        == load("m").with_threshold(recall=0.9, confidence=0.9).threshold_
    )
    assert record["estimate"]["recall_interval"][0] < record["estimate"]["recall"]
    assert "--recall" in cli("threshold", "m", "--confidence", 0.9, status=2)[1]


def test_time_holds_out_the_latest_rows(cli):
    days = pd.date_range("2020-01-01", periods=700)[np.random.default_rng(0).permutation(700)]
    turned = np.where(days >= days.sort_values()[525], Y == "ok", Y == "fraud")
    X.assign(day=days, label=1 * turned).to_csv("a", index=False)
    flags = ["--time", "day", "--holdout", 0.25]
    record = json.loads(cli("train", "a", *flags, "--json")[0])
    assert (
        record["training_rows"] == 525
        and record["test"]["fbeta"] < 0.3 < 0.7 < record["estimate"]["fbeta"]
    )
    cli("sweep", "a", *flags, "-o", "r")
    assert read_results("r")[0]["test_fbeta"] == pytest.approx(record["test"]["fbeta"])
    assert "estimated by period" in cli("train", "a", *flags[:2])[0]
    assert "needs a date" in cli("train", "a", "--time", "town", *flags[2:], status=2)[1]


def test_a_learned_models_file_is_smaller_than_its_data(cli, tmp_path):
    cli("train", DIABETES, "--kernel", "learned", "-o", "m")
    assert (tmp_path / "m").stat().st_size < DIABETES.stat().st_size
