"""How a model would have done, period by period, had it been trained again before each."""

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fbeta.data.dates import of_digits
from fbeta.data.frames import rows_of, utc_offsets
from fbeta.data.labels import as_times, values_of
from fbeta.errors import InputError, LimitError
from fbeta.estimator import FBetaSVC
from fbeta.io.output import table_with_notes
from fbeta.metrics import MacroScores, Scores
from fbeta.model.attributes import fitted
from fbeta.model.decision import Promise, testable
from fbeta.runtime import notices
from fbeta.runtime.arrays import FEW_ROWS, Array
from fbeta.runtime.checks import one_of, positive, whole
from fbeta.runtime.markup import html_table
from fbeta.training.refit import MOSTLY_OLD

_MAX_PERIODS = 1000
#: Each period's NumPy unit, its length in that unit, and how long before 1970 such a period began.
_CALENDAR: dict[str, tuple[Any, int, int]] = {
    "day": ("D", 1, 0),
    "week": ("D", 7, 3),
    "month": ("M", 1, 0),
    "quarter": ("M", 3, 0),
    "year": ("Y", 1, 0),
}


@dataclass(frozen=True)
class Period:
    """What was expected of a period before it, and what happened.

    Attributes
    ----------
    name : str
    rows, training_rows : int
    estimate, scores : Scores or None
        None if no model could be trained; ``note`` says why.
    promise : Promise or None
        With the rule's ``measure``, its limit as ``set``, what was ``seen``, and a ``verdict``.
    note : str
    """

    name: str
    rows: int
    training_rows: int
    estimate: Scores | MacroScores | None = None
    scores: Scores | MacroScores | None = None
    promise: Promise | None = None
    note: str = ""

    def seen(self, measure: str) -> float | None:
        """Return a measure of ``scores``, or None if undefined, as recall is without positives."""
        return getattr(self.scores and testable(self.scores, measure), measure, None)


@dataclass(frozen=True)
class Backtest:
    """A list of ``periods``. ``str`` makes a table of them, and `fbeta.plots.backtest` a plot."""

    periods: list[Period]
    beta: float

    def cells(self) -> list[list[Any]]:
        """Return the table's header and rows."""
        header = ["period", "rows", "trained on", f"F{self.beta:g} expected", f"F{self.beta:g}"]
        rows = [[*header, "precision", "recall", "AUC", "share expected", "share flagged", ""]]
        for period in self.periods:
            figures: list[Any] = [None] * 7
            if expected := period.estimate:
                seen = map(period.seen, ("fbeta", "precision", "recall", "auc"))
                figures = [expected.fbeta, *seen, expected.share, period.seen("share")]
            promise = period.promise
            verdict = promise and f"{promise.measure} {promise.set:g} {promise.verdict}"
            remark = "; ".join(filter(None, [verdict, period.note]))
            counts = f"{period.rows:,}", f"{period.training_rows:,}"
            rows.append([period.name, *counts, *figures, remark])
        return rows

    def __str__(self) -> str:
        return "\n".join(table_with_notes(self.cells()))

    def _repr_html_(self) -> str:
        header, *rows = self.cells()
        return html_table(header, [["" if cell is None else cell for cell in row] for row in rows])


def calendar_periods(times: Array, dated: bool, every: str | float) -> tuple[Array, dict[int, str]]:
    """Number each row's period, and name each number by its start. Weeks start on Monday."""
    # Numbers such as 202312 count as dates if a calendar period is asked for.
    for format in ("%Y%m", "%Y%m%d") if isinstance(every, str) and not dated else ():
        if (seconds := of_digits(times, format)) is not None:
            return calendar_periods(seconds, True, every)
    if dated != isinstance(every, str):
        wanted = ", ".join(_CALENDAR) if dated else "a number, the length of a period"
        kind = "dates" if dated else "numbers"
        raise InputError(f"the times are {kind}, so every must be {wanted}: not {every!r}")
    if isinstance(every, str):
        unit, length, offset = _CALENDAR[one_of("every", every, _CALENDAR)]
        moments = np.floor(times).astype("datetime64[s]").astype(f"datetime64[{unit}]")
        numbers = (moments.astype(int) + offset) // length
        starts = (np.unique(numbers) * length - offset).astype(f"datetime64[{unit}]").astype(str)
    else:
        # Numbers may skip, as from 202312 to 202401, so only periods that have rows are counted.
        firsts, numbers = np.unique(np.floor(times / positive("every", every)), return_inverse=True)
        starts = np.char.mod("%.10g", firsts * every)
    if len(starts) > _MAX_PERIODS:
        raise LimitError(
            f"that makes {len(starts):,} periods, over {_MAX_PERIODS:,}: use longer ones"
        )
    return numbers, dict(zip(np.unique(numbers).tolist(), starts.tolist(), strict=True))


def _take(argument: Any, rows: Array) -> Any:
    """Select rows of an argument of ``fit``. None and a column's name stay as they are."""
    if argument is None or isinstance(argument, str):
        return argument
    if isinstance(argument, list | tuple):
        return [argument[row] for row in rows]
    return argument[rows] if isinstance(argument, np.ndarray) else rows_of(argument, rows)


def _minority_rows(y: Array) -> int:
    _, counts = np.unique(y.astype(str), axis=0, return_counts=True)
    return len(y) - counts.max(initial=0)


def _rule_of(model: FBetaSVC) -> dict[str, Any]:
    """Return the arguments of ``with_threshold`` that give a fitted model's rule."""
    rules = [rule.given for rule in fitted(model).rules]
    # Beta and the costs are shared by the classes. Every other argument has a value for each.
    return {
        name: value if name in ("beta", "costs") else [rule[name] for rule in rules]
        for name, value in rules[0].items()
    }


class _Retrainer:
    """Trains a model for one period after another, and keeps its kernel for as long as it can."""

    def __init__(self, model: FBetaSVC) -> None:
        self.model = copy.copy(model)
        self.rule = _rule_of(model) if hasattr(model, "classes_") else {}
        self.kernel_rows = np.empty(0, int)
        if getattr(model, "pos_label_", None) is not None:
            self.model.pos_label = model.pos_label_

    def _fit_or_refit(self, rows: Array, arguments: list[Any]) -> FBetaSVC:
        if np.isin(rows, self.kernel_rows, invert=True).mean() < 1 - MOSTLY_OLD:
            with suppress(InputError):  # A new class or column needs a new kernel.
                return self.model.refit(*arguments)
        self.model.fit(*arguments)
        self.kernel_rows = rows
        return self.model

    def train(self, rows: Array, *arguments: Any) -> FBetaSVC:
        """Train on these rows of the arguments of ``fit``, and apply the rule."""
        self.model = self._fit_or_refit(rows, [_take(argument, rows) for argument in arguments])
        return self.model.with_threshold(**self.rule) if self.rule else self.model


def backtest(
    model: FBetaSVC,
    X: Any,
    y: ArrayLike,
    times: ArrayLike | str,
    every: str | float = "month",
    window: int | None = None,
    gap: int = 0,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | str | None = None,
) -> Backtest:
    """Score each period by a model that is trained on the rows before it.

    Parameters
    ----------
    model : FBetaSVC
        Only its parameters are used, and its ``rule_`` if it is fitted.
    X, y, times, sample_weight, groups
        As for ``fit``.
    every : {"day", "week", "month", "quarter", "year"} or float
        Dates go by their own time zone's calendar. For times that are numbers, give the length
        of a period; ``window`` and ``gap`` then count only the periods that have rows.
    window : int, optional
        The number of periods to train on. By default, all.
    gap : int
        The number of periods to leave out before each, as their labels would not yet be known.

    Returns
    -------
    Backtest
    """
    labels, gap = np.asarray(y), whole("gap", gap, 0)
    moments, dated = as_times(X, times, len(labels))
    local = moments + utc_offsets(values_of(X, "times", times))
    numbers, names = calendar_periods(local, dated, every)
    reach = np.inf if window is None else whole("window", window)
    retrainer, periods = _Retrainer(model), list[Period]()
    for number, name in names.items():
        now = np.flatnonzero(numbers == number)
        past = np.flatnonzero((numbers < number - gap) & (numbers >= number - gap - reach))
        if _minority_rows(labels[past]) < FEW_ROWS:
            if periods:  # The table starts at the first period that can be tested.
                note = f"under {FEW_ROWS} positives to train on"
                periods.append(Period(name, len(now), len(past), note=note))
            continue
        # Rows that all have one time cannot be split into earlier and later ones.
        usable_times = times if np.ptp(moments[past]) else None
        with notices.collected():  # The same notices would come for every period.
            try:
                fit = retrainer.train(past, X, y, sample_weight, groups, usable_times)
                scores = fit.scores(_take(X, now), _take(y, now), _take(sample_weight, now))
            except InputError as error:
                periods.append(Period(name, len(now), len(past), note=str(error)))
                continue
        note = "; ".join(str(finding) for finding in fit.findings_ if finding.is_warning)
        promise = Promise.of(fitted(fit).rules[0], scores)
        periods.append(Period(name, len(now), len(past), fit.estimate_, scores, promise, note))
    if not any(period.scores for period in periods):
        too_few = f"none has {FEW_ROWS} positives before it"
        reason = periods[-1].note if periods else too_few
        raise InputError(f"no period can be tested ({reason}): check every, window and gap")
    return Backtest(periods, float(model.beta))
