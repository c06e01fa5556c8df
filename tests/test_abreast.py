"""Batches of small matrices and short rows, which the CPU runs with one in each SIMD lane."""

import math

import pytest
import torch
from torch.testing import assert_close

from torchstan import backends
from torchstan.functional import cholesky_corr_free, dirichlet_multinomial_lpmf

from .composites import DIRICHLET_MULTINOMIAL
from .correlations import MATRIX_OPS, value_and_gradients
from .table import both_dtypes, each

MATRICES = 37  # whole packs of any width, and some left over
ROWS = 300  # a whole block, and a part of one


def weights_for(op, arguments):
    weights = torch.rand_like(op.function(*arguments))
    weights[5] = 0
    return weights


@each(MATRIX_OPS)
@pytest.mark.parametrize("size", [2, 4, 7])
def test_matrices_against_the_textbook(op, size, backend_device):
    arguments = op.sample((MATRICES,), backend_device, size=size)
    assert_close(value_and_gradients(op.function, arguments), value_and_gradients(op.textbook, arguments))


@each([op for op in MATRIX_OPS if op.name != "lkj_cov_lpdf"])  # torch adds up that one's terms
@both_dtypes
@pytest.mark.parametrize("size", [2, 5, 18])
def test_a_matrix_has_the_same_bits_alone_and_among_faulty_ones(op, size, dtype, backend_device):
    arguments = op.sample((MATRICES,), backend_device, dtype, size=size)
    for index, fault in {2: math.nan, 5: math.nan, 9: math.inf, 11: -1.0, 12: 0.0, 20: 1e-30}.items():
        arguments[0][index].view(-1)[-1] = fault
    weights = weights_for(op, arguments)
    together = value_and_gradients(op.function, arguments, weights=weights)
    alone = [
        value_and_gradients(op.function, [x[i] for x in arguments], weights=weights[i])
        for i in range(MATRICES)
    ]
    # The emulation rounds a pack's fma twice, and a GPU's matrix products depend on the batch.
    is_exact = backend_device.type == "cpu" and backends.instruction_set() in ("avx512", "avx2", "baseline")
    exactly = {"rtol": 0, "atol": 0} if is_exact else {}
    assert_close(
        together, [torch.stack(parts) for parts in zip(*alone, strict=True)], equal_nan=True, **exactly
    )


@each(MATRIX_OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_matrices_in_any_layout(op, dtype, backend_device):
    arguments = op.sample((3, 13), backend_device, dtype, size=5)
    first = arguments[0]
    for layout in (
        torch.stack([first, first], -1)[..., 1],
        first.transpose(0, 1).contiguous().transpose(0, 1),
    ):
        assert_close(
            value_and_gradients(op.function, [layout, *arguments[1:]]),
            value_and_gradients(op.function, arguments),
        )
    shared = [first[:1, :1].expand(first.shape), *arguments[1:]]
    assert_close(op.function(*shared), op.textbook(*shared).to(dtype))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_row_whose_squares_leave_the_range_among_plain_ones(scale, backend_device):
    factors = torch.eye(2, dtype=torch.float64, device=backend_device).repeat(MATRICES, 1, 1)
    factors[:, 1, 0] = 0.75
    factors[3, 1] *= scale
    y, gradient = value_and_gradients(cholesky_corr_free, [factors], weights=torch.ones(()))
    assert_close(y, torch.full_like(y, math.log(2)))  # asinh(3 / 4)
    assert_close(gradient[3, 1] * scale, y.new_tensor([0.8, -0.6]))


def with_gradient(ns, alpha, reduction):
    return value_and_gradients(lambda a: dirichlet_multinomial_lpmf(ns, a, reduction=reduction), [alpha])


def by_textbook(ns, alpha, reduction):
    finish = torch.sum if reduction == "sum" else torch.clone
    return value_and_gradients(lambda a: finish(DIRICHLET_MULTINOMIAL.textbook(ns, a)), [alpha])


LAYOUTS = {
    "contiguous": lambda ns, alpha: (ns, alpha),
    "integers": lambda ns, alpha: (ns.long(), alpha),
    "shared counts": lambda ns, alpha: (ns[0], alpha),
    "shared shapes": lambda ns, alpha: (ns, alpha[0]),
    "expanded shapes": lambda ns, alpha: (ns, alpha[0].expand_as(alpha)),
    "by columns": lambda ns, alpha: (ns.T.contiguous().T, alpha.T.contiguous().T),
    "every other row": lambda ns, alpha: (ns[::2], alpha[::2]),
    "two dimensions": lambda ns, alpha: (ns.unflatten(0, (3, -1)), alpha.unflatten(0, (3, -1))),
    "shapes for each group": lambda ns, alpha: (ns.unflatten(0, (3, -1)), alpha[:3, None]),
}


@both_dtypes
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_short_rows_against_the_textbook(reduction, layout, dtype, backend_device):
    for categories in (1, 3, 16, 19):
        ns, alpha = layout(
            *DIRICHLET_MULTINOMIAL.sample((ROWS,), backend_device, dtype, categories=categories)
        )
        ours = with_gradient(ns, alpha, reduction)
        expected = by_textbook(ns.double(), alpha.double(), reduction)
        tolerance = 1e-10 if dtype is torch.float64 else 1e-4
        assert_close(ours, expected, check_dtype=False, rtol=tolerance, atol=tolerance)


@both_dtypes
def test_faulty_rows_change_no_bit_of_the_others(dtype, backend_device):
    ns, alpha = DIRICHLET_MULTINOMIAL.sample((ROWS,), backend_device, dtype, categories=5)
    clean = with_gradient(ns, alpha, "none")
    ns[0, 1], ns[1, 4], ns[256, 0], alpha[257, 2], alpha[299, 4], alpha[7, 0] = (
        -1,
        math.inf,
        math.nan,
        0,
        -2,
        1e30,
    )
    value, gradient = with_gradient(ns, alpha, "none")
    assert value[:2].tolist() == [-math.inf] * 2
    assert not gradient[:2].any()
    assert value[[256, 257, 299]].isnan().all()
    assert gradient[[256, 257, 299]].isnan().all()
    assert value[7].isfinite()
    others = [row for row in range(ROWS) if row not in (0, 1, 7, 256, 257, 299)]
    assert_close((value[others], gradient[others]), [x[others] for x in clean], rtol=0, atol=0)


@pytest.mark.parametrize("counts", [torch.int64, torch.float64])
def test_counts_that_float32_would_round(counts, backend_device):
    """With shapes (2, 1), n of N trials have the mass 2 (n + 1) / ((N + 1) (N + 2))."""
    ns = torch.tensor([2**24 + 1, 2**25 + 3], dtype=counts, device=backend_device).repeat(ROWS, 1)
    value = dirichlet_multinomial_lpmf(ns, torch.tensor([2.0, 1.0], device=backend_device))
    first, trials = ns[0, 0].item(), ns[0].sum().item()
    assert_close(value, torch.full_like(value, math.log(2 * (first + 1) / (trials + 1) / (trials + 2))))


@both_dtypes
def test_threads_change_no_bit_of_short_rows(dtype, set_threads):
    ns, alpha = DIRICHLET_MULTINOMIAL.sample((5 * ROWS,), "cpu", dtype, categories=6)
    results = []
    for threads in (1, 4):
        set_threads(threads)
        results.append([with_gradient(ns, a, "sum") for a in (alpha, alpha[0])])
    assert_close(*results, rtol=0, atol=0)
