"""The units that are left out: those declared, and those that the rows show."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.data.subjects import LEAST
from fbeta.errors import InputError
from fbeta.estimates.resampling import FOLDS, leave_out, split_values
from fbeta.findings import note
from fbeta.metrics import MacroScores, Scores
from fbeta.predict.left_out import LeftOut
from fbeta.predict.model import Model
from fbeta.predict.outlook import Outlook
from fbeta.runtime.arrays import Array
from fbeta.selection import samples
from fbeta.svm.dual import DualFit
from fbeta.svm.fit import Fit
from fbeta.svm.primal import PrimalFit, WideFit
from fbeta.training.diagnose import is_skilled
from fbeta.training.encode import Encoded
from fbeta.training.private import without_individuals
from fbeta.training.settle import Method
from fbeta.units.proposals import LEAST_FALL_IN_TIME, SAMPLE, Proposal
from fbeta.units.rounded import rounded_copies
from fbeta.units.synthetic import synthetic_rows
from fbeta.units.units import Units

#: A sample takes more units until it has so many rows of the rarer class.
_RARE_ROWS = 250
#: Limits on the search for rows that were made, and on the classes by which units are tested.
_MOST_VALUES, _MOST_CLASSES, TESTED_CLASSES = 2e7, 20, 3


def _without_rounded_copies(data: Encoded) -> Encoded:
    used = data.used
    if not len(pairs := used[rounded_copies(data.X[used], data.classes)]):
        return data
    note("rounded copies", copies=len(pairs), rows=len(used))
    table = replace(data.table.without(pairs[:, 0]), copies=pairs)
    return Encoded.of(table, data.schema, data.X)


def _without_made_rows(data: Encoded) -> Encoded:
    """Dropping such rows, unlike grouping them, also restores the share of their class."""
    table, used, dropped = data.table, data.used, []
    numbers = np.flatnonzero(np.equal(data.schema.kinds, "number"))
    points = np.nan_to_num(data.X[np.ix_(used, numbers)].astype(float))
    classes = zip(table.labels.titles, data.indicators.T, strict=True)
    for name, members in list(classes)[:_MOST_CLASSES]:
        if len(rows := synthetic_rows(points, members)):
            note("interpolated", label=repr(name), made=len(rows), rows=int(members.sum()))
            dropped.append(used[rows])
    return (
        Encoded.of(table.without(np.concatenate(dropped)), data.schema, data.X) if dropped else data
    )


def _with_both_classes(data: Encoded) -> Encoded:
    """A class that lies in a single group cannot be left out with it, so its rows leave singly."""
    table, units = data.table, data.table.units
    if table.labels.positive is None or units.codes is None or units.periods:
        return data
    for name, side in ("positive", table.indicators[:, 0]), ("negative", ~table.indicators[:, 0]):
        rows = side & (table.weight > 0)
        if units.count(rows) == 1 < min(rows.sum(), units.count(table.weight > 0)):
            note("single group", side=name)
            alone = units.codes.max() + 1 + np.arange(len(side))
            table = replace(table, units=replace(units, codes=np.where(side, alone, units.codes)))
            return _with_both_classes(Encoded.of(table, data.schema, data.X))
    return data


def find_units(data: Encoded, method: Method) -> Encoded:
    """With the rows and units that this method can leave out, and the levels that it may keep."""
    data = data if method.plain else _with_both_classes(data)
    measured = data.schema.encoding.has_columns and not sparse.issparse(data.X)
    if method.acts_on_units and measured and data.X.size <= _MOST_VALUES:
        data = data if method.config.duplicates == "keep" else _without_rounded_copies(data)
        data = _without_made_rows(data)
    if not method.plain or method.config.duplicates == "merge":
        data = data.merge_duplicates(method.config.duplicates)
    if method.single_rows:
        data = replace(data, units=data.table.units.take(data.used))
    if data.units.count(data.weight > 0) < 2:
        raise InputError(f"all rows are in one {data.units.noun}: give two or more")
    if method.keeps_rows:
        return data.encoded_as(replace(data.schema, private=False), data.X)
    return without_individuals(data)


def _memorises(fit: Fit, codes: Array, least_fall: float) -> bool:
    """Whether F-beta falls by ``least_fall`` if these units are left out, not the declared ones."""
    problem, rows = fit.problem, np.flatnonzero(codes >= 0)
    # Take whole units, and more of them if the rarer class needs it.
    share = max(SAMPLE / len(rows), _RARE_ROWS / max(problem.rare[rows].sum(), 1))
    rows = rows[Units(codes[rows]).positions(problem.y[rows], problem.seed) < share]
    rows = rows[np.bincount(codes[rows])[codes[rows]] <= SAMPLE]
    sample = problem.take(rows)
    if len(np.unique(sample.y)) < 2 or not np.ptp(codes := codes[rows]):
        return False
    if isinstance(fit, PrimalFit) and not isinstance(fit, WideFit):
        without = fit.leaving(rows)
    else:
        if len(rows) > SAMPLE:
            sample, drawn = samples.subsample(sample, SAMPLE)
            codes = codes[drawn]
        is_whole = len(sample) == len(problem)
        probe = fit if is_whole and isinstance(fit, DualFit) else DualFit(sample, fit.theta)

        def without(codes: Array | None) -> Array:
            return leave_out(probe.with_units(Units(codes))).values

    def fbeta(codes: Array | None) -> float:
        left_out = LeftOut(without(codes), sample.y > 0, sample.counted_weight)
        return Outlook(left_out, sample.beta).expected_fbeta()

    together = fbeta(codes)
    if fbeta(sample.units.codes) - together < least_fall:
        return False
    # Leaving out many rows of one class costs something whoever they are, as in a sorted file.
    mixed, rng = codes.copy(), np.random.default_rng(0)
    for side in sample.y > 0, sample.y < 0:
        mixed[side] = rng.permutation(codes[side])
    return fbeta(mixed) - together >= least_fall


def _has_many_rare_levels(codes: Array) -> bool:
    """Rare levels count as unseen, so a fit with many has already learned what to make of those."""
    return bool(np.sum(np.bincount(codes)[codes] < LEAST) > min(100, len(codes) / 5))


def undeclared(kind: str, data: Encoded, fits: Mapping[int, Fit], model: Model) -> Proposal | None:
    """The first proposal of this kind that passes its test, for one of the largest classes."""
    for place, fit in fits.items():
        binary = model.binaries[place]
        skilled = is_skilled(binary.outlook.scores(binary.threshold), LEAST_FALL_IN_TIME)
        for proposal in data.proposals.of(kind, fit.problem.y > 0):
            least_fall = proposal.least_fall
            if kind == "subjects" and data.schema.private and _has_many_rare_levels(proposal.codes):
                continue
            if least_fall is None or (skilled and _memorises(fit, proposal.codes, least_fall)):
                return proposal
    return None


def on_new_units(units: Units, fits: Mapping[int, Fit], model: Model) -> Scores | MacroScores:
    """The model's scores when its SVMs are trained again without the units that they score."""
    binaries = list(model.by_row().binaries)
    for place, fit in fits.items():
        old, y = binaries[place].left_out(), fit.problem.y
        splits = [k for k in units.splits(y, fit.problem.seed, FOLDS) if np.ptp(y[k.train])]
        found = split_values(fit, splits, "new units", bool(units.periods))
        found -= 0 if old.selection_bias is None else old.selection_bias
        found = np.where(np.isnan(found), old.values[: len(y)], found)
        evidence = units.evidence(y > 0, found, old.weight[: len(y)])
        new = replace(old, values=np.r_[found, old.values[len(y) :]], evidence=evidence)
        binaries[place] = binaries[place].with_left_out(new)
    return replace(model, binaries=tuple(binaries), findings=()).estimate()
