"""The machines: OP3 and OP4 built from a kernel and handed to a solver."""

from fbeta.svm.problem import op3, op4

__all__ = ["op3", "op4"]
