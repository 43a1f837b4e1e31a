"""What it costs to keep no rows, and what offsets by level bring."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from benchmarks import forward, tables
from benchmarks.protocol import BETAS, stratified, table
from fbeta import FBetaSVC
from fbeta.metrics import count
from fbeta.runtime.checks import import_extra

TEXTS = ("sms_spam", "screening_depression", "screening_ace")


def _split(path: Path, seed: int) -> tuple[Any, Any, Any, Any]:
    if path.parent.name != "text":
        return tables.split(path, seed, 600 if path.parent.name == "sets" else tables.TRAIN_ROWS)
    frame = import_extra("pandas", "bench").read_csv(path, keep_default_na=False)
    y = np.where(frame.label == frame.label.value_counts().idxmin(), 1, -1)
    train = stratified(y, len(y) // 2, np.random.default_rng(seed))
    return frame.text[train], y[train], frame.text[~train], y[~train]


def _both(path: Path, seed: int) -> list[dict[str, Any]]:
    tables.warm_up()
    X, y, *test = _split(path, seed)
    row: dict[str, Any] = {"data": path.parent.name}
    for title, keep in {"default": False, "keep_rows": True}.items():
        model = FBetaSVC(n_jobs=1, random_state=seed, keep_rows=keep).fit(X, y)
        row[title] = tables.mean_score(model, *test)
    return [row]


def cost(args: Namespace) -> None:
    folders = (args.folder / name for name in ("sets", "mixed"))
    paths = [path for folder in folders for path in tables.paths(Namespace(folder=folder))]
    paths += [next(args.folder.rglob(f"{name}.csv*")) for name in TEXTS]
    found = forward.each(args, _both, [(path, s) for path in paths for s in range(args.seeds)])
    means = import_extra("pandas", "bench").DataFrame(found).groupby("data").mean()
    table(["data", *means], [[name, *map("{:.4f}".format, row)] for name, row in means.iterrows()])


def payments(rows: int, merchants: int, seed: int) -> tuple[Any, Any]:
    """Each merchant has its own risk, and the k-th has a share that goes by 1 / sqrt(k)."""
    risk, rng = np.random.default_rng(0).normal(0, 3, merchants), np.random.default_rng(seed + 1)
    shares = np.arange(1, merchants + 1) ** -0.5
    who, Z = rng.choice(merchants, rows, p=shares / shares.sum()), rng.normal(size=(rows, 5))
    X = import_extra("pandas", "bench").DataFrame(Z, columns=[*"abcde"])
    X["merchant"] = np.char.add("m", who.astype(str))
    return X, np.where(risk[who] + Z[:, 0] + rng.logistic(size=rows) > 3, 1, -1)


def best_score(y: Any, values: Any) -> float:
    """At the thresholds that suit these very rows."""
    cuts = np.quantile(values, np.linspace(0, 1, 200))
    return np.mean([max(count(y == 1, values > c, b).fbeta for c in cuts) for b in BETAS]).item()


def levels(args: Namespace) -> None:
    tables.warm_up()
    merchants = (*payments(25_000, 4700, 0), *payments(20_000, 4700, 1))
    amazon = tables.split(next(args.folder.rglob("amazon.csv*")), 0, np.inf)
    lines = []
    for name, (X, y, *test) in {"4,700 merchants": merchants, "amazon": amazon}.items():
        for keep in (False, True):
            model = FBetaSVC(keep_rows=keep, assume_independent=True, n_jobs=args.threads).fit(X, y)
            score = tables.mean_score(model, *test)
            lines.append([name, f"keep_rows={keep}", score, tables.mean_estimate(model) - score])
    X, y, X_test, y_test = merchants
    coder = OneHotEncoder(handle_unknown="ignore").fit(X[["merchant"]])
    stack = import_extra("scipy.sparse", "bench").hstack
    A, B = (stack([coder.transform(Z[["merchant"]]), Z[["a"]].to_numpy()]) for Z in (X, X_test))
    # In units of the merchants' spread, the default penalty is their true prior.
    values = LogisticRegression(max_iter=1000).fit(3 * A, y).decision_function(3 * B)
    lines.append(["4,700 merchants", "the true model, fitted", best_score(y_test, values), ""])
    table(["data", "method", "F-beta", "estimate - test"], lines)


PARTS = {"cost": cost, "levels": levels}
