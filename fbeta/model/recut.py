"""Sets new thresholds for trained machines, by another rule or from fresh labelled rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fbeta.data.findings import weighting
from fbeta.data.labels import Given, declared_units, without_class_weights, without_rare_weights
from fbeta.data.subjects import Subjects
from fbeta.errors import FBetaWarning, InputError
from fbeta.metrics import Evidence, fbeta_of, ratio
from fbeta.model.decision import GOALS, Decision, Rule, decide
from fbeta.model.histogram import with_histograms
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.arrays import Array, Matrix, Rows
from fbeta.runtime.checks import fraction, is_number, positive
from fbeta.runtime.notices import notice, warn
from fbeta.runtime.validation import as_weights
from fbeta.selection.left_out import Calibration, LeftOut

#: The left-out values of a class with no more rows than this are uninformative.
TOO_FEW = 2
#: The powers of its rarity by which a class's odds may be multiplied. Ties go to the first.
_RARITY_POWERS = (0.0, 0.2, -0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.75, 2.0)


class _Uninformative(InputError):
    """The fresh rows are too few, or the scores do not separate their classes."""


def _costs(costs: Any) -> tuple[float, float]:
    pair = list(costs) if np.iterable(costs) else []
    if len(pair) != 2 or not all(is_number(cost) and cost > 0 for cost in pair):
        raise InputError(
            f"costs must be two positive numbers, of a miss and of a false alarm: not {costs!r}"
        )
    return float(pair[0]), float(pair[1])


def _per_class(name: str, given: Any, count: int) -> list[Any]:
    """Check an argument of ``with_threshold``, and return its value for each class."""
    if name in ("beta", "costs"):
        return [positive(name, given) if name == "beta" else _costs(given)] * count
    values = list(given) if np.iterable(given) and not isinstance(given, str) else [given] * count
    if len(values) != count or not all(map(is_number, values)):
        raise InputError(f"{name} must be a finite number, or one for each class: not {given!r}")
    if name == "confidence" and not all(0.5 <= value < 1 for value in values):
        raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.9: not {given!r}")
    if name != "threshold" and not all(0 < value <= 1 for value in values):
        raise InputError(f"{name} must be above 0 and at most 1, not {given!r}")
    is_fraction = name in ("prevalence", "probability")
    return [fraction(name, value) if is_fraction else float(value) for value in values]


def _checked_arguments(model: Model, asked: Mapping[str, Any], fresh: bool) -> list[dict[str, Any]]:
    """Check the arguments of ``with_threshold``, and return them for each class."""
    if len(set(asked) & set(GOALS)) > 1 or not (asked or fresh):
        raise InputError(
            "give exactly one of threshold, probability, recall, precision, share and costs, or "
            "else beta, prevalence or fresh rows"
        )
    if "confidence" in asked and not {"recall", "precision"} & set(asked):
        raise InputError("confidence is for a promise: give recall= or precision= with it")
    if "confidence" in asked and model.doubts and not fresh:
        raise InputError(f"a promise is refused, since {model.doubts[0]}")
    if model.labels.kind == "multiclass" and (odd := set(asked) - {"threshold", "beta"}):
        raise InputError(
            f"the classes compete for each row, so no threshold assures a {max(odd)}: "
            "train again with pos_label= set to that class"
        )
    each = {name: _per_class(name, given, len(model.binaries)) for name, given in asked.items()}
    return [{name: each[name][place] for name in each} for place in range(len(model.binaries))]


def _rule(binary: BinaryModel, asked: Mapping[str, Any], fresh: bool) -> Rule:
    """Return the new rule. It inherits beta, and also the prevalence unless the rows are fresh."""
    old = binary.decision.rule
    if "probability" in asked and not binary.outlook.calibration.slope:
        raise InputError(
            "the model's scores do not tell the classes apart, so every row has the same "
            "probability: give share= instead, or train on better features"
        )
    lasting = Rule(old.beta, prevalence=None if fresh else old.prevalence)
    return replace(lasting, **asked) if asked else old


def _with_arguments(asked: list[dict[str, Any]], fresh: bool, fit: Model) -> Model:
    rules = [_rule(binary, own, fresh) for binary, own in zip(fit.binaries, asked, strict=True)]
    return fit if rules == fit.rules and not fresh else with_rules(fit, rules)


def _with_spread_in_time(fresh: LeftOut, past: LeftOut) -> LeftOut:
    """Add the variance between periods, which fresh rows of a single period cannot show.

    It is estimated by how much the past's variance exceeded that of independent rows.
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


def _recalibrated(
    model: Model, X: Matrix, fresh: Given, weight: Array, apply_rule: Callable[[Model], Model]
) -> Model:
    """Replace one fit's left-out values by its values on the fresh rows that have weight."""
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
    model = apply_rule(replace(model, binaries=tuple(binaries), gains=gains))
    return with_histograms(model, Subjects.of(units, np.arange(len(used)), model.schema.private))


def _on_fresh_rows(
    model: Model, fresh: Given, assume_new: bool, apply_rule: Callable[[Model], Model]
) -> Model:
    """Recalibrate each fit on the fresh rows that it answers, if it has enough of them."""
    parts = list(model.split(fresh.X))
    X = parts[0][2]
    weight, labels = as_weights(fresh.sample_weight, X.shape[0]), model.labels
    indicators = labels.indicators(labels.targets(fresh.y, len(weight)))
    weight, _ = without_class_weights(weight, indicators)
    units = declared_units(fresh.X, len(weight), fresh.groups, fresh.times)
    weight = without_rare_weights(weight, units, model.schema.private)
    given = Rows(X, np.flatnonzero(weight))
    if model.profile and not assume_new and (seen := model.profile.sketch.overlap(given)):
        raise InputError(
            f"the model was trained on about {seen:.0%} of these rows, or more, so its estimate "
            "and any promise would be too good: give only new ones, or use "
            "assume_new=True if they are new cases that happen to be equal"
        )
    fits, refusals = model.fits, {}
    for place, (fit, rows, X) in enumerate(parts):
        try:
            own = np.bincount(rows, weight[rows], len(weight))
            fits[place] = _recalibrated(fit, X, fresh, own, apply_rule)
        except _Uninformative as error:
            refusals[place] = str(error)
    if len(refusals) == len(fits):
        raise InputError(refusals[int(np.argmax([len(rows) for _, rows, _ in parts]))])
    fits = [apply_rule(fit) if k in refusals else fit for k, fit in enumerate(fits)]
    if 0 in refusals:
        notice(
            "nearly all of these rows are of known periods or subjects, so they set only the fit "
            "for such rows: the estimate, which is for others, is from training"
        )
    kept = [one for one in model.findings if one.kind != "weights"]
    return replace(model.with_fits(lambda _: fits.pop()), findings=(*kept, *weighting(weight)))


def with_rules(model: Model, rules: list[Rule]) -> Model:
    """Set each machine's threshold by its rule."""
    competing = model.labels.kind == "multiclass"

    def decided(binary: BinaryModel, rule: Rule) -> BinaryModel:
        old = binary.decision
        if rule.threshold is not None:  # This needs no left-out values.
            return replace(binary, decision=Decision(rule, old.calibration, rule.threshold))
        # If the left-out values are uninformative, training set the threshold by other means.
        keeps_threshold = not (
            is_estimated(binary) if competing else binary.outlook.calibration.slope
        )
        if keeps_threshold and not (rule.share or rule.recall or rule.precision):
            return replace(binary, decision=replace(old, rule=rule))
        return replace(binary, decision=decide(binary.left_out(), rule, old.calibration))

    model = replace(model, binaries=tuple(map(decided, model.binaries, rules)))
    return favouring_rare_classes(model) if competing and rules[0].threshold is None else model


def _warn_of_one_answer(model: Model) -> None:
    """Warn of a threshold that flags every row or none, as it was likely meant on another scale."""
    left_out = model.left_out()
    columns = model.labels.titles, model.binaries, left_out.values.T, left_out.accepted().T
    for title, binary, values, flagged in zip(*columns, strict=True):
        if flagged.any() and not flagged.all():
            continue
        ends = np.array([values.min(), values.max()])
        low, high = binary.outlook.probability(ends)
        message = (
            f"a threshold of {binary.threshold:.4g} flags "
            f"{'every' if flagged.any() else 'no'} row of the left-out ones as {title!r}. It "
            f"is on the SVM's raw output, which runs from {ends[0]:.3g} to {ends[1]:.3g} "
            f"there (probabilities {low:.3g} to {high:.3g}), and is neither a probability nor "
            "a value of decision_function: give a threshold, or probability=, in its range"
        )
        warn(FBetaWarning(message))


def recut(
    model: Model, fresh: Given | None = None, assume_new: bool = False, **asked: Any
) -> Model:
    """Do the work of ``with_threshold``. ``asked`` has fields of a `Rule`, which may be None."""
    asked = {name: given for name, given in asked.items() if given is not None}
    apply_rule = partial(
        _with_arguments, _checked_arguments(model, asked, bool(fresh)), bool(fresh)
    )
    model = (
        _on_fresh_rows(model, fresh, assume_new, apply_rule)
        if fresh
        else model.with_fits(apply_rule)
    )
    if model.rules[0].threshold is not None or model.rules[0].probability:
        _warn_of_one_answer(model)
    return model


def is_estimated(binary: BinaryModel) -> bool:
    """Whether a competing class's left-out values are informative enough to set its threshold."""
    return bool(binary.outlook.calibration.slope and binary.left_out().positive.sum() > TOO_FEW)


def favouring_rare_classes(model: Model) -> Model:
    """Lower the thresholds of rare classes, as far as that raises the expected mean F-beta.

    Each threshold is the best for its class alone. But when classes compete, a row is worth more
    to a rare class's score than to a common one's, and the more so the larger beta is.
    """
    parts = [binary.left_out() for binary in model.binaries]
    left_out = model.left_out()
    margins, weight = left_out.margins(), parts[0].weight
    expected = weight[:, None] * left_out.chances()
    sizes = np.array([weight[part.positive].sum() for part in parts])
    movable = np.array([is_estimated(binary) for binary in model.binaries])
    rarity = np.log(sizes.max() / np.where(movable, sizes, sizes.max()))

    def mean_fbeta(power: float) -> float:
        chosen = (margins + power * rarity).argmax(axis=1)
        tp = np.bincount(chosen, expected[np.arange(len(chosen)), chosen], len(parts))
        fp = np.bincount(chosen, weight, len(parts)) - tp
        return float(fbeta_of(tp, fp, expected.sum(axis=0) - tp, model.beta).mean())

    shifts = ratio(max(_RARITY_POWERS, key=mean_fbeta) * rarity, model.gains)
    pairs = zip(model.binaries, shifts.tolist(), strict=True)
    binaries = [binary.cut_at(binary.threshold - shift) for binary, shift in pairs]
    return replace(model, binaries=tuple(binaries))
