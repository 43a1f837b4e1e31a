"""The units that must lie whole on one side when some rows are held out for a test."""

from collections.abc import Iterable, Iterator

import numpy as np

from fbeta.data.findings import Finding
from fbeta.data.labels import Given
from fbeta.model.config import Config
from fbeta.runtime.arrays import Array
from fbeta.runtime.validation import as_weights
from fbeta.selection.units import Units
from fbeta.training.dependence import find_units
from fbeta.training.encode import Encoded, encode, read_table
from fbeta.training.private import without_people
from fbeta.training.settle import Method, settle


def joined(units: Units, groups: Array | None) -> Units:
    """With these groups too, unless chains of both would link most rows into one."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return units
    joined = units.joined(groups)
    return joined if np.bincount(joined.numbers(len(groups))).max() <= len(groups) / 2 else units


def encoded(given: Given, config: Config) -> tuple[Encoded, Method]:
    """The data as a fit with these settings would see them."""
    method = settle(config, table := read_table(given, config))
    return find_units(
        encode(without_people(table, method)[0], method.recipe, method.texts), method
    ), method


def whole_units(given: Given, data: Encoded, method: Method) -> tuple[Units, Array]:
    """All rows' units, with people, copies and clusters, and the numbers of the real rows."""
    duplicates, (copies, originals) = data.duplicates, data.table.copies.T
    first = np.arange(len(given.y))
    first[duplicates.rows] = duplicates.rows[duplicates.firsts[duplicates.sets]]
    first[copies] = first[originals]
    units = joined(data.table.units, first)
    if method.finds_units and (clusters := data.proposals.change("clusters", ())).people:
        units = joined(units, clusters.groups)
    is_real = (data.table.weight > 0) | (as_weights(given.sample_weight, len(first)) == 0)
    is_real[copies] = True
    return units, np.flatnonzero(is_real)


def memorised(data: Encoded, findings: Iterable[Finding]) -> Iterator[Array]:
    """The groups of each column whose levels a fit memorises, which only a fit can show."""
    for one in findings:
        if "subjects" in (one.kind, one.figures.get("sign")):
            groups = data.proposals.change("subjects", one.columns).groups
            if groups is not None:
                yield groups
