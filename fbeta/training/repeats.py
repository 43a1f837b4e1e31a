"""What a model remembers of the rows that it saw several times.

Duplicates may be copies or real repeats, and nothing in X tells which. The SVM counts each set
once, which is right for copies. A new row that equals a set is scored by that set's labels, which
is right for real repeats, and harmless for copies because those never come again.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logit

from fbeta.data.duplicates import Duplicates
from fbeta.data.findings import note
from fbeta.data.known_rows import KnownRows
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

_MAX_REMEMBERED_SETS = 10_000
#: The SVM's probability weighs at least as much as this many rows, so that none becomes 0 or 1.
_MIN_PRIOR_ROWS = 0.1
#: A slope that keeps a flat sigmoid invertible, in log odds per standard deviation of the values.
_FALLBACK_SLOPE = 0.01
#: A larger share of repeats more likely comes from a table that was joined or stacked.
_MAX_RECURRING_SHARE = 0.2


def _with_slope(binary: BinaryModel) -> BinaryModel:
    """Tilt a flat sigmoid, so that every probability has a decision value."""
    left_out, (slope, offset) = binary.left_out(), binary.outlook.calibration
    if slope:
        return binary
    slope = _FALLBACK_SLOPE / max(float(left_out.values.std()), 1e-3)
    tilted = Calibration(slope, offset - slope * float(left_out.values.mean()))
    return replace(binary, decision=decide(left_out, binary.decision.rule, tilted))


def _values_by_labels(
    duplicates: Duplicates, positive: Array, outlook: Outlook, known: Array
) -> tuple[Array, Array]:
    """Return each set's decision value, and each row's from the rest of its set if ``known``.

    A set's probability is its share of positives, shrunk towards the SVM's probability.
    """
    sets, weight = duplicates.sets, duplicates.weight
    by_svm = np.zeros(len(duplicates.sizes))
    by_svm[sets[duplicates.merged[0]]] = outlook.probability(outlook.left_out.values)
    total, positives = np.bincount(sets, weight), np.bincount(sets, positive * weight)
    # The more the labels of duplicates agree, the less the SVM has to add to them.
    prior = max(1 / duplicates.agreement - 1, _MIN_PRIOR_ROWS) * total / duplicates.sizes
    of_set = (prior * by_svm + positives) / (prior + total)
    other_positives = (positives[sets] - positive * weight) * known[sets]
    others = np.maximum(total[sets] - weight, 0) * known[sets]
    of_row = ((prior * by_svm)[sets] + other_positives) / (prior[sets] + others)
    return _value_at(of_set, outlook), _value_at(of_row, outlook)


def _value_at(probability: Array, outlook: Outlook) -> Array:
    slope, offset = outlook.sigmoid
    return (logit(np.clip(probability, 1e-12, 1 - 1e-12)) - offset) / slope


def _with_counts(left_out: LeftOut, surplus: Array, values: Array) -> LeftOut:
    """Append the rows that have a ``surplus`` of weight once more, with these other values.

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
    """Let a share of rows count every duplicate, at the value that the rest of its set gives."""
    if duplicates.extra > _MAX_RECURRING_SHARE * len(duplicates.rows):
        return left_out
    sizes = duplicates.sizes[duplicates.sets[duplicates.merged[0]]]
    scores = np.where(sizes > 1, values, left_out.ties.scores if left_out.ties else np.nan)
    multiples = np.r_[sizes, np.zeros(len(left_out.values) - len(sizes))]
    return replace(left_out, ties=Ties(scores, multiples))


def _may_be_remembered(data: EncodedData, duplicates: Duplicates) -> Array:
    """Mask the sets that may be stored. Unless rows are kept, a set needs five subjects.

    Copies do not count as subjects. They come from oversampling, or from stacking a whole table,
    which shows as a common divisor of the sets' sizes.
    """
    if not data.schema.private:
        return duplicates.sizes > 1
    rows = duplicates.counted() if duplicates.disputed is None else np.arange(len(duplicates.rows))
    subjects = data.subjects(True).take(duplicates.rows[rows])
    shared = subjects.share(duplicates.sets[rows], len(duplicates.sizes))
    return shared & (duplicates.sizes >= MIN_SUBJECTS * np.gcd.reduce(duplicates.sizes))


def remembered(data: EncodedData, duplicates: Duplicates) -> tuple[Array, Array, KnownRows]:
    """Return a mask of the sets that may be stored, the largest of those, and their rows."""
    allowed = _may_be_remembered(data, duplicates)
    largest_first = np.argsort(-duplicates.sizes * allowed, kind="stable")
    sets = largest_first[: min(allowed.sum(), _MAX_REMEMBERED_SETS)]
    rows = as_float(data.X[duplicates.rows[duplicates.firsts[sets]]])
    some = data.used[:: 1 + len(data.used) // _MAX_REMEMBERED_SETS]
    sample = data.X[some]
    if not sparse.issparse(sample):  # A plain quartile would reveal one row's value.
        sample = data.subjects(data.schema.private).take(some).blurred_columns(sample)
    return allowed, sets, KnownRows(rows, resolution_of(sample))


def with_repeats(model: Model, data: EncodedData) -> Model:
    """Note any duplicates, and let the model remember them unless they are known to be copies."""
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
        row_values = binary.left_out().values
        minority = min(positive[kept].sum(), (~positive[kept]).sum())
        if len(sets) and minority > TOO_FEW and not model.config.monotone:
            binary = _with_slope(binary)
            of_set, of_row = _values_by_labels(duplicates, positive, binary.outlook, allowed)
            binary = replace(binary, machine=Remembered(binary.machine, known, of_set[sets]))
            row_values, accepted = of_row[kept], of_row > binary.threshold
            scores.append(count(positive, accepted, model.beta, duplicates.weight).fbeta)
            if model.competing:
                gains[place] = binary.outlook.calibration.slope
        left_out = _with_counts(binary.left_out(), surplus, row_values)
        binaries.append(binary.with_left_out(_recurring(left_out, duplicates, row_values)))
    if scores:
        note("duplicates", **counts, repeating=float(np.mean(scores)))
    else:
        note("copies", **counts)
    return replace(model, binaries=tuple(binaries), gains=gains)
