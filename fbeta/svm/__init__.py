"""Training an SVM at fixed hyperparameters: arrays in, arrays out."""

from fbeta.svm.problem import op3, op4

__all__ = ["op3", "op4"]
