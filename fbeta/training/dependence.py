"""The units that are left out, and whether others that nobody declared would matter."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fbeta.errors import InputError
from fbeta.estimates.resampling import leave_out
from fbeta.findings import note
from fbeta.predict.model import BinaryModel
from fbeta.predict.outlook import Outlook
from fbeta.runtime.arrays import Array
from fbeta.selection import samples
from fbeta.svm.dual import DualFit
from fbeta.svm.fit import Fit
from fbeta.svm.problem import BinaryProblem
from fbeta.training.diagnose import is_skilled
from fbeta.training.encode import Encoded
from fbeta.training.plan import Planned
from fbeta.training.problems import Problems
from fbeta.training.settle import Method
from fbeta.units.suspects import CLEAR_IN_TIME, SAMPLE, Suspect, Suspects, excess
from fbeta.units.times import Times
from fbeta.units.units import Units

#: A sample takes more units until it has so many rows of the rarer class.
_RARE_ROWS = 250
#: The share of positives changes over time if its spread is so many standard errors above chance,
#: and that matters if it lowers the end of the interval by so much.
_CHANGING, _WIDER = 9.0, 0.07


def find_units(data: Encoded, method: Method) -> Encoded:
    """With the rows and units that this method can leave out."""
    if not method.plain or method.config.duplicates == "merge":
        data = data.merge_duplicates(method.config.duplicates)
    if method.single_rows:
        data = replace(data, units=data.table.units.take(data.used))
    if data.units.count(data.weight > 0) < 2:
        raise InputError(f"all rows are in one {data.units.noun}: give two or more")
    return data


def _sample(problem: BinaryProblem, codes: Array) -> tuple[BinaryProblem, Array]:
    """Whole units, thinned only if the rarer class needs more of them; and the rows' numbers."""
    rows = np.flatnonzero(codes >= 0)
    share = max(SAMPLE / len(rows), _RARE_ROWS / max(problem.rare[rows].sum(), 1))
    rows = rows[Units(codes[rows]).positions(problem.y[rows], problem.seed) < share]
    if len(rows) <= SAMPLE:
        return problem.take(rows), rows
    sample, drawn = samples.subsample(problem.take(rows), SAMPLE)
    return sample, rows[drawn]


def _fall(fit: Fit, suspect: Suspect) -> tuple[float, float] | None:
    """F-beta with the declared units and with the suspect's, if the second is clearly lower."""
    sample, rows = _sample(fit.problem, suspect.codes)
    codes = suspect.codes[rows]
    if len(np.unique(sample.y)) < 2 or not np.ptp(codes):
        return None
    everything = len(sample) == len(fit.problem)
    probe = fit if everything and isinstance(fit, DualFit) else DualFit(sample, fit.theta)

    def fbeta(codes: Array | None) -> float:
        return Outlook(leave_out(probe.with_units(Units(codes))), sample.beta).expected_fbeta()

    together = fbeta(codes)
    declared = fbeta(sample.units.codes)
    if declared - together < suspect.clear:
        return None
    # Leaving out many rows of one class costs something whoever they are, as in a sorted file.
    mixed, rng = codes.copy(), np.random.default_rng(0)
    for side in sample.y > 0, sample.y < 0:
        mixed[side] = rng.permutation(codes[side])
    return (declared, together) if fbeta(mixed) - together >= suspect.clear else None


def _note_memorised(fit: Fit, suspects: Iterable[Suspect]) -> bool:
    """Of the first suspect that the machine memorises, if there is one."""
    for suspect in suspects:
        if fall := _fall(fit, suspect):
            note(suspect.kind, *suspect.columns, before=fall[0], after=fall[1])
            return True
    return False


def _note_changing_share(binary: BinaryModel, suspects: Suspects) -> None:
    """Of dates over which the rows change so much that later ones may score far less.

    Nothing need be memorised for that. Runs of rows are not asked, since sorting changes them too.
    """
    left_out = binary.left_out()
    for name, dates in suspects.dates.items():
        units = Times.of(dates, Units())
        if excess(units.blocks, left_out.positive) > _CHANGING:
            evidence = units.evidence(left_out.positive, left_out.values, left_out.weight)
            low, later = (
                binary.decision.outlook(values).scores(binary.threshold).interval()[0]
                for values in (left_out, replace(left_out, evidence=evidence))
            )
            if low - later > _WIDER:
                return note("changing share", name, before=low, after=later)


def note_dependence(planned: Planned, binary: BinaryModel, problems: Problems) -> None:
    """The first finding about time, and the first about groups."""
    fit = planned.fit
    if fit is None or problems.method.plain:
        return
    if not is_skilled(binary.outlook.scores(binary.threshold), CLEAR_IN_TIME):
        return
    positive, suspects = binary.left_out().positive, problems.data.suspects
    if not (binary.left_out().periods or _note_memorised(fit, suspects.in_time(positive))):
        _note_changing_share(binary, suspects)
    _note_memorised(fit, suspects.in_groups(positive, suspects.schema.encoding.has_columns))
    _note_memorised(fit, suspects.repeated())
