"""Classes that compete for each row."""

from dataclasses import replace

import numpy as np

from fbeta.metrics import fbeta_of, ratio
from fbeta.model.model import BinaryModel, Model

#: A class with no more rows than this may show nothing when they are left out.
TOO_FEW = 2
#: The powers of its rarity by which a class's odds may be multiplied. Ties go to the first.
_POWERS = (0.0, 0.2, -0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 1.75, 2.0)


def is_estimated(binary: BinaryModel) -> bool:
    """Whether a competing class's left-out values can place its threshold."""
    return bool(binary.outlook.calibration.slope and binary.left_out().positive.sum() > TOO_FEW)


def favouring_rare_classes(model: Model) -> Model:
    """The model with the rarer classes favoured, as far as that raises the expected mean F-beta.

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

    shifts = ratio(max(_POWERS, key=mean_fbeta) * rarity, model.gains)
    pairs = zip(model.binaries, shifts.tolist(), strict=True)
    binaries = [binary.cut_at(binary.threshold - shift) for binary, shift in pairs]
    return replace(model, binaries=tuple(binaries))
