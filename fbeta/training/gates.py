"""How a model tells a new row of a known unit, which the fit that memorises them may answer."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fbeta.data.rows import as_dense
from fbeta.kernels.linear import Linear
from fbeta.kernels.metrics.scaled import DISTANCES, Scaled
from fbeta.predict import machines
from fbeta.predict.machines import Basis, Expansion, Machine, Remembered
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
    schema, subjects = model.schema, data.subjects(model.schema.private).take(data.used)
    if not change.columns:
        if change.groups is None:
            return None
        if schema.private:  # Any other gate would have to hold the subjects.
            return _repeated(data)
        return _near(model, data, change.groups) if change.people else None
    place = schema.names.index(change.columns[0])
    if not (owned := np.equal(schema.owners, place)).any():
        return None
    if owned.sum() > 1:  # The row has a known level if one of its indicators is set.
        plain = Linear(), Scaled("dot"), {"C": 1.0}, Basis(None, None), np.empty(0)
        return machines.Linear(*plain, -1e-9, owned.astype(float))
    feature = int(owned.argmax())
    values = as_dense(data.X[data.used][:, [feature]])[:, 0].astype(float)
    if change.times is not None:
        return _periods(feature, subjects.blurred(values))
    ids, codes = np.unique(values, return_inverse=True)
    # The code of an unseen or pooled level is negative.
    ids = ids[
        subjects.share(codes) & (ids >= (0 if schema.kinds[feature] == "category" else -np.inf))
    ]
    return Within(feature, ids, ids) if len(ids) else None
