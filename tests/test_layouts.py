"""Broadcasting, strides, sums and threads: the loops around the formulas."""

import concurrent.futures
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

from torchstan.functional import beta_binomial_lpmf, neg_binomial_2_log_glm_lpmf, neg_binomial_2_lpmf

from .composites import GLM
from .table import OPS, both_dtypes, every_density, every_op

NEG_BINOMIAL = next(op for op in OPS if op.function is neg_binomial_2_lpmf)


def results(function, arguments, weights=None, **options):
    leaves = [x.detach().requires_grad_() for x in arguments[1:]]
    value = function(arguments[0], *leaves, **options)
    return [
        value.detach(),
        *torch.autograd.grad(value, leaves, torch.ones_like(value) if weights is None else weights),
    ]


def assert_matches_materialised(arguments):
    """Against the same op on flat copies, whose results are summed by torch in float64."""
    shape, dtype = torch.broadcast_shapes(*(x.shape for x in arguments)), arguments[1].dtype
    flat = [x.expand(shape).flatten().clone() for x in arguments]
    value, *partials = (x.reshape(shape) for x in results(neg_binomial_2_lpmf, flat))
    weights = torch.rand_like(value)

    def summed(factor):
        return [
            (p * factor).double().sum_to_size(x.shape).to(dtype)
            for p, x in zip(partials, arguments[1:], strict=True)
        ]

    tolerance = {"rtol": 2e-7, "atol": 1e-9} if dtype is torch.float32 else {"rtol": 1e-12, "atol": 1e-11}
    elementwise = results(neg_binomial_2_lpmf, arguments, weights)
    assert torch.equal(elementwise[0], value)
    torch.testing.assert_close(elementwise[1:], summed(weights), **tolerance)
    total = results(neg_binomial_2_lpmf, arguments, reduction="sum")
    torch.testing.assert_close(total, [value.double().sum().to(dtype), *summed(1)], **tolerance)


def of_shapes(shapes, device, dtype):
    return [NEG_BINOMIAL.sample(shape, device, dtype, seed=i)[i] for i, shape in enumerate(shapes)]


@both_dtypes
@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(20001,), (), ()],
        [(37, 1100), (37, 1100), (1100,)],
        [(37, 1100), (37, 1), (1100,)],
        [(3001, 3), (3001, 1), (3,)],
        [(2, 40000), (), (40000,)],
        [(3, 5, 700), (5, 1), (3, 1, 700)],
        [(2, 3, 2, 3, 2, 3, 2, 3, 2), (3, 1, 3, 1, 3, 1, 3, 1), (2, 1, 2, 1, 2, 1, 2, 1, 2)],
    ],
    ids=str,
)
def test_broadcast_patterns(shapes, dtype, backend_device):
    assert_matches_materialised(of_shapes(shapes, backend_device, dtype))


@both_dtypes
@pytest.mark.parametrize("columns", [2, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33])
def test_a_parameter_for_each_short_row(columns, dtype, backend_device):
    shapes = [(3, 211, columns), (3, 211, 1), (3, 1, 1)]
    assert_matches_materialised(of_shapes(shapes, backend_device, dtype))


@st.composite
def layouts(draw):
    """For each of three arguments a shape, an order of its dimensions in memory, and a step."""
    shape = draw(
        st.lists(st.sampled_from([1, 2, 3, 7, 16, 33, 130]), max_size=4).filter(lambda s: math.prod(s) < 9000)
    )
    own = [
        [size if draw(st.booleans()) else 1 for size in shape][draw(st.integers(0, len(shape))) // 2 :]
        for _ in range(3)
    ]
    return [
        (tuple(sizes), draw(st.permutations(range(len(sizes)))), draw(st.integers(1, 3))) for sizes in own
    ]


def relaid(tensor, order, step):
    permuted = tensor.permute(order)
    spaced = tensor.new_full((*permuted.shape, step), math.nan)[..., -1].copy_(permuted)
    return spaced.permute([order.index(dim) for dim in range(len(order))])


@given(layouts=layouts(), dtype=st.sampled_from([torch.float32, torch.float64]))
def test_random_shapes_and_strides(layouts, dtype, backend_device):
    arguments = of_shapes([shape for shape, _, _ in layouts], backend_device, dtype)
    assert_matches_materialised(
        [relaid(x, order, step) for x, (_, order, step) in zip(arguments, layouts, strict=True)]
    )


@every_op
@both_dtypes
def test_expanded_unaligned_and_negated_tensors(op, dtype):
    arguments = op.sample((600,), dtype=dtype)
    expected = op.function(*arguments)

    def unaligned(x):
        return torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=dtype, offset=1)

    assert torch.equal(op.function(*map(unaligned, arguments)), expected)
    assert torch.equal(op.function(*(x.expand(3, -1) for x in arguments)), expected.expand(3, -1))
    assert torch.equal(op.function(*(torch.complex(x, -x).conj().imag for x in arguments)), expected)


@both_dtypes
@pytest.mark.parametrize("share", [0.0, 0.02, 0.15, 0.3, 0.9])
def test_an_element_does_not_depend_on_how_many_neighbours_are_zero_or_extreme(share, dtype, backend_device):
    n, mu, phi = NEG_BINOMIAL.sample((3000,), backend_device, dtype)
    n *= torch.rand_like(n) < share
    mu[::37], mu[5::41], phi[::43], phi[7::47], n[::53] = 1e-35, 0, 1e35, math.inf, -1
    together = results(neg_binomial_2_lpmf, [n, mu, phi])
    for start in range(0, 3000, 100):  # too short to be searched for zeros
        alone = results(neg_binomial_2_lpmf, [x[start : start + 100] for x in (n, mu, phi)])
        torch.testing.assert_close(alone, [x[start : start + 100] for x in together], rtol=0, atol=0)


@every_density
def test_a_float32_total_is_added_up_in_double(op, device):
    one = op.sample((1,), device, torch.float32)
    total = op.function(*(x.expand(3_000_001) for x in one), reduction="sum")
    assert total.item() == pytest.approx(3_000_001 * op.function(*one).item(), rel=6e-8)


@both_dtypes
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_sums_have_the_same_bits_with_any_number_of_threads(dtype, reduction, device, set_threads):
    calls = [
        (neg_binomial_2_lpmf, of_shapes([(300, 700), (300, 1), (700,)], device, dtype)),
        (neg_binomial_2_log_glm_lpmf, GLM.sample((30011,), device, dtype, columns=20)),
    ]
    for function, arguments in calls:
        runs = []
        for threads in (1, 2, 3, 2):
            set_threads(threads)
            runs.append(results(function, arguments, reduction=reduction))
        torch.testing.assert_close(runs[1:], runs[:1] * 3, rtol=0, atol=0)


def test_calls_from_several_python_threads():
    batches = [NEG_BINOMIAL.sample((50_000,), seed=seed) for seed in range(8)]
    expected = [results(neg_binomial_2_lpmf, batch, reduction="sum") for batch in batches]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda batch: results(neg_binomial_2_lpmf, batch, reduction="sum"), batches))
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def bytes_allocated(call, leaves):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
        (call().sum() * 2).backward(inputs=leaves)
    return sum(max(event.self_cpu_memory_usage, 0) for event in record.events())


def test_memory_is_the_result_and_one_tensor_for_each_gradient():
    size, slack = 400 * 500 * 4, 10_000
    n = torch.randint(9, (400, 500))
    full, column, scalar, other = (
        torch.ones(shape, requires_grad=True) for shape in (n.shape, (500,), (), ())
    )
    x, beta = torch.rand(n.numel(), 5), torch.ones(5, requires_grad=True)

    assert size < bytes_allocated(lambda: neg_binomial_2_lpmf(n, full, 2.0), [full]) < 2 * size + slack
    assert bytes_allocated(lambda: neg_binomial_2_lpmf(n, full, column), [full, column]) < 3 * size + slack
    full.grad = None
    assert (
        bytes_allocated(lambda: neg_binomial_2_lpmf(n, full, column, reduction="sum"), [full, column])
        < size + slack
    )
    assert (
        bytes_allocated(lambda: beta_binomial_lpmf(n, 9, scalar, other, reduction="sum"), [scalar, other])
        < slack
    )
    assert (
        bytes_allocated(
            lambda: neg_binomial_2_log_glm_lpmf(n.flatten(), x, scalar, beta, other, reduction="sum"),
            [scalar, beta, other],
        )
        < slack
    )
