"""LIBSVM and SVMlight files."""

import re
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fbeta.arrays import Array
from fbeta.errors import InputError
from fbeta.validation import LARGEST, MOST_FEATURES

_ENTRY = [("index", np.int64), ("value", float)]
_LINE = re.compile(r"\s*(?:[^\s:;]+\s+)?(?:qid:\S+\s+)?\d+:[^\s:,;]+(?:\s+[^\s,;]*:[^\s;]*|\s*$)")
_CHUNK = 50_000


def recognises(text: str) -> bool:
    """Whether most of the first lines that hold more than a label are of this form."""
    lines = [line.partition("#")[0] for line in text[:1_000_000].split("\n", 200)[:200]]
    full = [line for line in lines if ":" in line or len(line.split()) > 1]
    return 2 * sum(bool(_LINE.match(line)) for line in full) > len(full)


@dataclass
class Entries:
    """Each row's label ("" if it has none) and line, and the rows with indices as written."""

    labels: list[str]
    lines: list[int]
    rows: sparse.csr_array
    uses_zero: bool


def _parse(tokens: list[str]) -> Array | None:
    try:
        entries = np.loadtxt(tokens, _ENTRY, comments=None, delimiter=":", ndmin=1)
    except ValueError:
        return None
    fits = entries["index"].min() >= 0 and entries["index"].max() <= MOST_FEATURES
    return entries if fits and np.abs(entries["value"]).max() <= LARGEST else None


def read(text: str, name: str) -> Entries:
    labels, lines, ends = [], [], [0]
    parsed, pending = [np.empty(0, _ENTRY)], []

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
    return Entries(labels, lines, rows, bool((index == 0).any()))
