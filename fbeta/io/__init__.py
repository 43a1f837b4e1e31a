"""Reading data files, and writing tables and predictions."""

from fbeta.io.data import read_data
from fbeta.io.reading import Data

__all__ = ["Data", "read_data"]
