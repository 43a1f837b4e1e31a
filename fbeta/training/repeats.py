"""What a model remembers of the rows that it met several times.

Twins may be copies or real repeats, and nothing in X tells which. The SVM counts each set once,
which is right for copies. A new row that equals a set gets what that set's labels say, which is
right for real repeats and harmless for copies, since those never come again.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logit

from fbeta.data.duplicates import Twins
from fbeta.data.equality import KnownRows
from fbeta.data.findings import note
from fbeta.data.subjects import LEAST
from fbeta.metrics import count
from fbeta.model.classes import TOO_FEW
from fbeta.model.decision import decide
from fbeta.model.machines.remembered import Remembered
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.arrays import Array, as_float
from fbeta.runtime.tolerance import resolution_of
from fbeta.selection.left_out import Calibration, LeftOut, Ties
from fbeta.selection.outlook import Outlook
from fbeta.training.encode import Encoded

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


def _values(twins: Twins, positive: Array, outlook: Outlook, known: Array) -> tuple[Array, Array]:
    """Each set's decision value by its labels, and each row's by the rest of a ``known`` set's."""
    chance = np.zeros(len(twins.sizes))
    chance[twins.sets[twins.merged[0]]] = outlook.probability(outlook.left_out.values)
    row_hits = positive * twins.weight
    mass = np.bincount(twins.sets, twins.weight)
    hits = np.bincount(twins.sets, row_hits)
    slope, offset = outlook.sigmoid
    # The more the labels of twins agree, the less the SVM has to add to them.
    prior = max(1 / twins.agreement - 1, _LEAST_PRIOR) * mass / twins.sizes

    def value(sets: Array | slice, hits: Array, mass: Array) -> Array:
        p = (prior[sets] * chance[sets] + hits) / (prior[sets] + mass)
        return (logit(np.clip(p, 1e-12, 1 - 1e-12)) - offset) / slope

    others = hits[twins.sets] - row_hits, np.maximum(mass[twins.sets] - twins.weight, 0)
    return value(slice(None), hits, mass), value(twins.sets, *(others * known[twins.sets]))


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


def _recurring(left_out: LeftOut, twins: Twins, values: Array) -> LeftOut:
    """So that a share counts every twin, at the value that the rest of its set would give it."""
    if twins.extra > _MOST_RECURRING * len(twins.rows):
        return left_out
    sizes = twins.sizes[twins.sets[twins.merged[0]]]
    scores = np.where(sizes > 1, values, left_out.ties.scores if left_out.ties else np.nan)
    multiples = np.r_[sizes, np.zeros(len(left_out.values) - len(sizes))]
    return replace(left_out, ties=Ties(scores, multiples))


def _may_be_remembered(data: Encoded, twins: Twins) -> Array:
    """A mask of the sets. Unless rows are kept, a set needs five subjects who are not copies.

    Stacked tables and oversampled classes are copies.
    """
    if not data.schema.private:
        return twins.sizes > 1
    rows = np.r_[: len(twins.rows)] if twins.disputed is not None else twins.counted()
    shared = data.subjects(True).take(twins.rows[rows]).share(twins.sets[rows], len(twins.sizes))
    return shared & (twins.sizes >= LEAST * np.gcd.reduce(twins.sizes))


def remembered(data: Encoded, twins: Twins) -> tuple[Array, Array, KnownRows]:
    """A mask of the sets that may be; the largest of those; and their rows."""
    allowed = _may_be_remembered(data, twins)
    sets = np.argsort(-twins.sizes * allowed, kind="stable")[: min(allowed.sum(), _MOST_SETS)]
    rows = as_float(data.X[twins.rows[twins.firsts[sets]]])
    some = data.used[:: 1 + len(data.used) // _MOST_SETS]
    sample = data.X[some]
    if not sparse.issparse(sample):  # A quartile is one row's value.
        sample = data.subjects(data.schema.private).take(some).blurred_columns(sample)
    resolution = resolution_of(sample)
    return allowed, sets, KnownRows(rows, resolution)


def with_repeats(model: Model, data: Encoded) -> Model:
    """The model with a memory of its twins, unless they are known to be copies; and a notice."""
    twins, kept = data.twins, data.twins.merged[0]
    counts = {"copies": twins.extra, "rows": len(twins.rows)}
    if not twins.extra:
        return model
    if twins.background is None or not data.schema.encoding.has_columns:
        note("copies", **counts)
        return model
    allowed, sets, known = remembered(data, twins)
    surplus = twins.surplus()
    binaries, gains, scores = [], model.gains.copy(), []
    for place, binary in enumerate(model.binaries):
        positive = data.table.indicators[twins.rows, place]
        alone = binary.left_out().values
        if (
            len(sets)
            and not model.config.monotone
            and min(positive[kept].sum(), (~positive[kept]).sum()) > TOO_FEW
        ):
            binary = _with_slope(binary)
            values, each = _values(twins, positive, binary.outlook, allowed)
            binary = replace(binary, machine=Remembered(binary.machine, known, values[sets]))
            alone = each[kept]
            scores.append(count(positive, each > binary.threshold, model.beta, twins.weight).fbeta)
            if model.competing:
                gains[place] = binary.outlook.calibration.slope
        left_out = _with_counts(binary.left_out(), surplus, alone)
        binaries.append(binary.with_left_out(_recurring(left_out, twins, alone)))
    if scores:
        note("duplicates", **counts, repeating=float(np.mean(scores)))
    else:
        note("copies", **counts)
    return replace(model, binaries=tuple(binaries), gains=gains)
