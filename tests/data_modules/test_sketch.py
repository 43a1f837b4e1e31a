import numpy as np
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.data.sketch import Sketch
from fbeta.errors import InputError
from fbeta.model.attributes import fitted
from fbeta.runtime.arrays import Rows
from support import DATA, blobs, quiet

(X, Y), (NEW, NEW_Y) = blobs(3000), blobs(600, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    FBetaSVC(C=1, sigma=2).fit(X, Y).save(path := tmp_path_factory.mktemp("fresh") / "m")
    return load(path)


@pytest.mark.parametrize("form", [np.array, np.float32, lambda A: A.round(6), sparse.csr_array])
@pytest.mark.parametrize("seen", [60, 1200])
def test_training_rows_among_fresh_ones_are_refused(model, seen, form):
    rows = {"X": form(np.r_[NEW, X[:seen]]), "y": np.r_[NEW_Y, Y[:seen]]}
    with pytest.raises(InputError, match="trained on.*assume_new"):
        model.with_threshold(recall=0.9, confidence=0.9, **rows)
    assert model.with_threshold(**rows, assume_new=True).estimate_.tp > 0


@pytest.mark.parametrize("levels", [2, 4, 8, 16, 1000])
def test_rows_that_recur_by_chance_are_fresh(levels):
    A = np.random.default_rng(levels).zipf(1.5, (3000, 4)) % levels
    y = A[:, 0] % 2 == 1
    with quiet():
        moved = (
            FBetaSVC(C=1, sigma=1).fit(A[:1000], y[:1000]).with_threshold(X=A[1000:], y=y[1000:])
        )
    assert moved.estimate_.tp + moved.estimate_.fn == y[1000:].sum()


def test_a_model_from_before_sketches_knows_its_typical_rows():
    old = load(DATA / "2.1.0" / "learned_pairs.fbeta")
    rows = fitted(old).profile.typical
    with pytest.raises(InputError, match="trained on"):
        old.with_threshold(X=rows, y=rows[:, 1] - rows[:, 0] > 6)


def test_training_rows_are_noticed_where_many_rows_have_a_copy():
    twice = np.r_[X, X[:600]]
    sketch = Sketch.of(Rows(twice, np.arange(len(twice))), private=False)
    mixed, fresh = np.r_[X[:2400], NEW], blobs(3000, seed=2)[0]
    assert sketch.overlap(Rows(mixed, np.arange(3000))) > 0.1
    assert sketch.overlap(Rows(fresh, np.arange(3000))) == 0
