"""How a model tells a new row of a known unit, which the fit that memorises them may answer."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fbeta.data.rows import as_dense
from fbeta.kernels.metrics.scaled import DISTANCES
from fbeta.predict.machines import Expansion, Machine, Remembered
from fbeta.predict.machines.gates import Near, Within
from fbeta.predict.model import Model
from fbeta.runtime.arrays import Array
from fbeta.training.encode import Encoded
from fbeta.training.repeats import remembered
from fbeta.units.proposals import Change
from fbeta.units.times import BLOCKS

#: This share of the rows of new units may be taken for known ones, as judged on so many rows.
_MISTAKEN, _SAMPLED = 0.02, 500


def _periods(feature: int, times: Array) -> Within:
    """The stretches that training covered. A pause longer than a block of time parts them."""
    steps = np.diff(moments := np.unique(times[~np.isnan(times)]))
    pauses = np.flatnonzero(steps > max(np.ptp(moments) / BLOCKS, 5 * np.median(steps)))
    return Within(feature, moments[np.r_[0, pauses + 1]], moments[np.r_[pauses, -1]])


def _near(model: Model, data: Encoded, groups: Array) -> Near | None:
    """A gate for rows that are nearer to a centre than those of other groups usually come."""
    svm = model.largest.main
    if not (isinstance(svm, Expansion) and svm.size and svm.kernel.measure in DISTANCES):
        return None
    rows = data.used[:: 1 + len(data.used) // _SAMPLED]
    D = svm.columns.targets.against(svm.embedded(data.X[rows]))
    strangers = D.min(axis=1, where=groups[rows, None] != groups[svm.basis.rows], initial=D.max())
    return Near(svm, float(np.quantile(strangers, _MISTAKEN)))


def _repeated(data: Encoded) -> Remembered | None:
    """A gate for the sets of equal rows whose labels differ, which makes them separate cases."""
    if data.twins.disputed is None:
        return None
    _, sets, known = remembered(data, replace(data.twins, sets=data.twins.disputed))
    never = Within(0, np.ones(1), np.zeros(1))  # An empty interval, so no other row is known.
    return Remembered(never, known, np.ones(len(sets))) if len(sets) else None


def gate_of(change: Change, model: Model, data: Encoded, ruled: Collection[int]) -> Machine | None:
    """On the rows as the first fit encodes them. None if nothing in a row shows its unit.

    Or if a ``ruled`` feature does, since the score would jump where the other fit takes over.
    """
    gate = _gate(change, model, data)
    reads_ruled = (
        gate.feature in ruled if isinstance(gate, Within) else isinstance(gate, Remembered)
    )
    return None if ruled and reads_ruled else gate


def _gate(change: Change, model: Model, data: Encoded) -> Machine | None:
    schema = model.schema
    if schema.private and change.groups is not None:
        # Any other gate would have to hold the subjects.
        return None if change.columns else _repeated(data)
    if not change.columns:
        return None if change.groups is None else _near(model, data, change.groups)
    place = schema.names.index(change.columns[0])
    feature = schema.owners.index(place)
    values = as_dense(data.X[data.used][:, [feature]])[:, 0].astype(float)
    if change.times is not None:
        return _periods(feature, data.subjects(schema.private).take(data.used).blurred(values))
    if schema.owners.count(place) > 1:  # Indicators tell only the commonest ids apart.
        return None
    ids = np.unique(values[~np.isnan(values)])
    return Within(feature, ids, ids)
