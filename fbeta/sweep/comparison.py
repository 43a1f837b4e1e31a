"""Comparing a sweep's methods on the same splits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, listing, one_of
from fbeta.sweep import tables
from fbeta.sweep.identity import describe
from fbeta.sweep.results import COLUMNS, Row
from fbeta.sweep.settings import (
    factors,
    is_degenerate,
    is_named,
    mixed_releases,
    mixes_versions,
    selected,
    tidy,
)

#: The measures of which less is better.
WORK = {"seconds", "iterations", "evaluations", "support_vectors"}
COSTS = {*WORK, "residual", "test_brier", "fp", "fn"}


class Difference(NamedTuple):
    """A mean difference from the baseline. Its interval is NaN without two splits or data sets."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """Each dict goes by the values of the column ``by``. ``print`` gives its `table`.

    Attributes
    ----------
    by, measure : str
    baseline
    level : float
    means : dict of dict
        Then by data set, and by the value of any setting ``per``.
    differences : dict of dict
        From the baseline, then by data set: ``mean``, ``low`` and ``high``.
    overall : dict
        The same over the data sets.
    wins : dict
        The data sets won, tied and lost against the baseline.
    ranks : dict
        The mean rank, where 1 is best.
    wilcoxon, holm : dict
        The p-value of the signed-rank test against the baseline; with Holm's correction.
    friedman : float or None
        The p-value for all being alike. It needs three of them, and two data sets.
    notes : list of str
        What was averaged, failed and missing jobs, and mixed releases.
    ratios, overall_ratios : dict
        As ``differences`` and ``overall``, by the geometric mean, for times and counts of work.
    errors : dict of dict
        As ``means``: their standard errors over the splits, or NaN.
    degenerate : dict
        How many of the fits were degenerate, and how many there were.
    """

    by: str
    measure: str
    baseline: Any
    level: float
    means: dict[Any, dict[str, float]]
    differences: dict[Any, dict[str, Difference]]
    overall: dict[Any, Difference]
    wins: dict[Any, tuple[int, int, int]]
    ranks: dict[Any, float]
    wilcoxon: dict[Any, float]
    holm: dict[Any, float]
    friedman: float | None
    notes: list[str]
    ratios: dict[Any, dict[str, Difference]] = field(default_factory=dict)
    overall_ratios: dict[Any, Difference] = field(default_factory=dict)
    errors: dict[Any, dict[str, float]] = field(default_factory=dict)
    degenerate: dict[Any, tuple[int, int]] = field(default_factory=dict)
    #: How many data sets the tests are over.
    sets: int = 0

    def table(self, format: str = "text") -> str:
        """As "text", "markdown", "latex" or "csv", with the notes below."""
        return tables.written(self, format, -1 if self.measure in COSTS else 1)

    def _repr_html_(self) -> str:
        return tables.written(self, "html", -1 if self.measure in COSTS else 1)

    def __str__(self) -> str:
        return self.table()


def _others(rows: Sequence[Row], by: str) -> list[str]:
    """The other settings that vary. One that follows from ``by``, as a method's may, does not."""
    levels = {row[by] for row in rows}
    names = (*factors(rows), "split")
    return [k for k in names if len({(row[by], row.get(k)) for row in rows}) > len(levels)]


def matched(rows: Sequence[Row], by: str, measure: str) -> dict[tuple[Any, ...], dict[Any, Row]]:
    """The `tidy` jobs that differ only in ``by``, under their data set, seed and other settings."""
    if not rows:
        raise InputError("there are no rows of results: pass what sweep or read_results returns")
    one_of("column", by, [*factors(rows), "other"])
    one_of("measure", measure, [name for name, kind in COLUMNS.items() if kind is not str])
    others, changed = _others(rows, by), mixes_versions(rows)
    found: dict[tuple[Any, ...], dict[Any, Row]] = {}
    for row in rows:
        data = f"{row['data']} #{row['data_hash'][:6]}" if changed else row["data"]
        found.setdefault((data, row["seed"], *(row.get(k) for k in others)), {})[row[by]] = row
    return found


class _Splits(NamedTuple):
    """A line of the table: a value for each split and level, and test rows / training rows."""

    values: Array
    overlap: float

    @classmethod
    def of(cls, paired: Sequence[Sequence[Row]], measure: str) -> "_Splits":
        """Each of the ``paired`` has a job for each level. Those of one split are averaged."""
        by_seed: dict[Any, list[list[float]]] = {}
        for jobs in paired:
            by_seed.setdefault(jobs[0]["seed"], []).append([job[measure] for job in jobs])
        first = paired[0][0]
        fixed = first.get("split", "").startswith(("test", "latest"))
        values = np.array([np.mean(split, axis=0) for split in by_seed.values()])
        return cls(values, math.nan if fixed else first["test_rows"] / first["train_rows"])

    def error(self, level: int) -> float:
        n = len(self.values)
        return float(self.values[:, level].std(ddof=1) / n**0.5) if n > 1 else math.nan


def _difference(gaps: Array, overlap: float, level: float) -> Difference:
    """Nadeau and Bengio's interval, where ``overlap`` is test rows / training rows."""
    from scipy import stats

    mean, n = float(gaps.mean()), len(gaps)
    if n < 2 or math.isnan(overlap):
        return Difference(mean, math.nan, math.nan)
    reach = float(
        stats.t.ppf((1 + level) / 2, n - 1) * np.sqrt(gaps.var(ddof=1) * (1 / n + overlap))
    )
    return Difference(mean, mean - reach, mean + reach)


def _gaps(
    sets: Sequence[Mapping[str, _Splits]],
    base: int,
    others: Mapping[Any, int],
    level: float,
    ratios: bool = False,
) -> tuple[dict[Any, dict[str, Difference]], dict[Any, Difference]]:
    """Each of the others less the baseline, or over it: by line, and over the data sets."""

    def gaps(splits: _Splits, k: int) -> Array:
        values = np.log(splits.values) if ratios else splits.values
        return values[:, k] - values[:, base]

    def shown(values: Array, overlap: float) -> Difference:
        return Difference(*map(math.exp if ratios else float, _difference(values, overlap, level)))

    def of_sets(k: int) -> Array:
        return np.array([fmean(gaps(line, k).mean() for line in own.values()) for own in sets])

    lines = {title: line for own in sets for title, line in own.items()}
    each = {
        name: {title: shown(gaps(line, k), line.overlap) for title, line in lines.items()}
        for name, k in others.items()
    }
    return each, {name: shown(of_sets(k), 0) for name, k in others.items()}


def _holm(p: dict[Any, float]) -> dict[Any, float]:
    order = sorted(p, key=p.__getitem__)
    raised = np.maximum.accumulate([(len(p) - k) * p[name] for k, name in enumerate(order)])
    return {name: min(1.0, float(raised[order.index(name)])) for name in p}


def measured(job: Row | None, measure: str) -> float | None:
    """None if the job has no such figure. Work that did not solve the problem has none."""
    if job is None or (measure in WORK and "solver did not converge" in job.get("warnings", "")):
        return None
    return job.get(measure)


def _fault(job: Row | None, measure: str) -> str:
    if job is None:
        return "missing"
    if job.get(measure) is not None:
        return "unsolved"
    return "failed" if job.get("error") else f"without {measure}"


def _complete(
    blocks: dict[Any, dict[Any, Row]], levels: list[Any], measure: str
) -> tuple[dict[str, list[list[Row]]], list[str]]:
    """By data set, the jobs that can be paired; and notes on those that cannot."""
    sets: dict[str, list[list[Row]]] = {}
    faults: dict[tuple[Any, str], list[str]] = {}
    for (data, *_), jobs in blocks.items():
        lacking = [name for name in levels if measured(jobs.get(name), measure) is None]
        for name in lacking:
            faults.setdefault((name, _fault(jobs.get(name), measure)), []).append(data)
        if not lacking:
            sets.setdefault(data, []).append([jobs[name] for name in levels])
    notes = [
        f"{len(where):,} job(s) {why} for {name!r}, on {listing(dict.fromkeys(where), 5)}; the "
        "other jobs on those splits are left out too."
        for (name, why), where in faults.items()
    ]
    return sets, notes


def _lines(data: str, paired: list[list[Row]], per: str | None) -> dict[str, list[list[Row]]]:
    """A data set's jobs, apart for each value of ``per``."""
    lines: dict[str, list[list[Row]]] = {}
    for jobs in paired:
        title = data if per is None else f"{data}, {per} {describe(jobs[0][per])}"
        lines.setdefault(title, []).append(jobs)
    return lines


def _averaged(rows: Sequence[Row], names: Iterable[str]) -> list[str]:
    values = {name: dict.fromkeys(describe(row[name]) for row in rows) for name in names}
    return [f"Averaged over {name} {', '.join(own)}." for name, own in values.items()]


def _tests(
    means: Array, measure: str, levels: list[Any], base: int, ratios: bool
) -> dict[str, Any]:
    """The fields of a `Comparison` that follow from the ``means`` by data set and level."""
    from scipy import stats

    # In units of the largest, so that only rounding counts as a tie.
    merit = np.round(means / (np.abs(means).max() or 1) * (-1 if measure in COSTS else 1), 12)
    compared = -np.log(means) if ratios else merit  # Else the slowest data sets would decide.
    leads = {
        name: np.round(compared[:, k] - compared[:, base], 12)
        for k, name in enumerate(levels)
        if k != base
    }
    # Ties say nothing, and without them few data sets get the exact test.
    wilcoxon = {
        name: float(stats.wilcoxon(lead[lead != 0]).pvalue) if lead.any() else 1.0
        for name, lead in leads.items()
    }
    testable = len(levels) > 2 and len(means) > 1 and np.ptp(merit, axis=1).any()
    return {
        "wins": {
            name: (int(sum(lead > 0)), int(sum(lead == 0)), int(sum(lead < 0)))
            for name, lead in leads.items()
        },
        "ranks": dict(
            zip(levels, stats.rankdata(-merit, axis=1).mean(axis=0).tolist(), strict=True)
        ),
        "wilcoxon": wilcoxon,
        "holm": _holm(wilcoxon),
        "friedman": float(stats.friedmanchisquare(*merit.T).pvalue) if testable else None,
    }


def compare(
    rows: Iterable[Row],
    by: str = "method",
    measure: str = "test_fbeta",
    *,
    baseline: Any = None,
    level: float = 0.95,
    where: Mapping[str, Any] | None = None,
    per: str | None = None,
) -> Comparison:
    """Compare the values of one column, on the splits that all of them have finished.

    Other settings that vary, such as beta, are paired and then averaged.

    Parameters
    ----------
    rows : list of dict
        From `sweep` or `read_results`.
    by : str
        "method", or any swept setting, such as "solver".
    measure : str
        Any column of numbers. For times, counts of work, errors and residuals, less is better.
    baseline : optional
        A value of ``by``; by default the first.
    level : float
        Of the intervals.
    where : dict, optional
        For some settings, or "data", the value or the list of values to keep.
    per : str, optional
        A setting whose values get a line each, and are not averaged.
    """
    rows, level = selected(tidy(rows), where or {}), fraction("level", level)
    blocks = matched(rows, by, measure)
    if per is not None:
        one_of("setting for the lines", per, [name for name in factors(rows) if name != by])
    levels = list(dict.fromkeys(row[by] for row in rows))
    named = [name for name in levels if baseline is None or is_named(name, baseline)]
    if not named:
        raise InputError(f"the baseline must be a value of {by} in these rows: {listing(levels)}")
    paired, notes = _complete(blocks, levels, measure)
    if not paired:
        raise InputError(
            f"no split has {measure} for every {by}: {' '.join(notes)} Drop those rows, or name "
            "another measure"
        )
    base = levels.index(baseline if baseline in named else named[0])
    others = {name: k for k, name in enumerate(levels) if k != base}
    sets = [
        {title: _Splits.of(jobs, measure) for title, jobs in _lines(data, own, per).items()}
        for data, own in paired.items()
    ]
    lines = {title: line for own in sets for title, line in own.items()}
    notes += [
        f"{data} has one fixed split, whose repeats can give no interval."
        for data, own in zip(paired, sets, strict=True)
        if any(math.isnan(line.overlap) for line in own.values())
    ]
    notes += _averaged(rows, (k for k in _others(rows, by) if k not in (per, "split")))
    by_ratio = measure in WORK and all((line.values > 0).all() for line in lines.values())
    differences, overall = _gaps(sets, base, others, level)
    ratios, overall_ratios = _gaps(sets, base, others if by_ratio else {}, level, True)
    average = geometric_mean if by_ratio else fmean
    by_line = ([line.values.mean(axis=0) for line in own.values()] for own in sets)
    means = np.array([[*map(average, np.transpose(own))] for own in by_line])
    fits = [jobs for blocks in paired.values() for jobs in blocks]
    return Comparison(
        by,
        measure,
        levels[base],
        level,
        means={
            name: {title: float(line.values[:, k].mean()) for title, line in lines.items()}
            for k, name in enumerate(levels)
        },
        differences=differences,
        overall=overall,
        notes=notes + mixed_releases(rows),
        ratios=ratios,
        overall_ratios=overall_ratios,
        errors={
            name: {title: line.error(k) for title, line in lines.items()}
            for k, name in enumerate(levels)
        },
        degenerate={
            name: (sum(is_degenerate(jobs[k]) for jobs in fits), len(fits))
            for k, name in enumerate(levels)
        },
        sets=len(sets),
        **_tests(means, measure, levels, base, by_ratio),
    )
