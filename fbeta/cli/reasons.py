"""The columns that ``predict --reasons`` adds."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from fbeta.data.table import Table
from fbeta.predict.explain import explain
from fbeta.predict.model import Model
from fbeta.runtime import notices

_ROWS_AT_A_TIME = 500


def _value(X: Any, places: dict[str, int], name: str, row: int) -> str:
    """The row's value in a column, as text. A word has none, nor has free text."""
    if name not in places:
        return ""
    value = X.columns[places[name]][row] if isinstance(X, Table) else X[row, places[name]]
    if isinstance(value, str) or value != value:
        return value if value and value == value else "(missing)"
    if isinstance(X, Table) and name in X.dates:
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return f"{value:.12g}"


def reason_columns(model: Model, X: Any, margins: Any, count: int) -> dict[str, Any]:
    """For each row the strongest columns, their values, and what they add to its highest score."""
    names = X.names if isinstance(X, Table) and model.schema.columns else model.schema.names
    texts = {column.name for column in model.schema.columns if column.kind == "text"}
    places = {name: k for k, name in enumerate(names) if name not in texts}
    cells = np.full((len(margins), count, 3), None)
    for low in range(0, len(margins), _ROWS_AT_A_TIME):
        with notices.collected():  # Predicting has given them.
            found = explain(model, X[low : low + _ROWS_AT_A_TIME])
        for row, parts in enumerate(found.contributions, low):
            effects = parts[:, margins[row].argmax()]
            top = np.flatnonzero(np.abs(effects) > 1e-9)
            for rank, k in enumerate(top[np.argsort(-np.abs(effects[top]), kind="stable")[:count]]):
                name = found.columns[k]
                cells[row, rank] = name, _value(X, places, name, row), float(f"{effects[k]:.4g}")
    return {
        f"reason_{rank + 1}{suffix}": cells[:, rank, k]
        for rank in range(count)
        for k, suffix in enumerate(("", "_value", "_contribution"))
    }
