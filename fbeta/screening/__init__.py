"""Finding nearly all positives of a collection, while reading few of its rows."""

from fbeta.screening.rounds import Screening

__all__ = ["Screening"]
