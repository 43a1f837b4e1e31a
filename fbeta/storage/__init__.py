"""Models as files and as pickles. Both hold a versioned record of plain values and arrays."""

import os

from fbeta.errors import InputError
from fbeta.predict.model import Model
from fbeta.storage import container, reading, record
from fbeta.storage.upgrades import NEWEST, upgraded


def save(path: str | os.PathLike[str], model: Model) -> None:
    container.write(path, NEWEST, record.of(model), owner_only=not model.is_compact)


def load(path: str | os.PathLike[str]) -> Model:
    try:
        version, stored = container.read(path, NEWEST)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): copy or train the model again") from None
    try:
        return reading.read(upgraded(version, stored))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        cause = error if type(error) is LookupError else f"it is damaged ({error!r:.200})"
        raise InputError(f"cannot load {path}: {cause}") from None
