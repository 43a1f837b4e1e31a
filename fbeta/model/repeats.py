"""What a model remembers of the rows that it met several times.

Twins may be copies or real repeats, and nothing in X tells which. The SVM counts each set once,
which is right for copies. A new row that equals a set gets what that set's labels say, which is
right for real repeats and harmless for copies, since those never come again.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from fbeta.data.equality import resolution_of
from fbeta.data.repeats import Repeats
from fbeta.data.rows import as_float
from fbeta.data.twins import Twins
from fbeta.estimates.left_out import LeftOut
from fbeta.metrics import count
from fbeta.model.classes import TOO_FEW
from fbeta.model.model import BinaryModel, Model
from fbeta.model.prepare import Prepared
from fbeta.runtime.arrays import Array
from fbeta.runtime.notices import notice

#: The largest sets are remembered, up to so many.
_MOST_SETS = 10_000
#: The SVM's opinion counts as at least so many rows, so that no probability is 0 or 1.
_LEAST_PRIOR = 0.1
#: Log odds for each standard deviation of values that tell nothing.
_FAINT = 0.01
#: A larger share of repeats is more likely a table that was joined or stacked.
_MOST_RECURRING = 0.2


def _with_slope(binary: BinaryModel, tuned: bool) -> BinaryModel:
    """With a sigmoid that is not flat, so that there is a value for every probability."""
    left_out = binary.left_out()
    if left_out.sigmoid[0]:
        return binary
    slope = _FAINT / max(float(left_out.values.std()), 1e-3)
    offset = left_out.sigmoid[1] - slope * float(left_out.values.mean())
    left_out = replace(left_out, stored_sigmoid=(slope, offset))
    threshold = left_out.best_threshold() if tuned else binary.threshold
    return replace(binary.with_left_out(left_out), threshold=threshold)


def _values(twins: Twins, positive: Array, left_out: LeftOut) -> tuple[Array, Array]:
    """Each set's decision value by its labels, and each row's by those of the rest of its set."""
    chance = np.zeros(len(twins.sizes))
    chance[twins.sets[twins.merged[0]]] = left_out.probability(left_out.values)
    row_hits = positive * twins.weight
    mass = np.bincount(twins.sets, twins.weight)
    hits = np.bincount(twins.sets, row_hits)
    (slope, offset) = left_out.sigmoid
    # The more the labels of twins agree, the less the SVM has to add to them.
    prior = max(1 / twins.agreement - 1, _LEAST_PRIOR) * mass / twins.sizes

    def value(sets: Array | slice, hits: Array, mass: Array) -> Array:
        p = (prior[sets] * chance[sets] + hits) / (prior[sets] + mass)
        return (logit(np.clip(p, 1e-12, 1 - 1e-12)) - offset) / slope

    others = hits[twins.sets] - row_hits, np.maximum(mass[twins.sets] - twins.weight, 0)
    return value(slice(None), hits, mass), value(twins.sets, *others)


def _with_counts(left_out: LeftOut, surplus: Array, values: Array) -> LeftOut:
    """With a ``surplus`` of weight for some of its rows, at these other values.

    So repeats count in the prevalence and in a share. The sigmoid stays that of unseen rows.
    """
    again, periods = np.flatnonzero(surplus), left_out.periods
    rows = np.r_[: len(surplus), again]
    return replace(
        left_out,
        values=np.r_[left_out.values, values[again]],
        positive=left_out.positive[rows],
        weight=np.r_[left_out.weight, surplus[again]],
        rows=None if left_out.rows is None else left_out.rows[rows],
        stored_sigmoid=left_out.sigmoid,
        periods=periods and periods._replace(numbers=periods.numbers[rows]),
    )


def _recurring(left_out: LeftOut, twins: Twins, values: Array) -> LeftOut:
    """So that a share counts every twin, at the value that the rest of its set would give it."""
    if twins.extra > _MOST_RECURRING * len(twins.rows):
        return left_out
    sizes = twins.sizes[twins.sets[twins.merged[0]]]
    crowded = np.where(sizes > 1, values, np.nan if left_out.crowded is None else left_out.crowded)
    multiples = np.r_[sizes, np.zeros(len(left_out.values) - len(sizes))]
    return replace(left_out, crowded=crowded, multiples=multiples)


def with_repeats(model: Model, data: Prepared) -> Model:
    """The model with a memory of its twins, unless they are known to be copies; and a notice."""
    twins, kept = data.twins, data.twins.merged[0]
    found = (
        f"{twins.extra:,} of {len(twins.rows):,} rows are duplicates (exact or near copies of "
        "other rows): each set of them counts as one row"
    )
    if twins.background is None or not data.schema.encoding.has_columns:
        notice(f'{found}. If they are separate cases, use duplicates="keep"')
        return model
    sets = np.argsort(-twins.sizes, kind="stable")[: min((twins.sizes > 1).sum(), _MOST_SETS)]
    rows = as_float(data.X[twins.rows[twins.firsts[sets]]])
    resolution = resolution_of(data.X[data.used[:: 1 + len(data.used) // _MOST_SETS]])
    surplus = twins.surplus()
    binaries, gains, scores = [], model.gains.copy(), []
    for place, binary in enumerate(model.binaries):
        positive = data.indicators[twins.rows, place]
        alone = binary.left_out().values
        if min(positive[kept].sum(), (~positive[kept]).sum()) > TOO_FEW:
            binary = _with_slope(binary, model.config.fixed_threshold is None)
            values, each = _values(twins, positive, binary.left_out())
            binary = replace(binary, repeats=Repeats(rows, resolution, values[sets]))
            alone = each[kept]
            scores.append(count(positive, each > binary.threshold, model.beta, twins.weight).fbeta)
            if model.labels.kind == "multiclass" and model.config.fixed_threshold is None:
                gains[place] = binary.left_out().sigmoid[0]
        left_out = _with_counts(binary.left_out(), surplus, alone)
        binaries.append(binary.with_left_out(_recurring(left_out, twins, alone)))
    if scores:
        found += (
            ", and the estimate is for unseen rows. If new rows repeat as these do, expect an "
            f"F-beta of {np.mean(scores):.2f}"
        )
    notice(f'{found}. Use duplicates="merge" for copies, or duplicates="keep" for separate cases')
    return replace(model, binaries=tuple(binaries), gains=gains)
