"""A `Comparison` as a table: to read, for a paper, or for a program."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from statistics import fmean, geometric_mean
from typing import Any

from fbeta.io import output
from fbeta.runtime.markup import html_table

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


def _tests(found: Any) -> Iterator[tuple[str, list[str]]]:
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
    for title, values in _tests(found):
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
    summary |= {title: of_others(cells) for title, cells in _tests(found)}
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
