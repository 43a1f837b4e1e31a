"""``train --holdout``: each unit that a fit would leave out as a whole lies on one side."""

from dataclasses import replace

import numpy as np

from fbeta.data.labels import Given
from fbeta.estimator import FBetaSVC
from fbeta.model.attributes import fitted
from fbeta.model.config import Config
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.selection.units import Units
from fbeta.training.dependence import encoded, joined, memorised, whole_units
from fbeta.training.refit import data_like


def take(given: Given, rows: Array) -> Given:
    return Given(*(None if values is None else values[rows] for values in given))


def trained(
    model: FBetaSVC, given: Given, refits: bool, share: float, seed: int
) -> tuple[FBetaSVC, Array, Array, Units]:
    """The model, the rows that it was trained on, those that are held out, and all rows' units."""
    with notices.collected() as said:
        if refits:  # Without its findings, since dates that it found do not choose the test rows.
            data, method = data_like(replace(old := fitted(model), findings=()), given, old.reader)
        else:
            data, method = encoded(given, Config.of(model))
    # The fit gives every other notice itself, but will not see the synthetic rows.
    notices.warn(*(one for one in said if getattr(one, "kind", None) == "interpolated"))
    units, real = whole_units(given, data, method)
    train = model.refit if refits else model.fit

    def split() -> tuple[Array, Array]:
        kept, held = units.take(real).held_out(given.y[real], seed, share)
        return real[kept], real[held]

    kept, held = split()
    with notices.collected() as said:
        model = train(*take(given, kept))
    # The estimate of a fit that memorises a column's levels is for new ones.
    for groups in memorised(data, model.findings_):
        if np.isin(groups[held], groups[kept]).any():
            units = joined(units, groups)
    if np.array_equal(split()[0], kept):
        notices.warn(*said)
        return model, kept, held, units
    kept, held = split()
    return train(*take(given, kept)), kept, held, units
