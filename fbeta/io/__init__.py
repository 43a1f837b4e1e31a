"""Reading data files, and the bytes of model files."""

from fbeta.io.data import Data, read_data

__all__ = ["Data", "read_data"]
