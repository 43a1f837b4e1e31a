"""What users' pickles may name under a former module path. `fbeta.runtime.moved` looks here."""

from fbeta.data.findings import Finding as Finding
from fbeta.kernels.fixed import RBF as RBF
from fbeta.kernels.fixed import Laplacian as Laplacian
from fbeta.kernels.fixed import Linear as Linear
from fbeta.kernels.fixed import Polynomial as Polynomial
from fbeta.kernels.fixed import Precomputed as Precomputed
from fbeta.kernels.fixed import Sigmoid as Sigmoid
from fbeta.kernels.learned import Rational as Rational
from fbeta.model.cases import Similar as Similar
from fbeta.model.decision import Promise as Promise
from fbeta.model.decision import Rule as Rule
from fbeta.model.explain import Reason as Reason
from fbeta.model.storage.pickles import fitted_kernel as fitted_kernel
from fbeta.selection.base import Point as Point
from fbeta.selection.base import Selection as Selection
from fbeta.selection.estimates import Estimate as Estimate
from fbeta.selection.estimates import Estimates as Estimates
from fbeta.selection.optimizers import BFGS as BFGS
from fbeta.selection.optimizers import Adam as Adam
from fbeta.selection.optimizers import GradientSteps as GradientSteps
from fbeta.selection.optimizers import Grid as Grid
from fbeta.selection.outlook import Tradeoff as Tradeoff
from fbeta.solvers import Auto as Auto
from fbeta.solvers.problem import Attempt as Attempt
from fbeta.solvers.problem import Factor as Factor
from fbeta.solvers.problem import Solution as Solution
