"""Comparing a sweep's methods on the same splits."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import InputError
from fbeta.io import output
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, listing, one_of
from fbeta.runtime.markup import html_table
from fbeta.sweep.identity import describe
from fbeta.sweep.results import COLUMNS, Row
from fbeta.sweep.summary import (
    filter_rows,
    is_degenerate,
    is_named,
    mixed_releases,
    mixes_versions,
    setting_names,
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
        return written(self, format, -1 if self.measure in COSTS else 1)

    def _repr_html_(self) -> str:
        return written(self, "html", -1 if self.measure in COSTS else 1)

    def __str__(self) -> str:
        return self.table()


def _others(rows: Sequence[Row], by: str) -> list[str]:
    """The other settings that vary. One that follows from ``by``, as a method's may, does not."""
    levels = {row[by] for row in rows}
    names = (*setting_names(rows), "split")
    return [k for k in names if len({(row[by], row.get(k)) for row in rows}) > len(levels)]


def matched(rows: Sequence[Row], by: str, measure: str) -> dict[tuple[Any, ...], dict[Any, Row]]:
    """The `tidy` jobs that differ only in ``by``, under their data set, seed and other settings."""
    if not rows:
        raise InputError("there are no rows of results: pass what sweep or read_results returns")
    one_of("column", by, [*setting_names(rows), "other"])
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
    rows, level = filter_rows(tidy(rows), where or {}), fraction("level", level)
    blocks = matched(rows, by, measure)
    if per is not None:
        one_of("setting for the lines", per, [name for name in setting_names(rows) if name != by])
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


#: So many methods fit across a page.
_ACROSS = 3
_ENDING = r"(\.[A-Za-z]\w*)+(?=$|, | #)"


def written(found: Any, style: str, better: int) -> str:
    """``better`` is 1 if more of the measure is, and -1 if less."""
    notes = [
        f"± is a standard error over the splits. Intervals are {found.level:.0%}, and a data "
        "set's allows for overlapping splits."
    ]
    if found.friedman is not None:
        notes.append(f"Friedman's test: p = {found.friedman:.3g}.")
    # The least p of n data sets is 2 / 2^n, which Holm multiplies by the number of tests.
    needed = math.floor(math.log2(2 * max(1, len(found.holm)) / 0.05)) + 1
    if 1 < found.sets < needed:
        notes.append(f"With under {needed} data sets, no Wilcoxon p can fall below 0.05.")
    notes += found.notes
    if style == "latex":
        return _for_a_paper(found, better, notes[1:])
    rows = list(_rows(found, better, exact=style == "csv"))
    if style == "html":
        return html_table(rows[0], rows[1:], " ".join(notes))
    if style == "csv":
        rows += [[note, *[""] * (len(rows[0]) - 1)] for note in notes]
        return "\n".join(output.table(rows, style=style))
    below = [output.escaped(note, style) for note in notes]
    return "\n".join([*output.table(rows, style=style), "", *below])


def _number(value: float, better: int, sign: str = "") -> str:
    if better < 0 and abs(value) >= 1000:
        return format(value, sign + ",.0f")
    return format(value, sign + (".3f" if better > 0 else ".4g"))


def _error(error: float, better: int) -> str:
    return _number(error if better > 0 else float(f"{error:.2g}"), better)


def _degenerate(found: Any) -> list[str]:
    return ["{} of {}".format(*counts) for counts in found.degenerate.values()]


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Without the folders that they share, and without their files' endings, if that tells them."""
    paths = list(paths)
    shared = len(os.path.commonprefix(paths).rpartition(os.sep)[0])
    names = [re.sub(_ENDING, "", path[shared:].removeprefix(os.sep)) for path in paths]
    return dict(zip(paths, names if len(set(names)) == len(paths) else paths, strict=True))


def _ends(found: Any, gap: Any, better: int) -> list[str]:
    return [f"{k:.3g}" if found.ratios else _number(k, better, "+") for k in gap]


def _gap(found: Any, gap: Any, better: int) -> str:
    mean, low, high = _ends(found, gap, better)
    return mean if math.isnan(gap.low) else f"{mean} ({low} to {high})"


def _means(found: Any, geometric: bool) -> tuple[str, list[float]]:
    title, mean = ("geometric mean", geometric_mean) if geometric else ("mean", fmean)
    return title, [mean(by_set.values()) for by_set in found.means.values()]


def _test_lines(found: Any) -> Iterator[tuple[str, list[str]]]:
    if found.sets < 2:  # They are over data sets.
        return
    yield "wins, ties, losses", ["{}, {}, {}".format(*counts) for counts in found.wins.values()]
    yield "Wilcoxon p, by Holm", [f"{p:.3g}" for p in found.holm.values()]


def _rows(found: Any, better: int, exact: bool) -> Iterator[list[Any]]:
    """People get ratios in place of differences where there are any. Programs get both."""
    kinds = [("minus", found.differences, found.overall)]
    if found.ratios:
        kinds = [*(kinds if exact else ()), ("over", found.ratios, found.overall_ratios)]
    ends = ("", ", low", ", high") if exact else ("",)
    gaps = [
        f"{k} {word} {found.baseline}{end}" for word, each, _ in kinds for k in each for end in ends
    ]

    def row(title: str, means: Iterable[float], against: Iterable[Any], errors: Any) -> list[Any]:
        if exact:
            rest = (*(k for gap in against for k in gap), *errors)
            return [title, *means, *(None if math.isnan(k) else k for k in rest)]
        numbers = [
            _number(mean, better) + ("" if math.isnan(error) else f" ± {_error(error, better)}")
            for mean, error in zip(means, errors, strict=True)
        ]
        return [title, *numbers, *(_gap(found, gap, better) for gap in against)]

    def padded(*cells: Any) -> list[Any]:
        return [*cells, *[""] * (len(header) - len(cells))]

    header = [
        found.measure if exact else f"{found.measure} by {found.by}",
        *map(str, found.means),
        *gaps,
    ]
    header += [f"{name}, standard error" for name in found.means if exact]
    yield header
    for line, name in short_names(found.means[found.baseline]).items():
        against = [by_line[line] for _, each, _ in kinds for by_line in each.values()]
        means, errors = ([own[line] for own in k.values()] for k in (found.means, found.errors))
        yield row(line if exact else name, means, against, errors)
    against = [gap for *_, overall in kinds for gap in overall.values()]
    yield row(*_means(found, bool(found.ratios) and not exact), against, [math.nan] * len(means))
    yield padded("mean rank", *(rank if exact else f"{rank:.2f}" for rank in found.ranks.values()))
    for title, values in _test_lines(found):
        if exact and "Holm" in title:
            values = list(found.holm.values())
        cells = [cell for value in values for cell in [value, "", ""][: len(ends)]]
        yield padded(title, *[""] * len(found.means), *cells)
    yield padded("degenerate fits", *_degenerate(found))


def _latex(cell: Any) -> str:
    return output.escaped(str(cell), "latex")


def _with_best(values: list[float], better: int, errors: Iterable[float] = ()) -> list[str]:
    best, cells = _number(better * max(better * k for k in values), better), []
    for value, error in zip_longest(values, errors, fillvalue=math.nan):
        cell = _number(value, better)
        cell = rf"\textbf{{{cell}}}" if cell == best else cell
        cells.append(cell if math.isnan(error) else rf"{cell} $\pm$ {_error(error, better)}")
    return cells


def _sections(found: Any, better: int) -> list[dict[str, list[str]]]:
    """The header, the body and the summary of a paper's table, each by the titles of its lines."""

    def of_others(cells: Iterable[str]) -> list[str]:
        by_name = dict(zip(found.overall, cells, strict=True))
        return [re.sub(r"(?<!e)[-+](?=\d)", r"$\g<0>$", by_name.get(k, "--")) for k in found.means]

    body = {}
    for data, name in short_names(found.means[found.baseline]).items():
        means, errors = ([own[data] for own in k.values()] for k in (found.means, found.errors))
        body[name] = _with_best(means, better, errors)
    word, overall = ("over", found.overall_ratios) if found.ratios else ("minus", found.overall)
    gaps = [_ends(found, gap, better) for gap in overall.values()]
    title, means = _means(found, bool(found.ratios))
    summary = {
        title: _with_best(means, better),
        f"{word} {found.baseline}": of_others(mean for mean, *_ in gaps),
    }
    if found.sets > 1:
        summary[f"{found.level:.0%} interval, from"] = of_others(low for _, low, _ in gaps)
        summary["to"] = of_others(high for *_, high in gaps)
    summary["mean rank"] = [f"{rank:.2f}" for rank in found.ranks.values()]
    summary |= {title: of_others(cells) for title, cells in _test_lines(found)}
    summary["degenerate fits"] = _degenerate(found)
    return [{"": [*map(_latex, found.means)]}, body, summary]


def _for_a_paper(found: Any, better: int, notes: list[str]) -> str:
    """A float that needs no package. Methods that would not fit across a page go on below."""
    measure = _latex(found.measure.replace("_", " ")).replace("fbeta", r"$F_\beta$")
    caption = rf"Mean {measure} by {_latex(found.by)}, $\pm$ its standard error over the splits. "
    caption += _latex(" ".join(["The best is in bold.", *notes]))
    lines = [r"\begin{table}", r"\centering", r"\small", rf"\caption{{{caption}}}"]
    count = len(found.means)
    for first in range(0, count, across := math.ceil(count / math.ceil(count / _ACROSS))):
        columns = "c" * min(across, count - first)
        lines += [r"\par\medskip", rf"\begin{{tabular}}{{l{columns}}}", r"\hline"]
        for section in _sections(found, better):
            lines += [
                " & ".join([_latex(title), *cells[first : first + across]]).lstrip() + r" \\"
                for title, cells in section.items()
            ]
            lines.append(r"\hline")
        lines.append(r"\end{tabular}")
    return "\n".join([*lines, r"\end{table}"])
