"""Pictures of a sweep's results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fbeta.errors import InputError
from fbeta.plots.figures import MARKERS, literal, new_axes, panels
from fbeta.runtime.checks import one_of
from fbeta.sweep.results import Row, summarise, varying


def scores_by_beta(
    rows: Sequence[Row], ax: Any = None, *, measure: str = "test_fbeta", baseline: bool = True
) -> Any:
    """A sweep's mean ``measure`` against beta, with standard errors: a line for each method.

    A method is a combination of the other settings that vary. ``baseline`` adds the F-beta of
    accepting everything.
    """
    rows = [row for row in rows if not row["error"]]
    if not rows:
        raise InputError("there are no finished jobs to plot")
    one_of(
        "measure", measure, [name for name, value in rows[0].items() if not isinstance(value, str)]
    )
    ax, keys = new_axes(ax), [name for name in varying(rows) if name != "beta"]
    lines: dict[str, list[Row]] = {}
    for entry in summarise(rows, [*keys, "beta"], [measure]):
        name = ", ".join(
            str(entry[k]) if k in ("method", "criterion") else f"{k} {entry[k]}" for k in keys
        )
        lines.setdefault(name or rows[0]["method"] or "fbeta", []).append(entry)
    for place, (name, entries) in enumerate(lines.items()):
        points = sorted(
            (e["beta"], e[measure], e[f"{measure}_se"] or 0)
            for e in entries
            if e[measure] is not None
        )
        if points:
            marker = MARKERS[place % len(MARKERS)]
            ax.errorbar(
                *zip(*points, strict=True),
                marker=marker,
                markersize=4,
                capsize=2,
                label=literal(name),
            )
    if baseline and measure.endswith("fbeta"):
        floor = sorted(
            (e["beta"], e["accept_everything"])
            for e in summarise(rows, ["beta"], ["accept_everything"])
        )
        ax.plot(
            *zip(*floor, strict=True), "x--", color="0.4", markersize=4, label="accept everything"
        )
    betas = sorted({row["beta"] for row in rows})
    ax.set(xscale="log", xlabel="beta", ylabel=measure.replace("_", " ").replace("fbeta", "F-beta"))
    ax.set_xticks(betas, [f"{beta:g}" for beta in betas])
    ax.minorticks_off()
    ax.legend(fontsize="small")
    return ax


def sweep_overview(rows: Sequence[Row]) -> Any:
    """A figure of `scores_by_beta` for each data set."""
    names = list(dict.fromkeys(row["data"] for row in rows if not row["error"]))
    axes = panels(len(names))
    for name, ax in zip(names, axes, strict=True):
        scores_by_beta([row for row in rows if row["data"] == name], ax).set_title(
            literal(Path(name).name)
        )
    return axes[0].figure
