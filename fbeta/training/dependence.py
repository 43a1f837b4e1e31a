"""Rows that depend on each other: which are left out together, and whether a fit memorises them.

A unit is what is left out together. A gate is a machine that tells whether a new row belongs to a
unit that was seen in training.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from fbeta.data.findings import Finding, note
from fbeta.data.identifiers import MIN_ID_LEVELS
from fbeta.data.labels import Given
from fbeta.data.schema import Schema
from fbeta.data.subjects import MIN_SUBJECTS
from fbeta.errors import InputError
from fbeta.kernels.fixed import Linear
from fbeta.kernels.metrics.scaled import DISTANCES, Scaled
from fbeta.metrics import MacroScores, Scores
from fbeta.model import machines
from fbeta.model.config import Config
from fbeta.model.machines import Basis, Expansion, Machine, Remembered
from fbeta.model.machines.composite import Near, Within
from fbeta.model.model import Model
from fbeta.runtime.arrays import NEGLIGIBLE_SHARE, SMALL_SAMPLE_ROWS, Array, as_dense
from fbeta.runtime.validation import as_weights
from fbeta.selection import samples
from fbeta.selection.degenerate import beats_accepting_all
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import BLOCKS, Units
from fbeta.selection.validation import FOLDS, Fit, Task, leave_out, split_values
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import PrimalFit
from fbeta.training.centres import WideFit
from fbeta.training.derived import rounded_copies, synthetic_rows
from fbeta.training.encode import EncodedData, encode, read_table
from fbeta.training.private import without_individuals, without_people
from fbeta.training.proposals import (
    MAX_SEARCHED_VALUES,
    MIN_FALL_IN_TIME,
    TEST_ROWS,
    Declaration,
    Proposal,
)
from fbeta.training.repeats import remembered
from fbeta.training.settle import Settings, settle

#: Undeclared units are tested on the largest classes only.
TESTED_CLASSES = 3
#: The test's sample grows until it has this many rows of the minority class.
_MIN_MINORITY_ROWS = 250


def find_units(data: EncodedData, settings: Settings) -> EncodedData:
    """Drop derived rows, merge duplicates, and remove whatever the model must not reveal."""
    if not settings.all_given:
        data = _ungroup_lone_class(data)
    is_dense = data.schema.encoding.has_columns and not sparse.issparse(data.X)
    if settings.acts_on_units and is_dense and data.X.size <= MAX_SEARCHED_VALUES:
        if settings.config.duplicates != "keep":
            data = _without_rounded_copies(data)
        data = _without_synthetic_rows(data)
    if not settings.all_given or settings.config.duplicates == "merge":
        data = data.merge_duplicates(settings.config.duplicates)
    if settings.single_rows:
        data = replace(data, units=data.table.units.take(data.used))
    if data.units.count(data.weight > 0) < 2:
        raise InputError(f"all rows are in one {data.units.noun}: give two or more")
    if settings.keeps_rows:
        return data.encoded_as(replace(data.schema, private=False), data.X)
    return without_individuals(data)


def _ungroup_lone_class(data: EncodedData) -> EncodedData:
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
            return _ungroup_lone_class(data.with_table(table))
    return data


def _without_rounded_copies(data: EncodedData) -> EncodedData:
    used = data.used
    if not len(pairs := used[rounded_copies(data.X[used], data.classes)]):
        return data
    note("rounded copies", copies=len(pairs), rows=len(used))
    return data.with_table(replace(data.table.without(pairs[:, 0]), copies=pairs))


def _without_synthetic_rows(data: EncodedData) -> EncodedData:
    """Dropping such rows, unlike grouping them, also restores the share of their class."""
    numbers = np.flatnonzero(np.equal(data.schema.kinds, "number"))
    points = np.nan_to_num(data.X[np.ix_(data.used, numbers)].astype(float))
    classes, dropped = zip(data.table.labels.titles, data.indicators.T, strict=True), []
    for name, members in list(classes)[:MIN_ID_LEVELS]:  # Each class costs a pass over X.
        if len(rows := synthetic_rows(points, members)):
            note("interpolated", label=repr(name), made=len(rows), rows=int(members.sum()))
            dropped.append(data.used[rows])
    return data.with_table(data.table.without(np.concatenate(dropped))) if dropped else data


def undeclared(
    kind: str, data: EncodedData, fits: Mapping[int, Fit], model: Model
) -> Proposal | None:
    """Return the first proposal of this kind that passes its test, for any of the ``fits``."""
    if kind in ("dates", "row order") and data.units.periods:
        return None
    for place, fit in fits.items():
        binary = model.binaries[place]
        skilled = beats_accepting_all(binary.outlook.scores(binary.threshold), MIN_FALL_IN_TIME)
        for proposal in data.proposals.of(kind, fit.problem.y > 0):
            codes, min_fall = proposal.codes, proposal.min_fall
            if kind == "subjects" and data.schema.private and _has_many_rare_levels(codes):
                continue
            if min_fall is None or (skilled and _memorises(fit, codes, min_fall)):
                return proposal
    return None


def _has_many_rare_levels(codes: Array) -> bool:
    """Rare levels count as unseen, so a fit with many has already learned how to treat those."""
    return bool(np.sum(np.bincount(codes)[codes] < MIN_SUBJECTS) > min(100, len(codes) / 5))


def _memorises(fit: Fit, codes: Array, min_fall: float) -> bool:
    """Whether F-beta falls by ``min_fall`` if these units are left out, not the declared ones."""
    problem, rows = fit.problem, np.flatnonzero(codes >= 0)
    # Sample whole units, and more of them if the minority class needs it.
    needed = _MIN_MINORITY_ROWS / max(problem.rare[rows].sum(), 1) * len(rows)
    share = np.clip(needed, TEST_ROWS, 4 * TEST_ROWS) / len(rows)
    rows = rows[Units(codes[rows]).positions(problem.y[rows], problem.seed) < share]
    rows = rows[np.bincount(codes[rows])[codes[rows]] <= TEST_ROWS]
    sample, codes = problem.take(rows), codes[rows]
    if len(np.unique(sample.y)) < 2 or not np.ptp(codes):
        return False
    leave_units_out: Callable[[Array | None], Array]
    if isinstance(fit, PrimalFit) and not isinstance(fit, WideFit):
        leave_units_out = fit.leaving(rows)
    else:  # The fit has no leverages, so an exact SVM on the sample stands in for it.
        if len(rows) > TEST_ROWS:
            sample, drawn = samples.subsample(sample, TEST_ROWS)
            codes = codes[drawn]
        is_whole = len(sample) == len(problem)
        exact = fit if is_whole and isinstance(fit, DualFit) else DualFit(sample, fit.theta)
        leave_units_out = partial(_left_out_values, exact)
    fbeta = _expected_fbeta(sample, leave_units_out(codes))
    if _expected_fbeta(sample, leave_units_out(sample.units.codes)) - fbeta < min_fall:
        return False
    # Leaving out many rows of one class always costs something, so compare with random units too.
    shuffled, rng = codes.copy(), np.random.default_rng(0)
    for side in sample.y > 0, sample.y < 0:
        shuffled[side] = rng.permutation(codes[side])
    return _expected_fbeta(sample, leave_units_out(shuffled)) - fbeta >= min_fall


def _left_out_values(fit: DualFit, codes: Array | None) -> Array:
    return leave_out(fit.regrouped(replace(fit.problem, units=Units(codes)))).values


def _expected_fbeta(problem: Task, values: Array) -> float:
    left_out = LeftOut(values, problem.y > 0, problem.counted_weight)
    return Outlook(left_out, problem.beta).expected_fbeta()


def on_new_units(units: Units, fits: Mapping[int, Fit], model: Model) -> Scores | MacroScores:
    """Score the model when its SVMs are trained again without the units that they score."""
    binaries = list(model.by_row().binaries)
    for place, fit in fits.items():
        old, y = binaries[place].left_out(), fit.problem.y
        splits = [k for k in units.splits(y, fit.problem.seed, FOLDS) if np.ptp(y[k.train])]
        values = split_values(fit, splits, "new units", bool(units.periods))
        values -= 0 if old.selection_bias is None else old.selection_bias
        values = np.where(np.isnan(values), old.values[: len(y)], values)
        evidence = units.evidence(y > 0, values, old.weight[: len(y)])
        new = replace(old, values=np.r_[values, old.values[len(y) :]], evidence=evidence)
        binaries[place] = binaries[place].with_left_out(new)
    return replace(model, binaries=tuple(binaries), findings=()).estimate()


def gate_of(
    units: Declaration, model: Model, data: EncodedData, monotone: Collection[int]
) -> Machine | None:
    """Build a gate on the rows as ``model`` encodes them. None if no row shows its unit.

    A gate must not read a ``monotone`` feature, or the score would jump between the two fits.
    """
    if units.columns:
        gate = _gate_by_column(units, model.schema, data)
        return None if isinstance(gate, Within) and gate.feature in monotone else gate
    if units.groups is None:
        return None
    if model.schema.private:  # Any other gate would have to hold the subjects.
        return None if monotone else _gate_by_duplicates(data)
    return _gate_by_distance(model, data, units.groups) if units.people else None


def _gate_by_column(units: Declaration, schema: Schema, data: EncodedData) -> Machine | None:
    """Accept the rows whose level or time in the units' column was seen in training."""
    owned = np.equal(schema.owners, schema.names.index(units.columns[0]))
    if not owned.any():
        return None
    if owned.sum() > 1:  # A one-hot row has a known level if any of its indicators is set.
        plain = Linear(), Scaled("dot"), {"C": 1.0}, Basis(None, None), np.empty(0)
        return machines.Linear(*plain, -1e-9, owned.astype(float))
    feature, subjects = int(owned.argmax()), data.subjects(schema.private).take(data.used)
    values = as_dense(data.X[data.used][:, [feature]])[:, 0].astype(float)
    if units.times is not None:
        return _gate_by_time(feature, subjects.blurred(values))
    ids, codes = np.unique(values, return_inverse=True)
    ids = ids[subjects.share(codes) & ~np.isnan(ids)]
    if schema.kinds[feature] == "category":
        ids = ids[ids >= 0]  # The code of an unseen or pooled level is negative.
    return Within(feature, ids, ids) if len(ids) else None


def _gate_by_time(feature: int, times: Array) -> Within:
    """Accept the stretches that training covered. A pause longer than a block of time ends one."""
    moments = np.unique(times[~np.isnan(times)])
    steps = np.diff(moments)
    pauses = np.flatnonzero(steps > max(np.ptp(moments) / BLOCKS, 5 * np.median(steps)))
    return Within(feature, moments[np.r_[0, pauses + 1]], moments[np.r_[pauses, -1]])


def _gate_by_distance(model: Model, data: EncodedData, groups: Array) -> Near | None:
    """Accept the rows that are nearer to a support vector than rows of other groups usually are."""
    svm = model.largest.main
    if not (isinstance(svm, Expansion) and svm.size and svm.kernel.measure in DISTANCES):
        return None
    rows = data.used[:: 1 + len(data.used) // SMALL_SAMPLE_ROWS]
    D = svm.columns.targets.against(svm.embedded(data.X[rows]))
    in_other_group = groups[rows, None] != groups[svm.basis.rows]
    nearest = D.min(axis=1, where=in_other_group, initial=D.max())
    return Near(svm, float(np.quantile(nearest, NEGLIGIBLE_SHARE)))


def _gate_by_duplicates(data: EncodedData) -> Remembered | None:
    """Accept the sets of equal rows whose labels differ, which shows that they are real repeats."""
    if data.duplicates.disputed is None:
        return None
    _, sets, known = remembered(data, replace(data.duplicates, sets=data.duplicates.disputed))
    never = Within(0, np.ones(1), np.zeros(1))  # The interval is empty, so it accepts no other row.
    return Remembered(never, known, np.ones(len(sets))) if len(sets) else None


def encoded(given: Given, config: Config) -> tuple[EncodedData, Settings]:
    """Prepare the data as a fit would, so that whole units can be held out for a test."""
    table = read_table(given, config)
    settings = settle(config, table)
    table, _ = without_people(table, settings)
    return find_units(encode(table, settings.recipe, settings.texts), settings), settings


def whole_units(given: Given, data: EncodedData, settings: Settings) -> tuple[Units, Array]:
    """Return all rows' units, with copies and clusters, and the rows that are not synthetic."""
    duplicates, (copies, originals) = data.duplicates, data.table.copies.T
    first = np.arange(len(given.y))
    first[duplicates.rows] = duplicates.rows[duplicates.firsts[duplicates.sets]]
    first[copies] = first[originals]
    units = joined(data.table.units, first)
    if settings.finds_units and (clusters := data.proposals.declaration("clusters", ())).people:
        units = joined(units, clusters.groups)
    is_real = (data.table.weight > 0) | (as_weights(given.sample_weight, len(first)) == 0)
    is_real[copies] = True
    return units, np.flatnonzero(is_real)


def joined(units: Units, groups: Array | None) -> Units:
    """Add these groups to the units, unless chains of both would link most rows into one."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return units
    both = units.joined(groups)
    return both if np.bincount(both.numbers(len(groups))).max() <= len(groups) / 2 else units


def memorised(data: EncodedData, findings: Iterable[Finding]) -> Iterator[Array]:
    """Yield the groups of each column whose levels a fit was found to memorise."""
    for one in findings:
        if "subjects" in (one.kind, one.figures.get("sign")):
            groups = data.proposals.declaration("subjects", one.columns).groups
            if groups is not None:
                yield groups
