"""Every criterion on the small sets, every backend on OP3 and OP4, and the time of `select`."""

import warnings
from argparse import Namespace
from functools import partial
from statistics import fmean, geometric_mean
from typing import Any

from benchmarks import peers, protocol, solvers
from benchmarks.protocol import BETAS
from fbeta import plots
from fbeta.errors import FBetaWarning
from fbeta.selection import select
from fbeta.selection.criteria import CRITERIA
from fbeta.sweep import compare

SELECT_ROWS = (300, 1000, 3000)


def criteria(args: Namespace) -> None:
    """The RBF kernel at the paper's threshold of 0, and the default with its tuned threshold."""
    methods: dict[str, dict[str, Any]] = {"span, tuned threshold": {}}
    methods |= {name: {"criterion": name, "threshold": 0} for name in CRITERIA.entries}
    rows = protocol.run(args, "criteria", protocol.load(args), methods)
    (args.out / "criteria.tex").write_text(compare(rows).table("latex"), encoding="utf-8")
    by_beta = [compare(rows, where={"beta": beta}).means for beta in BETAS]
    seconds, degenerate = protocol.means(rows, "seconds"), compare(rows).degenerate
    lines: list[list[Any]] = []
    for name in methods:
        scores = [fmean(means[name].values()) for means in by_beta]
        time, counts = geometric_mean(seconds[name].values()), "{} of {}".format(*degenerate[name])
        lines.append([name, *scores, fmean(scores), time, counts])
    everything = [fmean(r["accept_everything"] for r in rows if r["beta"] == b) for b in BETAS]
    header = ["Criterion", *(f"F{beta:g}" for beta in BETAS), "Mean", "Seconds", "Degenerate"]
    protocol.table(header, [*lines, ["accept everything", *everything, fmean(everything), "", ""]])

    names, *_, means, times, _ = zip(*sorted(lines, key=lambda line: line[-3]), strict=True)
    left, right = plots.panels(2)
    left.bar_label(left.barh(names, means), fmt="%.3f", label_type="center", color="white")
    left.axvline(fmean(everything), color="0.3", linestyle="--", label="accept everything")
    left.set(xlabel="mean test F-beta", title="Quality", xlim=(0, 0.75))
    left.figure.legend(loc="outside lower center")
    right.bar_label(right.barh(names, times, log=True), fmt="%.2g", padding=2)
    right.set(xlabel="seconds for a fit", title="Time", yticks=[])
    right.margins(x=0.12)
    plots.save(left.figure, args.out / "criteria.png")


def grid(args: Namespace) -> None:
    """``kernel="rbf"`` against scikit-learn's grid search."""
    rows = protocol.run(args, "grid", protocol.load(args), {"rbf": {}, "grid": peers.Grid})
    scores = {
        k: round(protocol.overall(v), 3) for k, v in protocol.means(rows, "test_fbeta").items()
    }
    print("mean F-beta:", scores)
    print("times faster:", protocol.speed_up_text(protocol.speed_ups(rows, "rbf", "grid")))


def select_times(args: Namespace) -> None:
    """`select` with its defaults at beta 2, on the magic set."""
    warnings.simplefilter("ignore", FBetaWarning)
    data, lines = protocol.load(args, ["magic"])["magic"], []
    select(*protocol.draw(data.X, data.y, 0, 100)[:2])  # This loads the compiled code.
    for name in ("fbeta_bound", "radius_margin", "span"):
        cells = []
        for rows in SELECT_ROWS:
            X, y, *_ = protocol.draw(data.X, data.y, 0, rows)
            seconds, found = protocol.timed(partial(select, X, y, beta=2, criterion=name), 1)
            cells.append(f"{seconds:.2f} ({found.evaluations})")
        lines.append([name, *cells])
    protocol.table(["Seconds (evaluations)", *(f"{n:,} rows" for n in SELECT_ROWS)], lines)


PARTS = {"criteria": criteria, "grid": grid, "backends": solvers.backends, "select": select_times}
