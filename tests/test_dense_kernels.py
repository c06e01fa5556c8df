"""The CPU's own linear algebra against torch's, at sizes around its packs, blocks and chunks."""

import math

import pytest
import torch
from torch.testing import assert_close

from torchstan import functional
from torchstan._correlation import squares
from torchstan._engine import mahalanobis

from .table import both_dtypes
from .test_curvature import products


def multi_student_t(y, nu, mu, factor):
    size = y.shape[-1]
    w = torch.linalg.solve_triangular(factor.tril(), (y - mu).unsqueeze(-1), upper=False)
    constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size / 2 * math.log(nu * math.pi)
    decay = (nu + size) / 2 * (w.square().sum((-2, -1)) / nu).log1p()
    return constant - decay - factor.diagonal(0, -2, -1).log().sum(-1)


def draw_arguments(batches, size):
    y, mu = (torch.randn(*batch, size, dtype=torch.float64) for batch in batches[:2])
    factor = torch.randn(*batches[2], size, size, dtype=torch.float64) / (2 * size) + torch.eye(size)
    return y, mu, factor


def value_and_gradients(function, arguments, needed, weights):
    y, mu, factor = leaves = [
        x.detach().requires_grad_(need) for x, need in zip(arguments, needed, strict=True)
    ]
    value = function(y, 4.0, mu, factor)
    gradients = torch.autograd.grad(value, [x for x in leaves if x.requires_grad], weights.to(value))
    return [x.double().cpu() for x in (value, *gradients)]


data_or_latent = pytest.mark.parametrize(
    "needed", [(False, True, True), (True, True, True)], ids=["data", "latent"]
)
groupings = pytest.mark.parametrize(
    ("batches", "size"),
    [
        (((4500,), (), ()), 3),
        (((333,), (), ()), 21),
        (((20,), (), ()), 34),
        (((150,), (150,), ()), 1),
        (((150,), (150,), ()), 17),
        (((70,), (3, 1), (3, 1)), 6),
        (((70, 1), (3,), (3,)), 6),
        (((5, 1, 40), (5, 1, 1), (2, 1)), 5),
        (((), (50,), ()), 8),
        (((9,), (), (9,)), 4),
        (((2, 7), (7,), (7,)), 3),
        (((3, 7), (7,), (3, 7)), 11),
        (((), (21,), (21,)), 2),
        *[(((300,), (), ()), size) for size in range(2, 20)],
    ],
    ids=str,
)


@both_dtypes
@data_or_latent
@groupings
def test_multivariate_t(batches, size, needed, dtype, backend_device):
    arguments = [x.to(dtype) for x in draw_arguments(batches, size)]
    weights = torch.rand(torch.broadcast_shapes(*batches))
    expected = value_and_gradients(multi_student_t, [x.double() for x in arguments], needed, weights)
    strided = [torch.stack([x, x], -1)[..., 0] for x in arguments]

    for given in (arguments, strided):
        given = [x.to(backend_device) for x in given]
        ours = value_and_gradients(functional.multi_student_t_cholesky_lpdf, given, needed, weights)
        for result, exact in zip(ours, expected, strict=True):
            assert_close(result, exact, rtol=0, atol=50 * torch.finfo(dtype).eps * exact.abs().max().item())


@both_dtypes
@data_or_latent
@groupings
def test_second_derivatives_of_the_multivariate_t(batches, size, needed, dtype, monkeypatch):
    monkeypatch.delattr(mahalanobis, "radial_terms")
    arguments = [x.to(dtype) for x in draw_arguments(batches, size)]

    (ours,) = products(lambda y, *x: functional.multi_student_t_cholesky_lpdf(y, 4.0, *x), arguments, needed)

    (expected,) = products(lambda y, *x: multi_student_t(y, 4.0, *x), [x.double() for x in arguments], needed)
    for result, exact in zip(ours, expected, strict=True):
        assert_close(
            result.double(), exact, rtol=0, atol=200 * torch.finfo(dtype).eps * exact.abs().max().item()
        )


@pytest.mark.parametrize("fault", [math.nan, math.inf, 1e200])
def test_a_masked_row_spoils_no_second_derivative(fault):
    y, mu, factor = draw_arguments(((40,), (), ()), 5)
    y[0, 2] = fault
    assert_close(
        products(lambda *x: functional.multi_student_t_cholesky_lpdf(y, 4.0, *x)[1:], (mu, factor)),
        products(lambda *x: multi_student_t(y[1:], 4.0, *x), (mu, factor)),
    )


@pytest.mark.parametrize("diagonal", [[1e-300] * 5, [1e300] * 5, [1e40, 1e300, 1e-310, 1e-40, 3.0]], ids=str)
def test_a_log_determinant_whose_product_is_out_of_range(diagonal, backend_device):
    factor = torch.tensor(diagonal, dtype=torch.float64, device=backend_device).diag()
    y = factor.new_zeros(5)
    exact = -2.5 * math.log(2 * math.pi) - math.fsum(map(math.log, diagonal))
    assert functional.multi_student_t_cholesky_lpdf(y, math.inf, y, factor).item() == pytest.approx(
        exact, rel=1e-13
    )


@data_or_latent
def test_faulty_and_distant_rows_leave_the_others_alone(needed, backend_device):
    y, mu, factor = draw_arguments(((200,), (), ()), 5)
    y[7] *= 1e140
    weights, faulty = torch.rand(200), [3, 64, 199]
    weights[faulty] = 0
    expected = value_and_gradients(multi_student_t, (y, mu, factor), needed, weights)
    y[faulty, 2] = torch.tensor([math.nan, math.inf, -math.inf]).double()
    expected[0][faulty] = torch.tensor([math.nan, -math.inf, -math.inf]).double()

    given = [x.to(backend_device) for x in (y, mu, factor)]
    ours = value_and_gradients(functional.multi_student_t_cholesky_lpdf, given, needed, weights)

    assert_close(ours, expected, rtol=1e-11, atol=1e-12, equal_nan=True)


@both_dtypes
def test_a_row_with_its_own_factor_has_the_same_bits_alone_and_among_faulty_ones(dtype):
    y, mu, factor = arguments = [x.to(dtype) for x in draw_arguments(((27,),) * 3, 4)]
    y[1, 0], y[2, 3], y[3], mu[9, 1] = math.nan, math.inf, torch.finfo(dtype).max / 2, math.inf
    factor[10, 2, 1], factor[11, 3, 3], factor[12, 0, 0], factor[13, 0, 3] = math.inf, math.inf, 0, math.nan
    factor[16] *= -1
    factor[17] *= 1e-15
    weights, needed = torch.rand(27), (True,) * 3
    weights[[1, 10, 20]] = 0
    function = functional.multi_student_t_cholesky_lpdf

    together = value_and_gradients(function, arguments, needed, weights)

    alone = [value_and_gradients(function, [x[i] for x in arguments], needed, weights[i]) for i in range(27)]
    assert_close(together, [*map(torch.stack, zip(*alone, strict=True))], rtol=0, atol=0, equal_nan=True)
    assert together[0].isnan().nonzero().flatten().tolist() == [1, 9, 10, 11, 12, 16]


def test_multivariate_t_has_the_same_bits_on_any_number_of_threads(set_threads):
    arguments, weights, results = draw_arguments(((9000,), (), ()), 6), torch.rand(9000), []
    for threads in (1, 2, 3):
        set_threads(threads)
        function = functional.multi_student_t_cholesky_lpdf
        results.append(value_and_gradients(function, arguments, (False, True, True), weights))
    assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 25, 33, 41, 161])
def test_steps_on_correlation_matrices(size, backend_device):
    """The middle matrix has no factor, which must not reach the last."""
    y = torch.randn(3, size * (size - 1) // 2, dtype=torch.float64, device=backend_device) / size
    factor = functional.cholesky_corr_constrain(y)[0].clone().requires_grad_()
    gradient, good = torch.randn_like(factor), [0, 2]
    product = factor @ factor.mT
    matrix = product.detach().clone().requires_grad_()
    (in_factor,) = torch.autograd.grad(product, factor, gradient * (1 - torch.eye(size).to(y)))
    (in_matrix,) = torch.autograd.grad(torch.linalg.cholesky(matrix), matrix, gradient.tril())
    factor, matrix = factor.detach(), matrix.detach()
    assert_close(squares.correlations_of_factor(factor), matrix)
    assert_close(squares.correlations_of_factor_reverse(factor, gradient).tril(), in_factor.tril())

    matrix[1, -1, -1] = -1
    ours = squares.cholesky(matrix)
    assert ours[1, 0, 0].isnan()
    assert_close(ours[good], factor[good])
    assert_close(squares.cholesky_reverse(ours, gradient.tril())[good], in_matrix[good])
    weights = y.new_tensor([2.0, 0.0, -3.0])[:, None].expand(3, size)
    assert_close(squares.weighted_inverse(ours, weights, y.dtype), weights[..., None] * matrix.inverse())
