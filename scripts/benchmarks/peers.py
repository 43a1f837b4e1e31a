"""What people use today. Each is made as a sweep makes a method; the label 1 is positive."""

from typing import Any, Self

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.metrics import fbeta_score, make_scorer, precision_recall_curve
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.svm import SVC

from fbeta.runtime.checks import import_extra


class Peer:
    """A classifier that is chosen, and then given a threshold from 5-fold scores."""

    def __init__(self, beta: float, n_jobs: int, random_state: int) -> None:
        self.beta, self.n_jobs, self.seed = beta, n_jobs, random_state
        self.scorer = make_scorer(fbeta_score, beta=beta, zero_division=0)
        self.folds = StratifiedKFold(5, shuffle=True, random_state=random_state)
        self.shared = {"scoring": self.scorer, "cv": self.folds, "n_jobs": n_jobs}

    def choose(self, X: Any, y: Any) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        self.model = TunedThresholdClassifierCV(self.choose(X, y), **self.shared).fit(X, y)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(X)


def _space(features: int) -> dict[str, Any]:
    return {
        "C": 2.0 ** np.arange(-3, 10, 2),
        "gamma": 2.0 ** np.arange(-6, 5, 2) / features,
        "class_weight": [None, "balanced"],
    }


class Grid(Peer):
    """84 settings by 5 folds."""

    def choose(self, X: Any, y: Any) -> Any:
        search = GridSearchCV(SVC(), _space(X.shape[1]), refit=False, **self.shared)
        return SVC(**search.fit(X, y).best_params_)


class Halving(Peer):
    """The same settings, by successive halving."""

    def choose(self, X: Any, y: Any) -> Any:
        space = _space(X.shape[1])
        search = HalvingGridSearchCV(
            SVC(), space, refit=False, random_state=self.seed, **self.shared
        )
        return SVC(**search.fit(X, y).best_params_)


class Optuna(Peer):
    """30 trials within the grid's ranges."""

    def choose(self, X: Any, y: Any) -> Any:
        optuna, space = import_extra("optuna", "bench"), _space(X.shape[1])
        optuna.logging.set_verbosity(optuna.logging.ERROR)

        def objective(trial: Any) -> float:
            params = {
                k: trial.suggest_float(k, *space[k][[0, -1]], log=True) for k in ("C", "gamma")
            }
            weight = trial.suggest_categorical("class_weight", space["class_weight"])
            return cross_val_score(SVC(**params, class_weight=weight), X, y, **self.shared).mean()

        sampler = optuna.samplers.TPESampler(seed=self.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(objective, n_trials=30)
        return SVC(**study.best_params)


class Boosting(Peer):
    def choose(self, X: Any, y: Any) -> Any:
        return HistGradientBoostingClassifier(random_state=self.seed)


class Forest(Peer):
    """300 trees, with the threshold from out-of-bag scores."""

    def fit(self, X: Any, y: Any) -> Self:
        settings = {"oob_score": True, "n_jobs": self.n_jobs, "random_state": self.seed}
        self.model = RandomForestClassifier(300, **settings).fit(X, y)
        p, r, cuts = precision_recall_curve(y, self.model.oob_decision_function_[:, 1])
        self.cut = cuts[(p * r / np.maximum(self.beta**2 * p + r, 1e-12))[:-1].argmax()]
        return self

    def predict(self, X: Any) -> Any:
        return self.model.classes_[(self.model.predict_proba(X)[:, 1] >= self.cut).astype(int)]


def untuned(**_: Any) -> Any:
    return SVC()


def calibrated(n_jobs: int, **_: Any) -> Any:
    return CalibratedClassifierCV(SVC(), n_jobs=n_jobs)
