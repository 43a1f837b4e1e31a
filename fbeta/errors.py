"""The errors and warnings of fbeta."""

from typing import Any

__all__ = [
    "ConvergenceWarning",
    "DataNotice",
    "FBetaError",
    "FBetaWarning",
    "InputError",
    "LimitError",
    "MissingExtraError",
    "NotFittedError",
    "SolverError",
]


class FBetaError(Exception):
    """Base of every error that fbeta raises on purpose."""


class InputError(FBetaError, ValueError):
    """The data, a file or a setting cannot be used. The message says what can."""


class LimitError(InputError):
    """The input is past a stated limit. Raised before the memory is taken."""


class SolverError(FBetaError, ValueError):
    """A backend cannot solve the problem that it was given."""


class NotFittedError(FBetaError, ValueError, AttributeError):
    """The model was used before ``fit``."""


class MissingExtraError(FBetaError, ImportError):
    """An optional dependency is not installed."""


class FBetaWarning(UserWarning):
    """The model or its estimate may not be what was wanted. Base of fbeta's warnings."""

    #: Many warnings of one kind are given as one, which names the subject of each.
    kind: str | None = None
    subject = ""
    #: The `fbeta.findings.Finding` that it tells of, if any.
    finding: Any = None


class ConvergenceWarning(FBetaWarning):
    """A solver or a search stopped before it had converged."""


class DataNotice(FBetaWarning):
    """fbeta did something to the data that the caller should know of."""
