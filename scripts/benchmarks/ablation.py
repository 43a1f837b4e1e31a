"""What each switch of the learned kernel is worth."""

import multiprocessing
import warnings
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks import protocol, tables
from fbeta import FBetaSVC
from fbeta.kernels import Learned

SWITCHES = [field.name for field in fields(Learned) if field.default is True]
OFF: dict[str, Any] = {"all on": {}, **{f"{k}=False": {k: False} for k in SWITCHES}}
KERNELS = {name: Learned(**settings) for name, settings in OFF.items()}


def _measure(path: Path, seed: int, most: int) -> list[tuple[float, float]]:
    """Each kernel's test F-beta and seconds. One fit serves every beta."""
    warnings.simplefilter("ignore")
    tables.warm_up()
    X, y, X_test, y_test = tables.split(path, seed, most)
    found = []
    for kernel in KERNELS.values():
        model = FBetaSVC(kernel=kernel, n_jobs=1, random_state=seed)
        seconds, _ = protocol.timed(lambda model=model: model.fit(X, y), 1)  # type: ignore[misc]
        found.append((tables.mean_score(model, X_test, y_test), seconds))
    return found


def switches(args: Namespace) -> None:
    paths = sorted(args.folder.glob("*.csv*"))
    jobs = [(path, seed, args.rows) for path in paths for seed in range(args.seeds)]
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        found = np.array(list(pool.map(_measure, *zip(*jobs, strict=True))))
    scores = found[..., 0].reshape(len(paths), args.seeds, -1).mean(axis=1)
    losses, lines = scores[:, :1] - scores, []
    for k, name in enumerate(KERNELS):
        most = f"{losses[:, k].max():.3f} ({tables.name_of(paths[losses[:, k].argmax()])})"
        means = f"{scores[:, k].mean():.4f}", f"{losses[:, k].mean():+.4f}"
        lines.append([name, *means, most if k else "", geometric_mean(found[:, k, 1])])
    protocol.table(["kernel", "F-beta", "loss", "largest loss", "seconds"], lines)


PARTS = {"switches": switches}
