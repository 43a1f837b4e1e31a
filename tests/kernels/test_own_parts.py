"""The learned kernel with other people's parts: those of docs/architecture.md."""

import pickle
import re
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from fbeta import FBetaSVC, load, testing
from fbeta.errors import FBetaWarning, InputError
from fbeta.kernels import Learned, register_kernel
from fbeta.model.config import REGISTRIES
from fbeta.selection import Adam, Loss, Stop
from fbeta.sweep import read_results, sweep
from support import DIABETES, ROOT, quiet, ring

PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
#: Its classes and their registration, without the fits that show them off.
PARTS = (
    "from dataclasses import dataclass\nimport numpy as np\nfrom scipy.special import expit\n"
    + "\n".join(
        re.findall(
            r"^(?:from fbeta.*|register_[kco].*|@dataclass.*\n.*\n(?: .*\n|\n)+)", PAGE, re.M
        )
    )
)
(X, Y), NEW = ring(200, extra=4), ring(1000, 1, extra=4)


@pytest.fixture
def docs(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(PARTS, encoding="utf-8")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield __import__("own_parts")
    del sys.modules["own_parts"]


@dataclass(frozen=True)
class Signs:
    """Steps of one size against the sign of the gradient."""

    needs_gradient = True

    def minimize(self, objective, start, low, high):
        for step in range(15):
            start = np.clip(start - 0.3 * 0.9**step * np.sign(objective(start)[1]), low, high)
        return Stop("took 15 steps", True)


@pytest.mark.parametrize(
    "params",
    [
        {"optimizer": Signs()},
        {"optimizer": "bfgs"},
        {"kernel": Learned(profile="rbf")},
        {"kernel": Learned(curves=False)},
        {"kernel": Learned(smooth=False)},
        {"criterion": "fbeta_bound"},
        {"criterion": "radius_margin", "optimizer": "gradient"},
    ],
    ids=repr,
)
def test_other_parts_find_the_two_columns_that_matter(params):
    with quiet():
        model = FBetaSVC(**{"kernel": "learned", **params}).fit(X, Y)
    assert model.relevances_[:2].min() > model.relevances_[2:].max()
    assert roc_auc_score(NEW[1], model.decision_function(NEW[0])) > 0.88


def test_the_docs_criterion_and_profile(docs, tmp_path):
    with quiet():
        search = FBetaSVC(kernel="learned", criterion="smooth_fbeta", C=1, optimizer="bfgs")
        search = search.fit(*ring(300, extra=4)).selection_
    assert search.criterion == "smooth_fbeta" and search.best.value < 0.9 * search.points[0].value
    models = [FBetaSVC(kernel=Learned(profile="cauchy"), random_state=k) for k in range(3)]
    assert np.mean([model.fit(X, Y).score(*NEW) for model in models]) > 0.75
    assert (model := models[0]).sigma_ > 0
    model.save(tmp_path / "m")
    assert np.array_equal(load(tmp_path / "m").decision_function(X), model.decision_function(X))
    del REGISTRIES["kernel"].entries["cauchy"]
    with pytest.raises(InputError, match=r"'cauchy'.*register_kernel"):
        load(tmp_path / "m")


def test_the_switches_take_their_parts_away():
    ends = np.linspace(-1, 1, 9)[:, None] * np.eye(6)[0]

    def distances(**switches):
        model = FBetaSVC(kernel=Learned(**switches)).fit(X, Y)
        alpha = model.selection_.best.parameters["alpha"]
        return alpha * (model.kernel_matrix(ends)[0] ** (-1 / alpha) - 1)

    def bend(D, order):
        return np.abs(np.diff(D, order)).max() / D.max()

    assert bend(distances(curves=False, smooth=False), 2) < 1e-4
    assert bend(distances(curves=False), 3) < 1e-4 < 1e-2 < bend(distances(curves=False), 2)
    assert bend(distances(smooth=False), 3) > 1e-3


def test_a_criterion_reads_the_fit_by_its_documented_names():
    seen = []

    @dataclass(frozen=True)
    class Reading:
        has_gradient = True

        def __call__(self, fit):
            rows = np.flatnonzero(fit.coef)
            A = fit.kernel_block(rows) + np.diag(fit.ridge[rows])
            system = np.block([[A, np.ones((len(A), 1))], [np.ones(len(A)), 0]])
            slack = fit.coef[rows] / np.linalg.inv(system).diagonal()[:-1]
            seen.append(np.abs(fit.y[rows] - slack - fit.left_out[rows]).max())
            c = fit.coef[rows]
            return Loss(np.abs(c).sum(), fit.derivatives(rows, -np.outer(c, c)))

    with quiet():
        FBetaSVC(kernel="learned", criterion=Reading(), optimizer=Adam(steps=2)).fit(X, Y)
    assert len(seen) == 6 and max(seen) < 1e-6


def test_the_docs_metric_fits_saves_and_explains(docs, tmp_path):
    model = FBetaSVC(kernel="powers").fit(X, Y)
    assert model.kernel_ == "powers" and model.score(*NEW) > 0.75
    assert model.relevances_[:2].sum() > 0.6
    model.save(tmp_path / "m")
    for copy in load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.decision_function(X), model.decision_function(X))
    moved = (
        model.explain(X[:1] + 3 * np.eye(6)[1]).contributions - model.explain(X[:1]).contributions
    )
    assert np.abs(moved).argmax() == 1
    del REGISTRIES["kernel"].entries["powers"]
    with pytest.raises(InputError, match="register_kernel"):
        model.save(tmp_path / "m")


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("pull_back", lambda found: {k: 2 * v for k, v in found.items()}, "weight is off by 100"),
        ("pull_back", lambda found: {"weight": found["weight"]}, "lacks power"),
        ("parts", lambda found: found**3, "negative type"),
        ("parts", lambda found: found + 1, "diagonal of 0"),
        ("embed", lambda found: found / found.std(), "other rows"),
    ],
)
def test_check_metric_finds_a_fault(docs, monkeypatch, method, change, message):
    testing.check_metric(docs.Powers())
    real = getattr(docs.Powers, method)
    monkeypatch.setattr(docs.Powers, method, lambda *given: change(real(*given)))
    with pytest.raises(AssertionError, match=message):
        testing.check_metric(docs.Powers())


def test_import_names_the_users_parts_in_commands_and_workers(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(PARTS, encoding="utf-8")
    (tmp_path / "d.csv").write_text("".join(DIABETES.read_text().splitlines(True)[:150]))
    assert "unknown kernel" in cli("train", "d.csv", "--kernel", "powers", status=2)[1]
    assert "No module named" in cli("solvers", "--import", "yours", status=2)[1]
    cli("sweep", "d.csv", "--import", "mine", "--kernel", "powers", "cauchy", "-o", "r.csv")
    rows = read_results("r.csv")
    assert [row["selected_kernel"] for row in rows] == ["powers", "cauchy"]
    cli("train", "d.csv", "--import", "mine.py", "--kernel", "powers", "-o", "m")
    assert cli("predict", "m", "d.csv", "--import", "mine", "--reasons", 1)[0].count("\n") == 150
    del sys.modules["mine"]


def towns(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "town": rng.choice([*"abcdefghijklmn"], n)})
    return frame, (frame.x + 2 * frame.town.isin([*"adk"]) + 0.3 * rng.normal(size=n)) > 1.5


@pytest.mark.parametrize(
    "params", [{"kernel": "learned"}, {}, {"kernel": "rbf", "widths": "per_feature"}], ids=repr
)
def test_the_kernel_matrix_and_the_fitted_kernel_are_the_models_own(params, tmp_path):
    (A, y), (B, y_new) = towns(200, 0), towns(300, 1)
    model = FBetaSVC(keep_rows=True, **params).fit(A, y)
    values = model.kernel_matrix(B, A)[:, model.support_] @ model.dual_coef_ + model.intercept_
    assert values - model.threshold_ == pytest.approx(model.decision_function(B), abs=1e-4)
    K = model.kernel_matrix(A)
    assert pytest.approx(K.T) == K and np.linalg.eigvalsh(K)[0] > -1e-5

    same = clone(FBetaSVC(kernel=model.fitted_kernel_, C=model.C_))
    with pytest.warns(FBetaWarning, match="learned on some") if params else quiet():
        same.fit(A, y)
    assert same.dual_coef_ == pytest.approx(model.dual_coef_, abs=1e-4)

    # These rows rank the towns otherwise, and must still get the first model's codes.
    other = FBetaSVC(kernel=pickle.loads(pickle.dumps(model.fitted_kernel_))).fit(B, y_new)
    other.save(tmp_path / "m")
    for one in other, load(tmp_path / "m").fit(B, y_new):
        assert (
            np.array_equal(one.kernel_matrix(A), K)
            and one.score(A, y) > model.score(B, y_new) - 0.1
        )


def test_fitted_kernels_are_different_jobs():
    kernels = [FBetaSVC(kernel="learned").fit(*ring(100, k)).fitted_kernel_ for k in (2, 3)]
    rows = sweep({"ring": ring(300)}, grid={"kernel": kernels})
    assert len({row["job"] for row in rows}) == 2 and min(r["test_fbeta"] for r in rows) > 0.7


def test_subclasses_are_honoured():
    calls = []

    class Counting(Adam):
        def __init__(self):
            super().__init__(steps=3, batch_rows=10)

        def minimize(self, objective, start, low, high):
            calls.append(len(start))
            return super().minimize(objective, start, low, high)

    class Squared(Learned):
        def values(self, D, theta):
            return super().values(2 * D, theta)

        def derivative(self, D, theta, name):
            return super().derivative(2 * D, theta, name) * (2 if name == "measure" else 1)

    with quiet():
        model = FBetaSVC(kernel=Squared(), optimizer=Counting()).fit(X, Y)
    near = FBetaSVC(kernel=replace(model.fitted_kernel_, kernel=Learned()), C=1, threshold=0)
    with quiet():
        assert (model.kernel_matrix(X) <= near.fit(X, Y).kernel_matrix(X)).all()
    assert len(calls) == 3 and not np.allclose(model.kernel_matrix(X), near.kernel_matrix(X))


def test_wrong_parts_are_refused_by_name(docs):
    for settings in {"curves": "no"}, {"profile": "linear"}, {"metric": docs.Powers}:
        with pytest.raises(InputError, match=f"{next(iter(settings))} must be"):
            Learned(**settings)
    register_kernel("odd", type("Odd", (docs.Cauchy,), {"measure": "hamming"})())
    with pytest.raises(InputError, match="measure 'hamming' is unknown"):
        FBetaSVC(kernel="odd").fit(X, Y)
    with pytest.raises(InputError, match="sparse X"):
        FBetaSVC(kernel="powers").fit(sparse.csr_array(X), Y)
