"""Values that only one subject has are planted, and sought in all that a model is shipped as."""

import pickle
import re
import stat
import sys
import zlib
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load, plots
from fbeta.errors import InputError
from fbeta.model.attributes import fitted
from fbeta.model.storage import container
from fbeta.model.storage.upgrades import NEWEST
from fbeta.runtime import arrays
from fbeta.selection import Plan
from fbeta.training.cluster import training
from support import DIABETES, blobs

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
#: Every planted name and word has this in it.
MARK = "zqx"


def people(n, visits=1, seed=0):
    """Each has a salary, an account, a birth date, an address and a word of their own."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"salary": rng.lognormal(10, 0.5, n), "number": rng.integers(10**12, size=n)})
    X["born"] = pd.to_datetime(rng.integers(10**9, size=n), unit="s")
    X["street"] = pd.Categorical(
        [f"{MARK} lane {k}" if k % 4 == 0 else f"road {k % 7}" for k in range(n)]
    )
    X["email"] = [f"{MARK}{k}@example.org" for k in range(n)]
    X = X.iloc[np.arange(n * visits) // visits].reset_index(drop=True)
    X["pulse"] = rng.normal(70, 9, len(X))
    return X, np.log(X.salary) * 3 + X.pulse / 9 + rng.normal(size=len(X)) - 38.5


def numbers_in(value):
    if isinstance(value, dict | list | tuple):
        for own in value.values() if isinstance(value, dict) else value:
            yield from numbers_in(own)
    elif np.asarray(value).dtype.kind in "fi":
        yield np.ravel(value).astype(float)


def artefacts(model, folder):
    """The bytes of the file, the pickle, the export and the report; and the numbers in them."""
    model.save(folder / "m")
    raw = [zlib.decompress((folder / "m").read_bytes()[16:-32]), pickle.dumps(model)]
    numbers = [*numbers_in([container.read(folder / "m", NEWEST)[1], model.__getstate__()])]
    if not fitted(model).schema.has_text:
        model.export(folder / "m.onnx")
        raw.append((folder / "m.onnx").read_bytes())
        constants = onnx.load(folder / "m.onnx").graph.initializer
        numbers += numbers_in([onnx.numpy_helper.to_array(own) for own in constants])
    figure = plots.report(load(folder / "m"))
    raw.append(str([own.get_text() for own in figure.findobj(lambda a: hasattr(a, "get_text"))]))
    for line in figure.findobj(lambda a: hasattr(a, "get_xydata")):
        numbers.append(line.get_xydata().ravel())
    return b"".join(own.encode() if isinstance(own, str) else own for own in raw), np.hstack(
        numbers
    )


def found(model, X, folder):
    """How many of the planted values can be read, as they are or as float32."""
    raw, numbers = artefacts(model, folder)
    planted = np.unique(
        np.r_[X.salary, X.number, (X.born - pd.Timestamp(0)).dt.total_seconds(), X.pulse]
    )
    is_there = np.isin(planted, numbers) | np.array([value.tobytes() in raw for value in planted])
    # A mean may round to some row's float32 by chance, but not to many.
    rounded = np.isin(np.float32(planted).astype(float), numbers).sum()
    return is_there.sum() + (rounded > 5) + len(re.findall(MARK.encode(), raw, re.IGNORECASE))


def plain(**params):
    X, field = people(400)
    return FBetaSVC(probability=True, **params).fit(X, field > 0), X


def visits(**declared):
    X, field = people(150, 5)
    return FBetaSVC().fit(X, field > 0, **declared), X


def classes():
    X, field = people(400)
    return FBetaSVC().fit(X, np.digitize(field, [-2, 0])), X


def text(**params):
    X, field = people(400)
    X["note"] = [f"{'ill' if f > 0 else 'well'} today said {MARK}{k}" for k, f in enumerate(field)]
    return FBetaSVC(text=["note"], **params).fit(X, field > 0), X


def routed():
    X, field = people(900)
    X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(900) // 2, "D")
    model = FBetaSVC().fit(X, field + 3 * np.sin(np.arange(900) // 30 * 7) > 0)
    assert fitted(model).route
    return model, X


def copies(times):
    X, field = people(200)
    rows = np.repeat(np.arange(200), times(field > 0))
    table = X.drop(columns=["street", "email"]).iloc[rows]
    return FBetaSVC().fit(table, field.iloc[rows] > 0), table


def recalibrated():
    fresh, field = people(300, seed=1)
    return plain()[0].with_threshold(X=fresh, y=field > 0), fresh


def few(n):
    X, field = people(n)
    return FBetaSVC().fit(X, field > field.median()), X


def on_dask():
    X, field = people(3000)
    frame = dd.from_pandas(X.assign(label=field > 0), 3)
    return FBetaSVC().fit(frame.drop(columns="label"), frame["label"]), X


MODELS = {
    "plain": plain,
    "linear": lambda: plain(kernel="linear"),
    "rbf": lambda: plain(kernel="rbf", keep_rows=False),
    "cells": lambda: plain(plan=Plan("cells", landmarks=30, cell_rows=110), kernel="learned"),
    "groups": lambda: visits(groups="email"),
    "undeclared groups": visits,
    "classes": classes,
    "text": text,
    "linear text": lambda: text(kernel="linear"),
    "routed": routed,
    "stacked": lambda: copies(lambda positive: 6),
    "oversampled": lambda: copies(lambda positive: 1 + 5 * positive),
    "recalibrated": recalibrated,
    "six rows": lambda: few(6),
    "twenty rows": lambda: few(20),
    "dask": on_dask,
}


@pytest.mark.parametrize("name", MODELS)
def test_nobody_is_in_the_file_the_pickle_the_export_or_the_report(name, tmp_path, monkeypatch):
    for limit, value in {
        "MAX_TRAINING_ROWS": 1000,
        "_PILOT_SHARE": 0.4,
        "_MIN_MINORITY_ROWS_TO_RESAMPLE": 100,
    }.items():
        monkeypatch.setattr(training, limit, value)
    model, X = MODELS[name]()
    assert found(model, X, tmp_path) == 0
    assert np.array_equal(load(tmp_path / "m").decision_function(X), model.decision_function(X))


def test_they_are_found_in_a_model_that_keeps_rows(tmp_path):
    assert found(*plain(keep_rows=True), tmp_path) > 400


def test_no_centre_is_one_patients_visits():
    """Embedded rows hide a value from a search, and not from one who has the metric."""
    X, field = people(150, 5)
    X = X.assign(pulse=70 + X.pulse / 1e3)[["salary", "born", "pulse", "email"]]
    model = fitted(FBetaSVC().fit(X, field > 0, groups="email"))
    svm = model.only().machine.main
    Z = svm.embedded(model.schema.matrix(X))[:, :2]
    assert np.isclose(Z[:, None], svm.vectors[:, :2], 1e-3, 0).all(axis=2).any(axis=1).mean() < 0.02


def test_left_out_values_are_there_after_a_fit_and_not_in_its_file(tmp_path):
    X, y = blobs(300)
    (model := FBetaSVC().fit(X, y)).save(tmp_path / "m")
    assert model.estimate_.tp == np.sum((model.left_out_ > 0) & (y > 0))
    assert (stored := load(tmp_path / "m")).estimate_ == model.estimate_
    for ask in (lambda: stored.left_out_, lambda: model.support_, lambda: model.similar(X)):
        with pytest.raises((InputError, AttributeError), match="keep_rows=True"):
            ask()


def test_what_holds_rows_is_for_its_owner_and_is_not_exported_unasked(cli):
    def shared(name):
        return stat.S_IMODE(Path(name).stat().st_mode) & 0o077

    Path("usual").touch()
    cli("train", DIABETES, "--kernel", "rbf", "--left-out", "rows.csv", "-o", "paper")
    cli("train", DIABETES, "--kernel", "rbf", "--compact", "-o", "nobody")
    assert "--keep-rows" in cli("export", "paper", "-o", "paper.onnx", status=2)[1]
    cli("export", "paper", "--keep-rows", "-o", "paper.onnx")
    if sys.platform != "win32":  # Windows has no owner-only mode.
        assert not any(map(shared, ["rows.csv", "paper", "paper.onnx"]))
    assert shared("nobody") == shared("usual")


@pytest.mark.parametrize("params", [{"loss": "hinge"}, {"kernel": "sigmoid"}])
def test_a_machine_that_needs_its_rows_says_so(params):
    with pytest.raises(InputError, match="must keep rows.*squared hinge"):
        FBetaSVC(keep_rows=False, **params).fit(*blobs())


def test_the_left_out_values_are_those_of_refits_with_new_centres():
    X, y = blobs(300, gap=1.5)
    model = FBetaSVC(C=1, sigma=2, threshold=0, scale=None, keep_rows=False).fit(X, y)
    rows = np.flatnonzero(y * model.decision_function(X) < 1)[:25]
    again = FBetaSVC(**model.get_params())
    real = [
        again.fit(np.delete(X, k, 0), np.delete(y, k)).decision_function(X[[k]])[0] for k in rows
    ]
    seen = model.decision_function(X[rows])
    assert np.abs(model.left_out_[rows] - real).mean() < 0.2 * np.abs(seen - real).mean()


def test_a_large_sparse_matrix_loses_the_same_exceptions_in_parts(monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.random((400, 12)) < 0.3) * 1.0
    y = X[:, :6].sum(axis=1) + rng.normal(size=400) > 2
    X[np.arange(12), np.arange(12)] = 1.0
    odd = X.copy()
    odd[np.arange(12), np.arange(12)] = 7.5  # In each column, one row has a value of its own.
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 300)
    weights = [
        FBetaSVC(kernel="linear", C=1).fit(sparse.csr_array(rows), y).coef_ for rows in (X, odd)
    ]
    np.testing.assert_allclose(*weights, atol=0.01)
