"""Pictures of a sweep's results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.plots.figures import ACCENT, MARKERS, literal, new_axes, panels
from fbeta.runtime.checks import one_of, plural
from fbeta.sweep.comparison import COSTS, compare, matched, measured, short_names
from fbeta.sweep.results import COLUMNS, Row
from fbeta.sweep.summary import setting_names, summarise, tidy, varying_settings

_MOST_LINES = 8


def _finished(rows: Sequence[Row]) -> list[Row]:
    if not (finished := [row for row in tidy(rows) if not row["error"]]):
        raise InputError("there are no finished jobs to plot")
    return finished


def _title(measure: str) -> str:
    return measure.replace("_", " ").replace("fbeta", "F-beta")


def measure_by_setting(
    rows: Sequence[Row], ax: Any = None, *, setting: str, measure: str = "test_fbeta"
) -> Any:
    """A sweep's mean ``measure`` against a ``setting``, with standard errors.

    There is a line for each combination of the other settings that vary, and for each data set
    unless that would make over eight.
    """
    rows = tidy(rows)
    keys = ["data", *(name for name in varying_settings(rows) if name != setting)]
    sets, lines = ({tuple(row[k] for k in by) for row in rows} for by in (keys[:1], keys))
    apart = len(sets) > 1 and len(lines) <= _MOST_LINES
    ax = _lines(rows, ax, setting, measure, ["data"] if apart else [])
    if len(sets) > 1 and not apart:
        ax.set_ylabel(f"{_title(measure)}, mean of {len(sets)} data sets")
    return ax


def _centred(rows: Sequence[Row], keys: list[str], measure: str) -> list[Row]:
    """With the data sets of each point moved to one mean, so that their levels are no error."""
    whole, by_set = (
        {tuple(entry[k] for k in by): entry[measure] for entry in summarise(rows, by, [measure])}
        for by in (keys, [*keys, "data"])
    )

    def moved(row: Row) -> Row:
        point = tuple(row[k] for k in keys)
        return row | {measure: row[measure] + whole[point] - by_set[*point, row["data"]]}

    return [row if row[measure] is None else moved(row) for row in rows]


def _lines(rows: Sequence[Row], ax: Any, setting: str, measure: str, keys: list[str]) -> Any:
    rows, ax = _finished(rows), new_axes(ax)
    one_of("measure", measure, [name for name, kind in COLUMNS.items() if kind is not str])
    one_of("setting", setting, [*setting_names(rows), "other"])
    keys = [*keys, *(name for name in varying_settings(rows) if name != setting)]
    levels = list(dict.fromkeys(row[setting] for row in rows))
    numbers = [cells.number(str(level)) for level in levels]
    numeric = all(number is not None and number == number for number in numbers)
    places: dict[Any, Any] = dict(
        zip(levels, numbers if numeric else range(len(levels)), strict=True)
    )
    lines: dict[str, list[Any]] = {}
    titles = short_names({row["data"] for row in rows})
    for entry in summarise(_centred(rows, [*keys, setting], measure), [*keys, setting], [measure]):
        entry |= {"data": titles[entry["data"]]} if "data" in keys else {}
        name = ", ".join(
            str(entry[k]) if k in ("data", "method", "criterion") else f"{k} {entry[k]}"
            for k in keys
        )
        if entry[measure] is not None:
            point = places[entry[setting]], entry[measure], entry[f"{measure}_se"] or 0
            lines.setdefault(
                name or (setting != "method" and rows[0]["method"]) or "fbeta", []
            ).append(point)
    for place, (name, points) in enumerate(lines.items()):
        x, means, errors = np.transpose(sorted(points))
        style = MARKERS[place % len(MARKERS)]
        if numeric:
            style += "-"
        else:  # Side by side, so that their error bars do not cover each other.
            x = x + 0.4 * ((place + 0.5) / len(lines) - 0.5)
        ax.errorbar(x, means, errors, fmt=style, markersize=4, capsize=2, label=literal(name))
    ax.set(xlabel=setting, ylabel=_title(measure))
    ax.set_xscale("log" if numeric and min(places.values()) > 0 else "linear")
    ax.set_xticks(list(places.values()), [literal(k).removesuffix(".0") for k in levels])
    if sum(len(str(level)) for level in levels) > 36:
        for label in ax.get_xticklabels():
            label.set(rotation=30, ha="right", rotation_mode="anchor")
    ax.minorticks_off()
    if len(lines) > 5:  # Beside the lines, which it would cover.
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    elif len(lines) > 1:
        ax.legend(fontsize="small")
    return ax


def scores_by_beta(
    rows: Sequence[Row], ax: Any = None, *, measure: str = "test_fbeta", baseline: bool = True
) -> Any:
    """As `measure_by_setting` for beta, over data sets. ``baseline`` adds accepting everything."""
    ax = _lines(rows, ax, "beta", measure, [])
    if baseline and measure.endswith("fbeta"):
        floor = summarise(_finished(rows), ["beta"], ["accept_everything"])
        points = sorted((entry["beta"], entry["accept_everything"]) for entry in floor)
        ax.plot(*np.transpose(points), "x--", color="0.4", markersize=4, label="accept everything")
    ax.legend(fontsize="small")
    return ax


def performance_profile(
    rows: Sequence[Row], ax: Any = None, *, by: str = "solver", measure: str = "seconds"
) -> Any:
    """Dolan and Moré's profile: the share of problems on which each is within a factor of the best.

    A problem is a data set, a split and the other settings. A job that failed, or whose solver
    did not converge, is never within.
    """
    blocks = matched(rows := tidy(rows), by, measure)
    levels = list(dict.fromkeys(row[by] for row in rows))
    _finished(rows)
    one_of("cost", measure, sorted(COSTS))
    costs = np.array(
        [[measured(jobs.get(k), measure) for k in levels] for jobs in blocks.values()], float
    )
    costs = np.maximum(np.nan_to_num(costs, nan=np.inf), 1e-12)
    ratios = costs / np.minimum(costs.min(axis=1, keepdims=True), 1e300)
    ax = new_axes(ax)
    end = 1.2 * ratios.max(where=np.isfinite(ratios), initial=1.5)
    for place, (name, its_ratios) in enumerate(zip(levels, ratios.T, strict=True)):
        factors = np.unique(np.r_[1, its_ratios[np.isfinite(its_ratios)], end])
        shares = np.sort(its_ratios).searchsorted(factors, "right") / len(its_ratios)
        ax.step(
            factors, shares, ("-", "--", "-.", ":")[place % 4], where="post", label=literal(name)
        )
    ax.set(
        xscale="log",
        xlim=(1, end),
        ylim=(-0.02, 1.02),
        title=f"Performance profile, {len(ratios)} problems",
    )
    ax.set(xlabel=f"{_title(measure)}, as a multiple of the best", ylabel="share of the problems")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("{x:g}" if end < 10 else "")
    ax.legend(fontsize="small", loc="lower right", title=literal(by))
    return ax


def critical_difference(
    rows: Sequence[Row], ax: Any = None, *, by: str = "method", measure: str = "test_fbeta"
) -> Any:
    """Mean ranks by data set. A bar joins those that Nemenyi's test at 5% cannot tell apart."""
    from scipy.stats import studentized_range

    found = compare(rows, by, measure)
    names = sorted(found.ranks, key=found.ranks.__getitem__)
    sets = len(found.means[found.baseline])
    if (k := len(names)) < 2:
        raise InputError(f"these rows have only one {by}: name a column that varies")
    ax = new_axes(ax)
    ranks = np.array([found.ranks[name] for name in names])
    critical = studentized_range.ppf(0.95, k, np.inf) * (k * (k + 1) / (12 * sets)) ** 0.5
    ends, firsts = np.unique(ranks.searchsorted(ranks + critical) - 1, return_index=True)
    bars = [(first, end) for first, end in zip(firsts, ends, strict=True) if end > first]
    for place, (name, rank) in enumerate(zip(names, ranks, strict=True)):
        left = place < k / 2
        depth = -len(bars) / 2 - 1 - (place if left else k - 1 - place)
        edge = 0.9 if left else k + 0.1
        ax.plot([rank, rank, edge], [0, depth, depth], color="0.3", linewidth=1)
        ax.text(
            edge,
            depth,
            f" {literal(name)} ({rank:.2f}) ",
            ha="right" if left else "left",
            va="center",
            fontsize="small",
        )
    for place, (first, end) in enumerate(bars, 1):
        ax.plot(ranks[[first, end]] + [-0.03, 0.03], [-place / 2] * 2, color=ACCENT, linewidth=4)
    ax.set(
        xlim=(0.9, k + 0.1), ylim=(-(len(bars) + k) / 2 - 1, 0), xticks=range(1, k + 1), yticks=[]
    )
    ax.set_title(
        f"Mean rank by {literal(by)}\n{_title(measure)} on {plural(sets, 'data set')}\n"
        f"critical difference {critical:.2f}",
        fontsize="medium",
    )
    ax.xaxis.tick_top()
    ax.spines[["left", "right", "bottom"]].set_visible(False)
    return ax


def sweep_overview(rows: Sequence[Row]) -> Any:
    """A figure of what suits the settings that vary."""
    keys = varying_settings(rows := tidy(rows))
    names = list(dict.fromkeys(row["data"] for row in _finished(rows)))
    setting = "beta" if "beta" in keys or not keys else keys[0]
    drawers: list[Callable[[Any], Any]] = []
    if "solver" in keys:  # Solvers reach the same scores, and differ in their work.
        drawers = [partial(performance_profile, rows, measure=k) for k in ("seconds", "iterations")]
    elif len(names) > 2 and (by := [key for key in keys if key != "beta"]):
        with suppress(InputError):  # One of them always failed.
            compare(rows, by[0])
            drawers = [partial(critical_difference, rows, by=by[0])]
    if keys == ["solver"]:
        names = []
    axes = panels(len(names) + len(drawers))
    for (name, title), ax in zip(short_names(names).items(), axes, strict=False):
        draw = scores_by_beta if setting == "beta" else partial(measure_by_setting, setting=setting)
        draw([row for row in rows if row["data"] == name], ax).set_title(literal(title))
    legends = [legend for ax in axes[: len(names)] if (legend := ax.get_legend())]
    if len(legends) > 1:  # They are alike, and would cover the lines.
        for legend in legends:
            legend.remove()
        entries = axes[0].get_legend_handles_labels()
        axes[0].figure.legend(*entries, loc="outside lower center", ncols=4)
    for drawer, ax in zip(drawers, axes[len(names) :], strict=True):
        drawer(ax)
    return axes[0].figure
