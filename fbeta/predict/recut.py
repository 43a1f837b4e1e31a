"""The same machines under another rule, or on fresh rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fbeta.data.given import Given
from fbeta.data.labels import as_weights
from fbeta.data.rows import Rows
from fbeta.errors import InputError
from fbeta.predict.calibration import Calibration
from fbeta.predict.classes import TOO_FEW, favouring_rare_classes, is_estimated
from fbeta.predict.decision import GOALS, Decision, Rule, decide
from fbeta.predict.histogram import with_histograms
from fbeta.predict.left_out import LeftOut
from fbeta.predict.model import BinaryModel, Model
from fbeta.runtime.arrays import Array, Matrix
from fbeta.runtime.checks import fraction, is_number, positive
from fbeta.runtime.notices import notice
from fbeta.units.declared import declared_units
from fbeta.units.units import Evidence


class _Uninformative(InputError):
    """Too few rows, or none that a fit can tell apart."""


def _costs(costs: Any) -> tuple[float, float]:
    pair = list(costs) if np.iterable(costs) else []
    if len(pair) != 2 or not all(is_number(cost) and cost > 0 for cost in pair):
        raise InputError(
            f"costs must be two positive numbers, of a miss and of a false alarm: not {costs!r}"
        )
    return float(pair[0]), float(pair[1])


def _each(name: str, wish: Any, count: int) -> list[Any]:
    """A wish checked, for each of so many classes."""
    if name in ("beta", "costs"):
        return [positive(name, wish) if name == "beta" else _costs(wish)] * count
    wishes = list(wish) if np.iterable(wish) and not isinstance(wish, str) else [wish] * count
    if len(wishes) != count or not all(map(is_number, wishes)):
        raise InputError(f"{name} must be a finite number, or one for each class: not {wish!r}")
    if name == "confidence" and not all(0.5 <= value < 1 for value in wishes):
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.9: not {wish!r}")
    if name != "threshold" and not all(0 < value <= 1 for value in wishes):
        raise InputError(f"{name} must be above 0 and at most 1, not {wish!r}")
    return [fraction(name, value) if name == "prevalence" else float(value) for value in wishes]


def _rules(model: Model, wishes: Mapping[str, Any], fresh: bool) -> list[Rule]:
    """Without wishes, the model's own. Its beta lasts, as does its prevalence on the same rows."""
    if len(set(wishes) & set(GOALS)) > 1 or not (wishes or fresh):
        raise InputError(
            "give exactly one of threshold, recall, precision, share and costs, or else beta, "
            "prevalence or fresh rows"
        )
    if "confidence" in wishes and not {"recall", "precision"} & set(wishes):
        raise InputError("confidence is for a promise: give recall= or precision= with it")
    if model.labels.kind == "multiclass" and (odd := set(wishes) - {"threshold", "beta"}):
        raise InputError(
            f"the classes compete for each row, so no threshold assures a {max(odd)}: "
            "fit that class against the rest with pos_label"
        )
    each = {name: _each(name, wish, len(model.binaries)) for name, wish in wishes.items()}
    return [
        replace(
            Rule(rule.beta, prevalence=None if fresh else rule.prevalence) if wishes else rule,
            **{name: values[place] for name, values in each.items()},
        )
        for place, rule in enumerate(model.rules)
    ]


def _with_spread_in_time(fresh: LeftOut, past: LeftOut) -> LeftOut:
    """Fresh rows of one period cannot show how periods differ, so the past's spread is kept.

    That is the variance by which its evidence fell short of independent rows'.
    """

    def widened(own: float, old: float, new: Any, before: Any) -> float:
        weight, total = past.weight[before], fresh.weight[new].sum()
        excess = max(0.0, 1 / old / weight.sum() - (weight**2).sum() / weight.sum() ** 2)
        return float(1 / (1 / own + excess * total))

    now, then = fresh.evidence, past.evidence
    evidence = Evidence(
        widened(now.positive, then.positive, fresh.positive, past.positive),
        widened(now.negative, then.negative, ~fresh.positive, ~past.positive),
        widened(now.prevalence or 1, then.prevalence or 1, slice(None), slice(None)),
    )
    return replace(fresh, evidence=evidence)


def _recalibrated(model: Model, X: Matrix, fresh: Given, weight: Array, rules: list[Rule]) -> Model:
    """One fit, with the values of the fresh rows that have weight in place of its left-out ones."""
    labels, used, binaries = model.labels, np.flatnonzero(weight), []
    units = declared_units(fresh.X, len(weight), fresh.groups, fresh.times).take(used)
    indicators = labels.indicators(labels.targets(fresh.y, len(weight)))[used]
    values = model.predict_encoded(X[used]).values
    for binary, title, scores, actual in zip(
        model.binaries, labels.titles, values.T, indicators.T, strict=True
    ):
        few, past = min(actual.sum(), (~actual).sum()) <= TOO_FEW, binary.in_training()
        left_out = past if few else LeftOut.among(units, scores, actual, weight[used])
        if few or not (calibration := Calibration.of(left_out)).slope:
            raise _Uninformative(
                f"the model's scores tell nothing of {title!r} in these rows, of which "
                f"{actual.sum():,} have that label: pass more rows, or train again"
            )
        left_out = _with_spread_in_time(left_out, past) if past.periods else left_out
        decision = replace(binary.decision, calibration=calibration)
        binaries.append(replace(binary.with_left_out(left_out), decision=decision, original=past))
    slopes = np.array([binary.outlook.calibration.slope for binary in binaries])
    gains = slopes if labels.kind == "multiclass" else model.gains
    model = replace(model, binaries=tuple(binaries), gains=gains)
    model = with_rules(model, rules)
    if not model.schema.private:
        return model
    return with_histograms(model, units.subjects(np.arange(len(used)), True))


def _on_fresh_rows(model: Model, fresh: Given, assume_new: bool, rules: list[Rule]) -> Model:
    """Each fit is judged by the rows that it answers, if it has enough of them."""
    parts = list(model.split(fresh.X))
    X = parts[0][2]
    weight = as_weights(fresh.sample_weight, X.shape[0])
    given = Rows(X, np.flatnonzero(weight))
    if model.profile and not assume_new and (seen := model.profile.sketch.overlap(given)):
        raise InputError(
            f"about {seen:.0%} of these rows are among those that the model was trained on, so its "
            "estimate and any promise would be too good: give only new ones, or use "
            "assume_new=True if they are new cases that happen to be equal"
        )
    fits, refusals = model.fits, {}
    for place, (fit, rows, X) in enumerate(parts):
        try:
            own = np.bincount(rows, weight[rows], len(weight))
            fits[place] = _recalibrated(fit, X, fresh, own, rules)
        except _Uninformative as error:
            refusals[place] = str(error)
    if len(refusals) == len(fits):
        raise InputError(refusals[int(np.argmax([len(rows) for _, rows, _ in parts]))])
    fits = [with_rules(fit, rules) if k in refusals else fit for k, fit in enumerate(fits)]
    if 0 in refusals:
        notice(
            "nearly all of these rows are of known periods or subjects, so they set only the fit "
            "for such rows: the estimate, which is for others, is from training"
        )
    return model.with_fits(lambda _: fits.pop())


def with_rules(model: Model, rules: list[Rule]) -> Model:
    competing = model.labels.kind == "multiclass"

    def decided(binary: BinaryModel, rule: Rule) -> BinaryModel:
        old = binary.decision
        if rule.threshold is not None:  # A plain fit need not leave rows out for this.
            return replace(binary, decision=Decision(rule, old.calibration, rule.threshold))
        # Where the left-out values tell nothing, the fit has placed the threshold by other means.
        placed = not (is_estimated(binary) if competing else binary.outlook.calibration.slope)
        if placed and not (rule.share or rule.recall or rule.precision):
            return replace(binary, decision=replace(old, rule=rule))
        return replace(binary, decision=decide(binary.left_out(), rule, old.calibration))

    model = replace(model, binaries=tuple(map(decided, model.binaries, rules)))
    return favouring_rare_classes(model) if competing and rules[0].threshold is None else model


def recut(
    model: Model, fresh: Given | None = None, assume_new: bool = False, **wishes: Any
) -> Model:
    """``wishes`` are the fields of a `Rule`, each None unless it is wanted."""
    wishes = {name: wish for name, wish in wishes.items() if wish is not None}
    rules = _rules(model, wishes, fresh is not None)
    if fresh:
        return _on_fresh_rows(model, fresh, assume_new, rules)
    return model.with_fits(lambda fit: fit if rules == fit.rules else with_rules(fit, rules))
