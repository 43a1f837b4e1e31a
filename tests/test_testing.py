"""The checks pass every registered part, and fail parts that are broken on purpose."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from fbeta import testing
from fbeta.kernels import Sigmoid
from fbeta.kernels.fixed import RBF
from fbeta.model.config import REGISTRIES
from fbeta.selection import BFGS, Loss, Stop
from fbeta.selection.criteria import Span
from fbeta.solvers import QP, SMO, Attempt


@pytest.mark.parametrize(
    ("kind", "name"), [(k, name) for k, own in REGISTRIES.items() for name in own.entries]
)
def test_every_registered_part_passes(kind, name):
    assert getattr(testing, f"check_{kind}")(name) is None


class Part:
    needs_gradient = has_gradient = True

    def __init__(self, work):
        self.minimize = work

    def __call__(self, fit):
        return self.minimize(fit)


@pytest.mark.parametrize(
    ("work", "fault"),
    [
        (
            lambda qp, start: replace(SMO(0.1).minimize(qp, start), tol=1),
            "easy OP3.*residual is 0.0",
        ),
        (lambda qp, start: SMO(max_iter=900).minimize(qp, start), "ill-conditioned OP3"),
        (
            lambda qp, start: SMO().minimize(QP(qp.Q, qp.p, qp.s, qp.t, 3 * qp.u), start),
            "leaves the box",
        ),
        (
            lambda qp, start: SMO().minimize(QP(qp.Q, qp.p, qp.s, 0.0, qp.u), start),
            "OP4.*s'x = t by 1",
        ),
        (
            lambda qp, start: SMO().minimize(qp, None) if start is None else Attempt(start, 0),
            "started from a nearby",
        ),
        (lambda qp, start: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_broken_solver(work, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_solver(Part(work))


@pytest.mark.parametrize(
    ("name", "factor", "fault"),
    [
        ("sigma2", 1.01, "sigma2 is off by 1.0%"),
        ("sigma2", -1, "wrong sign"),
        ("measure", 0.99, "measure"),
    ],
)
def test_a_broken_derivative(name, factor, fault):
    @dataclass(frozen=True)
    class Broken(RBF):
        def derivative(self, D, theta, by):
            return super().derivative(D, theta, by) * (factor if by == name else 1)

    with pytest.raises(AssertionError, match=fault):
        testing.check_kernel(Broken())


def test_a_kernel_that_is_not_as_definite_as_it_claims():
    class Boastful(Sigmoid):
        definite = True

    with pytest.raises(AssertionError, match="eigenvalue -"):
        testing.check_kernel(Boastful())


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (
            lambda own: Loss(own.value, own.gradient | {"C": 1.01 * own.gradient["C"]}),
            "C is off by 1.0%",
        ),
        (lambda own: Loss(own.value), "lacks C"),
        (lambda own: Loss(-own.value, own.gradient), "its log"),
        (lambda own: Loss(1.0, dict.fromkeys(own.gradient, 0.0)), "same everywhere"),
    ],
)
def test_a_broken_criterion(change, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_criterion(Part(lambda fit: change(Span()(fit))))


@pytest.mark.parametrize(
    ("work", "fault"),
    [
        (lambda f, u, low, high: Stop("lazy", True), "0% of the way"),
        (lambda f, u, low, high: BFGS().minimize(f, u, low - 9, high + 9), "outside the box"),
        (lambda f, u, low, high: f(np.zeros(2)), "not a Stop"),
    ],
)
def test_a_broken_optimizer(work, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_optimizer(Part(work))
