"""A value or a name that under five subjects have is planted, and must leave no trace."""

import html
import json
import pickle
import zlib

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, plots
from fbeta.data.duplicates import Duplicates
from fbeta.data.subjects import uneven
from fbeta.errors import DataNotice
from fbeta.model.attributes import fitted
from fbeta.runtime.arrays import Rows

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
ROWS = 150
SECRETS = [(73_519.37, "zqxalpha"), (918_264.81, "zqxomega")]
KERNELS = {
    "learned": {"kernel": "learned"},
    "linear": {"kernel": "linear"},
    "rbf": {"kernel": "rbf", "keep_rows": False, "C": 1, "sigma": 3, "scale": "rank"},
}


@pytest.fixture(autouse=True)
def in_the_order_of_the_first_column(monkeypatch):
    """A fit sorts rows by their content, and another order would act as another seed."""
    find = Duplicates.of
    monkeypatch.setattr(
        Duplicates, "of", lambda rows, *rest: find(Rows(rows.source[:, :1], rows.index), *rest)
    )


def table(number, name, rows=(7,)):
    """Return columns of every kind with the secret in some rows, and the labels."""
    rng, rows = np.random.default_rng(0), list(rows)
    signal = rng.normal(size=ROWS)
    y = signal + rng.normal(size=ROWS) > 0.5
    numbers, gaps = number * (1 + np.arange(len(rows)) / 7), rng.random(ROWS) < 0.1

    def planted(usual, secret):
        column = pd.Series(usual, range(ROWS), copy=True)
        column[rows] = secret
        return column

    dates = pd.Timestamp("2001-01-01") + pd.to_timedelta(numbers.round(), "min")
    colours = np.where(gaps, None, rng.choice(["red", "green"], ROWS))
    columns = {
        "signal": signal,
        "missing": planted(np.nan, numbers),
        "zero": planted(0.0, numbers),
        "constant": planted(np.where(gaps, np.nan, 3.5), numbers),
        "grade": planted(rng.integers(3, size=ROWS) * 1.0, 2 + numbers / 1e7),
        "outlier": planted(np.where(gaps, np.nan, rng.normal(size=ROWS)), numbers),
        "fee": planted("$0.00", [f"${value:,.2f}" for value in numbers]),
        "refund": planted("", [f"€{value:.2f}" for value in numbers]),
        "died": planted(np.full(ROWS, "NaT", "datetime64[ns]"), dates),
        "opened": planted(np.full(ROWS, "2000-01-01", "datetime64[ns]"), dates),
        "colour": planted(colours, name),
        "declared": planted(colours[::-1], name).astype("category"),
        "remark": planted("", name),
    }
    return pd.DataFrame(columns), y


def shipped(model, folder, card=False):
    """Return the bytes of every form in which a model is shared."""
    model.save(folder / "m")
    found = {"file": zlib.decompress((folder / "m").read_bytes()[16:-32])}
    found["pickle"] = pickle.dumps(model)
    if not fitted(model).schema.has_text:
        model.export(folder / "m.onnx")
        found["export"] = (folder / "m.onnx").read_bytes()
    if card:
        plots.card(model, folder / "card.html")
        found["card"] = (folder / "card.html").read_bytes()
    return found


def assert_no_trace(train, folder, card=False):
    """Equal bytes rule out the secret, the secret over n, and any other function of it."""
    first, second = (shipped(train(*secret), folder, card) for secret in SECRETS)
    assert [kind for kind in first if first[kind] != second[kind]] == []


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("rows", [(7,), (7, 30, 31, 99)])
def test_a_secret_in_any_kind_of_column_changes_nothing(kernel, rows, tmp_path):
    def train(*secret):
        return FBetaSVC(**KERNELS[kernel]).fit(*table(*secret, rows))

    assert_no_trace(train, tmp_path, card=(kernel, rows) == ("learned", (7,)))


def test_the_secret_is_seen_in_a_model_that_keeps_rows(tmp_path):
    with pytest.raises(AssertionError, match="file"):
        assert_no_trace(lambda *secret: FBetaSVC(keep_rows=True).fit(*table(*secret)), tmp_path)


@pytest.mark.parametrize("kernel", KERNELS)
def test_many_rows_of_one_group_are_one_subject(kernel, tmp_path):
    def train(*secret):
        groups = np.arange(ROWS) // 6
        return FBetaSVC(**KERNELS[kernel]).fit(*table(*secret, range(12, 24)), groups=groups)

    assert_no_trace(train, tmp_path)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_secret_in_an_array_changes_nothing(kernel, tmp_path):
    def train(*secret):
        X, y = table(*secret)
        X = X.select_dtypes("number")
        X = X if kernel == "learned" else X.fillna(1.0)
        return FBetaSVC(**KERNELS[kernel]).fit(X.to_numpy(), y)

    assert_no_trace(train, tmp_path)


def test_a_secret_in_sparse_rows_changes_nothing(tmp_path):
    def train(number, name):
        X, y = table(number, name)
        ones = (X.signal > 0) * 1.0
        ones[7] = number
        return FBetaSVC().fit(sparse.csr_array(np.c_[X.signal, X.zero, X.grade, ones]), y)

    assert_no_trace(train, tmp_path)


@pytest.mark.parametrize("kernel", ["learned", "linear"])
def test_a_secret_in_or_beside_text_changes_nothing(kernel, tmp_path):
    def train(number, name):
        X, y = table(number, name)
        X["note"] = np.where(X.signal > 0, "feels ill today ", "feels well today ") + X.remark
        return FBetaSVC(text=["note"], **KERNELS[kernel]).fit(X, y)

    assert_no_trace(train, tmp_path)


def test_nor_does_it_with_rules_times_weights_or_copies(tmp_path):
    def train(*secret):
        X, y = table(*secret)
        rows = np.r_[:ROWS, [7] * 6]
        model = FBetaSVC(monotone={"signal": 1, "zero": 1, "outlier": -1})
        return model.fit(X.iloc[rows], y[rows], sample_weight=1 + rows % 3, times=rows // 5)

    assert_no_trace(train, tmp_path)


@pytest.mark.parametrize("step", ["fit", "refit", "with_threshold"])
def test_nor_does_a_single_unusual_weight(step, tmp_path):
    X, y = table(*SECRETS[0], rows=())
    usual = 1.0 + np.arange(ROWS) % 2
    model = FBetaSVC().fit(X, y, usual)

    def train(number, _):
        given = {
            "X": X,
            "y": y,
            "sample_weight": np.where(np.arange(ROWS) == 7, number / 1e4, usual),
        }
        given |= {"assume_new": True} if step == "with_threshold" else {}
        with pytest.warns(DataNotice, match="unusual sample weights"):
            return getattr(model, step)(**given)

    assert_no_trace(train, tmp_path)


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
def test_nor_does_it_in_a_refit_or_a_new_threshold(kernel, tmp_path):
    X, y = table(*SECRETS[0], rows=())
    varied = X.assign(zero=X.signal**2, missing=X.signal**3)
    model = FBetaSVC(**KERNELS[kernel]).fit(varied, y)
    assert_no_trace(lambda *secret: model.refit(*table(*secret)), tmp_path)
    model, fresh = FBetaSVC(**KERNELS[kernel]).fit(X, y), {"y": y, "assume_new": True}

    def recalibrated(*secret):
        # A grade just above 2 moves its row's score, which is rightly in a mean of five scores.
        return model.with_threshold(X=table(*secret)[0].assign(grade=X.grade), **fresh)

    assert_no_trace(recalibrated, tmp_path)


@pytest.mark.parametrize("usual", [0.0, np.nan])
def test_an_average_of_one_amount_and_four_usual_values_does_not_give_it_away(usual):
    """The weights are public, so each is tried on each centre and each typical row."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 12))
    X[:, -1], amounts = usual, rng.uniform(1, 2, 40)
    X[:40, -1] = amounts
    model = FBetaSVC(kernel="rbf", keep_rows=False, C=1, sigma=3, scale=None)
    inner = fitted(model.fit(pd.DataFrame(X), X[:, 0] > 0))
    base = inner.schema.columns[-1].fill
    assert base not in amounts
    weights = uneven(2000).reshape(-1, 5)
    shares = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    for stored in inner.only().machine.main.vectors, inner.profile.typical:
        guesses = base + (stored[:, -1:] - base) / shares
        assert not np.isclose(guesses[..., None], amounts, 1e-11, 0).any()


def test_inspect_and_the_card_name_the_columns_whose_levels_or_words_are_stored(cli, tmp_path):
    X, y = table(*SECRETS[0])
    X["note"] = np.where(X.signal > 0, "feels ill today", "feels well today")
    model = FBetaSVC(text=["note"], kernel="linear").fit(X, y)
    model.save(path := tmp_path / "m")
    record = json.loads(cli("inspect", path, "--json")[0])
    assert record["stored"] == {"levels": ["colour", "declared"], "words": ["note"]}
    plots.card(model, tmp_path / "card.html")
    for text in cli("inspect", path)[0], html.unescape((tmp_path / "card.html").read_text("utf-8")):
        assert "stores the levels of 'colour', 'declared'" in text
        assert "stores the words of 'note'" in text
