"""The units that are left out, declared or found, and how a new row shows that it is of one."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from fbeta.data.findings import Finding, note
from fbeta.data.labels import Given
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
from fbeta.runtime.arrays import Array, as_dense
from fbeta.runtime.validation import as_weights
from fbeta.selection import samples
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook
from fbeta.selection.units import BLOCKS, Units
from fbeta.selection.validation import FOLDS, Fit, leave_out, split_values
from fbeta.svm.dual import DualFit
from fbeta.svm.primal import PrimalFit
from fbeta.training.centres import WideFit
from fbeta.training.derived import rounded_copies, synthetic_rows
from fbeta.training.diagnose import is_skilled
from fbeta.training.encode import EncodedData, encode, read_table
from fbeta.training.private import without_individuals, without_people
from fbeta.training.proposals import LEAST_FALL_IN_TIME, SAMPLE, Declaration, Proposal
from fbeta.training.repeats import remembered
from fbeta.training.settle import Settings, settle

#: The rows of the rarer class that a sample should have.
_RARE_ROWS = 250
#: Limits on the search for synthetic rows, and on the classes by which units are tested.
_MOST_VALUES, _MOST_CLASSES, TESTED_CLASSES = 2e7, 20, 3
#: This share of the rows of new units may be taken for known ones, as judged on so many rows.
_MISTAKEN, _SAMPLED = 0.02, 500


def _without_rounded_copies(data: EncodedData) -> EncodedData:
    used = data.used
    if not len(pairs := used[rounded_copies(data.X[used], data.classes)]):
        return data
    note("rounded copies", copies=len(pairs), rows=len(used))
    table = replace(data.table.without(pairs[:, 0]), copies=pairs)
    return EncodedData.of(table, data.schema, data.X)


def _without_synthetic_rows(data: EncodedData) -> EncodedData:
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
        EncodedData.of(table.without(np.concatenate(dropped)), data.schema, data.X)
        if dropped
        else data
    )


def _with_both_classes(data: EncodedData) -> EncodedData:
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
            return _with_both_classes(EncodedData.of(table, data.schema, data.X))
    return data


def find_units(data: EncodedData, settings: Settings) -> EncodedData:
    """With the rows and units that this settings can leave out, and the levels that it may keep."""
    data = data if settings.plain else _with_both_classes(data)
    measured = data.schema.encoding.has_columns and not sparse.issparse(data.X)
    if settings.acts_on_units and measured and data.X.size <= _MOST_VALUES:
        data = data if settings.config.duplicates == "keep" else _without_rounded_copies(data)
        data = _without_synthetic_rows(data)
    if not settings.plain or settings.config.duplicates == "merge":
        data = data.merge_duplicates(settings.config.duplicates)
    if settings.single_rows:
        data = replace(data, units=data.table.units.take(data.used))
    if data.units.count(data.weight > 0) < 2:
        raise InputError(f"all rows are in one {data.units.noun}: give two or more")
    if settings.keeps_rows:
        return data.encoded_as(replace(data.schema, private=False), data.X)
    return without_individuals(data)


def _memorises(fit: Fit, codes: Array, least_fall: float) -> bool:
    """Whether F-beta falls by ``least_fall`` if these units are left out, not the declared ones."""
    problem, rows = fit.problem, np.flatnonzero(codes >= 0)
    # Take whole units, and more of them if the rarer class needs it.
    share = _RARE_ROWS / max(problem.rare[rows].sum(), 1)
    share = np.clip(share * len(rows), SAMPLE, 4 * SAMPLE) / len(rows)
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
            return leave_out(probe.regrouped(replace(probe.problem, units=Units(codes)))).values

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
    return bool(np.sum(np.bincount(codes)[codes] < MIN_SUBJECTS) > min(100, len(codes) / 5))


def undeclared(
    kind: str, data: EncodedData, fits: Mapping[int, Fit], model: Model
) -> Proposal | None:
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


def _periods(feature: int, times: Array) -> Within:
    """The stretches that training covered. A pause longer than a block of time parts them."""
    steps = np.diff(moments := np.unique(times[~np.isnan(times)]))
    pauses = np.flatnonzero(steps > max(np.ptp(moments) / BLOCKS, 5 * np.median(steps)))
    return Within(feature, moments[np.r_[0, pauses + 1]], moments[np.r_[pauses, -1]])


def _near(model: Model, data: EncodedData, groups: Array) -> Near | None:
    """A gate for rows that are nearer to a centre than those of other groups usually come."""
    svm = model.largest.main
    if not (isinstance(svm, Expansion) and svm.size and svm.kernel.measure in DISTANCES):
        return None
    rows = data.used[:: 1 + len(data.used) // _SAMPLED]
    D = svm.columns.targets.against(svm.embedded(data.X[rows]))
    strangers = D.min(axis=1, where=groups[rows, None] != groups[svm.basis.rows], initial=D.max())
    return Near(svm, float(np.quantile(strangers, _MISTAKEN)))


def _repeated(data: EncodedData) -> Remembered | None:
    """A gate for the sets of equal rows whose labels differ, which makes them separate cases."""
    if data.duplicates.disputed is None:
        return None
    _, sets, known = remembered(data, replace(data.duplicates, sets=data.duplicates.disputed))
    never = Within(0, np.ones(1), np.zeros(1))  # An empty interval, so no other row is known.
    return Remembered(never, known, np.ones(len(sets))) if len(sets) else None


def gate_of(
    change: Declaration, model: Model, data: EncodedData, ruled: Collection[int]
) -> Machine | None:
    """On the rows as the first fit encodes them. None if nothing in a row shows its unit.

    Or if a ``ruled`` feature does, since the score would jump where the other fit takes over.
    """
    gate = _gate(change, model, data)
    reads_ruled = (
        gate.feature in ruled if isinstance(gate, Within) else isinstance(gate, Remembered)
    )
    return None if ruled and reads_ruled else gate


def _gate(change: Declaration, model: Model, data: EncodedData) -> Machine | None:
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


def joined(units: Units, groups: Array | None) -> Units:
    """With these groups too, unless chains of both would link most rows into one."""
    if groups is None or len(np.unique(groups)) == len(groups):
        return units
    joined = units.joined(groups)
    return joined if np.bincount(joined.numbers(len(groups))).max() <= len(groups) / 2 else units


def encoded(given: Given, config: Config) -> tuple[EncodedData, Settings]:
    """The data as a fit with these settings would see them."""
    settings = settle(config, table := read_table(given, config))
    return find_units(
        encode(without_people(table, settings)[0], settings.recipe, settings.texts), settings
    ), settings


def whole_units(given: Given, data: EncodedData, settings: Settings) -> tuple[Units, Array]:
    """All rows' units, with people, copies and clusters, and the numbers of the real rows."""
    duplicates, (copies, originals) = data.duplicates, data.table.copies.T
    first = np.arange(len(given.y))
    first[duplicates.rows] = duplicates.rows[duplicates.firsts[duplicates.sets]]
    first[copies] = first[originals]
    units = joined(data.table.units, first)
    if settings.finds_units and (clusters := data.proposals.change("clusters", ())).people:
        units = joined(units, clusters.groups)
    is_real = (data.table.weight > 0) | (as_weights(given.sample_weight, len(first)) == 0)
    is_real[copies] = True
    return units, np.flatnonzero(is_real)


def memorised(data: EncodedData, findings: Iterable[Finding]) -> Iterator[Array]:
    """The groups of each column whose levels a fit memorises, which only a fit can show."""
    for one in findings:
        if "subjects" in (one.kind, one.figures.get("sign")):
            groups = data.proposals.change("subjects", one.columns).groups
            if groups is not None:
                yield groups
