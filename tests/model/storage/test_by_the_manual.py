"""A prediction from a stored file by the format's description alone, in plain NumPy."""

import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest

from fbeta import FBetaSVC
from fbeta.kernels.metrics import term_selection
from fbeta.selection import Plan


def header(path):
    raw = path.read_bytes()
    (length,), body = struct.unpack("<I", raw[12:16]), zlib.decompress(raw[16:-32])

    def array(own):
        if "$array" not in own:
            return own
        found = np.frombuffer(
            body, own["$array"], np.prod(own["shape"], dtype=int), length + own["start"]
        )
        return found.reshape(own["shape"]).astype(float if "f" in own["$array"] else int)

    return json.loads(body[:length], object_hook=array)


def encoded(table, schema):
    def column(own):
        values = table[own["name"]]
        if own["kind"] == "category":
            places = {name: k for k, name in enumerate(own["categories"])}
            return [places.get(cell.lower(), -1) for cell in values.fillna("")]
        return (values - pd.Timestamp(0)).dt.total_seconds() if own["kind"] == "date" else values

    return np.transpose([column(own) for own in schema["columns"] if own["kind"] != "unused"])


def entries(X, metric, new):
    basis, levels = metric["basis"], {}
    for k, count, end in zip(
        basis["coded"], basis["levels"], basis["levels"].cumsum(), strict=True
    ):
        known = (X[:, k] >= 0) & (X[:, k] < count)
        levels[k] = (np.where(known, X[:, k], count - 1) + end - count).astype(int)
    u, v = [], []
    for t, (k, part, s) in enumerate(
        zip(basis["column"], basis["part"], basis["special"], strict=True)
    ):
        x, z = X[:, k], X[:, basis["partner"][t]]
        day = pd.to_datetime(x * (3 <= part <= 5), unit="s")
        count = np.log(np.maximum(basis["counts"][levels[k]] + new, 1)) if part == 2 else None
        with np.errstate(all="ignore"):
            term = [
                x,
                (x == s) | (np.isnan(x) & np.isnan(s)),
                count,
                day.day_of_week,
                day.month - 1,
            ]
            term += [x % 86400 / 3600, x + s * z, x / (abs(x) + s * abs(z)), x * z]
        term = np.nan_to_num(np.array(term[part], float), nan=basis["fill"][t])
        u.append(np.interp(term, basis["knots"][t], np.r_[0, metric["rise"][t].cumsum()]))
        if t < len(basis["standard"]):
            low, high, centre, factor = basis["standard"][t]
            v.append(metric["slope"][t] * (term.clip(low, high) - centre) * factor)
    crossed = (levels[a] * len(basis["counts"]) + levels[b] for a, b in basis["crossed"])
    codes = [*levels.values(), *(code % 16_777_213 for code in crossed)]
    return [np.transpose(own) for own in (u, v, codes)]


def kernel_values(X, svm, metrics, shrink=1):
    metric, theta = metrics[svm["metric"]], svm["theta"]
    if metric["kind"] == "standard":
        A, B = (
            (Z.clip(*metric["shape"]) - metric["centre"]) * metric["factor"]
            for Z in (X, svm["centres"].T)
        )
        return np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 2 / theta["sigma2"])
    own = entries(X, metric, 1)
    if "vectors" in svm:
        theirs = np.split(svm["vectors"], np.cumsum([part.shape[1] for part in own]), axis=1)[:3]
    else:
        theirs = entries(svm["centres"].T, metric, 0)
    u, v, codes = (A[:, None] - B for A, B in zip(own, theirs, strict=True))
    D = abs(u).sum(axis=2) + (v**2).sum(axis=2) + (codes != 0) @ (2 * metric["weight"])
    return (1 + shrink * D / theta["alpha"]) ** -theta["alpha"]


def values(X, machine, metrics):
    kind = machine.get("kind", "expansion")
    if kind == "expansion":
        return machine["intercept"] + kernel_values(X, machine, metrics) @ machine["coef"]
    if kind == "sum":
        return sum(values(X, part, metrics) for part in machine["parts"])
    if kind == "levels":
        offsets = dict(zip(machine["keys"], machine["offsets"], strict=True))
        keys = (X[:, machine["features"]] + 1) @ (2**26) ** np.arange(len(machine["features"]))
        return np.array([offsets.get(key, 0) for key in keys.astype(int)])
    assert kind == "routed"
    points = kernel_values(X, machine["pivots"], metrics, machine["shrink"]) @ machine["components"]
    by_cell, f = [values(X, cell, metrics) for cell in machine["cells"]], np.empty(len(X))
    for row, point in enumerate(points):
        node = 0
        while node >= 0:
            above = point @ machine["normals"][node] > machine["cuts"][node]
            node = machine["children"][node][int(above)]
        f[row] = by_cell[-1 - node][row]
    return f


def decision_function(stored, table):
    (head,), X = stored["heads"], encoded(table, stored["schema"])
    f = values(X, head["machine"], stored["metrics"])
    return stored["gains"] * (f - head["threshold"]) * (1 if stored["labels"]["positive"] else -1)


@pytest.mark.filterwarnings("ignore::fbeta.errors.FBetaWarning")
@pytest.mark.parametrize(
    "params",
    [
        {"kernel": "rbf"},
        {},
        {"keep_rows": True},
        {"kernel": "learned", "plan": Plan("cells", 1200, 30, 100)},
    ],
)
def test_the_manual_is_enough(params, tmp_path, monkeypatch):
    monkeypatch.setattr(term_selection, "_least_gain", lambda missed: 0.0)
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(450, 2)), columns=["a", "b"])
    y = np.where(X.a / X.b * rng.lognormal(0, 0.3, 450) > 2, "fraud", "ok")
    if params.get("kernel") != "rbf":
        X["day"] = pd.to_datetime(rng.integers(10**8, size=450), unit="s")
        X["town"] = rng.choice([None, *(f"Town {k}" for k in "abcdefghijkl")], 450)
        X["kind"] = rng.choice(["big", "small"], 450)
        X.loc[::9, "b"], X.loc[449, "town"] = np.nan, "Lima"
    model = FBetaSVC(**params).fit(X[:350], y[:350])
    model.save(tmp_path / "m")
    stored = header(tmp_path / "m")
    assert decision_function(stored, X[350:]) == pytest.approx(
        model.decision_function(X[350:]), abs=1e-3
    )
    left_out = stored["heads"][0]["left_out"]
    if left_out["bins"]:
        assert left_out["bins"]["counts"] @ left_out["positive"] == sum(y[:350] == "fraud")
    else:
        assert np.array_equal(left_out["positive"], y[left_out["rows"]] == "fraud")
