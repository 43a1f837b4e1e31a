"""How far each estimate of generalisation is from the test score, for one model a split."""

import warnings
from argparse import Namespace
from collections import defaultdict

import numpy as np

from benchmarks import protocol
from fbeta import FBetaSVC
from fbeta.errors import FBetaWarning


def distances(args: Namespace) -> None:
    warnings.simplefilter("ignore", FBetaWarning)
    found = defaultdict(list)
    for data in protocol.load(args).values():
        for seed in range(args.seeds):
            X, y, X_test, y_test = protocol.capped(data.X, data.y, seed)
            # The bounds speak of threshold 0, so every method is judged there.
            model = FBetaSVC(
                beta=2, kernel="rbf", threshold=0, pos_label=1, n_jobs=args.threads
            ).fit(X, y)
            test = model.scores(X_test, y_test)
            for name, estimate in model.compare_estimates(X, y).items():
                fbeta, error = np.array([estimate.fbeta, estimate.error], dtype=float)
                found[name].append([fbeta - test.fbeta, error - test.error, estimate.seconds])
    rows = []
    for name, measured in found.items():
        fbeta, error, seconds = np.transpose(measured)
        sizes = (
            [f"{fbeta.mean():+.3f}", np.abs(fbeta).mean()] if np.isfinite(fbeta).all() else ["", ""]
        )
        rows.append([name, *sizes, f"{error.mean():+.3f}", f"{1000 * seconds.mean():.1f}"])
    protocol.table(["method", "F2 - test", "its size", "error - test", "ms"], rows)


PARTS = {"distances": distances}
