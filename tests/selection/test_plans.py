import tracemalloc

import numpy as np
import pytest

from fbeta import FBetaSVC
from fbeta.errors import ConvergenceWarning, FBetaWarning
from fbeta.selection import Plan, samples
from fbeta.selection.validation import Task
from fbeta.svm import dual, primal
from support import blobs, ring


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_low_rank_with_every_row_a_landmark_is_the_exact_machine(kernel):
    (X, y), weight = blobs(200), np.linspace(0.5, 2, 200)
    exact, low = (
        FBetaSVC(2, C=3, sigma=1.5, kernel=kernel, keep_rows=True, plan=plan).fit(X, y, weight)
        for plan in ("exact", "low_rank")
    )
    assert (exact.plan_, low.plan_) == ("exact", "low_rank")
    np.testing.assert_allclose(
        low.decision_function(X + 0.1), exact.decision_function(X + 0.1), atol=1e-4
    )
    assert low.estimate_.fbeta == pytest.approx(exact.estimate_.fbeta)


@pytest.mark.parametrize(
    ("n", "plan"), [(1000, "exact"), (3000, "subsample"), (31_000, "low_rank")]
)
def test_the_plan_follows_the_size_and_the_estimate_stays_honest(n, plan):
    model = FBetaSVC(2, kernel="rbf").fit(*ring(n))
    test = model.score(*ring(50_000, seed=1))
    assert model.plan_ == plan and test > 0.84
    assert abs(model.estimate_.fbeta - test) < 1 / n**0.5


def test_many_support_vectors_are_estimated_by_folds(monkeypatch):
    by_span = FBetaSVC(2, kernel="rbf").fit(*ring(2000))
    monkeypatch.setattr(dual, "MOST_SPANNED", 100)
    by_folds = FBetaSVC(2, kernel="rbf").fit(*ring(2000))
    assert 0 < abs(by_folds.threshold_ - by_span.threshold_) < 0.03
    assert by_folds.estimate_.fbeta == pytest.approx(by_span.estimate_.fbeta, abs=0.01)


@pytest.mark.parametrize("name", ["subsample", "low_rank"])
def test_the_seed_decides_and_threads_and_row_order_do_not(name):
    (X, y), order = ring(2000), np.random.default_rng(0).permutation(2000)
    plan = Plan(name, search_rows=300, landmarks=60)
    first = FBetaSVC(plan=plan, n_jobs=1).fit(X, y)
    again = FBetaSVC(plan=plan, n_jobs=2).fit(X[order], y[order])
    np.testing.assert_allclose(again.decision_function(X), first.decision_function(X), atol=2e-3)
    assert FBetaSVC(plan=plan, random_state=1).fit(X, y).C_ != first.C_


def test_a_subsample_keeps_rare_positives_and_the_hardest_negatives():
    X, y = blobs(20_000, share=0.004)
    problem, pilot = Task.from_arrays(X, y, 1, 1, 2, "rbf")[0], X.sum(axis=1)
    sample, rows = samples.subsample(problem, 1000, pilot)
    hardest = np.flatnonzero(y < 0)[np.argsort(-pilot[y < 0])[:460]]
    assert len(rows) == 1000 and set(np.flatnonzero(y > 0)) | set(hardest) <= set(rows)
    assert [sample.weight[sample.y == s].sum() for s in (1, -1)] == pytest.approx([80, 19_920])


def test_rare_positives_at_size():
    model = FBetaSVC(2).fit(*blobs(12_000, share=0.005, gap=4))
    assert model.score(*blobs(100_000, seed=1, share=0.005, gap=4)) > 0.72


def test_a_memory_mapped_array_is_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("fbeta.svm.primal._most_held", lambda: 2**22)
    X, y = ring(150_000, extra=198)
    X[:, 2:] *= 0.01
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped, size = np.load(tmp_path / "X.npy", mmap_mode="r"), X.nbytes
    model = FBetaSVC(scale=None, plan=Plan(search_rows=300, landmarks=50))
    model.fit(mapped[:2000], y[:2000])  # Compiling would count too, and be slow when traced.
    tracemalloc.start()
    score = model.fit(mapped, y).score(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.75 and peak < size / 3


def test_a_low_rank_fit_that_does_not_converge_warns(monkeypatch):
    model = FBetaSVC(C=10, sigma=1, plan=Plan("low_rank", 200, 100))
    model.fit(*ring(1000))
    monkeypatch.setattr(primal, "MAX_NEWTON_STEPS", 1)
    with pytest.warns(FBetaWarning) as caught:
        model.fit(*ring(1000))
    assert caught[0].category is ConvergenceWarning and "residual" in str(caught[0].message)


def test_without_a_seed_each_fit_draws_its_own():
    model = FBetaSVC(plan=Plan("subsample", 100), random_state=None)
    assert len({model.fit(*ring(600)).selection_.best.value for _ in range(3)}) == 3
    assert model.random_state is None
