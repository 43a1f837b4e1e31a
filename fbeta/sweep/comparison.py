"""Comparing a sweep's methods on the same splits."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import InputError
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, listing, one_of
from fbeta.sweep import tables
from fbeta.sweep.results import COLUMNS, SETTINGS, Row, mixed_releases, mixes_versions

#: The columns that can be compared, and the measures of which less is better.
FACTORS = ("method", *SETTINGS, "other")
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
        Then by data set.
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
        Failed and missing jobs, and mixed releases.
    ratios, overall_ratios : dict
        As ``differences`` and ``overall``, by the geometric mean, for times and counts of work.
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

    def table(self, format: str = "text") -> str:
        """As "text", "markdown", "latex" or "csv", with the notes below."""
        return tables.written(self, format, -1 if self.measure in COSTS else 1)

    def _repr_html_(self) -> str:
        return tables.written(self, "html", -1 if self.measure in COSTS else 1)

    def __str__(self) -> str:
        return self.table()


def matched(rows: Sequence[Row], by: str, measure: str) -> dict[tuple[Any, ...], dict[Any, Row]]:
    """The jobs that differ only in ``by``, under their data set, seed and other settings."""
    if not rows or not isinstance(rows[0], Mapping):
        raise InputError("there are no rows of results: pass what sweep or read_results returns")
    one_of("column", by, FACTORS)
    one_of("measure", measure, [name for name, kind in COLUMNS.items() if kind is not str])
    levels = {row[by] for row in rows}
    # A setting that follows from ``by``, as a method's kernel does, does not keep jobs apart.
    others = [
        k for k in (*FACTORS, "split") if len({(r[by], r.get(k)) for r in rows}) > len(levels)
    ]
    changed = mixes_versions(rows)
    found: dict[tuple[Any, ...], dict[Any, Row]] = {}
    for row in rows:
        data = f"{row['data']} #{row['data_hash'][:6]}" if changed else row["data"]
        found.setdefault((data, row["seed"], *(row.get(k) for k in others)), {})[row[by]] = row
    return found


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
    by_seed: dict[str, Array],
    overlap: dict[str, float],
    base: int,
    others: dict[Any, int],
    level: float,
    shown: Callable[[float], float],
) -> tuple[dict[Any, dict[str, Difference]], dict[Any, Difference]]:
    """Each of the others less the baseline: by data set, and over them."""
    each, overall = {}, {}
    for name, k in others.items():
        gaps = {data: table[:, k] - table[:, base] for data, table in by_seed.items()}
        found = {data: _difference(gap, overlap[data], level) for data, gap in gaps.items()}
        whole = _difference(np.array([difference.mean for difference in found.values()]), 0, level)
        each[name] = {
            data: Difference(*map(shown, difference)) for data, difference in found.items()
        }
        overall[name] = Difference(*map(shown, whole))
    return each, overall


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
) -> tuple[dict[str, Any], list[str]]:
    """By data set and seed, the jobs that can be paired; and notes on those that cannot."""
    sets: dict[str, dict[Any, list[list[Row]]]] = {}
    faults: dict[tuple[Any, str], list[str]] = {}
    for (data, seed, *_), jobs in blocks.items():
        lacking = [name for name in levels if measured(jobs.get(name), measure) is None]
        for name in lacking:
            faults.setdefault((name, _fault(jobs.get(name), measure)), []).append(data)
        if not lacking:
            sets.setdefault(data, {}).setdefault(seed, []).append([jobs[name] for name in levels])
    notes = [
        f"{len(where):,} job(s) {why} for {name!r}, on {listing(dict.fromkeys(where), 5)}; the "
        "other jobs on those splits are left out too."
        for (name, why), where in faults.items()
    ]
    return sets, notes


def compare(
    rows: Iterable[Row],
    by: str = "method",
    measure: str = "test_fbeta",
    *,
    baseline: Any = None,
    level: float = 0.95,
) -> Comparison:
    """Compare the values of one column, on the splits that all of them have finished.

    Other settings that vary, such as beta, are paired and then averaged.

    Parameters
    ----------
    rows : list of dict
        From `sweep` or `read_results`.
    by : str
        "method", or a setting such as "solver".
    measure : str
        Any column of numbers. For times, counts of work, errors and residuals, less is better.
    baseline : optional
        A value of ``by``; by default the first.
    level : float
        Of the intervals.
    """
    from scipy import stats

    rows, level = list(rows), fraction("level", level)
    blocks = matched(rows, by, measure)
    levels = list(dict.fromkeys(row[by] for row in rows))
    named = [
        name for name in levels if baseline in (None, name, str(name).removesuffix(".0"), str(name))
    ]
    if not named:
        raise InputError(
            f"the baseline must be a value of {by} in these rows: {listing(levels) or 'none'}"
        )
    sets, notes = _complete(blocks, levels, measure)
    if not sets:
        raise InputError(
            f"no split has {measure} for every {by}: {' '.join(notes)} Drop those rows, or name "
            "another measure"
        )
    base = levels.index(named[0])
    others = {name: k for k, name in enumerate(levels) if k != base}
    by_seed, overlap = {}, {}
    for data, seeds in sets.items():
        values = ([[job[measure] for job in jobs] for jobs in splits] for splits in seeds.values())
        by_seed[data] = np.array([np.mean(split, axis=0) for split in values])
        first = next(iter(seeds.values()))[0][0]
        overlap[data] = first["test_rows"] / first["train_rows"]
        if first.get("split", "").startswith(("test", "latest")):
            overlap[data] = math.nan
            notes.append(f"{data} has one fixed split, whose repeats can give no interval.")
    means = np.array([table.mean(axis=0) for table in by_seed.values()])
    # In units of the largest, so that only rounding counts as a tie.
    merit = np.round(means / (np.abs(means).max() or 1) * (-1 if measure in COSTS else 1), 12)
    leads = {name: np.round(merit[:, k] - merit[:, base], 12) for name, k in others.items()}
    by_ratio = measure in WORK and all((table > 0).all() for table in by_seed.values())
    logs = {data: np.log(table) for data, table in by_seed.items() if by_ratio}
    if by_ratio:  # Else the slowest data sets would decide the test.
        logged = np.log(means)
        leads = {name: np.round(logged[:, base] - logged[:, k], 12) for name, k in others.items()}
    # Ties say nothing, and without them few data sets get the exact test.
    wilcoxon = {
        name: float(stats.wilcoxon(lead[lead != 0]).pvalue) if lead.any() else 1.0
        for name, lead in leads.items()
    }
    differences, overall = _gaps(by_seed, overlap, base, others, level, float)
    ratios, overall_ratios = _gaps(logs, overlap, base, others if by_ratio else {}, level, math.exp)
    testable = len(levels) > 2 and len(sets) > 1 and np.ptp(merit, axis=1).any()
    return Comparison(
        by,
        measure,
        levels[base],
        level,
        means={
            name: dict(zip(sets, means[:, k].tolist(), strict=True))
            for k, name in enumerate(levels)
        },
        differences=differences,
        overall=overall,
        wins={
            name: (int(sum(lead > 0)), int(sum(lead == 0)), int(sum(lead < 0)))
            for name, lead in leads.items()
        },
        ranks=dict(zip(levels, stats.rankdata(-merit, axis=1).mean(axis=0).tolist(), strict=True)),
        wilcoxon=wilcoxon,
        holm=_holm(wilcoxon),
        friedman=float(stats.friedmanchisquare(*merit.T).pvalue) if testable else None,
        notes=notes + mixed_releases(rows),
        ratios=ratios,
        overall_ratios=overall_ratios,
    )
