"""Whether the estimate is still as good when units that nobody declared are left out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from fbeta.data.suspects import IN_TIME, SAMPLE, Suspect, Suspects, excess
from fbeta.data.times import Times
from fbeta.data.units import Units
from fbeta.errors import DataNotice, FBetaWarning
from fbeta.estimates.left_out import LeftOut
from fbeta.estimates.resampling import leave_out
from fbeta.runtime.arrays import Array
from fbeta.selection import plans
from fbeta.svm.dual import DualFit
from fbeta.svm.fit import Fit
from fbeta.svm.problem import BinaryProblem

#: A sample takes more units until it has so many rows of the rarer class.
_RARE_ROWS = 250
#: The share of positives changes over time if its spread is so many standard errors above chance,
#: and that matters if it lowers the end of the interval by so much.
_CHANGING, _WIDER = 9.0, 0.07


def _sample(problem: BinaryProblem, codes: Array) -> tuple[BinaryProblem, Array]:
    """Whole units, thinned only if the rarer class needs more of them; and the rows' numbers."""
    rows = np.flatnonzero(codes >= 0)
    share = max(SAMPLE / len(rows), _RARE_ROWS / max(problem.rare[rows].sum(), 1))
    rows = rows[Units(codes[rows]).positions(problem.y[rows], problem.seed) < share]
    if len(rows) <= SAMPLE:
        return problem.take(rows), rows
    sample, drawn = plans.subsample(problem.take(rows), SAMPLE)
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
        return leave_out(probe.with_units(Units(codes))).expected_fbeta()

    together = fbeta(codes)
    declared = fbeta(sample.units.codes)
    if declared - together < suspect.clear:
        return None
    # Leaving out many rows of one class costs something whoever they are, as in a sorted file.
    mixed, rng = codes.copy(), np.random.default_rng(0)
    for side in sample.y > 0, sample.y < 0:
        mixed[side] = rng.permutation(codes[side])
    return (declared, together) if fbeta(mixed) - together >= suspect.clear else None


def _memorised(fit: Fit, suspects: Iterable[Suspect]) -> Iterator[str]:
    for suspect in suspects:
        if fall := _fall(fit, suspect):
            yield (
                f"the model memorises {suspect.what}: on a sample, F-beta falls from {fall[0]:.2f} "
                f"to {fall[1]:.2f} when each is left out whole. {suspect.cure}"
            )


def _changing_share(left_out: LeftOut, suspects: Suspects) -> Iterator[str]:
    """Dates over which the rows change so much that later ones may score far less.

    Nothing need be memorised for that. Runs of rows are not asked, since sorting changes them too.
    """
    for name, dates in suspects.dates.items():
        units = Times.of(dates, Units())
        if excess(units.blocks, left_out.positive) > _CHANGING:
            evidence = units.evidence(left_out.positive, left_out.values, left_out.weight)
            low, later = (
                values.scores(left_out.best_threshold()).interval()[0]
                for values in (left_out, replace(left_out, evidence=evidence))
            )
            if low - later > _WIDER:
                yield (
                    f"the share of positives changes with column {name!r}: later rows may score "
                    f"as little as {later:.2f}, where the interval ends at {low:.2f}. {IN_TIME}"
                )


def doubts(fit: Fit, left_out: LeftOut, suspects: Suspects) -> Iterator[FBetaWarning]:
    """One warning, with the first finding about time and the first about groups."""
    positive, findings = left_out.positive, list[str]()
    if left_out.periods is None:
        memorised = _memorised(fit, suspects.in_time(positive))
        findings += islice(chain(memorised, _changing_share(left_out, suspects)), 1)
    measurable = suspects.schema.encoding.has_columns
    findings += islice(_memorised(fit, suspects.in_groups(positive, measurable)), 1)
    if findings:
        yield FBetaWarning("the estimate may be far too good, since " + ". Also, ".join(findings))
    for finding in _memorised(fit, suspects.repeated()):
        yield DataNotice(f"equal rows differ in label, so each counts, and {finding}")
