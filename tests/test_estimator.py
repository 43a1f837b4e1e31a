import pickle
import re
import tomllib
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

from fbeta import FBetaSVC, load
from fbeta.errors import FBetaWarning, InputError
from fbeta.model.attributes import fitted
from fbeta.selection import BFGS, Plan
from fbeta.selection.left_out import local_error
from support import ROOT, blobs, diabetes, python, quiet, ring

X, Y = ring()
NEW, NEW_Y = ring(4000, seed=1)


def three_classes(n=240, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    return rng.normal(size=(n, 3)) + 2.5 * np.eye(3)[y], np.array(["a", "b", "c"])[y]


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "as SVC" for kind in ("dense", "sparse")
    }
    results = estimator_checks.check_estimator(
        FBetaSVC(), expected_failed_checks=excused, on_fail=None
    )
    assert len(results) > 50
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]
    estimator_checks.check_dataframe_column_names_consistency("FBetaSVC", FBetaSVC())


def test_no_extra_is_imported():
    code = """
import sys, numpy as np, fbeta.cli.train, fbeta.cli.use, fbeta.cli.sweep
X = np.arange(40.0)[:, None]
fbeta.FBetaSVC().fit(X, X[:, 0] > 25).predict(X)
print(*sys.modules)
"""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    names = {re.match(r"[\w-]+", entry)[0] for extra in extras.values() for entry in extra}
    assert {"pyarrow", "openpyxl", "onnx", "dask"} < names
    assert not (names | {"sklearn", "distributed", "osqp"}) & set(python(code).split())


def test_clone_pickle_pipeline_and_searches():
    model = FBetaSVC(2, optimizer=BFGS(max_evaluations=50), start={"C": 2})
    assert clone(model).get_params() == model.get_params()
    copy = pickle.loads(pickle.dumps(model.fit(X, Y)))
    assert np.array_equal(copy.decision_function(NEW), model.decision_function(NEW))
    assert cross_val_score(make_pipeline(StandardScaler(), FBetaSVC(2)), X, Y).mean() > 0.8
    assert GridSearchCV(FBetaSVC(), {"C": [0.3, 1]}, scoring="roc_auc").fit(X, Y).best_score_ > 0.9


def test_the_decision_function_favours_the_second_class_whatever_is_positive():
    model = FBetaSVC(2, pos_label=-1).fit(X, Y)
    assert metrics.roc_auc_score(NEW_Y, model.decision_function(NEW)) > 0.9
    expected = metrics.fbeta_score(NEW_Y, model.predict(NEW), beta=2, pos_label=-1)
    assert model.score(NEW, NEW_Y) == pytest.approx(expected)


def test_metadata_routing():
    weight, groups = np.linspace(0.1, 3, len(Y)), np.arange(len(Y)) // 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = FBetaSVC().set_fit_request(sample_weight=True, groups=True)
        model.set_score_request(sample_weight=False)
        options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
        result = cross_validate(
            model, X, Y, params={"sample_weight": weight, "groups": groups}, **options
        )
    rows = result["indices"]["train"][0]
    assert (
        result["estimator"][0].C_ == FBetaSVC().fit(X[rows], Y[rows], weight[rows], groups[rows]).C_
    )


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_input_gives_the_dense_model(kernel, form):
    A, y = blobs(150, 10)
    A[np.abs(A) < 0.4] = 0
    settings = {"kernel": kernel, "C": 2, "sigma": 3}
    model, dense = FBetaSVC(**settings).fit(form(A), y), FBetaSVC(**settings, scale=None).fit(A, y)
    for rows in (A, form(A)):
        np.testing.assert_allclose(
            model.decision_function(rows), dense.decision_function(A), atol=1e-7
        )


def test_wide_sparse_rows_are_never_made_dense():
    rng, n = np.random.default_rng(0), 10_000
    y = rng.random(n) < 0.2
    words = np.c_[
        rng.integers(100, 50_000, (n, 25)), rng.integers(60, size=(n, 5)) + 40 * y[:, None]
    ]
    A = sparse.csr_array(
        (np.full(n * 30, 30**-0.5), words.ravel(), np.arange(n + 1) * 30), (n, 50_000)
    )
    tracemalloc.start()
    model = FBetaSVC(cache_mb=100).fit(A[:9000], y[:9000])
    score, peak = model.score(A[9000:], y[9000:]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.9 and peak < 500e6


def patients(count, seed):
    A, y = blobs(count, 5, seed, gap=1.7)
    visits = np.repeat(A, 3, axis=0) + 0.05 * np.random.default_rng(seed).normal(
        size=(3 * count, 5)
    )
    return visits, np.repeat(y, 3), np.repeat([f"p{k}" for k in range(count)], 3)


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "hinge"}, {"plan": Plan("subsample", 300)}, {"plan": Plan("low_rank", 300, 100)}],
)
def test_groups_keep_the_estimate_honest(settings):
    (A, y, groups), test = patients(200, 0), patients(3000, 1)[:2]
    assert FBetaSVC(kernel="rbf", assume_independent=True).fit(A, y).estimate_.fbeta > 0.95
    model = FBetaSVC(**settings).fit(A, y, groups=groups)
    assert model.score(*test) > 0.62 and abs(model.estimate_.fbeta - model.score(*test)) < 0.08


def test_each_of_several_classes_gets_the_machine_that_it_would_alone():
    (A, y), (B, truth) = three_classes(), three_classes(2000, 1)
    model = FBetaSVC(2, probability=True, n_jobs=2, kernel="rbf").fit(A, y)
    for place, label in enumerate("abc"):
        alone = FBetaSVC(2, pos_label=label, kernel="rbf").fit(A, y)
        assert (alone.C_, alone.intercept_) == pytest.approx(
            (model.C_[place], model.intercept_[place])
        )
        assert set(alone.predict(B)) == {label, f"not {label}"} and alone.score(B, truth) > 0.8
    macro = metrics.fbeta_score(truth, model.predict(B), beta=2, average="macro")
    assert (
        model.score(B, truth)
        == pytest.approx(macro)
        == pytest.approx(model.estimate_.fbeta, abs=0.07)
    )
    np.testing.assert_allclose(model.predict_proba(B).sum(axis=1), 1)


def test_a_larger_beta_favours_the_rarer_classes():
    def overlapping(n, seed):
        rng = np.random.default_rng(seed)
        y = rng.choice(3, n, p=[0.8, 0.14, 0.06])
        return rng.normal(size=(n, 3)) + np.eye(3)[y], y

    (A, y), (B, truth) = overlapping(1000, 0), overlapping(20_000, 1)
    model = FBetaSVC(8, kernel="learned", keep_rows=True).fit(A, y)
    # At so large a beta the mean recall counts, and the nearest centre is the best rule for that.
    best, likeliest = (
        metrics.fbeta_score(truth, (B + shift).argmax(axis=1), beta=8, average="macro")
        for shift in (0, np.log([0.8, 0.14, 0.06]))
    )
    for fit in (model, model.compact(A, y)):
        assert fit.score(B, truth) - likeliest > 0.75 * (best - likeliest)
    strict = model.with_threshold(beta=0.5)
    assert (strict.predict(B) == 2).mean() < (model.predict(B) == 2).mean() / 2
    assert strict.with_threshold(beta=8).threshold_ == pytest.approx(model.threshold_)


def test_several_labels_a_row():
    def labels(A):
        return np.c_[A[:, 0] > 0.3, A[:, 1] > 1, A.sum(axis=1) < 0].astype(int)

    model = FBetaSVC().fit(X, sparse.csr_array(labels(X)))
    macro = metrics.f1_score(labels(NEW), model.predict(NEW), average="macro")
    assert model.score(NEW, labels(NEW)) == pytest.approx(macro) and macro > 0.95


@pytest.mark.parametrize("positive", [1, -1])
def test_probabilities_are_calibrated_and_predict_cuts_where_the_docs_say(positive):
    assert not hasattr(FBetaSVC(), "predict_proba")
    model = FBetaSVC(2, probability=True, pos_label=positive).fit(*ring(1000))
    p = model.predict_proba(NEW)[:, list(model.classes_).index(positive)]
    theirs = CalibratedClassifierCV(SVC()).fit(*ring(1000)).predict_proba(NEW)[:, 1]
    assert np.mean((p - (positive == NEW_Y)) ** 2) < 1.05 * np.mean((theirs - (NEW_Y == 1)) ** 2)
    least = logit(p[model.predict(NEW) == positive].min())
    left_out = fitted(model).only().left_out()
    logits = logit(fitted(model).only().outlook.probability(left_out.values))
    corrected = expit(least + local_error(logits, left_out.positive, left_out.weight, least))
    assert corrected == pytest.approx(model.estimate_.fbeta / 5, abs=0.01)


def test_the_tradeoff_and_moving_the_threshold():
    model = FBetaSVC().fit(X, Y)
    curve, before = model.tradeoff_, model.threshold_
    for k in (0, 50, 150, -1):
        with pytest.warns(FBetaWarning, match="every row") if k == -1 else nullcontext():
            moved = model.with_threshold(curve.threshold[k]).estimate_
        assert (moved.precision, moved.recall, moved.fbeta) == pytest.approx(
            (curve.precision[k], curve.recall[k], curve.fbeta[k])
        )
    eager, careful = model.with_threshold(recall=0.97), model.with_threshold(precision=0.95)
    assert eager.estimate_.precision == curve.precision[curve.recall >= 0.97].max()
    assert careful.estimate_.recall == curve.recall[curve.precision >= 0.95].max()
    assert eager.scores(NEW, NEW_Y).recall > 0.9 and careful.scores(NEW, NEW_Y).precision > 0.85
    assert model.threshold_ == before
    for bad in ({}, {"recall": 2}, {"recall": 0.5, "precision": 0.5}):
        with pytest.raises(InputError):
            model.with_threshold(**bad)


def test_best_chooses_the_scaling_that_heavy_tails_need():
    model = FBetaSVC(scale="best", kernel="best").fit(np.exp(4 * X), Y)
    assert model.scale_ in ("rank", "asinh")
    assert (
        model.score(np.exp(4 * NEW), NEW_Y)
        > FBetaSVC(kernel="rbf").fit(np.exp(4 * X), Y).score(np.exp(4 * NEW), NEW_Y) + 0.05
    )


@pytest.mark.parametrize("plan", ["exact", Plan("subsample", 300), Plan("low_rank", 300, 100)])
def test_per_feature_widths_find_the_features_that_matter(plan):
    train, test = ring(400, extra=12), ring(3000, seed=1, extra=12)
    model = FBetaSVC(widths="per_feature", plan=plan, kernel="rbf").fit(*train)
    assert set(np.argsort(model.relevances_)[-2:]) == {0, 1}
    assert model.score(*test) > FBetaSVC(kernel="rbf").fit(*train).score(*test) + 0.05


def test_column_names_are_kept_and_checked():
    frame = pd.DataFrame(X, columns=["u", "v"])
    with quiet():
        model = FBetaSVC().fit(frame, pd.Series(Y))
    assert list(model.feature_names_in_) == ["u", "v"]
    assert np.array_equal(model.decision_function(frame), FBetaSVC().fit(X, Y).decision_function(X))
    with pytest.raises(InputError, match="same order"):
        model.predict(frame[["v", "u"]])


def test_a_request_while_routing_is_off_is_an_error():
    for request in (FBetaSVC().set_fit_request, FBetaSVC().set_score_request):
        with pytest.raises(RuntimeError, match="enable_metadata_routing"):
            request(sample_weight=True)


ALL, LABELS = diabetes(standardise=False)


PIMA, PIMA_Y, TEST = ALL[:384], LABELS[:384], (ALL[384:], LABELS[384:])


def test_a_fitted_model_keeps_its_settings(tmp_path):
    model = FBetaSVC(2, kernel="rbf").fit(PIMA, PIMA_Y)
    before = model.compare_estimates(PIMA, PIMA_Y, "span")["span"].fbeta
    model.set_params(beta=0.5, kernel="linear").save(tmp_path / "m")
    assert model.compare_estimates(PIMA, PIMA_Y, "span")["span"].fbeta == before
    assert (load(tmp_path / "m").beta, load(tmp_path / "m").kernel) == (2, "rbf")


def test_feature_elimination_with_three_classes():
    A = np.random.default_rng(0).normal(size=(150, 5))
    found = RFE(FBetaSVC(kernel="linear"), n_features_to_select=3).fit(A, A[:, 2:].argmax(axis=1))
    assert found.support_.tolist() == [False, False, True, True, True]


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 3))
    return rows, np.where(
        rows[:, 0] + rows[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 2 + shift, "bad", "ok"
    )


(PIMA, PIMA_Y), (NEW2, NEW_Y2) = rows(600), rows(5000, 1)


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, probability=True).fit(PIMA, PIMA_Y)


def test_notebooks_show_tables_and_no_markup():
    table = pd.DataFrame(PIMA[:200], columns=["<b>a", "b", "c"])
    y = np.where(PIMA_Y[:200] == "bad", "<script>", "<i>")
    model, several = (
        FBetaSVC().fit(table, y),
        FBetaSVC().fit(table, np.where(PIMA[:200, 2] > 1, "x", y)),
    )
    shown = [model, several, model.explain(table), several.explain(table[:2]), several.estimate_]
    shown += [model.estimate_, model.compare_estimates(table, y, "span")]
    pages = [one._repr_html_() for one in shown]
    assert all("<td>" in page and "<script>" not in page and "<b>" not in page for page in pages)
    assert "&lt;script&gt;" in pages[0] and "&lt;b&gt;a" in pages[2]
    assert f"{model.estimate_.fbeta:.3f}" in pages[5] and FBetaSVC()._repr_html_() is None


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("cuts", [[0.5], [-0.7, 0.7]])
def test_select_from_model_keeps_the_columns_that_matter(kernel, form, cuts):
    A = np.random.default_rng(0).normal(size=(300, 6))
    y = np.digitize(A[:, 1] - A[:, 4], cuts)
    with quiet():  # No linear machine can single out the middle class.
        selector = SelectFromModel(FBetaSVC(kernel=kernel)).fit(form(A), y)
    assert selector.get_support(indices=True).tolist() == [1, 4]
    shares = selector.estimator_.feature_importances_
    assert shares.sum() == pytest.approx(1) and shares[[1, 4]].sum() > 0.7


@pytest.mark.parametrize("kernel", ["auto", "linear"])
def test_feature_importances_are_by_column_for_categories_and_text(kernel):
    rng = np.random.default_rng(0)
    town, word = rng.choice(list("abcd"), 300), rng.choice(["good", "bad"], 300)
    notes = [f"it was {own} on day {k % 9}" for k, own in enumerate(word)]
    table = pd.DataFrame({"noise": rng.normal(size=300), "town": town, "note": notes, "same": 1})
    with quiet():
        model = FBetaSVC(kernel=kernel, text=["note"]).fit(table, (town < "c") & (word == "bad"))
    noise, *used, same = model.feature_importances_
    assert min(used) > 0.2 > noise and same == 0


def beside_indicators(n, raw, seed):
    rng = np.random.default_rng(seed)
    levels, z = rng.integers(40, size=(n, 3)), rng.normal(size=n)
    indicators = np.eye(40)[levels].reshape(n, -1)
    return sparse.csr_array(np.c_[indicators, raw(z)]), 2 * (levels[:, 0] < 10) + z > 1.5


@pytest.mark.parametrize("n", [450, 2000])
@pytest.mark.parametrize(
    "raw",
    [
        lambda z: 1e4 * z,
        lambda z: 1e4 + 1e3 * z,
        lambda z: 1e4 + 30 * z,
        lambda z: 1e7 * np.exp(z / 4),
        lambda z: 1e-4 * z,
        lambda z: np.c_[z, 1e4 * np.cos(1e3 * z) ** 2],
    ],
)
def test_a_raw_column_does_not_drown_sparse_indicators(n, raw, tmp_path):
    FBetaSVC().fit(*beside_indicators(n, raw, 0)).save(tmp_path / "m")
    assert load(tmp_path / "m").score(*beside_indicators(2000, raw, 1)) > (0.9 if n > 500 else 0.8)


@pytest.mark.parametrize("norm", ["l2", None])
def test_tf_idf_stays_unscaled(norm):
    counts = np.random.default_rng(0).poisson(5 / np.arange(1, 400), (600, 399))
    counts[:6, -1] = 40  # A rare word that a few texts repeat.
    words = TfidfTransformer(norm=norm).fit_transform(counts)
    assert FBetaSVC().fit(words, counts[:, 9] > 0).scale_ is None
