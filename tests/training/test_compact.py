import pickle
import zlib

import numpy as np
import pytest

from fbeta import FBetaSVC, load
from fbeta.errors import InputError
from fbeta.model.storage import container
from fbeta.model.storage.upgrades import NEWEST
from support import blobs


def rows(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.where(X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=n) > 2 + shift, "bad", "ok")


(X, Y), (NEW, NEW_Y) = rows(600), rows(5000, 1)


@pytest.fixture(scope="module", params=["rbf", "learned"])
def model(request):
    return FBetaSVC(kernel=request.param, probability=True, keep_rows=True).fit(X, Y)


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
    assert small.plan_ == "compact"
    assert small.score(NEW, NEW_Y) == pytest.approx(model.score(NEW, NEW_Y), abs=0.02)
    assert small.estimate_ == FBetaSVC(kernel=model.kernel, keep_rows=False).fit(X, Y).estimate_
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
        model = FBetaSVC(kernel=kernel, keep_rows=True).fit(X, three)
        small = model.compact(X, three)
        assert not holds_a_row(small, tmp_path / "m")
        assert small.score(NEW, new) > model.score(NEW, new) - 0.03


def test_compact_needs_what_fit_had():
    groups = np.arange(600) // 3
    model = FBetaSVC(keep_rows=True).fit(X, Y, groups=groups)
    with pytest.raises(InputError, match="pass groups and times as fit had them"):
        model.compact(X, Y)
    with pytest.raises(InputError, match="not the rows"):
        model.compact(*rows(600, 5), groups=groups)
    small = model.with_threshold(recall=0.99).compact(X, Y, groups=groups)
    assert small.rule_.recall == 0.99 <= small.estimate_.recall


(X2, Y2), (NEW2, NEW_Y2) = blobs(3000), blobs(600, seed=1)


@pytest.mark.parametrize("kernel", ["learned", "linear"])
def test_compact_refuses_rescaled_rows(kernel):
    with pytest.raises(InputError, match="not the rows"):
        FBetaSVC(kernel=kernel, keep_rows=True).fit(NEW2, NEW_Y2).compact(10 * NEW2, NEW_Y2)


def test_compact_applies_a_prevalence_again(model):
    small = model.with_threshold(prevalence=0.02).compact(X, Y)
    counts = small.estimate_
    assert (counts.tp + counts.fn) / (counts.fp + counts.tn) == pytest.approx(2 / 98)
    assert small.threshold_ > model.compact(X, Y).threshold_ + 0.2
