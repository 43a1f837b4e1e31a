"""Reading LIBSVM and SVMlight files."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress

import numpy as np
from scipy import sparse

from fbeta.data import cells
from fbeta.data.table import Layout, SparseTable, Table
from fbeta.errors import InputError
from fbeta.io import targets
from fbeta.io.reading import Data, Reading
from fbeta.runtime import memory
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice
from fbeta.runtime.validation import LARGEST, MOST_FEATURES

_ENTRY = [("index", np.int64), ("value", float)]
_LINE = re.compile(r"\s*(?:[^\s:;]+\s+)?(?:qid:\S+\s+)?\d+:[^\s:,;]+(?:\s+[^\s,;]*:[^\s;]*|\s*$)")
_MAX_DENSE_WIDTH = 100
_MAX_SPARSE_DENSITY = 0.1


def recognises(text: str, like: Layout | None) -> bool:
    """Whether most of the first lines that hold more than a label are in LIBSVM's format."""
    lines = [line.partition("#")[0] for line in text[:1_000_000].split("\n", 200)[:200]]
    full = [line for line in lines if ":" in line or len(line.split()) > 1]
    if like and like.origin.index_base is not None and not full:  # Rows of zeros have only labels.
        labels = re.findall(r"[^\s,]+", " ".join(lines))
        return like.classes.issuperset(map(cells.label_key, labels))
    return 2 * sum(bool(_LINE.match(line)) for line in full) > len(full)


def _parse(tokens: Iterable[str]) -> Array | None:
    """Return the indices and values, or None if a token is invalid."""
    try:  # NumPy warns of empty input, so a dummy entry goes first.
        entries = np.loadtxt(chain(["0:0"], tokens), _ENTRY, comments=None, delimiter=":", ndmin=1)
    except ValueError:
        return None
    in_range = entries["index"].min() >= 0 and entries["index"].max() <= MOST_FEATURES
    return entries[1:] if in_range and np.abs(entries["value"]).max() <= LARGEST else None


def _matrix(text: str, name: str) -> tuple[list[str], list[int], sparse.csr_array]:
    """Return each row's label ("" if it has none) and line, and the matrix, indexed as written."""
    labels, lines, ends = list[str](), list[int](), [0]

    def tokens_by_row() -> Iterator[list[str]]:
        for number, line in enumerate(text.split("\n"), 1):
            if tokens := line.partition("#")[0].split():
                labels.append("" if ":" in tokens[0] else tokens.pop(0))
                if tokens and tokens[0].startswith("qid:"):
                    del tokens[0]
                lines.append(number)
                ends.append(ends[-1] + len(tokens))
                yield tokens

    # The tokens are streamed, since a list of them would take many times the file's size.
    if (entries := _parse(chain.from_iterable(tokens_by_row()))) is None:
        tokens = next(row for row in tokens_by_row() if _parse(row) is None)
        token = next(token for token in tokens if _parse([token]) is None)
        raise InputError(
            f"{name}, line {lines[-1]}: {token[:40]!r} is not index:value, with an index from 0 "
            f"to {MOST_FEATURES:,} and a finite value"
        )
    shape = len(lines), int(entries["index"].max(initial=0)) + 1
    X = sparse.csr_array((entries["value"].copy(), entries["index"].copy(), ends), shape)
    X.sort_indices()
    if len(repeats := np.setdiff1d(np.flatnonzero(np.diff(X.indices) == 0) + 1, ends)):
        line = lines[np.searchsorted(ends, repeats[0], "right") - 1]
        token = f"{X.indices[repeats[0]]}:{X.data[repeats[0]]:g}"
        raise InputError(
            f"{name}, line {line}: {token!r} repeats an index: give each at most once in a row"
        )
    return labels, lines, X


def read(
    text: str, reading: Reading, labelled: bool, base: int | None, keep_sparse: bool | None
) -> Data:
    """``base`` is the first feature's index. If it or ``keep_sparse`` is None, it is guessed."""
    like, training, name = reading.like, reading.training, reading.name
    labels, lines, X = _matrix(text, name)
    if base is None:
        base = int(X.indices.all()) if training.index_base is None else training.index_base
        if like and training.index_base is None:
            notice(f"{name}: index {base} is taken as the first feature; see --index-base")
    width = like.width if like else X.shape[1] - base
    if width < 1:
        raise InputError(f"{name} has no features from index {base} on: see --index-base")
    if len(unseen := np.unique(X.indices[(X.indices < base) | (X.indices >= base + width)])):
        notice(f"{name}: ignored index(es) never seen in training: {listing(unseen)}")
    X.resize((X.shape[0], base + width))
    X = X[:, base:]
    y, classes = None, list[str]()
    multilabel = any("," in label for label in labels) if training.lists is None else training.lists
    keep = targets.labelled_rows([labels] if labelled and not multilabel else [], lines, reading)
    if labelled and multilabel:
        y, classes = targets.parse_lists(labels, training.labels)
    elif labelled:
        if not keep.all():
            X = X[np.flatnonzero(keep)]
            lines = list(compress(lines, keep))
        y, classes = targets.parse_labels(list(compress(labels, keep)), ".")
    origin = reading.origin(labels=tuple(classes), index_base=base, lists=multilabel)
    if like:
        keep_sparse = not like.features
    elif keep_sparse is None:
        keep_sparse = width > _MAX_DENSE_WIDTH and X.nnz < _MAX_SPARSE_DENSITY * width * X.shape[0]
    if keep_sparse:
        X = SparseTable(X)
        X.origin = origin
        return Data(X, y, None, "LIBSVM, kept sparse", lines)
    memory.require(3 * X.shape[0] * width, f"{name} as a table", "pass --sparse")
    names = like.features if like else tuple(str(base + k) for k in range(width))
    table = Table(names, tuple(X.toarray(order="F").T), False, origin)
    return Data(table, y, None, "LIBSVM, as a dense table", lines)
