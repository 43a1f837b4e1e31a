"""The columns that ``predict --reasons`` adds."""

from datetime import datetime
from typing import Any

import numpy as np

from fbeta.model.explain import explain
from fbeta.model.model import Model
from fbeta.runtime import notices

_ROWS_AT_A_TIME = 500


def _spelled(value: Any) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    if isinstance(value, float):
        return "(missing)" if np.isnan(value) else f"{value:.12g}"
    return value or ""


def reason_columns(model: Model, X: Any, count: int, adverse: bool) -> dict[str, Any]:
    """For each row the strongest columns, their values, and what they add to its highest score."""
    cells = np.full((X.shape[0], count, 3), None)
    for low in range(0, len(cells), _ROWS_AT_A_TIME):
        with notices.collected():  # Predicting has given them.
            found = explain(model, X[low : low + _ROWS_AT_A_TIME]).top(count, adverse)
        for row, reasons in enumerate(found, low):
            for rank, (name, value, effect) in enumerate(reasons):
                cells[row, rank] = name, _spelled(value), float(f"{effect:.4g}")
    return {
        f"reason_{rank + 1}{suffix}": cells[:, rank, k]
        for rank in range(count)
        for k, suffix in enumerate(("", "_value", "_contribution"))
    }
