"""What every row of a table can add to a sample: its levels, and sums for their offsets."""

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

#: Of a column, only the commonest are counted on.
MOST_LEVELS = 2_000_000
_FOLDS = 10

#: For each column: the rows of each level, and up to `MIN_SUBJECTS` of its groups, if any.
Counts = dict[str, tuple[Any, Any]]


class Sums(NamedTuple):
    """For each pair of a key and a part: its rows, their weight, each class's r, and then its h."""

    features: list[int]
    keys: Array
    parts: Array
    values: Array

    @classmethod
    def of(cls, features: list[int], keys: Array, parts: Array, values: Array) -> "Sums":
        order = np.lexsort((parts, keys))
        keys, parts = keys[order], parts[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(parts, prepend=-1))
        return cls(features, keys[firsts], parts[firsts], np.add.reduceat(values[order], firsts))

    @classmethod
    def added(cls, some: Sequence["Sums"]) -> "Sums":
        _, *columns = zip(*some, strict=True)
        return cls.of(some[0].features, *map(np.concatenate, columns))

    def candidate(self, place: int, own: Array, parts: Array, may: Array) -> Candidate:
        """For a class, and rows with their ``own`` keys. Part i is scored from j if may[i, j]."""
        keys, level = np.unique(self.keys, return_inverse=True)
        rows, weight, *sums = self.values.T
        r, h = (sums[k] * rows.sum() / weight.sum() for k in (place, place + len(sums) // 2))
        allowed = keys > 0
        places = np.minimum(keys.searchsorted(own), len(keys) - 1)

        def others(values: Array) -> Array:
            by_part = sparse.csr_array((values, (level, self.parts)), (len(keys), len(may)))
            return by_part[places].multiply(may[parts]).sum(axis=1)

        known = (keys[places] == own) & (own > 0)
        by_key = np.bincount(level, r)[allowed], np.bincount(level, h)[allowed]
        by_row = others(r) * known, others(h)
        return Candidate(self.features, keys[allowed], lambda *_: by_key, lambda *_: by_row)


def _hashes(given: Given) -> Array | None:
    if given.groups is None:
        return None
    pandas = import_extra("pandas", "cluster")
    return pandas.util.hash_array(np.asarray(values_of(given.X, "groups", given.groups), object))


def _few_of_each(pairs: Any) -> Any:
    return pairs.drop_duplicates().groupby("level", sort=False).head(MIN_SUBJECTS)


def counted(*part: Any) -> Counts:
    """Of a partition's columns of text."""
    given, pandas, found = Given(*part), import_extra("pandas", "cluster"), {}
    used = np.full(len(given.X), True) if given.sample_weight is None else given.sample_weight != 0
    groups = _hashes(given)
    for name, column in given.X.select_dtypes(["object", "string", "category"]).items():
        cells = column.astype("string").fillna("").to_numpy(object)
        pairs = pandas.DataFrame({"level": cells, "group": groups})[np.asarray(used)]
        found[str(name)] = (
            pairs.level.value_counts(),
            None if groups is None else _few_of_each(pairs),
        )
    return found


def joined(*parts: Counts) -> Counts:
    pandas, found = import_extra("pandas", "cluster"), {}
    for name in parts[0]:
        counts, pairs = zip(*(part[name] for part in parts if name in part), strict=True)
        rows = pandas.concat(counts).groupby(level=0).sum().nlargest(MOST_LEVELS)
        some = None if pairs[0] is None else _few_of_each(pandas.concat(pairs))
        found[name] = rows, None if some is None else some[some.level.isin(rows.index)]
    return found


def shared(counts: Counts) -> dict[str, Counter[str]]:
    """By column, the rows of the levels that enough subjects have."""
    found = {}
    for name, (rows, pairs) in counts.items():
        subjects = rows if pairs is None else pairs.level.value_counts().reindex(rows.index)
        found[name] = Counter(rows[subjects >= MIN_SUBJECTS].to_dict())
    return found


def _times(fit: Model, given: Given) -> Any:
    """Those that the fit has, as the caller gave them or as it found them."""
    dates = [one.columns[0] for one in fit.found_units if one.kind == "dates"]
    if not dates:
        return None if given.times is None else as_times(given.X, given.times, len(given.X))[0]
    return as_column(np.asarray(values_of(given.X, "times", dates[0])), "", "date", None).values


def _can_be_summed(fit: Model) -> bool:
    """Whether a partition alone shows its rows' units."""
    found = [one.kind for one in fit.found_units]
    return set(found) <= {"dates"} and bool(_features(fit))


def _features(fit: Model) -> list[list[int]]:
    schema = fit.schema
    levels = {
        feature: len(column.categories)
        for feature, column in enumerate(schema.columns[k] for k in schema.owners)
        if column.kind == "category" and schema.encoding.keeps_missing
    }
    # The levels of one column are known to have enough subjects, and those of a pair are not.
    return [features for features in candidates(levels) if len(features) == 1]


def parts_of(fit: Model, given: Given, numbers: Array) -> tuple[Array, Array]:
    """Each row's part of the table, and for each part those from which it may be scored."""
    groups, periods = _hashes(given), fit.binaries[0].left_out().periods
    folds = _FOLDS if groups is not None or periods is None else 1
    fold = ((numbers if groups is None else groups) % folds).astype(int)
    # With one fold, the periods alone keep a row from the sums that score it.
    others = ~np.eye(folds, dtype=bool) if folds > 1 else np.ones((1, 1), bool)
    if periods is None:
        return fold, others
    earlier = np.tri(len(periods.spans), k=-1, dtype=bool)
    earlier[0, 1:] = True  # The first period has no past.
    period = periods.spans[1:, 0].searchsorted(_times(fit, given), "right")
    return period * folds + fold, np.kron(earlier, others)


def summed(fit: Model, oversampled: Array, number: int, first: int, *part: Any) -> list[Sums]:
    """The residuals that the fit's kernel leaves in a partition that starts at row ``first``.

    Competing classes were ``oversampled`` by these factors.
    """
    given = Given(*part)
    idle = given.sample_weight is not None and not given.sample_weight.any()
    if idle or not (len(given.X) and _can_be_summed(fit)):
        return []
    with in_partition(number), notices.collected():
        X, weight = fit.schema.matrix(given.X), as_weights(given.sample_weight, len(given.X))
        actual = fit.labels.indicators(np.asarray(given.y))
        p = np.column_stack([b.outlook.probability(b.machine.main.values(X)) for b in fit.binaries])
        if len(fit.binaries) > 1:
            p = p / oversampled / np.maximum((p / oversampled).sum(axis=1, keepdims=True), 1e-300)
        parts = parts_of(fit, given, first + np.arange(len(X)))[0]
    values = np.c_[weight > 0, weight[:, None] * np.c_[np.ones(len(X)), actual - p, p * (1 - p)]]
    return [Sums.of(features, keys_of(X, features), parts, values) for features in _features(fit)]


def added(*partitions: Sequence[Sequence[Sums]]) -> list[list[Sums]]:
    """Each has a list for each fit, which is empty if it had no rows."""
    return [
        [Sums.added(same) for same in zip(*filter(None, of_fit), strict=True)]
        for of_fit in zip(*partitions, strict=True)
    ]
