"""LightGBM and CatBoost as a careful user would run them. The label 1 is positive."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from fbeta.runtime.checks import import_extra
from fbeta.selection.left_out import LeftOut
from fbeta.selection.outlook import Outlook

TREES, PATIENCE, FOLDS = 1000, 50, 5


def without_dates(X: Any) -> Any:
    """Each date as its day number, weekday, month and hour."""
    for name in X.select_dtypes("datetime"):
        moment, days = X[name].dt, (X[name] - np.datetime64(0, "s")).dt.days
        parts = {"weekday": moment.day_of_week, "month": moment.month, "hour": moment.hour}
        X = X.assign(**{name: days}, **{f"{name} {part}": v for part, v in parts.items()})
    return X


class Boosted:
    """Five models, each stopped early on its fold. Their scores are averaged.

    The trees do not depend on beta, so one fit serves every `threshold`. A column of ``text``
    becomes the out-of-fold score of a logistic regression on its TF-IDF.
    """

    def __init__(
        self,
        threads: int,
        seed: int,
        shuffled: bool = True,
        text: Sequence[str] = (),
        monotone: Mapping[str, int] | None = None,
    ) -> None:
        self.monotone = monotone or {}
        self.threads, self.seed, self.text = threads, seed, text
        self.folds = (
            StratifiedKFold(FOLDS, shuffle=True, random_state=seed) if shuffled else KFold(FOLDS)
        )

    def prepared(self, X: Any) -> Any:
        raise NotImplementedError

    def fit_fold(self, X: Any, y: Any, held: tuple[Any, Any]) -> Any:
        raise NotImplementedError

    def raw(self, model: Any, X: Any) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        X, self.readers = without_dates(X), {}
        for name in self.text:
            words = X[name].fillna("")
            reader = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(C=10))
            scores = cross_val_predict(reader, words, y, cv=self.folds, method="decision_function")
            X, self.readers[name] = X.assign(**{name: scores}), reader.fit(words, y)
        self.levels = {
            name: X[name].dropna().unique() for name in X.select_dtypes(exclude="number")
        }
        self.signs = [self.monotone.get(name, 0) for name in X]
        X, self.positive = self.prepared(X), y == 1
        self.models, self.left_out, y = [], np.empty(len(y)), self.positive.astype(int)
        for train, held in self.folds.split(X, y):
            self.models.append(self.fit_fold(X.iloc[train], y[train], (X.iloc[held], y[held])))
            self.left_out[held] = self.raw(self.models[-1], X.iloc[held])
        return self

    def decision_function(self, X: Any) -> Any:
        scores = {
            k: reader.decision_function(X[k].fillna("")) for k, reader in self.readers.items()
        }
        X = self.prepared(without_dates(X).assign(**scores))
        return np.mean([self.raw(model, X) for model in self.models], axis=0)

    def left_out_at(self, beta: float) -> Outlook:
        return Outlook(LeftOut.plain(self.left_out, self.positive), beta)

    def threshold(self, beta: float) -> float:
        """By fbeta's rule, on the out-of-fold scores."""
        return self.left_out_at(beta).best_threshold()


class LightGBM(Boosted):
    def prepared(self, X: Any) -> Any:
        pandas = import_extra("pandas", "bench")
        known = {
            name: pandas.Categorical(X[name].where(X[name].isin(levels)), levels)
            for name, levels in self.levels.items()
        }
        return X.assign(**known).set_axis(range(X.shape[1]), axis=1)

    def fit_fold(self, X: Any, y: Any, held: tuple[Any, Any]) -> Any:
        lightgbm = import_extra("lightgbm", "bench")
        settings = {"objective": "binary", "learning_rate": 0.05, "seed": self.seed, "verbose": -1}
        settings |= {"bagging_fraction": 0.8, "bagging_freq": 1, "feature_fraction": 0.8}
        settings |= {"monotone_constraints": self.signs} if self.monotone else {}
        train = lightgbm.Dataset(X, y)
        return lightgbm.train(
            settings | {"num_threads": self.threads},
            train,
            TREES,
            [lightgbm.Dataset(*held, reference=train)],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        )

    def raw(self, model: Any, X: Any) -> Any:
        return model.predict(X, raw_score=True, num_threads=self.threads)


class CatBoost(Boosted):
    def prepared(self, X: Any) -> Any:
        return X.fillna(dict.fromkeys(self.levels, ""))

    def fit_fold(self, X: Any, y: Any, held: tuple[Any, Any]) -> Any:
        model = import_extra("catboost", "bench").CatBoostClassifier(
            iterations=TREES,
            learning_rate=0.08,
            early_stopping_rounds=PATIENCE,
            cat_features=list(self.levels),
            thread_count=self.threads,
            random_seed=self.seed,
            allow_writing_files=False,
            verbose=False,
        )
        return model.fit(X, y, eval_set=held)

    def raw(self, model: Any, X: Any) -> Any:
        return model.predict(X, prediction_type="RawFormulaVal", thread_count=self.threads)
