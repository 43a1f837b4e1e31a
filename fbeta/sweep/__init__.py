"""Sweeps over data sets, settings and splits, which can be interrupted and resumed."""

from fbeta.sweep.comparison import Comparison, compare
from fbeta.sweep.job import Dataset
from fbeta.sweep.peers import Thresholded
from fbeta.sweep.results import read_results
from fbeta.sweep.run import sweep
from fbeta.sweep.summary import summarise

__all__ = ["Comparison", "compare", "Dataset", "read_results", "summarise", "sweep", "Thresholded"]
