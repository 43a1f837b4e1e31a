"""A `Comparison` as a table: to read, for a paper, or for a program."""

import math
import re
from collections.abc import Iterable, Iterator
from statistics import fmean, geometric_mean
from typing import Any

from fbeta.io import layout
from fbeta.runtime.markup import html_table


def written(found: Any, style: str, better: int) -> str:
    """``better`` is 1 if more of the measure is, and -1 if less."""
    notes = [f"Intervals are {found.level:.0%}. A data set's allows for overlapping splits."]
    if found.friedman is not None:
        notes.append(f"Friedman's test: p = {found.friedman:.3g}.")
    # The least p of n data sets is 2 / 2^n, which Holm multiplies by the number of tests.
    needed = math.floor(math.log2(2 * max(1, len(found.holm)) / 0.05)) + 1
    if 1 < len(found.means[found.baseline]) < needed:
        notes.append(f"With under {needed} data sets, no Wilcoxon p can fall below 0.05.")
    notes += found.notes
    if style == "latex":
        return _for_a_paper(found, better, notes[1:])
    rows = list(_rows(found, better, exact=style == "csv"))
    if style == "html":
        return html_table(rows[0], rows[1:], " ".join(notes))
    if style == "csv":
        rows += [[note, *[""] * (len(rows[0]) - 1)] for note in notes]
        return "\n".join(layout.table(rows, style=style))
    below = [layout.escaped(note, style) for note in notes]
    return "\n".join([*layout.table(rows, style=style), "", *below])


def _number(value: float, better: int, sign: str = "") -> str:
    return format(value, sign + (".3f" if better > 0 else ".4g"))


def _gap(found: Any, gap: Any, better: int) -> str:
    mean, low, high = (f"{k:.3g}" if found.ratios else _number(k, better, "+") for k in gap)
    return mean if math.isnan(gap.low) else f"{mean} ({low} to {high})"


def _means(found: Any, geometric: bool) -> tuple[str, list[float]]:
    title, mean = ("geometric mean", geometric_mean) if geometric else ("mean", fmean)
    return title, [mean(by_set.values()) for by_set in found.means.values()]


def _tests(found: Any) -> Iterator[tuple[str, list[str]]]:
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

    def row(title: str, means: Iterable[float], against: Iterable[Any]) -> list[Any]:
        if exact:
            return [title, *means, *(None if math.isnan(k) else k for gap in against for k in gap)]
        numbers = [_number(mean, better) for mean in means]
        return [title, *numbers, *(_gap(found, gap, better) for gap in against)]

    yield [found.measure, *map(str, found.means), *gaps]
    for data in found.means[found.baseline]:
        against = [by_set[data] for _, each, _ in kinds for by_set in each.values()]
        yield row(data, [by_set[data] for by_set in found.means.values()], against)
    against = [gap for *_, overall in kinds for gap in overall.values()]
    yield row(*_means(found, bool(found.ratios) and not exact), against)
    ranks = [rank if exact else f"{rank:.2f}" for rank in found.ranks.values()]
    yield ["mean rank", *ranks, *[""] * len(gaps)]
    for title, values in _tests(found):
        if exact and "Holm" in title:
            values = list(found.holm.values())
        cells = [cell for value in values for cell in [value, "", ""][: len(ends)]]
        yield [title, *[""] * len(found.means), *cells, *[""] * (len(gaps) - len(cells))]


def _for_a_paper(found: Any, better: int, notes: list[str]) -> str:
    """A float with a column for each method, which needs no package."""

    def text(cell: Any) -> str:
        return layout.escaped(str(cell), "latex")

    def line(title: str, cells: Iterable[str]) -> str:
        return " & ".join([text(title), *cells]) + r" \\"

    def with_best(title: str, values: list[float]) -> str:
        best = _number(better * max(better * k for k in values), better)
        cells = []
        for cell in (_number(value, better) for value in values):
            cells.append(rf"\textbf{{{cell}}}" if cell == best else cell)
        return line(title, cells)

    def of_others(title: str, cells: Iterable[str]) -> str:
        by_name = dict(zip(found.overall, cells, strict=True))
        return line(title, [by_name.get(name, "--") for name in found.means])

    word, overall = ("over", found.overall_ratios) if found.ratios else ("minus", found.overall)
    gaps = [re.sub(r"(?<!e)[-+]", r"$\g<0>$", _gap(found, gap, better)) for gap in overall.values()]
    measure = found.measure.replace("_", " ").replace("fbeta", "F-beta")
    caption = f"Mean {measure}, with the best in bold. Intervals are {found.level:.0%}."
    columns, sets = found.means.values(), found.means[found.baseline]
    return "\n".join([
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(' '.join([caption, *notes]))}}}",
        rf"\begin{{tabular}}{{l{'r' * len(found.means)}}}",
        r"\hline",
        line("data set", map(text, found.means)),
        r"\hline",
        *(with_best(data, [column[data] for column in columns]) for data in sets),
        r"\hline",
        with_best(*_means(found, bool(found.ratios))),
        of_others(f"{word} {found.baseline}", gaps),
        line("mean rank", [f"{rank:.2f}" for rank in found.ranks.values()]),
        *(of_others(*test) for test in _tests(found)),
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ])  # fmt: skip
