"""Second derivatives by double backward, which on the CPU has kernels of its own."""

import math
import weakref

import mpmath
import pytest
import torch
from torch.autograd import grad
from torch.autograd.functional import vhp

from torchstan import functional
from torchstan._engine.dirichlet_multinomial import DirichletMultinomialKernel
from torchstan._engine.kernel import Kernel
from torchstan._engine.matrices import MatrixDensity, MatrixMap
from torchstan._engine.regression import RegressionKernel

from .composites import DIRICHLET_MULTINOMIAL, GLM, MULTI_STUDENT_TS
from .correlations import DENSITIES, MAPS, MATRIX_OPS
from .table import OPS, both_dtypes, each
from .test_autodiff import assert_close, weighted


def products(function, points, needs=None, repeats=1):
    """The Hessian of a curved function of the result, times a fixed vector."""
    needs = needs or [True] * len(points)
    arguments = [x.clone().requires_grad_(need) for x, need in zip(points, needs, strict=True)]
    leaves = [x for x in arguments if x.requires_grad]
    gradients = grad(weighted((function(*arguments) / 8).sin()), leaves, create_graph=True)
    total = sum(weighted(gradient) for gradient in gradients)
    return [grad(total, leaves, retain_graph=turn + 1 < repeats) for turn in range(repeats)]


@pytest.mark.parametrize("size", [2, 11])
@each(MATRIX_OPS)
def test_matrices_of_any_size(op, size, backend_device):
    points = op.sample((2, 3), backend_device, size=size)
    assert_close(products(op.function, points, repeats=2), products(op.textbook, points, repeats=2))


@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True)], ids=str)
@pytest.mark.parametrize("shared", [0, 1], ids=["one matrix", "one eta"])
@each([op for op in DENSITIES if op.name != "lkj_cov_lpdf"])
def test_shared_arguments_of_a_density(op, shared, needs, device):
    points = op.sample((3,), device, size=4)
    points[shared] = points[shared][0]
    for reduction, reduce in (("none", lambda x: x), ("sum", torch.sum)):
        assert_close(
            products(lambda *x, how=reduction: op.function(*x, reduction=how), points, needs),
            products(lambda *x, reduce=reduce: reduce(op.textbook(*x)), points, needs),
        )


@each(MATRIX_OPS)
def test_matrices_in_float32(op, device):
    points = op.sample((3,), device, torch.float32, size=5)
    (ours,), (exact,) = products(op.function, points), products(op.textbook, points)
    for got, expected in zip(ours, exact, strict=True):
        assert_close(got, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@each([*OPS, GLM, *MULTI_STUDENT_TS, *DENSITIES])
def test_a_float64_scalar_beside_float32_tensors(op, device):
    """Its direction is float64 too, and no float holds it."""
    arguments = op.sample((3,), device)
    scalar = 1 if op in MULTI_STUDENT_TS else len(arguments) - 1
    narrow = [x.min() if i == scalar else x.float() for i, x in enumerate(arguments)]

    def product(function, points):
        points[scalar] = leaf = points[scalar].clone().requires_grad_()
        (slope,) = grad(function(*points).sum(), leaf, create_graph=True)
        return grad(slope * 0.1, leaf)[0]

    expected = product(op.textbook, [x.double() for x in narrow])
    assert_close(product(op.function, narrow), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("n", "mu", "phi"), [(5, 2.0, 1e12), (661, 1e-8, 3e8), (7953494, 1.9e-18, 6.3e15)])
@pytest.mark.parametrize("along", [0, 1])
def test_a_cross_derivative_in_a_huge_precision_has_relative_accuracy(along, n, mu, phi, backend_device):
    point = torch.tensor([mu, phi], dtype=torch.float64, device=backend_device)
    direction = torch.eye(2).to(point)[along]
    product = vhp(lambda x: functional.neg_binomial_2_lpmf(n, *x), point, direction)[1]
    assert product[1 - along].item() == pytest.approx((n - mu) / (mu + phi) ** 2, rel=1e-13, abs=0)


@each(OPS)
@pytest.mark.parametrize("shared", [(), (500,)], ids=["scalar", "column"])
def test_shared_parameters_over_many_tiles(op, shared, backend_device):
    arguments = op.sample((6, 500), backend_device)
    counts, reals = arguments[: op.counts], arguments[op.counts :]
    reals[1:] = [x.amin(0) if shared else x.min() for x in reals[1:]]
    assert_close(
        products(lambda *x: op.function(*counts, *x), reals),
        products(lambda *x: op.textbook(*counts, *x), reals),
    )


@each([*OPS, *MATRIX_OPS, DIRICHLET_MULTINOMIAL])
def test_ordinary_input_takes_no_general_route(op, monkeypatch):
    for kind in (Kernel, MatrixDensity, MatrixMap, DirichletMultinomialKernel):
        monkeypatch.delattr(kind, "generally")
    arguments = op.sample((3,))
    counts, reals = arguments[: op.counts], arguments[op.counts :]
    assert_close(
        products(lambda *x: op.function(*counts, *x), reals),
        products(lambda *x: op.textbook(*counts, *x), reals),
    )


@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("needs", [(1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 1)], ids=str)
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
@pytest.mark.parametrize("rows", [21, 22_000])
def test_regression(rows, batch, needs, reduction, monkeypatch):
    monkeypatch.delattr(RegressionKernel, "_unfused")
    y, x, *reals = GLM.sample((*batch, rows))
    reduce, needs = torch.sum if reduction == "sum" else torch.clone, [*map(bool, needs)]
    assert_close(
        products(
            lambda *r: functional.neg_binomial_2_log_glm_lpmf(y, x, *r, reduction=reduction),
            reals,
            needs,
            repeats=2,
        ),
        products(lambda *r: reduce(GLM.textbook(y, x, *r)), reals, needs, repeats=2),
    )


@pytest.mark.parametrize("shared", [None, 0], ids=["own y", "one y"])
@each(MULTI_STUDENT_TS)
def test_multivariate_t_with_a_matrix_for_each_row(op, shared, backend_device):
    points = op.sample((5,), backend_device)
    points[3] = points[3] * torch.linspace(1, 2, 5, device=backend_device)[:, None, None]
    if shared is not None:
        points[shared] = points[shared][0]
    assert_close(products(op.function, points, repeats=2), products(op.textbook, points, repeats=2))


@each(MAPS)
def test_third_derivatives_of_the_maps_in_reverse_mode(op, device):
    def third(function):
        total = weighted(function(x).sin())
        for _ in range(3):
            (gradient,) = grad(total, x, create_graph=True)
            total = weighted(gradient)
        return gradient

    (x,) = op.sample((2,), device, requires_grad=True)
    assert_close(third(op.function), third(op.textbook))


@each(MATRIX_OPS)
def test_a_masked_matrix_of_nan_spoils_nothing(op, device):
    points = op.sample((3,), device)
    ((*expected,),) = products(op.textbook, [x[1:] for x in points])
    points[0][0] = math.nan

    def masked(*kept):
        return op.function(*(torch.cat([x[:1], rest]) for x, rest in zip(points, kept, strict=True)))[1:]

    assert_close(products(masked, [x[1:] for x in points])[0], expected)


@pytest.mark.parametrize("y", [1e-12, -0.3, 25.0, -300.0])
@pytest.mark.parametrize("eta", [1e-6, 2.5, 1e12, 1e100])
def test_the_unconstrained_density_keeps_its_digits(y, eta, backend_device):
    """For K = 2 it is -2 eta log cosh y - log B(1/2, eta)."""
    point = torch.tensor([y, eta], dtype=torch.float64, device=backend_device)
    hessian = torch.autograd.functional.hessian(
        lambda x: functional.lkj_corr_unconstrained_lpdf(x[:1], x[1]), point
    )
    with mpmath.workdps(250):
        mixed, shape = -2 * mpmath.tanh(y), mpmath.mpf(eta)
        exact = (
            -2 * eta * mpmath.sech(y) ** 2,
            mixed,
            mixed,
            mpmath.psi(1, shape + 0.5) - mpmath.psi(1, shape),
        )
    assert hessian.flatten().tolist() == pytest.approx([*map(float, exact)], rel=1e-13, abs=0)


@both_dtypes
@pytest.mark.parametrize("retains", [False, True])
def test_days_of_an_exponential_delay(retains, dtype, backend_device):
    """From day 1 on the log mass is 2 log(1 - e^-r) - r (d - 1) - log r. The last rate is not ordinary."""
    for rates in ([0.01, 0.7, 3.0], [0.7, 1e-130] if dtype is torch.float64 else [0.7]):
        rate = torch.tensor(rates, dtype=dtype, device=backend_device, requires_grad=True)
        masses = functional.primarycensored_lpmf_vectorized(70, "gamma", (1.0, rate), D=math.inf)
        (slope,) = grad(masses[:, 1:].mean(-1).sum(), rate, create_graph=True)
        (curvature,) = grad(slope.sum(), rate, retain_graph=retains)
        exact = [float(1 / r**2 - mpmath.csch(r / 2) ** 2 / 2) for r in map(mpmath.mpf, rate.tolist())]
        assert curvature.tolist() == pytest.approx(exact, rel=1e-10 if dtype is torch.float64 else 1e-5)


def test_a_dominant_category_keeps_its_curvature(backend_device):
    """The Hessian is a diagonal of trigamma differences, less that of the totals in every entry."""
    ns, alpha = [7, 0, 0], [1e12, 1e-3, 2.0]
    hessian = torch.autograd.functional.hessian(
        lambda x: functional.dirichlet_multinomial_lpmf(x.new_tensor(ns), x),
        torch.tensor(alpha, dtype=torch.float64, device=backend_device),
    )
    with mpmath.workdps(80):
        shapes = [*map(mpmath.mpf, alpha)]
        own, *_, common = (
            mpmath.psi(1, a + n) - mpmath.psi(1, a)
            for a, n in zip([*shapes, sum(shapes)], [*ns, 7], strict=True)
        )
        exact = [float(own - common), *[float(-common)] * 2]
    assert hessian[0].tolist() == pytest.approx(exact, rel=1e-11, abs=0)


def test_an_invalid_row_of_a_regression_has_no_second_derivative(device):
    y, x, _, beta, phi = GLM.sample((3,), device)
    x[0, 0], y[0], alpha = -math.inf * beta[0], 0, x.new_zeros(3, requires_grad=True)
    total = functional.neg_binomial_2_log_glm_lpmf(y, x, alpha, beta, phi).sum()
    (second,) = grad(grad(total, alpha, create_graph=True)[0].sum(), alpha)
    assert second.isnan().tolist() == [True, False, False]


def test_a_gradient_can_be_written_to_and_lets_go_of_its_arguments(device):
    leaf = torch.tensor([1.5, 2.0], device=device, requires_grad=True)
    shape = leaf * 2
    storage = weakref.ref(shape.untyped_storage())
    (gradient,) = grad(
        functional.primarycensored_lpmf_vectorized(6, "gamma", (shape, 1.0)).sum(), shape, create_graph=True
    )
    penalty = gradient.mul_(2).square().sum()
    del shape
    penalty.backward()
    assert storage() is None
