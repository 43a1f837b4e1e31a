"""``train --holdout``: each unit that a fit would leave out as a whole lies on one side."""

from dataclasses import replace

import numpy as np

from fbeta.data.given import Given
from fbeta.data.labels import as_weights
from fbeta.estimator import FBetaSVC, fitted
from fbeta.predict.config import Config
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.training.dependence import find_units
from fbeta.training.encode import Encoded, encode
from fbeta.training.private import without_people
from fbeta.training.refit import data_like
from fbeta.training.settle import Method, settle
from fbeta.training.table import read_table
from fbeta.units.units import Units


def take(given: Given, rows: Array) -> Given:
    return Given(*(None if values is None else values[rows] for values in given))


def _joined(units: Units, groups: Array | None) -> Units:
    """With these groups too, unless chains of both would link most rows into one."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return units
    joined = units.joined(groups)
    return joined if np.bincount(joined.numbers(len(groups))).max() <= len(groups) / 2 else units


def _encoded(model: FBetaSVC, given: Given, refits: bool) -> tuple[Encoded, Method]:
    if refits:  # Without its findings, since dates that it found do not choose the held-out rows.
        return data_like(replace(old := fitted(model), findings=()), given, old.reader)
    table = read_table(given, config := Config.of(model))
    method = settle(config, table)
    return find_units(encode(without_people(table, method)[0], method), method), method


def _found(model: FBetaSVC, given: Given, refits: bool) -> tuple[Encoded, Units, Array]:
    """The data, their units with people, copies and clusters, and a mask of the real rows."""
    with notices.collected() as said:
        data, method = _encoded(model, given, refits)
    # The fit gives every other notice itself, but will not see the synthetic rows.
    notices.warn(*(one for one in said if getattr(one, "kind", None) == "interpolated"))
    twins, (copies, originals) = data.twins, data.table.copies.T
    first = np.arange(len(given.y))
    first[twins.rows] = twins.rows[twins.firsts[twins.sets]]
    first[copies] = first[originals]
    units = _joined(data.table.units, first)
    if method.finds_units and (clusters := data.proposals.change("clusters", ())).people:
        units = _joined(units, clusters.groups)
    is_real = (data.table.weight > 0) | (as_weights(given.sample_weight, len(first)) == 0)
    is_real[copies] = True
    return data, units, is_real


def trained(
    model: FBetaSVC, given: Given, refits: bool, share: float, seed: int
) -> tuple[FBetaSVC, Array, Array, Units]:
    """The model, the rows that it was trained on, those that are held out, and all rows' units."""
    data, units, is_real = _found(model, given, refits)
    train, real = model.refit if refits else model.fit, np.flatnonzero(is_real)

    def split() -> tuple[Array, Array]:
        kept, held = units.take(real).held_out(given.y[real], seed, share)
        return real[kept], real[held]

    kept, held = split()
    with notices.collected() as said:
        model = train(*take(given, kept))
    # Only a fit shows that it memorises a column's levels, and then its estimate is for new ones.
    for one in model.findings_:
        if "subjects" in (one.kind, one.figures.get("sign")):
            groups = data.proposals.change("subjects", one.columns).groups
            if groups is not None and np.isin(groups[held], groups[kept]).any():
                units = _joined(units, groups)
    if np.array_equal(split()[0], kept):
        notices.warn(*said)
        return model, kept, held, units
    kept, held = split()
    return train(*take(given, kept)), kept, held, units
