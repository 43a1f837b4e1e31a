"""Comparing a sweep's methods on the same splits, and writing the comparison as a table."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np

from fbeta.errors import InputError
from fbeta.io import output
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import fraction, listing, one_of
from fbeta.runtime.markup import html_table
from fbeta.sweep import summary
from fbeta.sweep.identity import describe
from fbeta.sweep.results import Row

#: These measures are compared by their ratios.
_WORK = {"seconds", "iterations", "evaluations", "support_vectors"}
#: For these measures, less is better.
COSTS = {*_WORK, "residual", "test_brier", "fp", "fn"}
_UNSOLVED_REMEDY = (
    " Tighten that solver's tolerance or allow it more iterations. A backend that aims lower on "
    "purpose can say so by Attempt(tol=)."
)


class Difference(NamedTuple):
    """A mean difference from the baseline. Its interval is NaN without two splits or data sets."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. ``print`` gives its `table`.

    The keys of each dict are the methods, or more generally the values of the column ``by``.

    Attributes
    ----------
    by, measure, baseline, level
        As given to `compare`.
    means : dict of dict
        The mean of each method on each data set, apart for each value of any setting ``per``.
    errors : dict of dict
        The standard errors of ``means`` over the splits, or NaN.
    differences : dict of dict
        The difference from the baseline on each data set, with ``mean``, ``low`` and ``high``.
    overall : dict
        The mean difference over the data sets.
    ratios, overall_ratios : dict
        Like ``differences`` and ``overall``, but geometric means, for times and counts of work.
    wins : dict
        The numbers of data sets won, tied and lost against the baseline.
    ranks : dict
        The mean rank, where 1 is best.
    wilcoxon, holm : dict
        The signed-rank test's p-value against the baseline, without and with Holm's correction.
    friedman : float or None
        The p-value of Friedman's test, which needs three methods and two data sets.
    degenerate : dict
        The number of degenerate fits, and the number of all fits.
    sets : int
        The number of data sets in the tests.
    notes : list of str
        Remarks on averaged settings, failed or missing jobs, and mixed releases.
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
    sets: int = 0

    def table(self, format: str = "text") -> str:
        """Write the table as "text", "markdown", "latex" or "csv", with its notes."""
        table = _Table(self)
        if format == "latex":
            return table.latex()
        if format == "csv":
            return "\n".join(output.table(table.csv_rows(), style=format))
        notes = [output.escaped(note, format) for note in table.notes()]
        return "\n".join([*output.table(table.text_rows(), style=format), "", *notes])

    def _repr_html_(self) -> str:
        table = _Table(self)
        header, *rows = table.text_rows()
        return html_table(header, rows, " ".join(table.notes()))

    def __str__(self) -> str:
        return self.table()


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
        The confidence level of the intervals.
    where : dict, optional
        For some settings, or "data", the value or the list of values to keep.
    per : str, optional
        A setting whose values get a line each, and are not averaged.
    """
    rows = summary.filter_rows(summary.tidy(rows), where or {})
    level = fraction("level", level)
    blocks = matched_jobs(rows, by, measure)
    if per is not None:
        one_of("setting for the lines", per, [k for k in summary.setting_names(rows) if k != by])
    methods = summary.values_in(rows, by)
    named = [name for name in methods if baseline is None or summary.matches(name, baseline)]
    if not named:
        raise InputError(f"the baseline must be a value of {by} in these rows: {listing(methods)}")
    base = methods.index(baseline if baseline in named else named[0])
    complete, notes = _complete_blocks(blocks, methods, measure)
    if not complete:
        raise InputError(
            f"no split has {measure} for every {by}: {' '.join(notes)} Drop those rows, or name "
            "another measure"
        )

    sets = [_table_lines(data, own, measure, per) for data, own in complete.items()]
    lines = [line for own in sets for line in own]
    for data, own in zip(complete, sets, strict=True):
        if any(math.isnan(line.overlap) for line in own):
            notes.append(f"{data} has one fixed split, whose repeats can give no interval.")
    for name in _paired_settings(rows, by):
        if name not in (per, "split"):
            values = dict.fromkeys(describe(row[name]) for row in rows)
            notes.append(f"Averaged over {name} {', '.join(values)}.")

    by_ratio = measure in _WORK and all((line.values > 0).all() for line in lines)
    means, errors, degenerate = {}, {}, {}
    differences, overall, ratios, overall_ratios = {}, {}, {}, {}
    for k, name in enumerate(methods):
        means[name] = {line.title: float(line.values[:, k].mean()) for line in lines}
        errors[name] = {line.title: _standard_error(line.values[:, k]) for line in lines}
        fits = [block[k] for own in complete.values() for block in own]
        degenerate[name] = sum(map(summary.is_degenerate, fits)), len(fits)
        if k != base:
            differences[name], overall[name] = _differences(sets, k, base, level, as_ratios=False)
        if k != base and by_ratio:
            ratios[name], overall_ratios[name] = _differences(sets, k, base, level, as_ratios=True)
    average = geometric_mean if by_ratio else fmean
    set_means = [
        [average(means[name][line.title] for line in own) for name in methods] for own in sets
    ]
    return Comparison(
        by,
        measure,
        methods[base],
        level,
        means,
        differences,
        overall,
        **_rank_tests(np.array(set_means), measure, methods, base, by_ratio),
        notes=notes + summary.mixed_release_notes(rows),
        ratios=ratios,
        overall_ratios=overall_ratios,
        errors=errors,
        degenerate=degenerate,
        sets=len(sets),
    )


def _paired_settings(rows: Sequence[Row], by: str) -> list[str]:
    return summary.varying_within(rows, by, [*summary.setting_names(rows), "split"])


def matched_jobs(rows: Sequence[Row], by: str, measure: str) -> dict[Any, dict[Any, Row]]:
    """Group `tidy` jobs into blocks that differ only in ``by``.

    A block's key is its data set, its seed and its other settings.
    """
    if not rows:
        raise InputError("there are no rows of results: pass what sweep or read_results returns")
    one_of("column", by, [*summary.setting_names(rows), "other"])
    summary.require_measure(measure)
    others = _paired_settings(rows, by)
    is_mixed = summary.mixes_data_versions(rows)
    blocks: dict[Any, dict[Any, Row]] = {}
    for row in rows:
        data = f"{row['data']} #{row['data_hash'][:6]}" if is_mixed else row["data"]
        blocks.setdefault((data, row["seed"], *map(row.get, others)), {})[row[by]] = row
    return blocks


def why_unusable(job: Row | None, measure: str) -> str:
    """Say why a job's measure cannot be compared, or return "" if it can."""
    if job is None:
        return "missing"
    if job.get(measure) is None:
        return "failed" if job.get("error") else f"without {measure}"
    gave_up = "solver did not converge" in job.get("warnings", "")
    return "unsolved" if gave_up and measure in _WORK else ""


def _complete_blocks(
    blocks: dict[Any, dict[Any, Row]], methods: list[Any], measure: str
) -> tuple[dict[str, list[list[Row]]], list[str]]:
    """Return each data set's blocks that have every method's measure, and notes on the others.

    A solver that gives up early looks fast, so its splits are left out if any others remain.
    """
    faults = {
        key: {name: why for name in methods if (why := why_unusable(jobs.get(name), measure))}
        for key, jobs in blocks.items()
    }
    solved_sets = {key[0] for key in blocks if not faults[key]}
    complete: dict[str, list[list[Row]]] = {}
    noted: dict[tuple[Any, str, bool], list[str]] = {}
    for key, jobs in blocks.items():
        data, reasons = key[0], set(faults[key].values())
        is_kept = reasons <= (set() if data in solved_sets else {"unsolved"})
        for name, why in faults[key].items():
            noted.setdefault((name, why, is_kept), []).append(data)
        if is_kept:
            complete.setdefault(data, []).append([jobs[name] for name in methods])
    notes = []
    for (name, why, is_kept), where in noted.items():
        note = f"{len(where):,} job(s) {why} for {name!r}, on {listing(dict.fromkeys(where), 5)}; "
        if is_kept:
            note += "they are shown, since no split was solved, and may look too fast."
        else:
            note += "the other jobs on those splits are left out too."
        notes.append(note + (_UNSOLVED_REMEDY if why == "unsolved" else ""))
    return complete, notes


class _Line(NamedTuple):
    """One line of the table, whose ``values`` have the shape (splits, methods)."""

    title: str
    values: Array
    #: Test rows / training rows, or NaN if every repeat has the same split.
    overlap: float


def _table_lines(data: str, blocks: list[list[Row]], measure: str, per: str | None) -> list[_Line]:
    """Make a data set's line for each value of ``per``. Blocks with one seed are averaged."""
    values: dict[str, dict[int, list[list[float]]]] = {}
    overlaps: dict[str, float] = {}
    for jobs in blocks:
        first = jobs[0]
        title = data if per is None else f"{data}, {per} {describe(first[per])}"
        by_seed = values.setdefault(title, {})
        by_seed.setdefault(first["seed"], []).append([job[measure] for job in jobs])
        is_fixed = first.get("split", "").startswith(("test", "latest"))
        overlaps.setdefault(
            title, math.nan if is_fixed else first["test_rows"] / first["train_rows"]
        )
    return [
        _Line(title, np.array([np.mean(own, axis=0) for own in by_seed.values()]), overlaps[title])
        for title, by_seed in values.items()
    ]


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else math.nan


def _differences(
    sets: list[list[_Line]], method: int, base: int, level: float, as_ratios: bool
) -> tuple[dict[str, Difference], Difference]:
    """Compare a method with the baseline on each line, and over the data sets."""
    from scipy import stats

    def gaps(line: _Line) -> Array:
        values = np.log(line.values) if as_ratios else line.values
        return values[:, method] - values[:, base]

    def interval(gaps: Array, overlap: float) -> Difference:
        """Nadeau and Bengio's t interval, which allows for splits that share training rows."""
        n, mean = len(gaps), gaps.mean()
        variance = gaps.var(ddof=1) * (1 / n + overlap) if n > 1 else math.nan
        margin = stats.t.ppf((1 + level) / 2, n - 1) * np.sqrt(variance)
        ends = mean, mean - margin, mean + margin
        return Difference(*map(math.exp if as_ratios else float, ends))

    by_line = {line.title: interval(gaps(line), line.overlap) for own in sets for line in own}
    by_set = [fmean(gaps(line).mean() for line in own) for own in sets]
    return by_line, interval(np.array(by_set), 0)


def _holm(p: dict[Any, float]) -> dict[Any, float]:
    order = sorted(p, key=p.__getitem__)
    adjusted = np.maximum.accumulate([(len(p) - k) * p[name] for k, name in enumerate(order)])
    return {name: min(1.0, float(adjusted[order.index(name)])) for name in p}


def _rank_tests(
    means: Array, measure: str, methods: list[Any], base: int, by_ratio: bool
) -> dict[str, Any]:
    """Compute a `Comparison`'s wins, ranks and p-values, from means by data set and method."""
    from scipy import stats

    # The largest mean is scaled to 1, so that only rounding errors count as ties.
    merit = np.round(means / (np.abs(means).max() or 1) * (-1 if measure in COSTS else 1), 12)
    compared = -np.log(means) if by_ratio else merit  # Else the slowest data sets would decide.
    wins, wilcoxon = {}, {}
    for k, name in enumerate(methods):
        if k != base:
            lead = np.round(compared[:, k] - compared[:, base], 12)
            wins[name] = int(sum(lead > 0)), int(sum(lead == 0)), int(sum(lead < 0))
            # Ties say nothing, and scipy uses the exact test only without them.
            wilcoxon[name] = float(stats.wilcoxon(lead[lead != 0]).pvalue) if lead.any() else 1.0
    ranks = stats.rankdata(-merit, axis=1).mean(axis=0)
    testable = len(methods) > 2 and len(means) > 1 and np.ptp(merit, axis=1).any()
    return {
        "wins": wins,
        "ranks": dict(zip(methods, ranks.tolist(), strict=True)),
        "wilcoxon": wilcoxon,
        "holm": _holm(wilcoxon),
        "friedman": float(stats.friedmanchisquare(*merit.T).pvalue) if testable else None,
    }


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Drop the paths' shared folders and their extensions, unless two would then be equal."""
    paths = list(paths)
    shared = len(os.path.commonprefix(paths).rpartition(os.sep)[0])
    extension = r"(\.[A-Za-z]\w*)+(?=$|, | #)"
    names = [re.sub(extension, "", path[shared:].removeprefix(os.sep)) for path in paths]
    return dict(zip(paths, names if len(set(names)) == len(paths) else paths, strict=True))


def _latex(cell: Any) -> str:
    return output.escaped(str(cell), "latex")


def _on_line(by_method: dict[Any, dict[str, Any]], line: str) -> list[Any]:
    return [by_line[line] for by_line in by_method.values()]


def _padded(rows: list[list[Any]]) -> list[list[Any]]:
    return [row + [""] * (len(rows[0]) - len(row)) for row in rows]


class _Table:
    """Formats a `Comparison`. Its ratios, if any, replace its differences, except in CSV."""

    def __init__(self, result: Comparison) -> None:
        self.result = result
        self.is_cost = result.measure in COSTS
        self.titles = short_names(result.means[result.baseline])
        self.versus = f"{'over' if result.ratios else 'minus'} {result.baseline}"
        self.overall = result.overall_ratios or result.overall
        self.mean_title = "geometric mean" if result.ratios else "mean"
        average = geometric_mean if result.ratios else fmean
        self.means = [average(by_line.values()) for by_line in result.means.values()]
        self.ranks = [f"{rank:.2f}" for rank in result.ranks.values()]
        self.degenerate = ["{} of {}".format(*counts) for counts in result.degenerate.values()]

    def notes(self) -> list[str]:
        result = self.result
        notes = [
            f"± is a standard error over the splits. Intervals are {result.level:.0%}, and a data "
            "set's allows for overlapping splits."
        ]
        if result.friedman is not None:
            notes.append(f"Friedman's test: p = {result.friedman:.3g}.")
        # The smallest p on n data sets is 2 / 2^n, which Holm multiplies by the number of tests.
        needed = math.floor(math.log2(2 * max(1, len(result.holm)) / 0.05)) + 1
        if 1 < result.sets < needed:
            notes.append(f"With under {needed} data sets, no Wilcoxon p can fall below 0.05.")
        return notes + result.notes

    def _number(self, value: float, sign: str = "") -> str:
        if self.is_cost and abs(value) >= 1000:
            return format(value, sign + ",.0f")
        return format(value, sign + (".4g" if self.is_cost else ".3f"))

    def _cells(
        self, means: list[float], errors: Sequence[float] = (), latex: bool = False
    ) -> list[str]:
        """Format each method's mean with any standard error. LaTeX has the best in bold."""
        cells = [self._number(mean) for mean in means]
        if latex:
            best = self._number(min(means) if self.is_cost else max(means))
            cells = [rf"\textbf{{{cell}}}" if cell == best else cell for cell in cells]
        for k, error in enumerate(errors):
            if not math.isnan(error):
                rounded = self._number(float(f"{error:.2g}") if self.is_cost else error)
                cells[k] += rf"{{\scriptsize\,$\pm${rounded}}}" if latex else f" ± {rounded}"
        return cells

    def _ends(self, gap: Difference) -> list[str]:
        return [f"{end:.3g}" if self.result.ratios else self._number(end, "+") for end in gap]

    def _interval(self, gap: Difference) -> str:
        mean, low, high = self._ends(gap)
        return mean if math.isnan(gap.low) else f"{mean} ({low} to {high})"

    def _tests(self, p_format: str = ".3g") -> dict[str, list[str]]:
        if self.result.sets < 2:
            return {}
        return {
            "wins, ties, losses": ["{}, {}, {}".format(*own) for own in self.result.wins.values()],
            "Wilcoxon p, by Holm": [format(p, p_format) for p in self.result.holm.values()],
        }

    def text_rows(self) -> list[list[str]]:
        result = self.result
        against = [f"{name} {self.versus}" for name in self.overall]
        rows = [[f"{result.measure} by {result.by}", *map(str, result.means), *against]]
        for line, title in self.titles.items():
            cells = self._cells(_on_line(result.means, line), _on_line(result.errors, line))
            gaps = _on_line(result.ratios or result.differences, line)
            rows.append([title, *cells, *map(self._interval, gaps)])
        overall = map(self._interval, self.overall.values())
        rows.append([self.mean_title, *self._cells(self.means), *overall])
        rows.append(["mean rank", *self.ranks])
        rows += [[title, *[""] * len(self.means), *own] for title, own in self._tests().items()]
        return _padded([*rows, ["degenerate fits", *self.degenerate]])

    def csv_rows(self) -> list[list[Any]]:
        """Give unrounded numbers, with a column for each end of an interval."""
        result = self.result

        def row(title: str, means: list[float], gaps: list[Any], errors: list[float]) -> list[Any]:
            numbers = [*means, *(end for gap in gaps for end in gap), *errors]
            return [title, *("" if math.isnan(number) else number for number in numbers)]

        header = [result.measure, *map(str, result.means)]
        for word, names in (("minus", result.differences), ("over", result.ratios)):
            for name in names:
                header += [
                    f"{name} {word} {result.baseline}{end}" for end in ("", ", low", ", high")
                ]
        rows: list[list[Any]] = [header + [f"{name}, standard error" for name in result.means]]
        for line in self.titles:
            gaps = _on_line(result.differences, line) + _on_line(result.ratios, line)
            rows.append(
                row(line, _on_line(result.means, line), gaps, _on_line(result.errors, line))
            )
        means = [fmean(by_line.values()) for by_line in result.means.values()]
        rows.append(
            row("mean", means, [*result.overall.values(), *result.overall_ratios.values()], [])
        )
        rows.append(["mean rank", *result.ranks.values()])
        for title, values in self._tests(p_format="").items():
            cells = [cell for value in values for cell in (value, "", "")]
            rows.append([title, *[""] * len(means), *cells])
        rows.append(["degenerate fits", *self.degenerate])
        return _padded(rows + [[note] for note in self.notes()])

    def _latex_sections(self) -> list[dict[str, list[str]]]:
        """Return the header, the body and the footer, each as the cells for each line's title."""
        result = self.result

        def against_baseline(cells: Iterable[str]) -> list[str]:
            """Put a dash in the baseline's own column, and signs in maths mode."""
            by_name = dict(zip(result.overall, cells, strict=True))
            sign = r"(?<!e)[-+](?=\d)"
            return [re.sub(sign, r"$\g<0>$", by_name.get(name, "--")) for name in result.means]

        body = {
            title: self._cells(_on_line(result.means, line), _on_line(result.errors, line), True)
            for line, title in self.titles.items()
        }
        gaps = [self._ends(gap) for gap in self.overall.values()]
        footer = {self.mean_title: self._cells(self.means, latex=True)}
        footer[self.versus] = against_baseline(mean for mean, _, _ in gaps)
        if result.sets > 1:
            footer[f"{result.level:.0%} interval, from"] = against_baseline(
                low for _, low, _ in gaps
            )
            footer["to"] = against_baseline(high for _, _, high in gaps)
        footer["mean rank"] = self.ranks
        footer |= {title: against_baseline(cells) for title, cells in self._tests().items()}
        footer["degenerate fits"] = self.degenerate
        return [{"": [_latex(name) for name in result.means]}, body, footer]

    def latex(self) -> str:
        """Write a float with one table, which needs no package."""
        measure = _latex(self.result.measure.replace("_", " ")).replace("fbeta", r"$F_\beta$")
        by = _latex(self.result.by)
        caption = rf"Mean {measure} by {by}, $\pm$ its standard error over the splits. "
        caption += _latex(" ".join(["The best is in bold.", *self.notes()[1:]]))
        lines = [r"\begin{table}", r"\centering", r"\small", rf"\caption{{{caption}}}"]
        # With the package graphicx, a table that is too wide shrinks to fit.
        lines += [
            r"\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * len(self.means)}}}",
            r"\hline",
        ]
        for section in self._latex_sections():
            for title, cells in section.items():
                lines.append(" & ".join([_latex(title), *cells]).lstrip() + r" \\")
            lines.append(r"\hline")
        return "\n".join([*lines, r"\end{tabular}}", r"\end{table}"])
