"""LIBSVM and SVMlight files."""

import itertools
import re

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
_CHUNK = 50_000
#: A file stays sparse if it is wider than this, and emptier than that.
_WIDE, _DENSITY = 100, 0.1


def recognises(text: str, like: Layout | None) -> bool:
    """Whether most of the first lines that hold more than a label are of this form."""
    lines = [line.partition("#")[0] for line in text[:1_000_000].split("\n", 200)[:200]]
    full = [line for line in lines if ":" in line or len(line.split()) > 1]
    if like and like.origin.index_base is not None and not full:  # Rows of zeros have only labels.
        return like.classes.issuperset(
            map(cells.label_key, re.findall(r"[^\s,]+", " ".join(lines)))
        )
    return 2 * sum(bool(_LINE.match(line)) for line in full) > len(full)


def _parse(tokens: list[str]) -> Array | None:
    try:
        entries = np.loadtxt(tokens, _ENTRY, comments=None, delimiter=":", ndmin=1)
    except ValueError:
        return None
    fits = entries["index"].min() >= 0 and entries["index"].max() <= MOST_FEATURES
    return entries if fits and np.abs(entries["value"]).max() <= LARGEST else None


def _entries(text: str, name: str) -> tuple[list[str], list[int], sparse.csr_array]:
    """Each row's label ("" if it has none) and line, and the rows with indices as written."""
    labels, lines, ends = list[str](), list[int](), [0]
    parsed, pending = [np.empty(0, _ENTRY)], list[str]()

    def fail(entry: int, problem: str) -> InputError:
        return InputError(
            f"{name}, line {lines[np.searchsorted(ends, entry, 'right') - 1]}: {problem}"
        )

    def flush() -> None:
        if (entries := _parse(pending)) is None:
            bad = next(k for k, token in enumerate(pending) if _parse([token]) is None)
            raise fail(
                ends[-1] - len(pending) + bad,
                f"{pending[bad][:40]!r} is not index:value, with an index from 0 to "
                f"{MOST_FEATURES:,} and a finite value",
            )
        parsed.append(entries)
        pending.clear()

    for number, line in enumerate(text.split("\n"), 1):
        if not (tokens := line.partition("#")[0].split()):
            continue
        labels.append("" if ":" in tokens[0] else tokens.pop(0))
        if tokens and tokens[0].startswith("qid:"):
            del tokens[0]
        lines.append(number)
        ends.append(ends[-1] + len(tokens))
        pending += tokens
        if len(pending) > _CHUNK:
            flush()
    if pending:
        flush()
    index, value = (np.concatenate([part[k] for part in parsed]) for k in ("index", "value"))
    rows = sparse.csr_array((value, index, ends), (len(lines), int(index.max(initial=0)) + 1))
    rows.sort_indices()
    repeats = np.flatnonzero(np.diff(rows.indices) == 0) + 1
    if len(repeats := np.setdiff1d(repeats, ends)):
        token = f"{rows.indices[repeats[0]]}:{rows.data[repeats[0]]:g}"
        raise fail(repeats[0], f"{token!r} repeats an index: give each at most once in a row")
    return labels, lines, rows


def read(
    text: str, reading: Reading, labelled: bool, base: int | None, keep_sparse: bool | None
) -> Data:
    like, before, name = reading.like, reading.before, reading.name
    labels, lines, X = _entries(text, name)
    uses_zero = not X.indices.all()
    if base is None:
        base = int(not uses_zero) if before.index_base is None else before.index_base
        if like and before.index_base is None:
            notice(f"{name}: index {base} is taken as the first feature; see --index-base")
    width = like.width if like else X.shape[1] - base
    if width < 1:
        raise InputError(f"{name} has no features from index {base} on: see --index-base")
    if len(unseen := np.unique(X.indices[(X.indices < base) | (X.indices >= base + width)])):
        notice(f"{name}: ignored index(es) never seen in training: {listing(unseen)}")
    X.resize((X.shape[0], base + width))
    X, y, spelled = X[:, base:], None, list[str]()
    several = any("," in label for label in labels) if before.lists is None else before.lists
    keep = reading.labelled([labels] if labelled and not several else [], lines)
    if labelled and several:
        y, spelled = targets.lists(labels, before.labels)
    elif labelled:
        if not keep.all():
            X = X[np.flatnonzero(keep)]
            lines = list(itertools.compress(lines, keep))
        y, spelled = targets.parse_labels(list(itertools.compress(labels, keep)), ".")
    origin = reading.origin(tuple(spelled), index_base=base, lists=several)
    if like:
        keep_sparse = not like.features
    elif keep_sparse is None:
        keep_sparse = width > _WIDE and X.nnz < _DENSITY * width * X.shape[0]
    if keep_sparse:
        X = SparseTable(X)
        X.origin = origin
        return Data(X, y, None, "LIBSVM, kept sparse", lines)
    memory.require(3 * X.shape[0] * width, f"{name} as a table", "pass --sparse")
    names = like.features if like else tuple(str(base + k) for k in range(width))
    table = Table(names, tuple(X.toarray(order="F").T), False, origin)
    return Data(table, y, None, "LIBSVM, as a dense table", lines)
