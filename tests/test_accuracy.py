"""Values, gradients and Hessians against mpmath, on every backend."""

import math

import mpmath
import pytest
import torch

from torchstan import functional, special

from .exact import worst_scores
from .table import MPMATH, Draw, beta_binomial, both_dtypes, every_op, neg_binomial_2

LIMITS = {"value": 12, "gradient": 12, "Hessian": 200}  # in eps; see exact.score
DECADES = {"everyday": (-0.5, 1.3), "wide": (-9, 18), "large": (5, 7)}
WHOLE_RANGE = {torch.float64: (-320, 308), torch.float32: (-44, 38)}


def assert_accurate(op, points, dtype, device):
    for (order, limit), (score, point) in zip(
        LIMITS.items(), worst_scores(op, points, dtype, device), strict=True
    ):
        assert score <= limit, f"the {order} at {point}"


@every_op
@both_dtypes
@pytest.mark.parametrize("regime", DECADES)
def test_keeps_its_digits(op, dtype, regime, backend_device):
    draw = Draw(1, *DECADES[regime])
    assert_accurate(op, [op.draw(draw) for _ in range(20)], dtype, backend_device)


@every_op
@both_dtypes
def test_keeps_its_digits_over_the_whole_floating_range(op, dtype, backend_device):
    draw = Draw(2, *WHOLE_RANGE[dtype])
    points = [op.draw(draw) for _ in range(2 if dtype is torch.float64 else 8)]
    assert_accurate(op, points, dtype, backend_device)


@both_dtypes
@pytest.mark.parametrize("phi", [1e4, 1e8, 1e16])
def test_gradient_in_a_huge_precision_has_relative_accuracy(phi, dtype, device):
    leaf = torch.tensor(phi, dtype=dtype, device=device, requires_grad=True)
    with mpmath.workdps(100):
        exact = mpmath.diff(lambda x: neg_binomial_2(MPMATH, 39, 54.5, x), leaf.item(), h=1e-10)

    functional.neg_binomial_2_lpmf(39, 54.5, leaf).backward()

    assert leaf.grad.item() == pytest.approx(float(exact), rel=50 * torch.finfo(dtype).eps, abs=0)


@both_dtypes
def test_a_zero_count_near_certainty_has_relative_accuracy(dtype, device):
    mu = torch.tensor([1e-30, 1e-15, 1e-6], dtype=dtype, device=device)
    exact = -2.5 * torch.log1p(mu.double() / 2.5)
    got = functional.neg_binomial_2_lpmf(0, mu, 2.5)
    torch.testing.assert_close(got.double(), exact, rtol=4 * torch.finfo(dtype).eps, atol=0)


def test_cross_derivative_survives_beside_a_tiny_argument(device):
    point = torch.tensor([1e-3, 1e-30], dtype=torch.float64, device=device)
    hessian = torch.func.hessian(lambda x: special.lbeta(x[0], x[1]))(point)
    assert hessian[0, 1].item() == pytest.approx(-float(mpmath.psi(1, 1e-3)), rel=1e-13)


@pytest.mark.parametrize("count_dtype", [torch.int64, torch.float64])
def test_counts_above_two_to_the_24_stay_exact_beside_float32_parameters(count_dtype, backend_device):
    def count(n):
        return torch.tensor([n], dtype=count_dtype, device=backend_device)

    def real(x):
        return torch.tensor([x], dtype=torch.float32, device=backend_device)

    with mpmath.workdps(60):
        near_mode = neg_binomial_2(MPMATH, 2**25 + 1, mpmath.mpf(2**25 + 8192), 2**40)
        one_failure = beta_binomial(MPMATH, 2**30 - 1, 2**30, mpmath.mpf(3), mpmath.mpf(0.5))

    assert functional.neg_binomial_2_lpmf(
        count(2**25 + 1), real(2**25 + 8192), real(2**40)
    ).item() == pytest.approx(float(near_mode), rel=1e-7)
    assert functional.beta_binomial_lpmf(
        count(2**30 - 1), count(2**30), real(3), real(0.5)
    ).item() == pytest.approx(float(one_failure), rel=1e-7)


@pytest.mark.parametrize("eta", [-1e300, -1e18, -5000.0, 5000.0, 1e18, 1e300])
def test_a_log_mean_beyond_every_exponent_gives_the_linear_limit(eta, backend_device):
    leaves = [
        torch.tensor(x, dtype=torch.float64, device=backend_device, requires_grad=True) for x in (eta, 2.0)
    ]
    # With phi = 2 the coefficient is n + 1; p or q is 1, and the other a ratio of 2 and e^eta.
    slope = 3 if eta < 0 else -2
    in_phi = 1 / 2 + 1 / 3 + 1 / 4 + (-3 / 2 if eta < 0 else 1 + math.log(2) - eta)

    value = functional.neg_binomial_2_log_lpmf(3, *leaves)

    assert value.item() == pytest.approx(math.log(4) + slope * (eta - math.log(2)), rel=1e-14)
    assert [g.item() for g in torch.autograd.grad(value, leaves)] == pytest.approx([slope, in_phi], rel=1e-14)


def test_python_numbers_beyond_float32_are_not_rounded_to_its_ends(backend_device):
    n = torch.tensor([2.0], device=backend_device)
    with mpmath.workdps(200):
        exact = neg_binomial_2(MPMATH, 2, mpmath.mpf(1e-60), mpmath.mpf(1e60))
    assert functional.neg_binomial_2_lpmf(n, 1e-60, 1e60).item() == pytest.approx(float(exact), rel=1e-7)
