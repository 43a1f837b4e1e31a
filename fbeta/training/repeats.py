"""What a model remembers of the rows that it met several times.

Duplicates may be copies or real repeats, and nothing in X tells which. The SVM counts each set
once, which is right for copies. A new row that equals a set gets that set's labels, which is
right for real repeats and harmless for copies, since those never come again.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logit

from fbeta.data.duplicates import Duplicates, KnownRows
from fbeta.data.findings import note
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.metrics import count
from fbeta.model.decision import decide
from fbeta.model.machines.composite import Remembered
from fbeta.model.model import BinaryModel, Model
from fbeta.model.recut import TOO_FEW
from fbeta.runtime.arrays import Array, as_float
from fbeta.runtime.tolerance import resolution_of
from fbeta.selection.left_out import Calibration, LeftOut, Ties
from fbeta.selection.outlook import Outlook
from fbeta.training.encode import EncodedData

#: The largest sets are remembered, up to so many.
_MOST_SETS = 10_000
#: The SVM's opinion counts as at least so many rows, so that no probability is 0 or 1.
_LEAST_PRIOR = 0.1
#: Log odds for each standard deviation of values that tell nothing.
_FAINT = 0.01
#: A larger share of repeats is more likely a table that was joined or stacked.
_MOST_RECURRING = 0.2


def _with_slope(binary: BinaryModel) -> BinaryModel:
    """With a sigmoid that is not flat, so that there is a value for every probability."""
    left_out, (slope, offset) = binary.left_out(), binary.outlook.calibration
    if slope:
        return binary
    slope = _FAINT / max(float(left_out.values.std()), 1e-3)
    faint = Calibration(slope, offset - slope * float(left_out.values.mean()))
    return replace(binary, decision=decide(left_out, binary.decision.rule, faint))


def _values(
    duplicates: Duplicates, positive: Array, outlook: Outlook, known: Array
) -> tuple[Array, Array]:
    """Each set's decision value by its labels, and each row's by the rest of a ``known`` set's."""
    chance = np.zeros(len(duplicates.sizes))
    chance[duplicates.sets[duplicates.merged[0]]] = outlook.probability(outlook.left_out.values)
    row_hits = positive * duplicates.weight
    mass = np.bincount(duplicates.sets, duplicates.weight)
    hits = np.bincount(duplicates.sets, row_hits)
    slope, offset = outlook.sigmoid
    # The more the labels of duplicates agree, the less the SVM has to add to them.
    prior = max(1 / duplicates.agreement - 1, _LEAST_PRIOR) * mass / duplicates.sizes

    def value(sets: Array | slice, hits: Array, mass: Array) -> Array:
        p = (prior[sets] * chance[sets] + hits) / (prior[sets] + mass)
        return (logit(np.clip(p, 1e-12, 1 - 1e-12)) - offset) / slope

    others = (
        hits[duplicates.sets] - row_hits,
        np.maximum(mass[duplicates.sets] - duplicates.weight, 0),
    )
    return value(slice(None), hits, mass), value(
        duplicates.sets, *(others * known[duplicates.sets])
    )


def _with_counts(left_out: LeftOut, surplus: Array, values: Array) -> LeftOut:
    """With a ``surplus`` of weight for some of its rows, at these other values.

    So repeats count in the prevalence and in a share. The calibration stays that of unseen rows.
    """
    again, periods = np.flatnonzero(surplus), left_out.periods
    rows = np.r_[: len(surplus), again]
    return replace(
        left_out,
        values=np.r_[left_out.values, values[again]],
        positive=left_out.positive[rows],
        weight=np.r_[left_out.weight, surplus[again]],
        rows=None if left_out.rows is None else left_out.rows[rows],
        periods=periods and periods._replace(numbers=periods.numbers[rows]),
    )


def _recurring(left_out: LeftOut, duplicates: Duplicates, values: Array) -> LeftOut:
    """So that a share counts every duplicate, at the value that the rest of its set gives it."""
    if duplicates.extra > _MOST_RECURRING * len(duplicates.rows):
        return left_out
    sizes = duplicates.sizes[duplicates.sets[duplicates.merged[0]]]
    scores = np.where(sizes > 1, values, left_out.ties.scores if left_out.ties else np.nan)
    multiples = np.r_[sizes, np.zeros(len(left_out.values) - len(sizes))]
    return replace(left_out, ties=Ties(scores, multiples))


def _may_be_remembered(data: EncodedData, duplicates: Duplicates) -> Array:
    """A mask of the sets. Unless rows are kept, a set needs five subjects who are not copies.

    Stacked tables and oversampled classes are copies.
    """
    if not data.schema.private:
        return duplicates.sizes > 1
    rows = (
        np.r_[: len(duplicates.rows)] if duplicates.disputed is not None else duplicates.counted()
    )
    shared = (
        data.subjects(True)
        .take(duplicates.rows[rows])
        .share(duplicates.sets[rows], len(duplicates.sizes))
    )
    return shared & (duplicates.sizes >= MIN_SUBJECTS * np.gcd.reduce(duplicates.sizes))


def remembered(data: EncodedData, duplicates: Duplicates) -> tuple[Array, Array, KnownRows]:
    """A mask of the sets that may be; the largest of those; and their rows."""
    allowed = _may_be_remembered(data, duplicates)
    sets = np.argsort(-duplicates.sizes * allowed, kind="stable")[: min(allowed.sum(), _MOST_SETS)]
    rows = as_float(data.X[duplicates.rows[duplicates.firsts[sets]]])
    some = data.used[:: 1 + len(data.used) // _MOST_SETS]
    sample = data.X[some]
    if not sparse.issparse(sample):  # A quartile is one row's value.
        sample = data.subjects(data.schema.private).take(some).blurred_columns(sample)
    resolution = resolution_of(sample)
    return allowed, sets, KnownRows(rows, resolution)


def with_repeats(model: Model, data: EncodedData) -> Model:
    """The model with a memory of its duplicates, unless they are known copies; and a notice."""
    duplicates, kept = data.duplicates, data.duplicates.merged[0]
    counts = {"copies": duplicates.extra, "rows": len(duplicates.rows)}
    if not duplicates.extra:
        return model
    if duplicates.background is None or not data.schema.encoding.has_columns:
        note("copies", **counts)
        return model
    allowed, sets, known = remembered(data, duplicates)
    surplus = duplicates.surplus()
    binaries, gains, scores = [], model.gains.copy(), []
    for place, binary in enumerate(model.binaries):
        positive = data.table.indicators[duplicates.rows, place]
        alone = binary.left_out().values
        if (
            len(sets)
            and not model.config.monotone
            and min(positive[kept].sum(), (~positive[kept]).sum()) > TOO_FEW
        ):
            binary = _with_slope(binary)
            values, each = _values(duplicates, positive, binary.outlook, allowed)
            binary = replace(binary, machine=Remembered(binary.machine, known, values[sets]))
            alone = each[kept]
            scores.append(
                count(positive, each > binary.threshold, model.beta, duplicates.weight).fbeta
            )
            if model.competing:
                gains[place] = binary.outlook.calibration.slope
        left_out = _with_counts(binary.left_out(), surplus, alone)
        binaries.append(binary.with_left_out(_recurring(left_out, duplicates, alone)))
    if scores:
        note("duplicates", **counts, repeating=float(np.mean(scores)))
    else:
        note("copies", **counts)
    return replace(model, binaries=tuple(binaries), gains=gains)
