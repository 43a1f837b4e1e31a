"""The state of reading one file, and its result."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fbeta.data.table import Layout, Origin
from fbeta.errors import InputError
from fbeta.io import targets
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import listing
from fbeta.runtime.notices import notice


@dataclass(frozen=True, eq=False)
class Data:
    """What was read.

    Attributes
    ----------
    X : Table or scipy.sparse.csr_array
        For ``fit`` and ``predict``. ``X[rows]`` selects rows; ``numpy.asarray`` takes a Table.
    y : ndarray or None
        Integers if every label is one, else text; a 0/1 matrix for several labels a row.
    groups, times, weights : ndarray or None
    carried : dict
        The text of each column in ``carry``.
    description : str
        The format that was recognised.
    lines : sequence of int
        Each row's line in the file.
    """

    X: Any
    y: Any
    groups: Array | None
    description: str
    lines: Sequence[int] = field(repr=False)
    carried: dict[str, list[str]] = field(default_factory=dict)
    times: Array | None = field(default=None, repr=False)
    weights: Array | None = field(default=None, repr=False)
    #: Whether the times are seconds since 1970.
    dated: bool = field(default=False, repr=False)


class Reading:
    """``before`` is how the training file was read, if this one is read ``like`` it."""

    def __init__(
        self,
        name: str,
        like: Layout | None,
        date_format: str | None,
        encoding: str | None = None,
        unlabelled: str | None = None,
    ) -> None:
        self.name, self.like, self.date_format = name, like, date_format
        self.encoding, self.unlabelled = encoding, unlabelled
        self.before = like.origin if like else Origin()
        self._size, self._digest = 0, hashlib.sha256()

    def add(self, raw: bytes) -> None:
        """The next of the bytes that are read."""
        self._size += len(raw)
        self._digest.update(raw)

    def origin(self, *fields: Any, **named: Any) -> Origin:
        name, digest = os.path.basename(os.path.normpath(self.name)), self._digest.hexdigest()
        return replace(Origin(*fields, **named), name=name, size=self._size, sha256=digest)

    def labelled(
        self, columns: Sequence[Sequence[str]], lines: Sequence[int], declared: bool = False
    ) -> Array:
        """A mask of the rows that have every label."""
        keep = np.ones(len(lines), dtype=bool)
        classes = None if declared else self.like.classes if self.like else ()
        if len(columns) == 1 and not (declared or self.like):
            targets.require_plainly_missing(columns[0], self.unlabelled, self.name)
        for column in columns:
            keep &= targets.has_label(column, classes, self.unlabelled)
        if not keep.any():
            problem = "no row with a label: check --label" if len(lines) else "no rows of data"
            raise InputError(f"{self.name} has {problem}")
        if len(skipped := np.flatnonzero(~keep)):
            notice(
                f"{self.name}: skipped {len(skipped)} row(s) without a label, on line(s) "
                + listing([lines[row] for row in skipped.tolist()], 5)
            )
        return keep
