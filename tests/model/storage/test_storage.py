import hashlib
import io
import json
import os
import pickle
import struct
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import fbeta
from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from fbeta.kernels import KERNELS, Polynomial, register_kernel
from fbeta.kernels.fixed import RBF
from fbeta.model.storage import container
from fbeta.model.storage.upgrades import NEWEST
from fbeta.selection import BFGS, Plan
from fbeta.solvers import SMO
from support import DATA, DIABETES, blobs, python, quiet

X, Y = blobs(60, 3)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "up", "down")})
CASES = {
    "default": ({}, X, Y),
    "plain": ({"C": 1, "sigma": 2, "threshold": 0, "scale": None}, X, Y > 0),
    "objects": (
        {"kernel": Polynomial(2), "optimizer": BFGS(epsilon=0.1), "solver": SMO(1e-7)},
        X,
        Y,
    ),
    "table": (
        {"kernel": "rbf", "scale": "rank", "widths": "per_feature"},
        FRAME,
        np.where(Y > 0, "=x", "y"),
    ),
    "classes": ({"scale": "best", "probability": True}, X, np.digitize(X[:, 0], [0, 1])),
    "plain classes": ({"C": 1, "sigma": 2, "threshold": 0}, X, np.digitize(X[:, 0], [0, 1])),
    "rest": ({"pos_label": 2, "kernel": "linear"}, X, np.digitize(X[:, 0], [0, 1])),
    "labels": ({"plan": Plan("low_rank", landmarks=20)}, X, X > 0.3),
    "sparse": ({"scale": "standard"}, sparse.csr_array(X), Y),
    "precomputed": ({"kernel": "precomputed"}, X @ X.T, Y),
    "failed points": ({"kernel": "sigmoid", "start": {"C": 2}}, X, Y),
}


@pytest.mark.parametrize("case", CASES)
def test_a_model_comes_back_whole(case, tmp_path):
    params, A, y = CASES[case]
    model = FBetaSVC(2, **params).fit(A, y)
    model.save(tmp_path / "m")
    again = load(tmp_path / "m")
    assert np.array_equal(again.decision_function(A), model.decision_function(A))
    assert again.predict(A).tolist() == model.predict(A).tolist()
    assert again.get_params() == model.get_params() and again.estimate_ == model.estimate_
    assert repr(again.selection_) == repr(model.selection_)
    again.save(tmp_path / "n")
    assert (tmp_path / "n").read_bytes() == (tmp_path / "m").read_bytes()


def test_identical_values_in_a_new_process(tmp_path):
    model = FBetaSVC().fit(X, Y)
    model.save(tmp_path / "m")
    code = f"import fbeta; print(fbeta.load('m').decision_function({X.tolist()}).tolist())"
    assert json.loads(python(code, cwd=tmp_path)) == model.decision_function(X).tolist()


@pytest.mark.parametrize("name", ["table", "classes", "sparse"])
def test_version_1_files_open(name):
    expected = json.loads((DATA / "expected-v1.json").read_text())[name]
    model = load(DATA / f"{name}-v1.fbeta")
    rows = pd.DataFrame(expected["rows"]) if name == "table" else expected["rows"]
    np.testing.assert_allclose(model.decision_function(rows), expected["values"], atol=1e-10)
    assert model.predict(rows).tolist() == expected["labels"]
    assert model.estimate_.fbeta == pytest.approx(expected["estimate"])


def test_damaged_foreign_and_newer_files(tmp_path):
    good = (DATA / "table-v1.fbeta").read_bytes()
    for content, cause in [
        (good[:-9], "truncated"),
        (good[:10], "truncated"),
        (good[:900] + b"!" + good[901:], "damaged"),
        (b"", "not an fbeta model"),
        (b"cos\nsystem\n(S'true'\ntR.", "not an fbeta model"),
        (good[:8] + struct.pack("<I", NEWEST + 1) + good[12:], "newer.*upgrade"),
    ]:
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            load(tmp_path / "m")


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "m").write_bytes(old := (DATA / "table-v1.fbeta").read_bytes())
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        FBetaSVC().fit(X, Y).save(tmp_path / "m")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_a_model_too_large_to_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(InputError, match="at most"):
        FBetaSVC().fit(X, Y).save(tmp_path / "m")


def test_a_kernel_of_ones_own_must_be_registered(tmp_path):
    @dataclass(frozen=True)
    class Mine(RBF):
        pass

    model = FBetaSVC(kernel=Mine()).fit(X, Y)
    with pytest.raises(InputError, match="register_kernel"):
        model.save(tmp_path / "m")
    register_kernel("mine", Mine())
    model.save(tmp_path / "m")
    del KERNELS.entries["mine"]
    with pytest.raises(InputError, match=r"'mine'.*register_kernel"):
        load(tmp_path / "m")


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        if key != "points":
            yield from places(node[key])


ODD = [
    None,
    -1,
    0,
    1,
    3,
    10**30,
    1e300,
    1e-300,
    0.5,
    "x",
    "<i8",
    "rank",
    "linear",
    [],
    {},
    [1],
    True,
]


def test_a_crafted_header_gives_our_error_or_a_model_that_works(tmp_path):
    outcomes, expected = Counter(), json.loads((DATA / "expected-v1.json").read_text())

    @settings(max_examples=settings().max_examples * 15)
    @given(
        st.sampled_from(["table", "classes", "sparse"]),
        st.integers(0, 10_000),
        st.sampled_from(ODD),
    )
    def fuzz(name, place, value):
        raw, rows = (DATA / f"{name}-v1.fbeta").read_bytes(), expected[name]["rows"]
        end = 16 + struct.unpack_from("<I", raw, 12)[0]
        record = json.loads(raw[16:end])
        spots = list(places(record))
        node, key = spots[place % len(spots)]
        node[key] = value
        header = json.dumps(record).encode()
        body = raw[:12] + struct.pack("<I", len(header)) + header + raw[end:-32]
        (tmp_path / "m").write_bytes(body + hashlib.sha256(body).digest())
        try:
            model = load(tmp_path / "m")
            assert len(model.predict(pd.DataFrame(rows) if name == "table" else rows)) == 3
            assert 0 <= model.estimate_.fbeta <= 1
            outcomes["model"] += 1
        except InputError:
            outcomes["error"] += 1

    with quiet(), np.errstate(all="ignore"):
        fuzz()
    assert min(outcomes["model"], outcomes["error"]) > 0.1 * outcomes.total()


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_holds_the_record_and_no_internal_class(case):
    params, A, y = CASES[case]
    model, named = FBetaSVC(2, **params).fit(A, y), set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    again = Watcher(io.BytesIO(pickle.dumps(model))).load()
    assert {name for name in named if not name.startswith("numpy")} == {"fbeta.estimator.FBetaSVC"}
    assert np.array_equal(again.decision_function(A), model.decision_function(A))
    assert again.get_params() == model.get_params() and again.estimate_ == model.estimate_
    assert model.__getstate__()["fbeta"] == fbeta.__version__


@dataclass(frozen=True)
class Unregistered(RBF):
    pass


def test_a_pickle_keeps_what_a_file_cannot():
    days = np.where(Y > 0, np.datetime64("2020-01-01"), np.datetime64("2021-01-01"))
    model = FBetaSVC(kernel=Unregistered()).fit(X, days)
    model.note = {"by": "me"}
    again = pickle.loads(pickle.dumps(model))
    assert np.array_equal(again.predict(X), model.predict(X))
    assert (again.kernel, again.note) == (Unregistered(), {"by": "me"})


def test_a_pickle_from_a_later_release_says_so():
    state = FBetaSVC().fit(X, Y).__getstate__() | {"format": 99, "fbeta": "9.0.0"}
    with pytest.raises(InputError, match=r"9\.0\.0: upgrade"):
        FBetaSVC().__setstate__(state)


def test_a_crafted_record_of_version_2_gives_our_error_or_a_model_that_works(tmp_path):
    outcomes, folder = Counter(), DATA / "2.0.0"
    expected = json.loads((folder / "expected.json").read_text())

    @settings(max_examples=settings().max_examples * 15)
    @given(
        st.sampled_from(["learned", "cells", "text"]), st.integers(0, 10_000), st.sampled_from(ODD)
    )
    def fuzz(name, place, value):
        record, rows = container.read(folder / f"{name}.fbeta", 2)[1], expected[name]["rows"]
        spots = list(places(record))
        node, key = spots[place % len(spots)]
        if isinstance(node[key], np.ndarray) and value in (-1, 0, 3):
            value = (
                node[key][1:] if value == 0 else node[key] + value * 99 * (node[key].dtype != bool)
            )
        node[key] = value
        container.write(tmp_path / "m", 2, record)
        try:
            with quiet(), np.errstate(all="ignore"):
                model = load(tmp_path / "m")
                found = model.decision_function(pd.DataFrame(**rows) if name == "learned" else rows)
            outcomes[bool(np.isfinite(found).all())] += 1
        except InputError:
            outcomes["refused"] += 1

    fuzz()
    assert set(outcomes) == {True, "refused"} and min(outcomes.values()) > 100


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("profile", "summaries", 0, 0), "another column"),
        (("profile", "summaries", 2, 3), [7.0, 9.0]),
        (("profile", "summaries", 0, 2), -1),
        (("profile",), 0),
        (("heads", 0, "calibration", 0), 1e-310),
        (("metrics", 0, "kind"), 0),
    ],
)
def test_a_record_that_contradicts_itself_is_refused(keys, value, tmp_path):
    FBetaSVC(kernel="rbf").fit(FRAME, Y).save(path := tmp_path / "m")
    version, record = container.read(path, NEWEST)
    node = record
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    container.write(path, version, record)
    with pytest.raises(InputError, match="damaged"):
        load(path)


def test_a_learned_models_file_is_smaller_than_its_data(cli, tmp_path):
    cli("train", DIABETES, "--kernel", "learned", "-o", "m")
    assert (tmp_path / "m").stat().st_size < DIABETES.stat().st_size
