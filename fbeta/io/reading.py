"""The state of reading one file, and its result."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fbeta.data.table import Layout, Origin
from fbeta.errors import InputError
from fbeta.io import targets
from fbeta.io.files import Intake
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
    #: The Arrow type of each carried column that has one.
    types: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Reading:
    """A file's name, and what the caller said of it."""

    name: str
    intake: Intake
    like: Layout | None = None
    date_format: str | None = None
    encoding: str | None = None
    unlabelled: str | None = None
    header: bool | None = None
    sheet: str | None = None
    every_row: bool = False

    @property
    def before(self) -> Origin:
        """How the training file was read, if this one is read ``like`` it."""
        return self.like.origin if self.like else Origin()

    @property
    def features(self) -> Collection[str]:
        return self.like.features if self.like else ()

    @property
    def numbers(self) -> Collection[str]:
        """The columns that the model takes as numbers, and not as dates."""
        return self.like.numbers.difference(self.like.dates) if self.like else ()

    def origin(self, *fields: Any, **named: Any) -> Origin:
        name, digest = os.path.basename(os.path.normpath(self.name)), self.intake.digest.hexdigest()
        return replace(Origin(*fields, **named), name=name, size=self.intake.size, sha256=digest)

    def labelled(
        self, columns: Sequence[Sequence[str]], lines: Sequence[int], declared: bool = False
    ) -> Array:
        """A mask of the rows that have every label."""
        keep = np.ones(len(lines), dtype=bool)
        classes = None if declared else self.like.classes if self.like else ()
        if len(columns) == 1 and not (declared or self.like):
            targets.require_plainly_missing(Counter(columns[0]), self.unlabelled, self.name)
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
