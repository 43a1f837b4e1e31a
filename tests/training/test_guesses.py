"""What a fit notices may add a finding or a route, and never takes anything away."""

import pickle
import re
import zlib
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import precision_score
from sklearn.utils.class_weight import compute_sample_weight

from fbeta import FBetaSVC, load, plots
from fbeta.errors import DataNotice, FBetaWarning
from support import blobs

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
few = settings(max_examples=settings().max_examples // 5)
# Few seeds let the examples share their reference models. A stress run takes more.
seeds = st.integers(0, settings().max_examples // 40)


def table(seed, rows=400, dated=False):
    """A risk that drifts with the order, and a count, a category and a numeric id that tell."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=rows), "level": rng.normal(size=rows).cumsum() / 10})
    X["count"], place, code = rng.poisson(40, rows), *rng.integers(30, size=(2, rows))
    X["place"], X["code"] = [f"p{k}" for k in place], code
    risk = X.x + (X["count"] - 40) / 5 + 2 * np.sin(np.arange(rows) / 25)
    risk += fixed.normal(size=30)[place] + 3 * fixed.normal(size=30)[code]
    if dated:
        X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) // 3, "D")
    return X, (risk + rng.logistic(size=rows) > 2).to_numpy()


@cache
def reference(make, seed, kernel="auto"):
    return FBetaSVC(kernel=kernel).fit(*make(seed))


@cache
def on_shuffled_rows(seed, dated):
    X, y = table(seed, dated=dated)
    rows = np.random.default_rng(seed).permutation(len(y))
    return FBetaSVC().fit(X.iloc[rows], y[rows])


def assert_same_model(first, second, X, other=None):
    expected = first.decision_function(X)
    found = second.decision_function(X if other is None else other)
    assert found == pytest.approx(expected, abs=1e-3)
    assert second.estimate_.fbeta == pytest.approx(first.estimate_.fbeta, abs=1e-6)


@few
@given(seeds, st.booleans(), st.sampled_from([None, "place", "x"]))
def test_the_order_of_the_rows_changes_no_model(seed, dated, by):
    X, y = table(seed, dated=dated)
    rows = np.argsort(X[by].to_numpy(), kind="stable") if by else np.arange(len(y))
    model = FBetaSVC().fit(X.iloc[rows], y[rows])
    assert_same_model(model, on_shuffled_rows(seed, dated), table(seed + 1, 500, dated)[0])


@few
@given(
    seeds,
    st.sampled_from(["x", "count", "place", "code"]),
    st.sampled_from(["subject", "index", "account", "device", "merchant_id", "id", "row", "rank"]),
)
def test_the_name_of_a_column_changes_no_model(seed, column, name):
    (X, y), new = table(seed), table(seed + 1)[0]
    renamed = [one.rename(columns={column: name}) for one in (X, new)]
    assert_same_model(reference(table, seed), FBetaSVC().fit(renamed[0], y), new, renamed[1])


def recurring(seed, rows=600):
    """Forty cases come again and again, with labels that their measures do not explain."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    case = rng.integers(40, size=rows)
    X = pd.DataFrame(fixed.normal(size=(40, 4))[case], columns=[*"abcd"])
    return X, (fixed.random(40) < 0.4)[case] ^ (rng.random(rows) < 0.03)


IDLE = {
    "constant": lambda n: 7.0,
    "one word": lambda n: "same",
    "empty": lambda n: np.nan,
    "numbered": np.arange,
    "tickets": lambda n: [f"T-{k}" for k in range(n)],
}


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
@pytest.mark.parametrize("make", [table, recurring])
@pytest.mark.parametrize("kind", IDLE)
def test_a_column_that_says_nothing_changes_no_model(kind, make, kernel):
    (X, y), new = make(1), make(2)[0]
    wider = [one.assign(extra=IDLE[kind](len(one)))[["extra", *X]] for one in (X, new)]
    model = FBetaSVC(kernel=kernel).fit(wider[0], y)
    assert_same_model(reference(make, 1, kernel), model, new, wider[1])


@pytest.mark.parametrize("step", [1, 0.37])
def test_a_full_grid_is_not_taken_for_time(step):
    X = np.indices((30, 30)).reshape(2, -1).T * step
    y = (X // (7.5 * step)).sum(axis=1) % 2 == 0
    rows = np.random.default_rng(0).permutation(len(y))
    model = FBetaSVC().fit(X, y)
    assert_same_model(model, FBetaSVC().fit(X[rows], y[rows]), X + 0.2 * step)
    assert not model.findings_


@pytest.mark.parametrize("kinds", [3, 8])
def test_a_few_tight_kinds_of_positives_are_kept(kinds):
    def draw(seed):
        rng, y = np.random.default_rng(seed), np.arange(800) % 4 == 0
        centres = 1.5 * np.random.default_rng(0).normal(size=(kinds, 6))
        X = 1.5 * rng.normal(size=(800, 6))
        X[y] = rng.normal(centres[rng.integers(kinds, size=200)], 0.15)
        return X, y

    assert FBetaSVC().fit(*draw(1)).score(*draw(2)) > 0.97


def shops(seed, count, rows, form="m{}".format, first=0):
    rng = np.random.default_rng(seed)
    shop, x = rng.permutation(np.arange(rows) % count) + first, rng.normal(size=rows)
    X = pd.DataFrame({"x": x, "merchant": list(map(form, shop))})
    return X, np.random.default_rng(0).normal(size=2000)[shop], rng.logistic(size=rows)


def test_small_places_that_decide_the_label_are_kept():
    (X, risk, _), (new, later, _) = shops(1, 25, 250), shops(2, 25, 500)
    model = FBetaSVC().fit(X, risk > 0.3)
    assert model.score(new, later > 0.3) > 0.9 and model.relevances_.argmax() == 1
    assert not [one for one in model.findings_ if one.is_warning]


@pytest.mark.parametrize(("kernel", "form"), [("learned", str), ("learned", int), ("rbf", str)])
def test_known_and_new_merchants_each_get_their_fit(kernel, form):
    def draw(seed, count, first=0):
        X, risk, noise = shops(seed, count, 1400, "m{}".format if form is str else int, first)
        return X, X.x + 4 * risk + noise > 3

    (X, y), known, new = draw(1, 140), draw(2, 140), draw(3, 700, 140)
    model = FBetaSVC(kernel=kernel).fit(X, y)
    ordinary = FBetaSVC(kernel=kernel, assume_independent=True).fit(X, y)
    assert model.score(*known) == ordinary.score(*known)
    blind = FBetaSVC(kernel=kernel).fit(X[["x"]], y)
    assert model.score(*new) > blind.score(new[0][["x"]], new[1]) - 0.02


def people(how, rng):
    names = np.array([f"Qz{k:03}x" for k in range(600)], object)
    if how == "few":
        return names[rng.integers(15, size=600)]
    if how == "regulars":
        return np.where(np.arange(600) < 160, names[np.arange(600) % 20], names) + "@example.org"
    return np.where(np.arange(600) % 4, names[rng.integers(40, size=600)], how)


@pytest.mark.parametrize(
    ("name", "how", "independent"),
    [
        *(("customer_id", how, False) for how in ("", "GUEST")),
        *((name, "few", True) for name in ("patient", "name", "ssn", "fullName", "Member Email")),
        *((name, "regulars", False) for name in ("contact", "user_email")),
    ],
)
def test_no_person_is_stored(name, how, independent, tmp_path):
    (A, y), who = blobs(600), people(how, np.random.default_rng(0))
    X = pd.DataFrame(A, columns=[*"abcd"]).assign(**{name: who})
    model = FBetaSVC(assume_independent=independent).fit(X, y)
    assert [one.columns for one in model.findings_ if one.action == "groups"] == [(name,)]
    model.save(tmp_path / "m")
    model.export(tmp_path / "m.onnx")
    plots.card(model, tmp_path / "m.html")
    stored = [pickle.dumps(model), *(path.read_bytes() for path in tmp_path.glob("m.*"))]
    stored.append(zlib.decompress((tmp_path / "m").read_bytes()[16:-32]))
    assert not [content for content in stored if re.search(rb"(?i)qz\d{3}x", content)]


@pytest.mark.parametrize(
    ("name", "values"),
    [("student", ["yes", "no"]), ("customer", [*"abc"]), ("product_name", [*"abcdefgh"])],
)
def test_a_flag_or_a_thing_is_no_person(name, values):
    X = pd.DataFrame({name: np.resize(values, 200), "x": np.random.default_rng(0).normal(size=200)})
    assert FBetaSVC().fit(X, X[name] == values[0]).estimate_.fbeta > 0.95


def test_a_count_named_like_a_person_is_a_number():
    X, y = table(0)
    assert "user" in FBetaSVC().fit(X.rename(columns={"count": "user"}), y).encoded_names_


def test_C_changes_only_C_and_another_setting_says_that_it_means_rbf():
    (X, y), new = table(0, 1000), table(1, 1000)
    model = FBetaSVC(assume_independent=True).fit(X, y)
    again = FBetaSVC(assume_independent=True, C=model.C_).fit(X, y)
    assert (again.kernel_, again.C_, again.plan_) == ("learned", model.C_, "compact")
    assert again.score(*new) == pytest.approx(model.score(*new), abs=0.02)
    with pytest.warns(DataNotice, match="since solver is given, the kernel is RBF"):
        FBetaSVC(solver="smo").fit(X[:100], y[:100])


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
def test_balanced_weights_leave_the_estimate_for_the_rows_as_they_came(kernel, tmp_path):
    (X, y), (new, truth) = blobs(1500, share=0.05), blobs(20_000, seed=1, share=0.05)
    weight = compute_sample_weight("balanced", y)
    model = FBetaSVC(kernel=kernel).fit(X, y, weight)
    estimate = model.estimate_
    assert estimate.tp + estimate.fn == pytest.approx(75) and not estimate.weighted
    assert estimate.precision == pytest.approx(precision_score(truth, model.predict(new)), abs=0.1)
    plain = FBetaSVC(kernel=kernel).fit(X, y)
    assert not np.allclose(model.decision_function(new), plain.decision_function(new), atol=0.01)
    fresh = model.with_threshold(X=new, y=truth, sample_weight=np.where(truth > 0, 19, 1))
    assert fresh.estimate_.tp + fresh.estimate_.fn == pytest.approx(1000)
    FBetaSVC(kernel=kernel).fit(X, y, weight * (1 + (X[:, 0] > 0))).save(tmp_path / "m")
    assert "weighted" in repr(load(tmp_path / "m").estimate_)


def test_the_command_says_that_its_figures_are_weighted(cli):
    X, y = blobs(200)
    pd.DataFrame(X).assign(w=np.arange(200) % 3 + 1, label=y).to_csv("a.csv", index=False)
    assert "rows), weighted" in cli("train", "a.csv", "--weight", "w")[0]
    assert "weighted" not in cli("train", "a.csv")[0]


@pytest.mark.parametrize("state", [np.random.RandomState, np.random.default_rng])
def test_a_random_state_seeds_the_fit(state, tmp_path):
    X, y = blobs(200)
    first, same, other = (FBetaSVC(random_state=state(k)).fit(X, y) for k in (0, 0, 1))
    first.save(tmp_path / "m")
    for one in same, load(tmp_path / "m"), pickle.loads(pickle.dumps(first)):
        assert np.array_equal(one.decision_function(X), first.decision_function(X))
    assert not np.array_equal(other.decision_function(X), first.decision_function(X))


def test_a_class_that_nothing_tells_is_not_called_positive_everywhere():
    X, y = blobs(300, gap=6)
    y[np.random.default_rng(0).permutation(300)[:20]] = 7
    with pytest.warns(FBetaWarning, match="class 7: .*does not tell this class from the others"):
        FBetaSVC().fit(X, y)
