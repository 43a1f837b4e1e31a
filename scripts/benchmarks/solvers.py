"""Single solves and predictions."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks import protocol
from benchmarks.protocol import race, table, timed
from fbeta import FBetaSVC, plots
from fbeta.errors import FBetaWarning
from fbeta.solvers import SMO, available_solvers, solve
from fbeta.svm import op3, op4

BETA = 2.0
#: LIBSVM's default, used on both sides.
TOLERANCE = 1e-3
SIZES = {
    "spambase": 2000,
    "phoneme": 3000,
    "page-blocks": 4000,
    "satimage-4": 5000,
    "magic": 7000,
    "letter-vowel": 10_000,
}
#: Beyond these sizes a solve takes minutes.
_PATIENCE = {"slsqp": 400, "osqp": 1600}


def _problems(args: Namespace) -> Iterator[tuple[str, protocol.Halves, float]]:
    """Each set, with the sigma that equals scikit-learn's default gamma."""
    for name, data in sorted(protocol.load(args, SIZES).items(), key=lambda entry: SIZES[entry[0]]):
        yield (
            f"{name}, {SIZES[name]:,}",
            protocol.draw(data.X, data.y, 0, SIZES[name]),
            (data.X.shape[1] / 2) ** 0.5,
        )


def backends(args: Namespace) -> None:
    data = protocol.load(args, ["magic"])["magic"]
    rows, lines = [], dict[tuple[str, str], list[Any]]()
    for size in (100, 400, 1600, 6400):
        X, y, _, _ = protocol.draw(data.X, data.y, 0, size)
        for title, build in (("OP3", op3), ("OP4", op4)):
            nearby = solve(build(X, y, C=10 / 1.2, sigma=2 * 1.05, beta=BETA)).x
            for name in ("auto", *available_solvers()):
                if size > _PATIENCE.get(name, size):
                    continue
                cells: list[Any] = []
                for start in (None, nearby):
                    make = partial(build, X, y, C=10, sigma=2, beta=BETA)
                    work = partial(lambda make, *rest: solve(make(), *rest), make, name, start)
                    seconds, found = timed(work, 1 if name in _PATIENCE and size > 100 else 3)
                    cells += [
                        f"{1000 * seconds:,.1f}",
                        f"{found.iterations:,}",
                        f"{found.residual:.0e}",
                    ]
                    if start is None:
                        lines.setdefault((title, name), []).append((size, seconds))
                rows.append([title, f"{size:,}", name, *cells])
    header = ["cold ms", "iterations", "residual", "warm ms", "iterations", "residual"]
    table(["problem", "rows", "backend", *header], sorted(rows, key=lambda row: row[0]))
    axes = dict(zip(("OP3", "OP4"), plots.panels(2), strict=True))
    for (title, name), points in lines.items():
        axes[title].loglog(*zip(*points, strict=True), "o-", label=name)
        axes[title].set(xlabel="rows", ylabel="seconds", title=f"{title}, cold")
    axes["OP3"].legend()
    plots.save(axes["OP3"].figure, args.out / "solvers.png")


def _libsvm_op3(X: Any, y: Any, C: float, sigma: float) -> Any:
    K = rbf_kernel(X, gamma=0.5 / sigma**2)
    K[np.diag_indices(len(K))] += 1 / (C * np.where(y > 0, BETA**2, 1))
    return SVC(kernel="precomputed", C=1e10, tol=TOLERANCE).fit(K, y)


def _our_op3(X: Any, y: Any, C: float, sigma: float) -> Any:
    return solve(op3(X, y, C=C, sigma=sigma, beta=BETA), SMO(TOLERANCE))


def libsvm(args: Namespace) -> None:
    rows = []
    for name, (X, y, _, _), sigma in _problems(args):
        cells = []
        for C in (1.0, 10.0):
            works = [partial(solver, X, y, C, sigma) for solver in (_our_op3, _libsvm_op3)]
            (ours, found), (theirs, model) = race(works)
            if (
                not found.converged
                or abs(np.abs(model.dual_coef_).sum() / found.x.sum() - 1) > 1e-3
            ):
                raise SystemExit(f"the two solvers disagree on {name}")
            cells += [ours, f"{theirs / ours:.1f}"]
        rows.append([name, *cells])
    table(["set, rows", "C = 1: seconds", "times faster", "C = 10: seconds", "times faster"], rows)


def hinge(args: Namespace) -> None:
    """One hinge fit, and then prediction by it."""
    warnings.simplefilter("ignore", FBetaWarning)
    rivals: dict[str, Any] = {"SVC": SVC}
    try:
        from sklearnex.svm import SVC as IntelSVC

        rivals["intelex"] = lambda **settings: IntelSVC(**settings).set_params(n_jobs=args.threads)
    except ImportError:
        print("scikit-learn-intelex is not installed, and is left out\n")
    rows, ratios = [], []
    for name, (X, y, X_test, _), sigma in _problems(args):
        new = np.resize(X_test, (20_000, X.shape[1]))
        for C in (1.0, 10.0):
            plain = {"loss": "hinge", "threshold": 0, "scale": None, "n_jobs": args.threads}
            settings = {
                "C": C,
                "gamma": 0.5 / sigma**2,
                "class_weight": {1: BETA**2},
                "tol": TOLERANCE,
            }
            models = [
                FBetaSVC(BETA, C=C, sigma=sigma, **plain),
                *(make(**settings) for make in rivals.values()),
            ]
            fits = [timed(partial(model.fit, X, y))[0] for model in models]
            rates = [
                len(new) * len(model.support_) / timed(partial(model.decision_function, new), 2)[0]
                for model in models
            ]
            ratios.append(
                [fit / fits[0] for fit in fits[1:]] + [rates[0] / rate for rate in rates[1:]]
            )
            rows.append(
                [
                    name,
                    f"{C:g}",
                    fits[0],
                    f"{rates[0] / 1e6:,.0f}",
                    *(f"{r:.1f}" for r in ratios[-1]),
                ]
            )
    mean = [f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True)]
    versus = [f"{job}: times faster than {name}" for job in ("fit", "predict") for name in rivals]
    header = ["set, rows", "C", "fit, s", "million kernel values a second", *versus]
    table(header, [*rows, ["geometric mean", "", "", "", *mean]])


PARTS = {part.__name__: part for part in (libsvm, hinge)}
