#!/usr/bin/env python3
"""Rerun the experiments of Callut and Dupont (2005) and draw figures 2 to 5. See docs/paper.md."""

import argparse
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fbeta import FBetaSVC, plots
from fbeta.errors import FBetaWarning
from fbeta.io import read_data
from fbeta.metrics import Scores, scores
from fbeta.runtime.checks import import_extra
from fbeta.selection import Point, evaluate, select
from fbeta.sweep import Dataset, published, summarise, sweep
from fbeta.sweep.summary import is_degenerate

DIABETES = Path(__file__).parents[1] / "tests" / "data" / "diabetes.csv"
BETAS = (0.1, 0.25, 0.5, 1, 2, 4, 10)
PRIORS = (0.1, 0.3, 0.5, 0.7, 0.9)
#: Between the means of two unit Gaussians in 10 dimensions: "largely overlapping".
DISTANCE = 1.5
#: Figure 4 also has means that are 1 apart in each coordinate.
PAIRS = {"means 1.5 apart": DISTANCE, "means 1 apart in each coordinate": 10**0.5}
#: Where the paper's descent ended.
PAPERS_POINT: dict[str, Any] = {"C": 4.33, "sigma": 1.94}
TEST_ROWS, TRAIN_ROWS, POOL = 1000, 600, 20_000
#: The contour levels of the loss, as multiples of its least value.
RATIOS = (1, 1.05, 1.1, 1.2, 1.5, 2, 5, 10, 100)
PUBLISHED = published.DEFAULTS | {"scale": "standard"}
_LINEAR = {"kernel": "linear", "C": 1, "threshold": 0, "scale": None}
PLAIN = {
    "F-beta SVM": _LINEAR,
    "standard SVM": _LINEAR | {"criterion": "radius_margin"},
    "span criterion": {},
}
SELECTED: dict[str, dict[str, Any]] = {
    "F-beta selection": PUBLISHED | {"criterion": "fbeta_bound"},
    "radius-margin": PUBLISHED | {"criterion": "radius_margin"},
    "span criterion": {},
}


def gaussians(prior: float, distance: float = DISTANCE) -> Dataset:
    """The fixed test rows, then a pool from which training sets are drawn."""
    rng = np.random.default_rng(0)
    y = np.concatenate([np.where(np.arange(n) < prior * n, 1, -1) for n in (TEST_ROWS, POOL)])
    return Dataset(rng.normal(size=(len(y), 10)) + y[:, None] * distance / 2 / 10**0.5, y, None, 1)


def resample(X: Any, y: Any, seed: int) -> tuple[Any, Any, Any, Any]:
    rows = TEST_ROWS + np.random.default_rng(seed).choice(POOL, TRAIN_ROWS, replace=False)
    return X[rows], y[rows], X[:TEST_ROWS], y[:TEST_ROWS]


def report(title: str, rows: list[dict[str, Any]]) -> None:
    """Print the mean test F-beta by method and beta, and how many models were degenerate."""
    betas = [f"{beta:g}" for beta in dict.fromkeys(row["beta"] for row in rows)]
    print(f"\n{title}\n\n| method | {' | '.join(betas)} | degenerate |")
    print("|---" * (len(betas) + 2) + "|")
    for method in [*dict.fromkeys(row["method"] for row in rows), "accept everything"]:
        of_method = [row for row in rows if row["method"] == method]
        measure = "test_fbeta" if of_method else "accept_everything"
        cells = [
            f"{entry[measure]:.3f}" for entry in summarise(of_method or rows, ["beta"], [measure])
        ]
        count = f"{sum(map(is_degenerate, of_method))} of {len(of_method)}" if of_method else ""
        print(f"| {method} | {' | '.join(cells)} | {count} |")


def compare(rows: list[dict[str, Any]], title: str, path: Path) -> None:
    """Figures 2 and 5: the methods, and then the first one's precision and recall."""
    report(title, rows)
    left, right = plots.panels(2)
    plots.scores_by_beta(rows, left).set_title(title)
    first = [row for row in rows if row["method"] == rows[0]["method"]]
    for name in ("precision", "recall", "fbeta"):
        relabelled = [row | {"method": name.replace("fbeta", "F-beta")} for row in first]
        plots.scores_by_beta(relabelled, right, measure=f"test_{name}", baseline=False)
    right.set(title=rows[0]["method"], ylabel="test score")
    plots.save(left.figure, path)


def figure3(rows: list[dict[str, Any]], path: Path) -> None:
    axes = plots.panels(len(PRIORS))
    for prior, ax in zip(PRIORS, axes, strict=True):
        of_prior = [row for row in rows if row["data"] == str(prior)]
        report(f"Figure 3: positive prior {prior}", of_prior)
        plots.scores_by_beta(of_prior, ax).set(title=f"Positive prior {prior}", ylim=(-0.02, 1.02))
    plots.save(axes[0].figure, path)


def tested(point: Point, X: Any, y: Any, beta: float = 2) -> Scores:
    return scores(y, np.where(point.decision_function(X) > 0, 1, -1), beta=beta)


def descent(title: str, distance: float, repeats: int, left: Any, right: Any) -> None:
    """One row of figure 4, for the training set whose descent ends on the median score."""
    data = gaussians(0.3, distance)
    draws = [resample(data.X, data.y, seed) for seed in range(repeats)]
    searches = [select(X, y, beta=2) for X, y, *_ in draws]
    ends = [tested(s.best, *halves[2:]).fbeta for halves, s in zip(draws, searches, strict=True)]
    at_papers_point = [
        tested(evaluate(X, y, beta=2, **PAPERS_POINT), *test).fbeta for X, y, *test in draws
    ]
    print(f"\nFigure 4, {title}. Test F2: the least, the median, the most")
    for name, values in (
        ("at the descent's end", ends),
        ("at the paper's C and sigma", at_papers_point),
    ):
        print(f"  {name}: {np.quantile(values, [0, 0.5, 1]).round(3)}")
    print(f"  evaluations: {np.median([search.evaluations for search in searches]):g}")
    middle = np.argsort(ends)[repeats // 2]
    search, (X, y, X_test, y_test) = searches[middle], draws[middle]
    along = [tested(point, X_test, y_test) for point in search.points]
    steps = range(1, len(along) + 1)
    left.plot(steps, [point.value for point in search.points], ".-")
    left.set(xlabel="evaluation", ylabel="F-beta loss", title=title.capitalize())
    for name, label in (("precision", "precision"), ("recall", "recall"), ("fbeta", "F2")):
        right.plot(steps, [getattr(own, name) for own in along], ".-", label=label)
    levels = {
        "the paper's C and sigma": at_papers_point[middle],
        "span criterion": FBetaSVC(2, kernel="rbf").fit(X, y).score(X_test, y_test),
        "accept everything": along[0].accept_everything().fbeta,
    }
    for (name, level), colour in zip(levels.items(), ("C3", "C4", "0.4"), strict=True):
        right.axhline(level, linestyle="--", linewidth=1, color=colour, label=f"F2, {name}")
    right.set(xlabel="evaluation", ylabel="test score", title="On the test rows", ylim=(0, 1.02))
    for ax in (left, right):
        ax.xaxis.get_major_locator().set_params(integer=True)


def figure4(repeats: int, path: Path) -> None:
    axes = plots.panels(2 * len(PAIRS), across=2)
    for pair, left, right in zip(PAIRS.items(), axes[::2], axes[1::2], strict=True):
        descent(*pair, repeats, left, right)
    figure = axes[0].figure
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    plots.save(figure, path)


def landscape(size: int, path: Path) -> None:
    """The paper's loss and the test F-beta over C and sigma, on halves of Diabetes."""
    data = read_data(DIABETES)
    X, y = np.asarray(data.X), np.where(data.y == "positive", 1, -1)
    X, half = (X - X.mean(axis=0)) / X.std(axis=0), len(y) // 2
    train, test = (X[:half], y[:half]), (X[half:], y[half:])
    Cs, sigmas, axes = (
        np.geomspace(0.01, 1e4, size),
        np.geomspace(0.1, 30, size),
        plots.panels(4, 2),
    )
    for beta, pair in zip((1, 2), (axes[:2], axes[2:]), strict=True):
        at = partial(evaluate, *train, beta=beta, criterion="fbeta_bound")
        grid: list[Any] = [at(C=C, sigma=sigma) for sigma in sigmas for C in Cs]
        gap = max(abs(2 * (1 + beta**2) * k.radius2 * k.alpha.sum() / k.value - 1) for k in grid)
        losses, fbeta = np.transpose([(k.value, tested(k, *test, beta).fbeta) for k in grid])
        end = select(*train, beta=beta).best
        print(f"\nBeta {beta}: the loss is 2 (1 + beta²) R² sum(alpha), to within {gap:.0e}")
        print(
            f"  test F-beta: {tested(end, *test, beta).fbeta:.2f} where the descent ends, "
            f"at C {end.C:.3g} and sigma {end.sigma:.3g}; {fbeta.max():.2f} at best"
        )
        panels = {
            f"The paper's loss over its least, beta {beta}": (
                losses / losses.min(),
                RATIOS,
                "YlGnBu",
            ),
            f"Test F{beta} at threshold 0": (fbeta, np.linspace(0, 0.9, 10), "YlGnBu_r"),
        }
        for ax, (title, (values, levels, colours)) in zip(pair, panels.items(), strict=True):
            norm = import_extra("matplotlib.colors", "plot").BoundaryNorm(levels, 256, extend="max")
            filled = ax.contourf(
                Cs,
                sigmas,
                values.reshape(size, size),
                levels,
                cmap=colours,
                norm=norm,
                extend="max",
            )
            ax.figure.colorbar(filled, ax=ax, format="%g")
            ax.plot(end.C, end.sigma, "*", color="C3", markersize=13, label="the descent's end")
            place = grid[fbeta.argmax()]
            ax.plot(place.C, place.sigma, "o", color="C1", mec="black", label="the best test score")
            ax.set(xscale="log", yscale="log", xlabel="C", ylabel="sigma", title=title)
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    plots.save(axes[0].figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the figures")
    parser.add_argument("--repeats", type=int, default=10, help="the paper's is 10")
    parser.add_argument(
        "--betas", type=float, nargs="+", default=BETAS, help="default: the paper's"
    )
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes")
    args = parser.parse_args()
    plots.require_format("figure.png")
    args.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", FBetaWarning)  # Degenerate models are counted instead.
    shared = {
        "grid": {"beta": args.betas},
        "repeats": args.repeats,
        "jobs": args.jobs,
        "verbose": sys.stderr.isatty(),
    }
    rows = sweep({str(p): gaussians(p) for p in PRIORS}, methods=PLAIN, split=resample, **shared)
    compare(
        [r for r in rows if r["data"] == "0.3"], "Figure 2: Gaussians", args.out / "figure2.png"
    )
    figure3(rows, args.out / "figure3.png")
    figure4(args.repeats, args.out / "figure4.png")
    landscape(3 + 2 * args.repeats, args.out / "landscape.png")
    data = read_data(DIABETES)
    larger = Dataset(data.X, data.y, pos_label="negative")  # The paper's positive class.
    rows = sweep({"diabetes": larger}, methods=SELECTED, holdout=0.5, **shared)
    compare(rows, "Figure 5: Diabetes", args.out / "figure5.png")


if __name__ == "__main__":
    main()
