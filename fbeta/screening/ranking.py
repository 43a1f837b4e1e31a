"""Which rows to read next: a linear SVM, for which a few positives are enough."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from fbeta.data.encoding import INDICATORS
from fbeta.data.frames import is_frame, names_of, series_of, spelled
from fbeta.data.schema import as_input, fit_schema
from fbeta.data.table import Origin, Table
from fbeta.data.words import words_of
from fbeta.kernels.fixed import Linear
from fbeta.kernels.metrics.scaled import Scaled
from fbeta.kernels.scaling import Scaler
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.svm.problem import BinaryProblem
from fbeta.svm.sparse import SparseFit

_C = 1.0
#: The unread rows count as negatives, whose weights add up to this.
_UNREAD_WEIGHT = 100
#: The names of titles and abstracts in the exports of bibliographic databases.
_TITLE_OR_ABSTRACT = re.compile(
    r"(article |document |primary_)?title|ti|(?P<abstract>abstract( note)?|ab)", re.IGNORECASE
)


def _is_prose(texts: list[str]) -> bool:
    """Whether the cells are phrases that mostly differ, and are not lists of names."""
    sample = texts[:: 1 + len(texts) // 200]
    filled = [text for text in sample if text.strip()]
    tokens = [token for text in filled for token in text.split() if any(map(str.isalpha, token))]
    # Scripts without spaces have several words in a token.
    count = sum(1 if token.isascii() else len(words_of(token)) for token in tokens)
    separators = sum(token.endswith((",", ";", ".")) for token in tokens)
    return count >= 3 * max(len(sample), separators) and 2 * len(set(filled)) > len(filled)


def _prose(X: Any) -> list[str]:
    """Each row's prose as one text, in which a short column counts for little; or no texts."""
    if isinstance(X, Table):
        pairs = zip(X.names, X.columns, strict=True)
    elif is_frame(X):
        pairs = zip(map(str, names_of(X)), map(np.asarray, series_of(X)), strict=True)
    else:
        return []
    columns = [
        (name, texts)
        for name, values in pairs
        if values.dtype.kind in "OU" and any(texts := [*map(spelled, values)])
    ]
    named = {name: found for name, _ in columns if (found := _TITLE_OR_ABSTRACT.fullmatch(name))}
    if isinstance(X, Table) and X.texts:
        chosen = [texts for name, texts in columns if name in X.texts]
    elif any(found["abstract"] for found in named.values()):
        chosen = [texts for name, texts in columns if name in named]
    else:
        chosen = [texts for _, texts in columns if _is_prose(texts)]
    return [" ".join(cells) for cells in zip(*chosen, strict=True)]


def as_rows(given: Any) -> Matrix:
    """Sparse rows of about length 1: of the prose, or of the other columns if there is none."""
    X = as_input(_prose(given) or given, False)
    rows = np.arange(X.shape[0])
    X = fit_schema(X, rows, np.zeros_like(rows), Origin(), INDICATORS)[1]
    X = sparse.csr_array(X if sparse.issparse(X) else Scaler.fit("standard", X, rows)(X))
    return X / (np.sqrt((X.data**2).sum() / len(rows)) or 1.0)


def scores(X: Matrix, labels: Array) -> Array:
    """``labels`` are 1, 0, or -1 for an unread row. The two classes weigh alike."""
    positive = labels == 1
    weight = np.where(labels < 0, min(1.0, _UNREAD_WEIGHT / (labels < 0).sum()), 1.0)
    weight[positive] = weight[~positive].sum() / positive.sum()
    rows, y = Rows(X, np.arange(len(labels))), np.where(positive, 1.0, -1.0)
    problem = BinaryProblem(rows, y, weight, Linear(), Scaled("dot"), 1.0)
    return SparseFit(problem, {"C": _C}).refit(np.ones(len(y), bool))
