"""A model that keeps two fits, and routes each new row to one of them."""

import pickle

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import pytest

from fbeta import FBetaSVC, load
from fbeta.cli import main
from fbeta.model.attributes import fitted
from support import quiet


def days(rows, seed):
    """Each week has its own risk, which rows of that week share and later ones do not."""
    rng, day = (
        np.random.default_rng(seed),
        np.sort(np.random.default_rng(seed).integers(700, size=rows)),
    )
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")})
    X["x"], X["kind"] = rng.normal(size=rows), rng.choice([*"abc"], rows)
    weekly = np.random.default_rng(0).normal(size=50)[day // 14]
    return X, (1.5 * X.x + 3 * weekly + rng.logistic(size=rows) > 2).to_numpy(), day < 350


def visits(rows, seed, named=True):
    """The same for patients, who are told by their id or by their measures."""
    rng, each = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(240, 6))
    who = rng.integers(240, size=rows)
    X = pd.DataFrame(rng.normal(each[who, :5], 0.02), columns=[*"abcde"])
    X = X.assign(patient=[f"P{k}" for k in who]) if named else X
    return X, each[who, 0] + 1.5 * each[who, 5] > 0.8, who < 120


MAKERS = {"dates": days, "subjects": visits, "clusters": lambda *args: visits(*args, named=False)}


@pytest.fixture(scope="module", params=MAKERS)
def case(request):
    """The kind, the model, its rows, and new rows of which some are of known units."""
    (X, y, known), new = (
        MAKERS[request.param](rows, seed) for rows, seed in ((1600, 1), (1200, 2))
    )
    with quiet():
        model = FBetaSVC(probability=True, keep_rows=request.param != "dates").fit(
            X[known], y[known]
        )
    return request.param, model, (X[known], y[known]), new


def test_known_units_get_the_fit_that_knows_them_and_others_the_safe_one(case):
    kind, model, trained, (X, y, known) = case
    found = model.findings_[-1]
    assert (found.kind, found.figures["routed"]) == (kind, True)
    assert f"{found.figures['before']:.2f}" in str(found) and f"{model.estimate_.fbeta:.2f}" in str(
        found
    )
    with quiet():
        blind = FBetaSVC(assume_independent=True, keep_rows=model.keep_rows).fit(*trained)
        assert np.mean(model.predict(X[known]) == blind.predict(X[known])) > 0.93
        assert model.score(X[known], y[known]) == pytest.approx(found.figures["before"], abs=0.07)
        score = model.score(X[~known], y[~known])
    assert model.estimate_.fbeta - score < (found.figures["before"] - score) / 2


def test_it_explains_stores_and_answers_any_part_of_the_rows(case, tmp_path):
    _, model, _, (X, _, known) = case
    model.save(tmp_path / "m")
    with quiet():
        scores, why = model.decision_function(X), model.explain(X[::20])
        assert why.base + why.contributions.sum(axis=1) == pytest.approx(scores[::20], abs=1e-6)
        for rows in known, ~known, slice(1):
            assert model.decision_function(X[rows]) == pytest.approx(scores[rows], abs=1e-5)
        for copy in load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
            assert np.array_equal(copy.predict_proba(X), model.predict_proba(X))
            assert copy.findings_ == model.findings_


def test_its_export_routes_too(case, tmp_path):
    _, model, _, (X, _, _) = case
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    seconds = {
        k: X[k].astype("datetime64[s]").astype(int) * 1.0 for k in X.select_dtypes("datetime")
    }
    inputs = {k.name: X.assign(**seconds)[[k.name]].to_numpy() for k in session.get_inputs()}
    score, chances = session.run(["score", "probability"], inputs)
    with quiet():
        assert score == pytest.approx(model.decision_function(X), abs=1e-3)
        assert chances == pytest.approx(model.predict_proba(X), abs=1e-3)


def test_a_rule_holds_for_both_fits_also_on_fresh_rows(case):
    _, model, _, (X, y, known) = case
    with quiet():
        assert model.with_threshold(share=0.1).predict(X[known]).mean() < 0.17
        fresh = model.with_threshold(recall=0.9, X=X, y=y, assume_new=True)
        for _, rows, _ in fitted(fresh).split(X):
            assert fresh.scores(X.iloc[rows], y[rows]).recall >= 0.9


def test_dask_gives_the_same_model(case):
    _, model, (A, b), (X, _, _) = case
    frame = dd.from_pandas(A.assign(label=b).reset_index(drop=True), 3)
    with quiet():
        other = FBetaSVC(keep_rows=model.keep_rows).fit(frame.drop(columns="label"), frame["label"])
        scores = other.decision_function(dd.from_pandas(X, 2)).compute()
        assert scores.to_numpy() == pytest.approx(model.decision_function(X), abs=1e-5)


def test_the_command_says_what_it_did_and_can_be_told_not_to(tmp_path, capsys):
    X, y, known = days(1600, 1)
    X.assign(label=y)[known].to_csv(path := tmp_path / "days.csv", index=False)
    assert main(["train", str(path)]) == 0
    said = capsys.readouterr()
    assert "is for later rows" in said.err and "by period" in said.out
    assert "--assume-independent" in said.err
    assert main(["train", str(path), "--assume-independent"]) == 0
    assert "later rows" not in "".join(capsys.readouterr())
