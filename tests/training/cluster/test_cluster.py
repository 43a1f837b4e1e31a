"""A Dask DataFrame, on a real local cluster and on Dask's own threads."""

import json
import os
import threading

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from distributed.protocol.pickle import dumps, loads

from fbeta import FBetaSVC, load
from fbeta.cli import main
from fbeta.errors import FBetaError, InputError
from fbeta.io.arrow import Folder
from fbeta.metrics import fbeta_score
from fbeta.training.cluster import training
from fbeta.training.cluster.folders import count_cells, read_frame
from support import blobs, require_dask_clock

LOCAL = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
# Dask's own complaints as workers come and go.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::RuntimeWarning")


def orders(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    X["kind"] = rng.choice(["x", "y", "z"], n)
    field = X.a * X.b + X.c + (X.kind == "x") + 0.6 * rng.normal(size=n)
    return X.assign(label=np.where(field > 3, "late", "fine"))


def parts(table, count=4):
    if count:
        table = dd.from_pandas(table, npartitions=count)
    return table.drop(columns="label"), table["label"]


@pytest.fixture
def little_room(monkeypatch):
    for name, value in {
        "MAX_TRAINING_ROWS": 3000,
        "_PILOT_SHARE": 0.4,
        "_MIN_MINORITY_ROWS_TO_RESAMPLE": 300,
    }.items():
        monkeypatch.setattr(training, name, value)


@pytest.fixture(scope="module")
def processes():
    require_dask_clock()
    with LocalCluster(n_workers=2, **LOCAL) as cluster:
        yield cluster


def test_a_small_table_gives_the_model_of_memory(processes):
    table = orders(700).assign(shop=np.arange(700) // 7)
    weight = table.a.abs() + 1
    (X, y), (lazy_X, lazy_y) = parts(table, 0), parts(table)
    expected = FBetaSVC(probability=True).fit(X, y, weight, groups="shop")
    with Client(processes):
        model = FBetaSVC(probability=True).fit(lazy_X, lazy_y, lazy_X.a.abs() + 1, groups="shop")
        for name in ("decision_function", "predict_proba", "predict"):
            answer = getattr(model, name)(lazy_X)
            assert answer.npartitions == 4 and answer.compute().index.equals(X.index)
            np.testing.assert_array_equal(answer.compute(), getattr(expected, name)(X))
        assert model.scores(lazy_X, lazy_y) == expected.scores(X, y)
    assert model.estimate_ == expected.estimate_


def test_a_lost_worker_changes_nothing(processes, little_room, monkeypatch):
    X, y = parts(orders(12_000), 6)
    expected, keep = FBetaSVC().fit(X, y), training.tasks.Runner.keep

    def and_kill(runner, stage, tasks):
        kept = keep(runner, stage, tasks)
        if stage.startswith("scoring"):
            (holder, *_), pids = client.who_has(kept[0])[kept[0].key], client.run(os.getpid)
            psutil.Process(pids[holder]).kill()
            killed.append(holder)
        return kept

    monkeypatch.setattr(training.tasks.Runner, "keep", and_kill)
    with Client(processes) as client:
        killed = []
        model = FBetaSVC().fit(X, y)
    assert killed and model.threshold_ == expected.threshold_
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


@pytest.mark.filterwarnings("ignore")
def test_a_lost_scheduler_is_named():
    require_dask_clock()
    X, y = parts(orders(300), 1)
    # Without a worker, the fit is still waiting when the scheduler goes.
    cluster = LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOCAL)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        cluster,
        Client(cluster.scheduler_address, timeout=1),
    ):
        threading.Timer(1, lambda: cluster.sync(cluster.scheduler.close)).start()
        with pytest.raises(FBetaError, match=r"lost the Dask scheduler at tcp://127\.0\.0\.1"):
            FBetaSVC().fit(X, y)


@pytest.mark.parametrize(("kernel", "rows"), [("learned", 30_000), ("rbf", 30_000), ("rbf", 5000)])
def test_a_sample_stands_for_a_large_table(little_room, kernel, rows, tmp_path):
    table, (X, y) = orders(rows), parts(orders(30_000, 1), 0)
    model = FBetaSVC(2, kernel=kernel).fit(*parts(table))
    model.save(tmp_path / "m.fbeta")
    estimate, score = model.estimate_, load(tmp_path / "m.fbeta").score(X, y)
    assert score > FBetaSVC(2).fit(*parts(table[:3000], 0)).score(X, y) - 0.01
    assert estimate.interval(0.99)[0] < score < estimate.interval(0.99)[1]
    assert estimate.tp + estimate.fp + estimate.fn + estimate.tn == pytest.approx(rows, rel=0.15)
    assert model._model.config.pos_label is None and not model.drift(X[:3000])
    if kernel == "rbf":
        late = table.label.to_numpy()[model.support_] == "late"
        np.testing.assert_array_equal(late, model.dual_coef_ > 0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "learned"},
        {"kernel": "rbf", "C": 1, "sigma": 2, "threshold": 0, "plan": "exact"},
    ],
)
def test_every_result_may_travel_to_another_worker(little_room, monkeypatch, settings):
    X, y = parts(orders(12_000))
    expected, task = FBetaSVC(**settings).fit(X, y), training.tasks.task

    def travelling(function, *arguments):
        return task(lambda *given: loads(dumps(function(*given))), *arguments)

    monkeypatch.setattr(training.tasks, "task", travelling)
    model = FBetaSVC(**settings).fit(X, y)
    assert model.estimate_ == expected.estimate_
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


def test_several_classes_past_the_room_of_one_worker(little_room):
    table, new = (
        rows.assign(label=np.digitize(rows.a + rows.c * (rows.label == "fine"), [0, 2.5]))
        for rows in (orders(12_000), orders(9000, 1))
    )
    # One seed moves either score by about 0.005.
    models = [FBetaSVC(random_state=seed).fit(*parts(table)) for seed in range(3)]
    alone = [FBetaSVC(random_state=seed).fit(*parts(table[:3000], 0)) for seed in range(3)]
    scores, others = ([model.score(*parts(new, 0)) for model in own] for own in (models, alone))
    assert np.mean(scores) > np.mean(others) - 0.01, (scores, others)
    assert [model.estimate_.fbeta for model in models] == pytest.approx(scores, abs=0.02)


def payments(n, seed):
    rng, risk = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 2, 2500)
    merchant, amount = rng.integers(2500, size=n), rng.normal(size=n)
    X = pd.DataFrame({"amount": amount, "merchant": [f"m{k}" for k in merchant]})
    X["day"], X["buyer"] = np.arange(n) // 100, rng.integers(n // 3, size=n)
    return X.assign(label=risk[merchant] + amount + rng.logistic(size=n) > 2)


@pytest.mark.parametrize("declared", [{}, {"groups": "buyer"}, {"times": "day"}], ids=str)
def test_every_row_counts_for_its_level(little_room, declared):
    """A sample has about one row of each merchant, and the table twenty."""
    table, new = (
        rows.drop(columns=[*{"day", "buyer"} - set(declared.values())])
        for rows in (payments(50_000, 0), payments(20_000, 1))
    )
    model = FBetaSVC().fit(*parts(table, 10), **declared)
    rates = new.merchant.map(table.groupby("merchant").label.mean())
    score = model.score(*parts(new, 0))
    assert score > max(fbeta_score(new.label, rates > cut) for cut in (0.25, 0.3, 0.35, 0.4))
    low, high = model.estimate_.interval(0.99)
    assert low < score < high


def test_times_and_groups_reach_a_large_fit(little_room):
    table = orders(12_000).assign(day=np.arange(12_000) // 40, shop=np.arange(12_000) % 900)
    model = FBetaSVC().fit(*parts(table), groups="shop", times="day")
    assert "shop" not in model.encoded_names_
    assert float(model._model.by_period()[-1][1]) == 299


@pytest.mark.parametrize("rows", [800, 12_000])
@pytest.mark.parametrize(("column", "value"), [("a", np.inf), ("label", None)])
def test_a_bad_row_is_named_by_its_partition(little_room, rows, column, value):
    table = orders(rows)
    table.loc[rows // 2 + 17, column] = value
    with pytest.raises(InputError, match="row 17 of partition 2"):
        FBetaSVC().fit(*parts(table))


def test_rows_keep_their_labels_through_a_shuffle():
    table = orders(800)
    model = FBetaSVC().fit(*parts(table, 0))
    shuffled = dd.from_pandas(table, npartitions=4).shuffle("kind")
    for _ in range(3):
        assert model.score(*parts(shuffled, 0)) == model.score(*parts(table, 0))
    with pytest.raises(InputError, match="X and y have different rows"):
        model.fit(parts(table)[0], shuffled.label)
    with pytest.raises(InputError, match="needs rows in memory"):
        model.with_threshold(X=parts(table)[0], y=parts(table)[1])


def test_what_is_refused(little_room):
    table = orders(4000)
    X, y = parts(table)
    with pytest.raises(InputError, match="y must be a Dask Series with the same 4 partitions"):
        FBetaSVC().fit(X, table.label)
    with pytest.raises(InputError, match="cannot have text"):
        FBetaSVC(text=["kind"]).fit(X, y)
    with pytest.raises(InputError, match="times names the column 'day'"):
        FBetaSVC().fit(X, y, times="day")


def test_the_command(processes, tmp_path, capsys):
    table = orders(600)
    dd.from_pandas(table, npartitions=3).to_parquet(tmp_path / "orders")
    flags = ["--scheduler", processes.scheduler_address, "--ignore", "c", "--positive", "late"]
    assert not main(["train", str(tmp_path / "orders"), *flags, "--json"])
    record, (X, y) = json.loads(capsys.readouterr().out), parts(table.drop(columns="c"), 0)
    assert record["rows"] == 600 and record["threshold"] == FBetaSVC().fit(X, y).threshold_
    assert main(["train", str(tmp_path / "orders"), *flags, "--holdout", "0.2"]) == 2
    assert "--holdout does not go with --scheduler" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
def test_a_folder_is_read_as_it_is_locally(processes, cli, monkeypatch):
    monkeypatch.setattr("fbeta.training.cluster.folders.PARTITION_BYTES", 5000)
    table = orders(900).rename(columns={"label": "outcome"})
    table["outcome"] = table.outcome.mask(table.index % 50 == 0).mask(table.index == 1, "Fine ")
    table.insert(0, "amount", table.pop("c").map("{:.2f}".format).str.replace(".", ","))
    for k, key in enumerate(["2023", "2024", "__HIVE_DEFAULT_PARTITION__"]):
        os.makedirs(folder := f"orders/year={key}")
        kind = table.kind.astype("category") if k else table.kind.str.encode("utf-8")
        table.assign(kind=kind)[300 * k :][:300].to_parquet(f"{folder}/a", row_group_size=100)
    os.makedirs("orders/_temporary")
    table.to_parquet("orders/_temporary/a")
    cli("train", "orders", "-o", "here")
    shown, said = cli("train", "orders", "--scheduler", processes.scheduler_address, "-o", "there")
    assert "9 partitions" in shown and "column outcome" in shown and "skipped 18 row" in said
    assert cli("predict", "here", "orders")[0] == cli("predict", "there", "orders")[0]
    table.drop(columns="a").to_parquet("orders/year=2024/b")
    refused = cli("train", "orders", "--scheduler", processes.scheduler_address, status=2)[1]
    assert "differ in the column(s) 'a'" in refused


@pytest.mark.parametrize("method", ["predict", "decision_function", "predict_proba"])
def test_lazy_answers_are_those_of_the_model_that_was_asked(method):
    X, y = blobs()
    table = pd.DataFrame(X, columns=list("abcd"))
    model = FBetaSVC(probability=True).fit(table, y)
    expected, lazy = (getattr(model, method)(A) for A in (table, dd.from_pandas(table, 2)))
    model.fit(-table, y)
    assert np.allclose(lazy.compute(scheduler="sync"), expected)


@pytest.mark.parametrize("classes", [("no", "yes"), (False, True), (0, 1)])
def test_predictions_can_be_written(classes, tmp_path):
    X, _ = parts(orders(200), 0)
    model = FBetaSVC(kernel="linear").fit(X, np.array(classes, object)[(X.a > 0.5) * 1])
    model.predict(dd.from_pandas(X, 2)).to_frame("answer").to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path).answer.tolist() == model.predict(X).tolist()


@pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
def test_counting_labels_reads_one_column(tmp_path):
    def read(k, columns=None):
        asked.append(columns)
        return table[100 * k :][:100][columns or table.columns]

    table, asked = orders(300).assign(label=["late", "fine", "fine"] * 100), []
    frame = dd.from_map(read, range(3), meta=table[:0])
    FBetaSVC(kernel="linear").fit(frame.drop(columns="label"), frame.label)
    assert asked[:3] == [["label"]] * 3
    # The other columns' pages are destroyed, so reading them would fail.
    table.to_parquet(path := tmp_path / "a")
    raw, label = path.read_bytes(), pq.read_metadata(path).row_group(0).column(4)
    path.write_bytes(raw[:4].ljust(start := label.dictionary_page_offset, b"\xff") + raw[start:])
    assert count_cells(Folder.of(path), "label") == table.label.value_counts().to_dict()


def test_infinity_matters_only_in_a_column_that_is_used(tmp_path):
    until = pa.array([0, 2**63 - 1], pa.timestamp("us", "UTC"))
    pq.write_table(pa.table({"until": until, "y": [0, 1]}), tmp_path / "a")
    folder, classes = Folder.of(tmp_path), {"0": 0, "1": 1}
    assert len(read_frame(folder, ["y"], [], "y", classes).compute()) == 2
    with pytest.raises(InputError, match="column 'until' has .*infinity"):
        read_frame(folder, ["y", "until"], [], "y", classes).compute()
