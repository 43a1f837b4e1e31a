"""The paper's loss, 4 R² sum(w alpha), and the radius-margin bound that it generalises."""

from dataclasses import dataclass

import numpy as np

from fbeta.selection.base import Loss
from fbeta.svm.dual import DualFit


@dataclass(frozen=True)
class FBetaBound:
    """Callut and Dupont's loss, as published. It often prefers a model that memorises."""

    has_gradient = True

    def __call__(self, trial: DualFit) -> Loss:
        rows, ball = trial.factor.rows, trial.sphere.support
        total = float((trial.cost * trial.solution.x).sum())
        # dK' moves c by -P dK' c, so one solve serves every hyperparameter.
        u, v = trial.factor.solve((trial.cost * trial.y)[rows], np.ones(len(rows)))
        of_total = trial.derivatives(rows, np.outer(v * u.sum() / v.sum() - u, trial.coef[rows]))
        lam = trial.sphere.x[ball]
        of_radius = trial.derivatives(ball, np.diag(lam) - np.outer(lam, lam))
        return Loss(
            4 * trial.radius2 * total,
            {k: 4 * (of_radius[k] * total + trial.radius2 * of_total[k]) for k in of_total},
        )


@dataclass(frozen=True)
class RadiusMargin(FBetaBound):
    """The paper's baseline: the standard machine and its bound, whatever beta is."""

    standard_machine = True
