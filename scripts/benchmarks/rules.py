"""Monotone rules against LightGBM with the same ones, and how little a refit changes."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks import forward, tables, trees
from benchmarks.protocol import table, timed
from fbeta import FBetaSVC
from fbeta.runtime.checks import import_extra

_LATE = [f"NumberOfTime{days}DaysPastDueNotWorse" for days in ("30-59", "60-89")]
#: The columns with which a positive may only get likelier, and those with which less likely.
RULES = {
    "give_me_credit": (
        ["RevolvingUtilizationOfUnsecuredLines", "NumberOfTimes90DaysLate", *_LATE],
        ["MonthlyIncome"],
    ),
    "hmeq": (["DEROG", "DELINQ", "NINQ", "DEBTINC"], ["CLAGE"]),
    "credit_default": (["PAY_0", "PAY_2"], ["LIMIT_BAL", "PAY_AMT1"]),
    "adult": (["education_num", "hours_per_week", "capital_gain"], []),
    "bank_churn": ([], ["CreditScore", "IsActiveMember"]),
    "stroke": (["age", "hypertension", "heart_disease", "avg_glucose_level"], []),
    "shoppers": (["PageValues"], ["BounceRates", "ExitRates"]),
    "fitness_club": (["months_as_member"], ["days_before"]),
    "travel_claims": (["Duration", "Net Sales"], []),
    "hr_job_change": ([], ["city_development_index", "training_hours"]),
}


def _path(args: Namespace, name: str) -> Path:
    return next(args.folder.rglob(f"{name}.csv*"))


def _rules(name: str) -> dict[Any, int]:
    return dict.fromkeys(RULES[name][0], 1) | dict.fromkeys(RULES[name][1], -1)


def _measured(args: Namespace, name: str, seed: int) -> list[dict[str, Any]]:
    tables.warm_up()
    X, y, *test = tables.split(_path(args, name), seed)
    models: dict[str, Any] = {
        "ruled": FBetaSVC(n_jobs=args.threads, random_state=seed, monotone=_rules(name)),
        "free": FBetaSVC(n_jobs=args.threads, random_state=seed),
        "LightGBM": trees.LightGBM(args.threads, seed, monotone=_rules(name)),
    }
    seconds = {k: timed(partial(model.fit, X, y), 1)[0] for k, model in models.items()}
    row = {k: tables.mean_score(model, *test) for k, model in models.items()}
    row["estimate - test"] = tables.mean_estimate(models["ruled"]) - row["ruled"]
    row["lead"] = row["ruled"] - row["LightGBM"]
    return [{"table": name, **row, "time, over free": seconds["ruled"] / seconds["free"]}]


def scores(args: Namespace) -> None:
    jobs = [(args, name, seed) for name in RULES for seed in range(args.seeds)]
    found = import_extra("pandas", "bench").DataFrame(forward.each(args, _measured, jobs))
    means = found.groupby("table", sort=False).mean()
    overall = [*map("{:.4f}".format, means.mean()[:-1]), geometric_mean(found["time, over free"])]
    table(["table", *means], [*means.reset_index().to_numpy().tolist(), ["mean", *overall]])


def _changes(old: FBetaSVC, new: FBetaSVC, X: Any) -> list[Any]:
    """The shares of the decisions; and of the declined, those of the first and leading reasons."""
    before, after = (model.predict(X) == 1 for model in (old, new))
    declined = X[before & after]
    reasons = (
        [[one.column for one in own] for own in m.explain(declined).top(3)] for m in (old, new)
    )
    pairs = list(zip(*reasons, strict=True))
    first = np.mean([a[:1] != b[:1] for a, b in pairs])
    return [np.mean(before != after), first, np.mean([set(a) != set(b) for a, b in pairs])]


def refit(args: Namespace) -> None:
    """On 1% more rows of give_me_credit."""
    tables.warm_up()
    lines = []
    for title, rules in {"free": None, "ruled": _rules("give_me_credit")}.items():
        found = []
        for seed in range(args.seeds):
            X, y, X_test, _ = tables.split(_path(args, "give_me_credit"), seed, 5050)
            some = np.random.default_rng(seed).permutation(len(y)) < 5000
            model = FBetaSVC(monotone=rules, n_jobs=args.threads)
            fitting, _ = timed(partial(model.fit, X[some], y[some]), 1)
            seconds, new = timed(partial(model.refit, X, y), 1)
            found.append([*_changes(model, new, X_test), seconds / fitting])
        lines.append([title, *map("{:.2%}".format, np.mean(found, axis=0))])
    table(["model", "decisions", "first reasons", "leading three", "time, of a fit's"], lines)


PARTS = {"scores": scores, "refit": refit}
