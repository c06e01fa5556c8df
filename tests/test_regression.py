"""The negative binomial regression: shapes, layouts of x, and rows that are not finite."""

import ctypes
import math
import mmap

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from torchstan.distributions import NegativeBinomial2LogGLM
from torchstan.functional import neg_binomial_2_log_glm_lpmf as glm_lpmf
from torchstan.functional import neg_binomial_2_log_lpmf

from .composites import GLM
from .table import both_dtypes


def assert_matches_textbook(arguments, reduction):
    dtype = arguments[1].dtype
    leaves = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    ours, textbook = glm_lpmf(*arguments, reduction=reduction), GLM.textbook(*arguments)
    textbook = textbook.sum() if reduction == "sum" else textbook
    weights = torch.rand_like(ours) + 0.5
    got = [ours, *torch.autograd.grad(ours, leaves, weights)]
    expected = [textbook.to(dtype), *torch.autograd.grad(textbook, leaves, weights.double())]
    for one, other in zip(got, expected, strict=True):
        tolerance = 300 * torch.finfo(dtype).eps
        torch.testing.assert_close(
            one,
            other,
            rtol=tolerance,
            atol=tolerance * (1 + other.abs().sum().item() / max(other.numel(), 1)),
        )


reductions = pytest.mark.parametrize("reduction", ["none", "sum"])


@reductions
@pytest.mark.parametrize("batch", [(), (2,), (3, 4)], ids=str)
@pytest.mark.parametrize("alpha_shape", [None, (), (41,), (3, 1, 1)], ids=str)
@pytest.mark.parametrize("phi_shape", [None, (), (41,), (3, 1, 41)], ids=str)
def test_every_mix_of_shared_and_per_row_parameters(batch, alpha_shape, phi_shape, reduction, device):
    y, x, _, beta, _ = GLM.sample((*batch, 41), device)
    alpha, phi = (
        1.5 if shape is None else (torch.rand(shape, device=device).double() + 0.5).requires_grad_()
        for shape in (alpha_shape, phi_shape)
    )
    assert_matches_textbook([y, x, alpha, beta.requires_grad_(), phi], reduction)
    assert_matches_textbook([y, x.requires_grad_(), alpha, beta, phi], reduction)


LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "sliced": lambda x: torch.cat([x, x * math.nan], 1)[:, : x.shape[1]],
    "stepped": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "one row expanded": lambda x: x[:1].expand_as(x),
}


@both_dtypes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sizes_and_layouts_of_x(layout, dtype, backend_device):
    for rows, columns in [
        (1, 1),
        (0, 3),
        (5, 0),
        (16, 64),
        (33, 3),
        (530, 16),
        (1100, 20),
        (70, 53),
        (20, 2100),
    ]:
        y, x, alpha, beta, phi = GLM.sample((rows,), backend_device, dtype, columns=columns)
        parameters = [p.requires_grad_() for p in (alpha, beta / max(columns, 1) ** 0.5, phi)]
        for reduction in ("none", "sum"):
            assert_matches_textbook([y, LAYOUTS[layout](x), *parameters], reduction)


def test_x_may_hold_integers(device):
    y, x, alpha, beta, phi = GLM.sample((600,), device)
    torch.testing.assert_close(glm_lpmf(y, x > 0, alpha, beta, phi), GLM.textbook(y, x > 0, alpha, beta, phi))


@both_dtypes
@pytest.mark.parametrize("columns", [3, 17, 20])
def test_nothing_is_read_past_the_end_of_x(columns, dtype):
    y, x, alpha, beta, phi = GLM.sample((1024,), dtype=dtype, columns=columns)
    length = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, length + mmap.PAGESIZE)
    guarded = (
        torch.frombuffer(memory, dtype=dtype, count=x.numel(), offset=length - x.nbytes).view_as(x).copy_(x)
    )
    no_access = 0
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(guarded.data_ptr() + x.nbytes), mmap.PAGESIZE, no_access)
        == 0
    )
    assert_matches_textbook([y, guarded, alpha, beta.requires_grad_(), phi], "sum")


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_row_of_x_that_is_not_finite_spoils_that_row_alone(bad, layout, backend_device):
    y, x, alpha, beta, phi = GLM.sample((1100,), backend_device, columns=5)
    keep = torch.arange(1100, device=backend_device) != 7
    expected = GLM.textbook(y, x.clone(), alpha, beta.requires_grad_(), phi)[keep]
    x[7, 0] = bad
    value = glm_lpmf(y, LAYOUTS[layout](x), alpha, beta, phi)
    assert value[7].isnan()
    assert torch.autograd.grad(value.sum(), beta, retain_graph=True)[0].isnan().all()
    torch.testing.assert_close(value[keep], expected)
    torch.testing.assert_close(
        torch.autograd.grad(value[keep].sum(), beta), torch.autograd.grad(expected.sum(), beta)
    )


def test_extreme_rows_in_float32(backend_device):
    y, x, alpha, beta, phi = GLM.sample((700,), backend_device, torch.float32)
    alpha[::5], alpha[1::7], phi[::11], y[::13] = -300, 200, 1e30, 2**26
    expected = neg_binomial_2_log_lpmf(y, alpha.double() + (x @ beta).double(), phi.double())
    torch.testing.assert_close(glm_lpmf(y, x, alpha, beta, phi), expected.float())


@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (0, torch.ones(4), r"y has shape \(4,\)"),
        (1, torch.ones(5), r"x must have shape \(N, K\)"),
        (1, 1.0, r"x must have shape \(N, K\)"),
        (2, torch.ones(4), r"alpha has shape \(4,\)"),
        (3, torch.ones(2), r"beta must have shape \(\.\.\., 3\)"),
        (3, 1.0, r"beta must have shape \(\.\.\., 3\)"),
        (4, torch.ones(4), r"phi has shape \(4,\)"),
    ],
)
def test_a_wrong_shape_is_named(position, wrong, message):
    arguments = GLM.sample((5,))
    arguments[position] = wrong
    with pytest.raises(ValueError, match=message):
        glm_lpmf(*arguments)


@pytest.mark.parametrize("reduce", [torch.sum, torch.mean, lambda x: 0 * x.sum(), lambda x: x.sum(-1)[1]])
def test_rows_that_all_get_the_same_weight(reduce, backend_device):
    y, x, *parameters = GLM.sample((2, 1100), backend_device, columns=60)
    parameters[1] /= 8
    leaves = [p.requires_grad_() for p in parameters]
    ours, textbook = (torch.autograd.grad(reduce(f(y, x, *leaves)), leaves) for f in (glm_lpmf, GLM.textbook))
    torch.testing.assert_close(ours, textbook)


@pytest.mark.parametrize("use", [None, lambda law, y: law.log_prob(y), lambda law, y: law.sample()])
def test_validation_notices_an_x_that_was_spoilt_after_it_passed(use, device):
    y, x, *parameters = GLM.sample((1100,), device, columns=60)
    for _ in range(2):
        NegativeBinomial2LogGLM(x, *parameters).log_prob(y)
    (x.data if use else x)[3, 0] = math.inf
    for _ in range(2):
        with pytest.raises(ValueError, match="parameter x"):
            (use or (lambda *_: None))(NegativeBinomial2LogGLM(x, *parameters), y)


def test_a_recorded_backward_does_not_assume_equal_weights():
    y, x, alpha, beta, phi = GLM.sample((30_000,))

    def pull_back(lpmf):
        return lambda beta, weights: torch.autograd.grad(lpmf(y, x, alpha, beta, phi), beta, weights)[0]

    recorded = make_fx(pull_back(glm_lpmf))(beta.requires_grad_(), x.new_ones(1).expand(len(x)))
    torch.testing.assert_close(recorded(beta, x[:, 0]), pull_back(GLM.textbook)(beta, x[:, 0]))


def test_a_small_weight_keeps_a_huge_gradient_in_range(device):
    """Each row's partial in its predictor is (y - 1) / 2."""
    x, beta = torch.full((2**16, 1), 1e36, device=device), torch.zeros(1, device=device, requires_grad=True)
    glm_lpmf(9, x, 0.0, beta, 1.0).mean().backward()
    assert beta.grad.item() == pytest.approx(4e36, rel=1e-5)
