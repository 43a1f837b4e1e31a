"""Test F-beta under the protocol, and how well the estimate foretells it."""

from argparse import Namespace

import numpy as np

from benchmarks import peers, protocol
from benchmarks.protocol import means, overall
from fbeta import plots
from fbeta.sweep import compare

NOISY_SETS = ("banana", "phoneme", "pima", "yeast3", "magic", "page-blocks")
OURS = {
    "learned": {"kernel": "auto"},
    "rbf": {},
    "best": {"scale": "best", "kernel": "best"},
    "per_feature": {"widths": "per_feature"},
}
RIVALS = {"grid": peers.Grid, "forest": peers.Forest, "boosting": peers.Boosting}


def scores(args: Namespace) -> None:
    others = (
        {} if args.no_peers else {**RIVALS, "SVC()": peers.untuned, "calibrated": peers.calibrated}
    )
    rows = protocol.run(args, "quality", protocol.load(args), {**OURS, **others})
    score = means(rows, "test_fbeta")
    score.pop("calibrated", None)
    ranked = [row for row in rows if row["method"] in score]
    print(compare(ranked, baseline="rbf" if args.no_peers else "grid").table("markdown") + "\n")
    print("mean F-beta:", {name: round(overall(by_set), 4) for name, by_set in score.items()})
    for method in ("learned", "rbf", "best"):
        of_method = [row for row in rows if row["method"] == method]
        error = np.array([row["estimated_fbeta"] - row["test_fbeta"] for row in of_method])
        covered = np.mean(
            [r["estimated_low"] <= r["test_fbeta"] <= r["estimated_high"] for r in of_method]
        )
        print(f"{method}: {overall(means(of_method, 'evaluations')[method]):.1f} evaluations a fit")
        print(f"  estimate - test: mean {error.mean():+.4f}, mean size {np.abs(error).mean():.4f}")
        print(f"  the 90% interval held the test score in {covered:.1%} of {len(of_method)} fits")
        if not args.no_peers:
            gaps = {k: v - max(score[peer][k] for peer in RIVALS) for k, v in score[method].items()}
            worst = min(gaps, key=gaps.__getitem__)
            print(f"  against each set's best peer: at worst {gaps[worst]:+.4f} ({worst})")
            ratios = protocol.speed_ups(rows, method, "grid")
            print(f"  times faster than the grid: {protocol.speed_up_text(ratios)}")
    brier = means(rows, "test_brier")
    print("Brier:", {k: round(overall(brier[k]), 4) for k in ("rbf", "calibrated") if k in brier})
    if not args.no_peers:
        _draw(rows, score["learned"], score["grid"], args)


def _draw(
    rows: protocol.Rows, ours: dict[str, float], grid: dict[str, float], args: Namespace
) -> None:
    ratios = protocol.speed_ups(rows, "learned", "grid")
    names = sorted(ours, key=lambda name: ours[name] - grid[name])
    left, right = plots.panels(2)
    left.barh(names, [ours[name] - grid[name] for name in names])
    left.set(xlabel="test F-beta, learned kernel minus the grid", title="Quality")
    right.bar_label(right.barh(names, [ratios[name] for name in names]), fmt="%.0f", padding=2)
    right.set(xlabel="times faster than the grid", title="Speed", yticks=[])
    right.margins(x=0.1)
    plots.save(left.figure, args.out / "grid.png")


def noise(args: Namespace) -> None:
    methods = {name: OURS[name] for name in ("rbf", "per_feature", "learned")}
    sets = protocol.load(args, NOISY_SETS)
    rows = protocol.run(args, "noise", sets, methods, [1], protocol.with_noise)
    print(compare(rows, baseline="per_feature").table("markdown"))


PARTS = {"scores": scores, "noise": noise}
