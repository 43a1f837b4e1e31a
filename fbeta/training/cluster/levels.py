"""Statistics of categorical levels over all rows of a table, which a sample would estimate badly.

The counts decide which levels the model knows, and the sums of residuals give their offsets.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fbeta.data.frames import as_column
from fbeta.data.labels import Given, as_times, values_of
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.model.machines.additive import keys_of
from fbeta.model.model import Model
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import import_extra
from fbeta.runtime.validation import as_weights
from fbeta.training.cluster.tasks import in_partition
from fbeta.training.offsets import Candidate, candidates

#: Beyond this, a column's rarest levels are forgotten.
_MAX_LEVELS = 2_000_000
_FOLDS = 10

#: For each column, the row count of each level, and a frame of (level, group) pairs or None.
Counts = dict[str, tuple[Any, Any]]


def _group_hashes(given: Given) -> Array | None:
    if given.groups is None:
        return None
    pandas = import_extra("pandas", "cluster")
    return pandas.util.hash_array(np.asarray(values_of(given.X, "groups", given.groups), object))


def _first_groups(pairs: Any) -> Any:
    """Keep just enough groups of each level to show that `MIN_SUBJECTS` have it."""
    return pairs.drop_duplicates().groupby("level", sort=False).head(MIN_SUBJECTS)


def count(*partition: Any) -> Counts:
    """Count the levels in a partition's columns of text."""
    pandas = import_extra("pandas", "cluster")
    given = Given(*partition)
    used = np.full(len(given.X), True) if given.sample_weight is None else given.sample_weight != 0
    groups = _group_hashes(given)
    counts = {}
    for name, column in given.X.select_dtypes(["object", "string", "category"]).items():
        cells = column.astype("string").fillna("").to_numpy(object)
        pairs = pandas.DataFrame({"level": cells, "group": groups})[np.asarray(used)]
        some_pairs = None if groups is None else _first_groups(pairs)
        counts[str(name)] = pairs.level.value_counts(), some_pairs
    return counts


def merge_counts(*parts: Counts) -> Counts:
    pandas = import_extra("pandas", "cluster")
    merged = {}
    for name in parts[0]:
        counts, pairs = zip(*(part[name] for part in parts if name in part), strict=True)
        rows = pandas.concat(counts).groupby(level=0).sum().nlargest(_MAX_LEVELS)
        some = None if pairs[0] is None else _first_groups(pandas.concat(pairs))
        merged[name] = rows, None if some is None else some[some.level.isin(rows.index)]
    return merged


def common_levels(counts: Counts) -> dict[str, Counter[str]]:
    """For each column, return the row counts of the levels that enough subjects have."""
    common = {}
    for name, (rows, pairs) in counts.items():
        subjects = rows if pairs is None else pairs.level.value_counts().reindex(rows.index)
        common[name] = Counter(rows[subjects >= MIN_SUBJECTS].to_dict())
    return common


class Sums(NamedTuple):
    """Sums over the rows of each level (``keys``) within each of the `folds_of` the table.

    The columns of ``values`` are the number of rows, their weight, each class's r = y - p, and
    each class's h = p (1 - p). Keeping the folds apart lets a row be scored without its own.
    """

    features: list[int]
    keys: Array
    folds: Array
    values: Array

    @classmethod
    def of(cls, features: list[int], keys: Array, folds: Array, values: Array) -> "Sums":
        order = np.lexsort((folds, keys))
        keys, folds = keys[order], folds[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(folds, prepend=-1))
        return cls(features, keys[starts], folds[starts], np.add.reduceat(values[order], starts))

    @classmethod
    def merged(cls, parts: Sequence["Sums"]) -> "Sums":
        _, *columns = zip(*parts, strict=True)
        return cls.of(parts[0].features, *map(np.concatenate, columns))

    def candidate(self, label: int, row_keys: Array, row_folds: Array, usable: Array) -> Candidate:
        """Offer the offsets of class number ``label``, for a sample with these keys and folds."""
        keys, level = np.unique(self.keys, return_inverse=True)
        rows, weight, *sums = self.values.T
        r, h = (sums[k] * rows.sum() / weight.sum() for k in (label, label + len(sums) // 2))
        places = np.minimum(keys.searchsorted(row_keys), len(keys) - 1)

        def from_other_folds(values: Array) -> Array:
            by_fold = sparse.csr_array((values, (level, self.folds)), (len(keys), len(usable)))
            return by_fold[places].multiply(usable[row_folds]).sum(axis=1)

        allowed = keys > 0
        known = (keys[places] == row_keys) & (row_keys > 0)
        by_key = np.bincount(level, r)[allowed], np.bincount(level, h)[allowed]
        by_row = from_other_folds(r) * known, from_other_folds(h)
        return Candidate(self.features, keys[allowed], lambda *_: by_key, lambda *_: by_row)


def _times(fit: Model, given: Given) -> Any:
    """Return the rows' times, from the column of dates that the fit found or else as given."""
    dates = [one.columns[0] for one in fit.found_units if one.kind == "dates"]
    if not dates:
        return None if given.times is None else as_times(given.X, given.times, len(given.X))[0]
    return as_column(np.asarray(values_of(given.X, "times", dates[0])), "", "date", None).values


def _features_to_sum(fit: Model) -> list[list[int]]:
    if any(one.kind != "dates" for one in fit.found_units):
        return []  # One partition alone does not show which rows belong to such a unit.
    schema = fit.schema
    levels = {
        feature: len(column.categories)
        for feature, column in enumerate(schema.columns[k] for k in schema.owners)
        if column.kind == "category" and schema.encoding.keeps_missing
    }
    # The levels of one column are known to have enough subjects, and those of a pair are not.
    return [features for features in candidates(levels) if len(features) == 1]


def folds_of(fit: Model, given: Given, numbers: Array) -> tuple[Array, Array]:
    """Return each row's fold, and a matrix that is true at [i, j] if fold j may score fold i."""
    groups, periods = _group_hashes(given), fit.binaries[0].left_out().periods
    # Without groups, the periods alone keep a row out of the sums that score it.
    n = _FOLDS if groups is not None or periods is None else 1
    fold = ((numbers if groups is None else groups) % n).astype(int)
    others = ~np.eye(n, dtype=bool) if n > 1 else np.ones((1, 1), bool)
    if periods is None:
        return fold, others
    earlier = np.tri(len(periods.spans), k=-1, dtype=bool)
    earlier[0, 1:] = True  # The first period has no past, so the later ones score it.
    period = periods.spans[1:, 0].searchsorted(_times(fit, given), "right")
    return period * n + fold, np.kron(earlier, others)


def sum_residuals(fit: Model, rates: Array, number: int, first: int, given: Given) -> list[Sums]:
    """Sum the residuals of the fit's kernel, in partition ``number`` that starts at row ``first``.

    The fit was trained on a sample that drew each class at its own one of the ``rates``.
    """
    has_no_weight = given.sample_weight is not None and not given.sample_weight.any()
    if has_no_weight or not len(given.X) or not (features := _features_to_sum(fit)):
        return []
    with in_partition(number), notices.collected():
        X = fit.schema.matrix(given.X)
        weight = as_weights(given.sample_weight, len(given.X))
        actual = fit.labels.indicators(np.asarray(given.y))
        p = np.column_stack([b.outlook.probability(b.machine.main.values(X)) for b in fit.binaries])
        if len(fit.binaries) > 1:
            p = p / rates / np.maximum((p / rates).sum(axis=1, keepdims=True), 1e-300)
        folds = folds_of(fit, given, first + np.arange(len(X)))[0]
    values = np.c_[weight > 0, weight[:, None] * np.c_[np.ones(len(X)), actual - p, p * (1 - p)]]
    return [Sums.of(own, keys_of(X, own), folds, values) for own in features]


def merge_sums(*partitions: Sequence[Sequence[Sums]]) -> list[list[Sums]]:
    """Add up the partitions' sums. Each has a list for each fit, which is empty without rows."""
    return [
        [Sums.merged(same) for same in zip(*filter(None, of_fit), strict=True)]
        for of_fit in zip(*partitions, strict=True)
    ]
