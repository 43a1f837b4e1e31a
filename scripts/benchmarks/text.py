"""The linear kernel against scikit-learn's LinearSVC, on text."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.protocol import BETAS, stratified, table, timed
from fbeta import FBetaSVC
from fbeta.metrics import MacroScores, count
from fbeta.runtime.checks import import_extra
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook

PIECE = 50
OTHERS = ("sms_spam", "screening_depression", "screening_ace")


class Tuned:
    """LinearSVC, with C in {0.1, 1, 10} and the threshold chosen by five folds."""

    def __init__(self, beta: float) -> None:
        self.beta = beta

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
        folds, found = list(splitter(5, shuffle=True, random_state=0).split(X, y, groups)), []
        for C in (0.1, 1, 10):
            values = np.empty(len(y))
            for train, held in folds:
                values[held] = LinearSVC(C=C).fit(X[train], y[train]).decision_function(X[held])
            left_out = Outlook(LeftOut.plain(values, y), self.beta)
            cut = left_out.best_threshold()
            found.append((left_out.scores(cut).fbeta, C, cut))
        _, C, self.threshold = max(found)
        self.model = LinearSVC(C=C).fit(X, y)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.decision_function(X) > self.threshold


def _read(args: Namespace, name: str) -> Any:
    path = next(args.folder.glob(f"{name}.csv*"))
    return import_extra("pandas", "bench").read_csv(path, keep_default_na=False)


def _reuters(args: Namespace) -> tuple[Any, Any, Any]:
    """The stories, a column for each topic that both parts have, and the training part's mask."""
    frame = _read(args, "reuters")
    Y = frame["labels"].str.get_dummies(";").drop(columns="", errors="ignore").to_numpy(bool)
    train = np.asarray(frame["split"] == "train")
    Y = Y[:, Y[train].any(axis=0) & Y[~train].any(axis=0)]
    return (
        frame["text"].to_numpy(object),
        Y[:, np.argsort(-Y[train].sum(axis=0), kind="stable")],
        train,
    )


def _tasks(args: Namespace) -> Iterator[tuple[str, Any, Any, Any, Any]]:
    """A name, texts, labels, the training mask, and groups."""
    texts, Y, train = _reuters(args)
    yield "Reuters, ten topics", texts, Y[:, :10], train, None
    pieces = [
        (" ".join(words[low : low + PIECE]), story)
        for story, words in enumerate(map(str.split, texts))
        for low in range(0, len(words), PIECE)
    ]
    cut, stories = np.array([text for text, _ in pieces], object), np.array([k for _, k in pieces])
    yield "the same in pieces", cut, Y[stories, :10], train[stories], stories[train[stories]]
    for name in OTHERS:
        frame = _read(args, name)
        y = np.asarray(frame["label"] == frame["label"].value_counts().idxmin())
        train = stratified(y, len(y) // 2, np.random.default_rng(0))
        yield name, frame["text"].to_numpy(object), y[:, None], train, None


def topics(args: Namespace) -> None:
    """Both sides get the same tf-idf matrix, and take turns."""
    warnings.simplefilter("ignore")
    lines: list[list[Any]] = []
    for name, texts, Y, train, groups in _tasks(args):
        vectorizer = TfidfVectorizer(sublinear_tf=True)
        X, X_test = vectorizer.fit_transform(texts[train]), vectorizer.transform(texts[~train])
        # This loads the compiled code.
        FBetaSVC(kernel="linear").fit(X, Y[train, 0], groups=groups)
        found = []
        for y in Y.T:
            for beta in BETAS:
                for model in (FBetaSVC(beta, kernel="linear", n_jobs=args.threads), Tuned(beta)):
                    seconds, _ = timed(partial(model.fit, X, y[train], groups=groups), 1)
                    found.append((count(y[~train], model.predict(X_test), beta).fbeta, seconds))
        (ours, our_time), (theirs, their_time) = np.reshape(found, (-1, 2, 2)).mean(axis=0)
        lines.append(
            [f"{name}, {X.shape[0]:,}", ours, theirs, our_time, their_time, their_time / our_time]
        )
    means = [f"{np.mean([line[k] for line in lines]):.4f}" for k in (1, 2)]
    lines.append(["mean", *means, None, None, geometric_mean(line[5] for line in lines)])
    table(["task, rows", "F-beta", "LinearSVC's", "seconds", "LinearSVC's", "times faster"], lines)


def _break_even(values: Any, Y: Any) -> float:
    """Micro-averaged precision where each topic accepts as many stories as it has."""
    hits = [
        y[np.argsort(-column)[: y.sum()]].sum() for column, y in zip(values.T, Y.T, strict=True)
    ]
    return float(sum(hits) / Y.sum())


def reuters(args: Namespace) -> None:
    warnings.simplefilter("ignore")
    from sklearn.multiclass import OneVsRestClassifier

    texts, Y, train = _reuters(args)
    peer = make_pipeline(TfidfVectorizer(sublinear_tf=True), OneVsRestClassifier(LinearSVC()))
    lines = []
    for name, model in (("fbeta", FBetaSVC(n_jobs=args.threads)), ("one LinearSVC a topic", peer)):
        seconds, _ = timed(partial(model.fit, list(texts[train]), Y[train]), 1)
        values = model.decision_function(list(texts[~train]))
        scores = MacroScores(
            tuple(count(*pair, 1) for pair in zip(Y[~train].T, values.T > 0, strict=True))
        )
        lines.append(
            [name, _break_even(values, Y[~train]), scores.micro.fbeta, scores.fbeta, seconds]
        )
    table([f"{Y.shape[1]} topics", "break-even", "micro F1", "macro F1", "seconds"], lines)


PARTS = {"topics": topics, "reuters": reuters}
