"""ONNX graphs, as onnxruntime runs them."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

from fbeta import FBetaSVC, load
from fbeta.errors import InputError, LimitError
from fbeta.kernels import Learned
from fbeta.kernels.metrics import term_selection
from fbeta.model.attributes import fitted
from fbeta.selection import Plan
from support import ROOT, peak_memory

pytestmark = pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
CELLS = Plan("cells", landmarks=30, cell_rows=110)


def orders(n, seed):
    rng = np.random.default_rng(seed)
    day = np.datetime64("1965-01-01T00") + rng.integers(24 * 365 * 70, size=n)
    X = pd.DataFrame({"a": rng.lognormal(size=n), "b": rng.lognormal(size=n), "day": day})
    X["town"] = rng.choice([f"McTown-{chr(65 + k)}" for k in range(14 + seed)] + [None], n)
    X["size"] = pd.Categorical(rng.choice(["S", "s", "L"], n))
    X["count"] = np.where(rng.random(n) < 0.3, 0, rng.integers(1, 200, n))
    field = 2 * np.log(X.a / X.b) + (X.day.dt.month > 8) + (X["size"] == "s")
    X.loc[rng.random(n) < 0.1, "b"] = np.nan
    return X, field.to_numpy() + 0.2 * rng.normal(size=n)


(X, FIELD), (NEW, _) = orders(450, 0), orders(300, 1)


@pytest.fixture(autouse=True)
def every_pair(monkeypatch):
    """So that each kind of term of two columns is there to be exported."""
    monkeypatch.setattr(term_selection, "_least_gain", lambda missed: 0.0)


def agrees(model, rows, path):
    model.export(path / "m.onnx", keep_rows=True)
    onnx.checker.check_model(str(path / "m.onnx"), full_check=True)
    session, feed = onnxruntime.InferenceSession(path / "m.onnx"), {}
    frame = pd.DataFrame(rows).rename(columns=lambda k: f"x{k}" if isinstance(k, int) else k)
    for one in session.get_inputs():
        column = frame[one.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        text = one.type == "tensor(string)"
        own = column.astype(object).fillna("").to_numpy() if text else column.to_numpy(float)
        feed[one.name] = own[:, None]
    score, prediction, *p = session.run(None, feed)
    assert score == pytest.approx(model.decision_function(rows), abs=1e-3)
    assert np.mean(prediction == model.predict(rows)) > 0.995
    assert len(p) == model.probability
    for own in p:
        assert own == pytest.approx(model.predict_proba(rows), abs=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"kernel": "learned", "probability": True},
        {"kernel": "learned", "plan": CELLS, "pos_label": "no"},
        {"plan": CELLS, "probability": True, "pos_label": "no"},
        {"kernel": "laplacian", "scale": "rank", "widths": "per_feature"},
        {"widths": "per_feature", "scale": "asinh"},
        {"kernel": "linear"},
        {"kernel": "polynomial"},
        {"kernel": "sigmoid", "C": 1, "sigma": 10},
    ],
    ids=str,
)
def test_a_table(params, tmp_path):
    model = FBetaSVC(**params).fit(X, np.where(FIELD > 2, "yes", "no"))
    assert bool(model.pairs_) == (params.get("kernel") == "learned")
    agrees(model, NEW, tmp_path)


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
@pytest.mark.parametrize("y", [np.digitize(FIELD, [-1, 2]), FIELD[:, None] > [-1, 2]], ids=np.ndim)
def test_an_array_of_several_classes(kernel, y, tmp_path):
    model = FBetaSVC(kernel=kernel, probability=True).fit(X[["a", "count"]].to_numpy(), y)
    agrees(model, NEW[["a", "count"]].to_numpy(), tmp_path)


def test_crossed_categories_and_remembered_rows(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=(500, 3))
    rows = pd.DataFrame(codes, columns=list("abc")).map("level {}".format)
    y = rng.random((12, 12))[codes[:, 0], codes[:, 1]] > 0.6
    model = FBetaSVC(kernel="learned").fit(rows, y)
    assert {"a & b", "b & a"} & set(model.pairs_)
    agrees(model, rows[:200].map(str.upper), tmp_path)
    again = np.r_[:450, :100, :100]
    model = FBetaSVC(keep_rows=True).fit(X.iloc[again], FIELD[again] > 2)
    assert fitted(model).only().machine.kind == "remembered"
    agrees(model, X[:200], tmp_path)


def test_what_is_refused(tmp_path):
    y, path = FIELD[:60] > 0, tmp_path / "m.onnx"
    for model, message in (
        (FBetaSVC().fit([f"w{k % 7} {c}" for k, c in enumerate(y)], y), "than 'text'"),
        (FBetaSVC().fit(X[:60].rename(columns={"a": "score"}), y), "named 'score'"),
        (FBetaSVC(kernel=Learned(profile="rbf")).fit(X[:60], y), "profile of your own"),
        (load(ROOT / "tests/data/2.0.0/learned.fbeta"), "train it again"),
    ):
        with pytest.raises(InputError, match=message):
            model.export(path)
    assert not path.exists()


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
def test_spaces_around_a_category(kernel, tmp_path):
    def padded(rows, pattern):
        towns = rows.town.str.replace("-", " ").map(pattern.format, na_action="ignore")
        return rows.assign(town=towns, size=rows["size"].astype(str).map(pattern.format))

    y = (FIELD > 2) ^ (X.town.fillna("") < "McTown-F")
    model = FBetaSVC(kernel=kernel).fit(padded(X, "{:<12}").astype({"size": "category"}), y)
    for pattern in ("{:<12}", " {}", "{:^30}"):
        agrees(model, padded(NEW, pattern), tmp_path)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", [np.int8, np.uint16, np.uint64, object, bool])
def test_zero_rows_and_classes_that_are_integers(kind, classes, tmp_path):
    y = np.digitize(FIELD, [2, 4][: classes - 1]).astype(kind)
    agrees(FBetaSVC(probability=True).fit(X[["a", "town"]], y), NEW[["a", "town"]], tmp_path)
    feed = {"a": np.empty((0, 1)), "town": np.empty((0, 1), object)}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)
    assert [len(output) for output in found] == [0, 0, 0]


def test_a_graph_that_would_be_too_large_is_refused_before_it_is_built(tmp_path):
    rows = sparse.random_array((460, 10_000), density=0.002, rng=0, format="csr")
    model = FBetaSVC(kernel="rbf", C=1, sigma=1, threshold=0).fit(rows, np.arange(460) % 46)

    def refused():
        with pytest.raises(LimitError, match="fbeta.load"):
            model.export(tmp_path / "m.onnx")

    assert peak_memory(refused) < 5e7


@pytest.mark.parametrize("kernel", ["learned", "linear"])
def test_any_whitespace_in_a_category(kernel, tmp_path):
    rng, spaces = np.random.default_rng(0), [*filter(str.isspace, map(chr, range(0x10000)))]

    def padded(cell):
        before, between, after = (
            "".join(rng.choice(spaces, rng.integers(k, 5))) for k in (0, 1, 0)
        )
        return before + cell.replace(" ", between) + after

    rows = pd.DataFrame(
        {"town": rng.choice(["New York", "York New", "York", ""], 200), "a": X.a[:200]}
    )
    rows["size"] = rng.choice(["S", "L"], 200)
    model = FBetaSVC(kernel=kernel).fit(rows, (rows.town == "New York") | (rows["size"] == "S"))
    rows.loc[:9, "town"] = "New York New York"
    for new in rows, rows.assign(town="", size="\t"):
        agrees(model, new.assign(town=new.town.map(padded), size=new["size"].map(padded)), tmp_path)
