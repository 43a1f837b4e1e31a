"""Plans: whether a fit is exact or approximate, which depends on its size."""

from dataclasses import dataclass, replace

from scipy import sparse

from fbeta.errors import InputError
from fbeta.kernels.fixed import Linear
from fbeta.runtime.checks import one_of, whole
from fbeta.selection.validation import Task
from fbeta.solvers import Auto, Solver
from fbeta.svm.primal import is_exact

PLANS = ("auto", "exact", "subsample", "low_rank", "cells")
APPROXIMATE = ("low_rank", "cells")
#: Beyond either of these, exact training takes many seconds.
MOST_EXACT_ROWS, MOST_EXACT_SUPPORT = 30_000, 6000
#: This many Nyström centres match the exact SVM. Larger tables get fewer, at the same cost.
_MOST_LANDMARKS = 2500


@dataclass(frozen=True)
class Plan:
    """How to spend the work.

    Parameters
    ----------
    name : str
        "exact" searches and trains on all rows. "subsample" searches on ``search_rows`` and
        trains on all. "low_rank" searches likewise, and trains a Nyström approximation with
        ``landmarks`` centres. "cells" adds an SVM in each cell of ``cell_rows`` rows. "auto"
        chooses by the expected cost.
    search_rows, landmarks, cell_rows : int
    """

    name: str = "auto"
    search_rows: int = 1200
    landmarks: int = 1000
    cell_rows: int = 2000

    def __post_init__(self) -> None:
        one_of("plan", self.name, PLANS)
        whole("search_rows", self.search_rows, 10)
        whole("landmarks", self.landmarks, 2)
        whole("cell_rows", self.cell_rows, 10)

    def settled(self, problem: Task, solver: Solver, large: str, support: int = 0) -> "Plan":
        """Return this plan with "auto" decided. ``support`` estimates the support vectors.

        ``large`` names the plan that suits the kernel on many rows.
        """
        possible = problem.has_span and problem.metric.has_columns and isinstance(solver, Auto)
        if self.name in APPROXIMATE and not possible:
            raise InputError(
                f'plan "{self.name}" needs the squared hinge loss, a definite kernel that is not '
                'precomputed, and solver "auto": use plan "subsample"'
            )
        if self.name == "cells" and isinstance(problem.kernel, Linear):
            raise InputError('a linear SVM has no cells: use plan "auto"')
        if self.name == "cells" and len(problem) <= self.cell_rows:
            return replace(self, name="exact")  # A single cell is the exact SVM.
        if self.name != "auto":
            return self
        if len(problem) <= 1.25 * self.search_rows:
            return replace(self, name="exact")
        costly = len(problem) > MOST_EXACT_ROWS or support > MOST_EXACT_SUPPORT
        # A few centres cannot span wide sparse rows.
        costly = costly and not sparse.issparse(problem.rows.source)
        if not (possible and (costly or is_exact(problem, self.landmarks))):
            return replace(self, name="subsample")
        if large == "low_rank" and self == Plan() and not isinstance(problem.kernel, Linear):
            more = _MOST_LANDMARKS * min(1, MOST_EXACT_ROWS / len(problem)) ** 0.5
            return replace(self, name=large, landmarks=max(self.landmarks, int(more)))
        return replace(self, name=large)
