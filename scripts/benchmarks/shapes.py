"""The learned kernel on two dates, on many classes, and on far more columns than rows."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score

from benchmarks import tables, trees
from benchmarks.protocol import stratified, table, timed
from fbeta import FBetaSVC
from fbeta.runtime.checks import import_extra

#: The rows to train on, and to test on.
CLASSES = {"fars": (4000, 10_000), "soybean": (340, 343)}
WIDE = ("shipp", "gravier")
EMBEDDED = ("sms_spam", "screening_depression", "screening_ace")


def _path(args: Namespace, name: str) -> Path:
    return next(args.folder.rglob(f"{name}.csv*"))


def _orders(rows: int, seed: int) -> tuple[Any, Any]:
    """Over three years. Positive if delivered over 7 days after they were ordered."""
    rng = np.random.default_rng(seed)
    ordered, days = (
        np.datetime64("2021-01-01") + rng.integers(1095, size=rows),
        rng.poisson(5, rows),
    )
    columns = {"ordered": ordered, "delivered": ordered + days, "amount": rng.lognormal(size=rows)}
    return import_extra("pandas", "bench").DataFrame(columns), np.where(days > 7, 1, -1)


def dates(args: Namespace) -> None:
    tables.warm_up()
    methods = {"learned": partial(FBetaSVC, kernel="learned", n_jobs=args.threads)}
    scores: dict[str, list[float]] = {}
    for seed in range(args.seeds):
        train, (X, y) = _orders(2000, seed), _orders(5000, seed + 100)
        peers = {k: partial(make, args.threads, seed) for k, make in tables.PEERS.items()}
        for name, make in (methods | ({} if args.no_peers else peers)).items():
            model = make().fit(*train)
            scores.setdefault(name, []).append(tables.mean_score(model, X, y))
    table(["method", "F-beta"], [[name, fmean(values)] for name, values in scores.items()])


def _lightgbm(args: Namespace, X: Any, y: Any, X_test: Any) -> Any:
    """Each class against the rest, and then the one that is furthest over its threshold."""
    names, margins = [name for name in np.unique(y) if (y == name).sum() >= trees.FOLDS], []
    for name in names:
        peer = trees.LightGBM(args.threads, 0).fit(X, (y == name) * 1)
        margins.append(peer.decision_function(X_test) - peer.threshold(1.0))
    return np.array(names)[np.argmax(margins, axis=0)]


def _classes(args: Namespace, name: str, seed: int) -> list[float]:
    table_, (few, many) = tables.read(_path(args, name)), CLASSES[name]
    labels, order = (
        table_.pop("label").to_numpy(),
        np.random.default_rng(seed).permutation(len(table_)),
    )
    (X, y), (X_test, y_test) = (
        (table_.iloc[k], labels[k]) for k in np.split(order, [few, few + many])[:2]
    )
    macro = partial(f1_score, y_test, average="macro")
    model, single = (FBetaSVC(n_jobs=args.threads) for _ in range(2))
    commonest = max(set(y), key=list(y).count)
    seconds, alone = (
        timed(partial(fitter.fit, X, labels), 1)[0]
        for fitter, labels in ((model, y), (single, y == commonest))
    )
    score = macro(model.predict(X_test))
    peer = np.nan if args.no_peers else macro(_lightgbm(args, X, y, X_test))
    return [score, peer, model.estimate_.fbeta - score, seconds, alone]


def classes(args: Namespace) -> None:
    tables.warm_up()
    lines = []
    for name in CLASSES:
        found = [_classes(args, name, seed) for seed in range(args.seeds)]
        lines += [[f"{name}, seed 0", *found[0]], [f"{name}, mean", *np.mean(found, axis=0)]]
    table(["table", "macro F1", "LightGBM", "estimate - test", "seconds", "one class, s"], lines)


def _embedded(path: Path, seed: int) -> tuple[Any, Any, Any, Any]:
    """A collection's texts as 300 singular vectors of their tf-idf, in two halves."""
    frame = import_extra("pandas", "bench").read_csv(path, keep_default_na=False)
    words = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(frame.text)
    X = TruncatedSVD(300, random_state=0).fit_transform(words)
    y = np.where(frame.label == frame.label.value_counts().idxmin(), 1, -1)
    train = stratified(y, len(y) // 2, np.random.default_rng(seed))
    return X[train], y[train], X[~train], y[~train]


def wide(args: Namespace) -> None:
    tables.warm_up()
    kernels, lines = ("auto", "learned", "rbf", "linear"), []
    for name in (*WIDE, *EMBEDDED):
        found = []
        for seed in range(args.seeds):
            split = tables.split if name in WIDE else _embedded
            X, y, X_test, y_test = split(_path(args, name), seed)
            for kernel in kernels:
                model = FBetaSVC(kernel=kernel, n_jobs=args.threads).fit(X, y)
                found.append(tables.mean_score(model, X_test, y_test))
        lines.append([name, *np.reshape(found, (args.seeds, -1)).mean(axis=0)])
    table(["table", *kernels], lines)


PARTS = {"dates": dates, "classes": classes, "wide": wide}
