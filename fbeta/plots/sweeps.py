"""Plots of a sweep's results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from fbeta.data import cells
from fbeta.errors import InputError
from fbeta.plots.figures import ACCENT, literal, new_axes, panels
from fbeta.runtime.checks import one_of, plural
from fbeta.sweep.comparison import COSTS, compare, matched_jobs, short_names, why_unusable
from fbeta.sweep.results import Row
from fbeta.sweep.summary import (
    require_measure,
    setting_names,
    summarise,
    tidy,
    values_in,
    varying_settings,
)

_MARKERS = "osD^vP*X"


def _finished(rows: Sequence[Row]) -> list[Row]:
    if not (finished := [row for row in tidy(rows) if not row["error"]]):
        raise InputError("there are no finished jobs to plot")
    return finished


def _title(measure: str) -> str:
    return measure.replace("_", " ").replace("fbeta", "F-beta")


def measure_by_setting(
    rows: Sequence[Row], ax: Any = None, *, setting: str, measure: str = "test_fbeta"
) -> Any:
    """Plot a sweep's mean ``measure`` against a ``setting``, with standard errors.

    There is a line for each combination of the other settings that vary, and for each data set
    unless that would make more than eight lines.
    """
    rows = tidy(rows)
    keys = ["data", *(name for name in varying_settings(rows) if name != setting)]
    lines = {tuple(row[key] for key in keys) for row in rows}
    sets = len(values_in(rows, "data"))
    by_data = sets > 1 and len(lines) <= len(_MARKERS)
    ax = _draw_lines(rows, ax, setting, measure, by_data)
    if sets > 1 and not by_data:
        ax.set_ylabel(f"{_title(measure)}, mean of {sets} data sets")
    return ax


def _centred(rows: Sequence[Row], keys: list[str], measure: str) -> list[Row]:
    """Shift each point's data sets to a common mean, so that error bars show only the splits."""
    overall, by_set = (
        {tuple(entry[k] for k in by): entry[measure] for entry in summarise(rows, by, [measure])}
        for by in (keys, [*keys, "data"])
    )

    def shifted(row: Row) -> Row:
        point = tuple(row[key] for key in keys)
        return row | {measure: row[measure] + overall[point] - by_set[*point, row["data"]]}

    return [row if row[measure] is None else shifted(row) for row in rows]


def _draw_lines(rows: Sequence[Row], ax: Any, setting: str, measure: str, by_data: bool) -> Any:
    rows, ax = _finished(rows), new_axes(ax)
    require_measure(measure)
    one_of("setting", setting, [*setting_names(rows), "other"])
    keys = ["data"] if by_data else []
    keys += [name for name in varying_settings(rows) if name != setting]
    values = values_in(rows, setting)
    numbers = [cells.number(str(value)) for value in values]
    numeric = all(number is not None and not np.isnan(number) for number in numbers)
    ticks: Any = numbers if numeric else range(len(values))

    lines: dict[str, list[Any]] = {}
    titles = short_names(values_in(rows, "data"))
    only_label = (setting != "method" and rows[0]["method"]) or "fbeta"
    for entry in summarise(_centred(rows, [*keys, setting], measure), [*keys, setting], [measure]):
        if by_data:
            entry["data"] = titles[entry["data"]]
        if entry[measure] is not None:
            unnamed = ("data", "method", "criterion")
            label = ", ".join(str(entry[k]) if k in unnamed else f"{k} {entry[k]}" for k in keys)
            point = ticks[values.index(entry[setting])], entry[measure], entry[f"{measure}_se"] or 0
            lines.setdefault(label or only_label, []).append(point)
    for k, (label, points) in enumerate(lines.items()):
        x, means, errors = np.transpose(sorted(points))
        style = _MARKERS[k % len(_MARKERS)]
        if numeric:
            style += "-"
        else:  # The points go side by side, so that their error bars do not cover each other.
            x = x + 0.4 * ((k + 0.5) / len(lines) - 0.5)
        ax.errorbar(x, means, errors, fmt=style, markersize=4, capsize=2, label=literal(label))

    ax.set(xlabel=setting, ylabel=_title(measure))
    ax.set_xscale("log" if numeric and min(ticks) > 0 else "linear")
    ax.set_xticks(ticks, [literal(value).removesuffix(".0") for value in values])
    if sum(len(str(value)) for value in values) > 36:
        for text in ax.get_xticklabels():
            text.set(rotation=30, ha="right", rotation_mode="anchor")
    ax.minorticks_off()
    if len(lines) > 5:  # A long legend would cover the lines.
        ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    elif len(lines) > 1:
        ax.legend(fontsize="small")
    return ax


def scores_by_beta(
    rows: Sequence[Row], ax: Any = None, *, measure: str = "test_fbeta", baseline: bool = True
) -> Any:
    """Plot the mean ``measure`` over all data sets against beta.

    ``baseline`` adds the score of predicting every row as positive.
    """
    ax = _draw_lines(rows, ax, "beta", measure, by_data=False)
    if baseline and measure.endswith("fbeta"):
        floor = summarise(_finished(rows), ["beta"], ["accept_everything"])
        points = sorted((entry["beta"], entry["accept_everything"]) for entry in floor)
        ax.plot(*np.transpose(points), "x--", color="0.4", markersize=4, label="accept everything")
    ax.legend(fontsize="small")
    return ax


def performance_profile(
    rows: Sequence[Row], ax: Any = None, *, by: str = "solver", measure: str = "seconds"
) -> Any:
    """Plot Dolan and Moré's profile: the share of problems solved within a factor of the best cost.

    A problem is a data set, a split and the other settings. A job that failed, or whose solver
    did not converge, counts as never solved.
    """
    rows = tidy(rows)
    blocks = matched_jobs(rows, by, measure).values()
    names = values_in(rows, by)
    _finished(rows)
    one_of("cost", measure, sorted(COSTS))

    def cost(job: Any) -> float:
        return np.inf if why_unusable(job, measure) else max(job[measure], 1e-12)

    costs = np.array([[cost(jobs.get(name)) for name in names] for jobs in blocks])
    ratios = costs / np.minimum(costs.min(axis=1, keepdims=True), 1e300)
    ax = new_axes(ax)
    end = 1.2 * ratios.max(where=np.isfinite(ratios), initial=1.5)
    for name, own, style in zip(names, ratios.T, cycle(("-", "--", "-.", ":"))):
        factors = np.unique(np.r_[1, own[np.isfinite(own)], end])
        shares = np.sort(own).searchsorted(factors, "right") / len(own)
        ax.step(factors, shares, style, where="post", label=literal(name))
    ax.set(xscale="log", xlim=(1, end), ylim=(-0.02, 1.02))
    ax.set(xlabel=f"{_title(measure)}, as a multiple of the best", ylabel="share of the problems")
    ax.set_title(f"Performance profile, {len(ratios)} problems")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter("{x:g}" if end < 10 else "")
    ax.legend(fontsize="small", loc="lower right", title=literal(by))
    return ax


def critical_difference(
    rows: Sequence[Row], ax: Any = None, *, by: str = "method", measure: str = "test_fbeta"
) -> Any:
    """Plot the mean ranks over data sets. Bars join those that Nemenyi's test cannot tell apart."""
    from scipy.stats import studentized_range

    result = compare(rows, by, measure)
    names = sorted(result.ranks, key=result.ranks.__getitem__)
    sets = len(result.means[result.baseline])
    if (k := len(names)) < 2:
        raise InputError(f"these rows have only one {by}: name a column that varies")
    ax = new_axes(ax)
    ranks = np.array([result.ranks[name] for name in names])
    critical = studentized_range.ppf(0.95, k, np.inf) * (k * (k + 1) / (12 * sets)) ** 0.5
    ends, firsts = np.unique(ranks.searchsorted(ranks + critical) - 1, return_index=True)
    bars = [(first, end) for first, end in zip(firsts, ends, strict=True) if end > first]
    for place, (name, rank) in enumerate(zip(names, ranks, strict=True)):
        is_left = place < k / 2
        depth = -len(bars) / 2 - 1 - (place if is_left else k - 1 - place)
        edge = 0.9 if is_left else k + 0.1
        ax.plot([rank, rank, edge], [0, depth, depth], color="0.3", linewidth=1)
        label = f" {literal(name)} ({rank:.2f}) "
        ax.text(edge, depth, label, ha="right" if is_left else "left", va="center", size="small")
    for place, (first, end) in enumerate(bars, 1):
        ax.plot(ranks[[first, end]] + [-0.03, 0.03], [-place / 2] * 2, color=ACCENT, linewidth=4)
    ax.set(xlim=(0.9, k + 0.1), ylim=(-(len(bars) + k) / 2 - 1, 0))
    ax.set(xticks=range(1, k + 1), yticks=[])
    ax.set_title(
        f"Mean rank by {literal(by)}\n{_title(measure)} on {plural(sets, 'data set')}\n"
        f"critical difference {critical:.2f}",
        fontsize="medium",
    )
    ax.xaxis.tick_top()
    ax.spines[["left", "right", "bottom"]].set_visible(False)
    return ax


def sweep_overview(rows: Sequence[Row]) -> Any:
    """Make a figure with a panel for each data set, and comparisons that suit what varies."""
    rows = tidy(rows)
    keys = varying_settings(rows)
    names = values_in(_finished(rows), "data")
    setting = "beta" if "beta" in keys or not keys else keys[0]
    drawers: list[Callable[[Any], Any]] = []
    if "solver" in keys:  # Solvers reach the same scores, and differ in their work.
        drawers = [partial(performance_profile, rows, measure=k) for k in ("seconds", "iterations")]
    elif len(names) > 2 and (by := [key for key in keys if key != "beta"]):
        with suppress(InputError):  # There are no ranks if one value failed on every split.
            compare(rows, by[0])
            drawers = [partial(critical_difference, rows, by=by[0])]
    if keys == ["solver"]:
        names = []
    axes = panels(len(names) + len(drawers))
    draw = scores_by_beta if setting == "beta" else partial(measure_by_setting, setting=setting)
    for (name, title), ax in zip(short_names(names).items(), axes, strict=False):
        draw([row for row in rows if row["data"] == name], ax).set_title(literal(title))
    legends = [legend for ax in axes[: len(names)] if (legend := ax.get_legend())]
    if len(legends) > 1:  # The legends are equal, so one below the panels replaces them.
        for legend in legends:
            legend.remove()
        entries = axes[0].get_legend_handles_labels()
        axes[0].figure.legend(*entries, loc="outside lower center", ncols=4)
    for drawer, ax in zip(drawers, axes[len(names) :], strict=True):
        drawer(ax)
    return axes[0].figure
