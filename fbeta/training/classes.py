"""Classes that are too small to train or to estimate, and scales on which all can compete."""

from dataclasses import replace

import numpy as np

from fbeta.model.classes import TOO_FEW, is_estimated
from fbeta.model.decision import Decision, Rule, decide
from fbeta.model.machines.base import Machine
from fbeta.model.model import BinaryModel, Model
from fbeta.runtime.arrays import Rows
from fbeta.selection.validation import Fit, Task
from fbeta.training.encode import Encoded

#: Log odds against such a class on a typical row, which no other class's bid falls below.
_DECISIVE = 100.0


def comparable(model: Model, data: Encoded) -> Model:
    """The model with each margin on the scale of its sigmoid, so that the classes can be compared.

    A class that could not be estimated gets only the rows that are nearer to its examples than any
    other training row was.
    """
    binaries = list(model.binaries)
    gains = np.empty(len(model.binaries))
    for place, binary in enumerate(binaries):
        left_out = binary.left_out()
        gains[place] = binary.outlook.calibration.slope
        if not is_estimated(binary):
            values = binary.machine.values_on(Rows(data.X, data.used))
            threshold = (values.max() + values[~left_out.positive].max()) / 2
            binaries[place] = binary.cut_at(threshold)
            gains[place] = _DECISIVE / max(threshold - np.median(values), 1e-9)
    return replace(model, binaries=tuple(binaries), gains=gains)


def of_single_example(fit: Fit, decision: Decision) -> Decision:
    """Leaving out the only example of a class says nothing about the machine that has it."""
    informative = decision.calibration and decision.calibration.slope
    if informative or fit.problem.rare.sum() > TOO_FEW or decision.rule.threshold is not None:
        return decision
    trained = decide(fit.problem.left_out(fit.values), decision.rule)
    return replace(decision, threshold=trained.threshold)


def constant(problem: Task, machine: Machine, rule: Rule) -> BinaryModel:
    """The model of a label that every row has, or none."""
    left_out = problem.left_out(problem.y)
    return BinaryModel(machine, Decision(rule, None, 0.0), lambda: left_out, "exact", None)
