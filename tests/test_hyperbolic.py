"""``tanh``, ``log_cosh`` and the scalar correlation transform against mpmath."""

import itertools
import math

import mpmath
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func

from torchstan import functional, special, transforms

from .table import both_dtypes

POINTS = [
    0.0,
    2.0**-100,
    2.0**-20,
    0.25,
    0.5 - 2.0**-24,
    0.5,
    1.0,
    3.0,
    19.5,
    20.0,
    41.0,
    300.0,
    708.0,
    709.0,
    1000.0,
    2.0**100,
]


def exact_derivatives(x):
    """log cosh and its first four derivatives."""
    with mpmath.workdps(150):
        t, s = mpmath.tanh(x), mpmath.sech(x) ** 2
        return [float(d) for d in (mpmath.log(mpmath.cosh(x)), t, s, -2 * t * s, 4 * t * t * s - 2 * s * s)]


def assert_digits(got, expected, dtype, ulps=8):
    info = torch.finfo(dtype)
    expected = torch.tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(got.double().cpu(), expected, rtol=ulps * info.eps, atol=info.tiny)


@both_dtypes
@pytest.mark.parametrize(
    ("function", "order"), [(special.log_cosh, 0), (special.tanh, 1)], ids=["log_cosh", "tanh"]
)
def test_values_and_gradients_keep_their_digits(function, order, dtype, backend_device):
    points = [*POINTS, *(-x for x in POINTS), *torch.linspace(-6, 6, 97).tolist()]
    x = torch.tensor(points, dtype=dtype, device=backend_device, requires_grad=True)
    value = function(x)
    exact = list(zip(*map(exact_derivatives, points), strict=True))
    assert_digits(value, exact[order], dtype)
    assert_digits(torch.autograd.grad(value.sum(), x)[0], exact[order + 1], dtype)


@both_dtypes
@pytest.mark.parametrize(
    ("function", "order"), [(special.log_cosh, 0), (special.tanh, 1)], ids=["log_cosh", "tanh"]
)
def test_three_derivatives_in_every_mix_of_modes(function, order, dtype, device):
    points = [*POINTS, -0.25, -20.0]
    x = torch.tensor(points, dtype=dtype, device=device)
    exact = list(zip(*map(exact_derivatives, points), strict=True))
    for depth in (1, 2, 3):
        for modes in itertools.product([func.jacfwd, func.jacrev], repeat=depth):
            derivative = function
            for mode in modes:
                derivative = mode(derivative)
            assert_digits(func.vmap(derivative)(x), exact[order + depth], dtype, ulps=32)


@both_dtypes
def test_the_tanh_transforms_log_jacobian_has_four_derivatives(dtype, backend_device):
    points = [*POINTS, -0.25, -20.0]
    x = torch.tensor(points, dtype=dtype, device=backend_device, requires_grad=True)
    derivative = transforms.TanhTransform().log_abs_det_jacobian(x, special.tanh(x))
    for order, exact in enumerate(zip(*map(exact_derivatives, points), strict=True)):
        if order:
            (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        assert_digits(derivative / -2, exact, dtype, ulps=32)


def test_plain_autograd_reaches_the_third_derivative(device):
    x = torch.tensor([0.0, 20.0], dtype=torch.float64, device=device, requires_grad=True)
    derivatives = [special.tanh(x)]
    for _ in range(3):
        derivatives += torch.autograd.grad(derivatives[-1].sum(), x, create_graph=True)
    assert derivatives[3][0].item() == -2
    assert derivatives[2][1].item() == pytest.approx(exact_derivatives(20.0)[3], rel=1e-14, abs=0)
    with pytest.raises(NotImplementedError):
        derivatives[3].sum().backward()


@both_dtypes
def test_tanh_keeps_the_sign_of_zero(dtype, backend_device):
    zeros = torch.tensor([0.0, -0.0], dtype=dtype, device=backend_device)
    assert special.tanh(zeros).signbit().tolist() == [False, True]


@both_dtypes
def test_the_ends_are_limits_and_nan_can_be_masked(dtype, backend_device):
    x = torch.tensor([math.inf, -math.inf, math.nan], dtype=dtype, device=backend_device, requires_grad=True)
    z, log_jacobian = functional.corr_constrain(x)
    assert z[:2].tolist() == [1, -1]
    assert log_jacobian[:2].tolist() == [-math.inf, -math.inf]
    assert z[2].isnan()
    assert torch.autograd.grad((z + log_jacobian)[:2].sum(), x)[0].tolist() == [-2, 2, 0]
    assert torch.autograd.grad(functional.corr_constrain(x)[0].sum(), x)[0][2].isnan()
    assert functional.corr_free(z[:2]).tolist() == [math.inf, -math.inf]
    assert functional.corr_free(z.detach() * 1.5).isnan().all()


@both_dtypes
def test_corr_free_keeps_its_digits_up_to_the_ends(dtype, backend_device):
    points = [0.0, 2.0**-90, -(2.0**-10), 0.25, 0.5, -0.75, 1 - 2.0**-12, 1 - torch.finfo(dtype).eps / 2]
    z = torch.tensor(points, dtype=dtype, device=backend_device, requires_grad=True)
    y = functional.corr_free(z)
    with mpmath.workdps(60):
        assert_digits(y, [float(mpmath.atanh(p)) for p in points], dtype)
        slopes = [float(1 / (1 - mpmath.mpf(p) ** 2)) for p in points]
    assert_digits(torch.autograd.grad(y.sum(), z)[0], slopes, dtype)


@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_corr_constrain_at_any_double(y):
    z, log_jacobian = functional.corr_constrain(torch.tensor(y, dtype=torch.float64))
    with mpmath.workdps(60):
        log_cosh = mpmath.log1p(2 * mpmath.sinh(mpmath.mpf(y) / 2) ** 2)
        assert_digits(z, float(mpmath.tanh(y)), torch.float64)
        assert_digits(log_jacobian, float(-2 * log_cosh), torch.float64)
