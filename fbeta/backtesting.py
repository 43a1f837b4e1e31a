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
from fbeta.io.output import table
from fbeta.metrics import MacroScores, Scores
from fbeta.model.attributes import fitted
from fbeta.model.decision import Promise, testable
from fbeta.runtime import notices
from fbeta.runtime.arrays import Array
from fbeta.runtime.checks import one_of, positive, whole
from fbeta.runtime.markup import html_table

#: The fewest training rows that are not of the commonest class.
_LEAST_CASES = 20
#: The kernel is learned anew once this share of the past is rows that it has not seen.
_UNSEEN = 0.5
MOST_PERIODS = 1000
#: NumPy's unit, how many of it a period has, and how many before 1970 one began.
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
        None if no model could be had, for the reason in ``note``.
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
        """A measure of the ``scores``, or None if it is undefined, as recall without positives."""
        return getattr(self.scores and testable(self.scores, measure), measure, None)


@dataclass(frozen=True)
class Backtest:
    """A list of ``periods``. ``str`` makes a table of them, and `fbeta.plots.backtest` a plot."""

    periods: list[Period]
    beta: float

    def cells(self) -> list[list[Any]]:
        """The table, with its header first."""
        header = ["period", "rows", "trained on", f"F{self.beta:g} expected", f"F{self.beta:g}"]
        rows = [[*header, "precision", "recall", "AUC", "share expected", "share flagged", ""]]
        for one in self.periods:
            figures: list[Any] = [None] * 7
            if expected := one.estimate:
                seen = map(one.seen, ("fbeta", "precision", "recall", "auc"))
                figures = [expected.fbeta, *seen, expected.share, one.seen("share")]
            said = (
                one.promise and f"{one.promise.measure} {one.promise.set:g} {one.promise.verdict}"
            )
            remark = "; ".join(filter(None, [said, one.note]))
            rows.append([one.name, f"{one.rows:,}", f"{one.training_rows:,}", *figures, remark])
        return rows

    def __str__(self) -> str:
        rows = self.cells()
        lines = zip(table([row[:-1] for row in rows]), rows, strict=True)
        return "\n".join(f"{line}  {row[-1]}".rstrip() for line, row in lines)

    def _repr_html_(self) -> str:
        header, *rows = self.cells()
        return html_table(header, [["" if cell is None else cell for cell in row] for row in rows])


def calendar_periods(times: Array, dated: bool, every: str | float) -> tuple[Array, dict[int, str]]:
    """Each row's period by number, and the start of each that has rows. Weeks start on Monday."""
    for format in ("%Y%m", "%Y%m%d") if isinstance(every, str) and not dated else ():
        if (seconds := of_digits(times, format)) is not None:
            return calendar_periods(seconds, True, every)
    if dated != isinstance(every, str):
        wanted = ", ".join(_CALENDAR) if dated else "a number, the length of a period"
        kind = "dates" if dated else "numbers"
        raise InputError(f"the times are {kind}, so every must be {wanted}: not {every!r}")
    if isinstance(every, str):
        unit, length, early = _CALENDAR[one_of("every", every, _CALENDAR)]
        moments = np.floor(times).astype("datetime64[s]").astype(f"datetime64[{unit}]")
        numbers = (moments.astype(int) + early) // length
        starts = (np.unique(numbers) * length - early).astype(f"datetime64[{unit}]").astype(str)
    else:
        # Numbers may skip, as from 202312 to 202401, so only periods that have rows are counted.
        firsts, numbers = np.unique(np.floor(times / positive("every", every)), return_inverse=True)
        starts = np.char.mod("%.10g", firsts * every)
    if len(starts) > MOST_PERIODS:
        raise LimitError(
            f"that makes {len(starts):,} periods, over {MOST_PERIODS:,}: use longer ones"
        )
    return numbers, dict(zip(np.unique(numbers).tolist(), starts.tolist(), strict=True))


def _some(given: Any, rows: Array) -> Any:
    """Of an argument of ``fit``. A column's name stays what it is."""
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, list | tuple):
        return [given[row] for row in rows]
    return given[rows] if isinstance(given, np.ndarray) else rows_of(given, rows)


def _has_cases(y: Array) -> bool:
    counts = np.unique(y.astype(str), axis=0, return_counts=True)[1]
    return bool(len(y) - counts.max(initial=0) >= _LEAST_CASES)


class _Origins:
    """Models for a past that moves on. No kernel has seen a row from after its past."""

    def __init__(self, model: FBetaSVC, *given: Any) -> None:
        self.model, self.given, self.learned_on = model, given, np.empty(0, int)
        self.last = copy.copy(model)
        rules = fitted(model).rules if hasattr(model, "classes_") else []
        self.wishes: dict[str, Any] = {
            k: [rule.given[k] for rule in rules] for rule in rules[:1] for k in rule.given
        }
        self.wishes |= {k: self.wishes[k][0] for k in ("beta", "costs") if k in self.wishes}

    def _trained(self, past: Array, own: list[Any]) -> FBetaSVC:
        if np.isin(past, self.learned_on).mean() > 1 - _UNSEEN:
            with suppress(InputError):  # A new class or column needs a new kernel.
                return self.last.refit(*own)
        model, self.learned_on = self.last.fit(*own), past
        return model

    def trained_on(self, past: Array, times: Any) -> FBetaSVC:
        self.last = self._trained(past, [_some(given, past) for given in (*self.given, times)])
        return self.last.with_threshold(**self.wishes) if self.wishes else self.last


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
    origins, periods = _Origins(model, X, y, sample_weight, groups), list[Period]()
    if getattr(model, "pos_label_", None) is not None:
        origins.last.pos_label = model.pos_label_
    for number, name in names.items():
        now = np.flatnonzero(numbers == number)
        past = np.flatnonzero((numbers < number - gap) & (numbers >= number - gap - reach))
        if not _has_cases(labels[past]):
            note = f"under {_LEAST_CASES} positives to train on"
            periods += [Period(name, len(now), len(past), note=note)] * bool(periods)
            continue
        with notices.collected():  # They would come again for each period.
            try:
                # Rows that all have one time cannot be split into earlier and later ones.
                fit = origins.trained_on(past, times if np.ptp(moments[past]) else None)
                scores = fit.scores(*(_some(own, now) for own in (X, y, sample_weight)))
            except InputError as error:
                periods.append(Period(name, len(now), len(past), note=str(error)))
                continue
        note = "; ".join(str(one) for one in fit.findings_ if one.is_warning)
        promise = Promise.of(fitted(fit).rules[0], scores)
        periods.append(Period(name, len(now), len(past), fit.estimate_, scores, promise, note))
    if not any(period.scores for period in periods):
        reason = periods[-1].note if periods else f"none has {_LEAST_CASES} positives before it"
        raise InputError(f"no period can be tested ({reason}): check every, window and gap")
    return Backtest(periods, float(model.beta))
