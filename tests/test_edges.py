"""The edges of each op's domain, dtypes, and input that is refused."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torchstan import functional, special
from torchstan.functional import beta_binomial_lpmf, neg_binomial_2_log_lpmf, neg_binomial_2_lpmf

from .composites import COMPOSITES
from .exact import computed
from .table import OPS, both_dtypes, each, every_density, every_op

inf, nan = math.inf, math.nan
every_function = each(OPS + COMPOSITES)


def value_and_gradients(function, counts, reals, device, **options):
    leaves = [torch.tensor(x, dtype=torch.float64, device=device, requires_grad=True) for x in reals]
    value = function(*counts, *leaves, **options)
    return [value.item(), *(gradient.item() for gradient in torch.autograd.grad(value, leaves))]


@pytest.mark.parametrize("propto", [False, True])
@pytest.mark.parametrize(
    ("function", "counts", "reals"),
    [
        (beta_binomial_lpmf, (-1, 5), (2.0, 3.0)),
        (beta_binomial_lpmf, (6, 5), (2.0, 3.0)),
        (beta_binomial_lpmf, (1, 0), (2.0, 3.0)),
        (beta_binomial_lpmf, (inf, 5), (2.0, 3.0)),
        (neg_binomial_2_lpmf, (-0.5,), (2.0, 3.0)),
        (neg_binomial_2_lpmf, (inf,), (2.0, 3.0)),
        (neg_binomial_2_lpmf, (1,), (0.0, 3.0)),
        (neg_binomial_2_lpmf, (1,), (0.0, inf)),
        (neg_binomial_2_log_lpmf, (-1,), (2.0, 3.0)),
        (neg_binomial_2_log_lpmf, (1,), (-inf, 3.0)),
        (functional.neg_binomial_lpmf, (1,), (2.0, inf)),
        (functional.yule_simon_lpmf, (0,), (2.0,)),
        (functional.yule_simon_lpmf, (0.5,), (2.0,)),
        (functional.beta_neg_binomial_lpmf, (-1,), (2.0, 3.0, 4.0)),
        (functional.zero_inflated_neg_binomial_2_lpmf, (-1,), (2.0, 3.0, 0.5)),
        (functional.zero_inflated_neg_binomial_2_lpmf, (1,), (0.0, 3.0, 0.5)),
        (functional.student_t_lpdf, (), (-inf, 3.0, 0.5, 1.0)),
    ],
)
def test_outside_the_support_is_minus_infinity_and_flat(function, counts, reals, propto, backend_device):
    assert value_and_gradients(function, counts, reals, backend_device, propto=propto) == [-inf] + [0] * len(
        reals
    )


@pytest.mark.parametrize(
    ("function", "counts", "reals", "expected"),
    [
        (beta_binomial_lpmf, (0, 0), (2.0, 3.0), [0, 0, 0]),
        (beta_binomial_lpmf, (0, 0), (1e-200, 1e200), [0, 0, 0]),
        (neg_binomial_2_lpmf, (0,), (0.0, 3.0), [0, -1, 0]),
        (neg_binomial_2_lpmf, (0,), (0.0, inf), [0, -1, 0]),
        (neg_binomial_2_lpmf, (0,), (0.0, 1e-200), [0, -1, 0]),
        (neg_binomial_2_log_lpmf, (0,), (-inf, 3.0), [0, 0, 0]),
        (neg_binomial_2_log_lpmf, (0,), (-inf, 1e200), [0, 0, 0]),
        (functional.neg_binomial_lpmf, (0,), (2.0, inf), [0, 0, 0]),
        (functional.zero_inflated_neg_binomial_2_lpmf, (0,), (0.0, 3.0, 0.0), [0, -0.5, 0, 0]),
    ],
)
def test_point_masses(function, counts, reals, expected, backend_device):
    assert value_and_gradients(function, counts, reals, backend_device) == pytest.approx(
        expected, rel=1e-15, abs=0
    )


@pytest.mark.parametrize(
    ("n", "mu"), [(0, 2.5), (7, 2.5), (0.5, 0.1), (10**9, 1e9 + 5e4), (3, 1e-200), (3, 1e200)]
)
def test_infinite_precision_is_poisson(n, mu, backend_device):
    with mpmath.workdps(50):
        log_mass = float(n * mpmath.log(mu) - mu - mpmath.loggamma(n + 1))
    got = value_and_gradients(neg_binomial_2_lpmf, (n,), (mu, inf), backend_device)
    assert got == pytest.approx([log_mass, n / mu - 1, 0], rel=1e-11, abs=0)
    got = value_and_gradients(neg_binomial_2_log_lpmf, (n,), (math.log(mu), inf), backend_device)
    assert got == pytest.approx([log_mass, n - mu, 0], rel=1e-9, abs=0)


@pytest.mark.parametrize(("n", "mu"), [(0, 2.5), (3, 2.5), (0, 1e4), (0, 1e-20), (0, 1e200)])
@pytest.mark.parametrize("phi", [2.0, inf])
def test_a_closed_gate_is_the_plain_negative_binomial(n, mu, phi, backend_device):
    plain = value_and_gradients(neg_binomial_2_lpmf, (n,), (mu, phi), backend_device)
    inflated = value_and_gradients(
        functional.zero_inflated_neg_binomial_2_lpmf, (n,), (mu, phi, -inf), backend_device
    )
    assert inflated == pytest.approx([*plain, 0], rel=1e-15, abs=0)


@pytest.mark.parametrize(("y", "sigma"), [(1.0, 2.0), (1e100, 1e-20)])
def test_infinite_degrees_of_freedom_are_normal(y, sigma, backend_device):
    r = y / sigma
    expected = [
        -r * r / 2 - math.log(sigma * math.sqrt(2 * math.pi)),
        -r / sigma,
        0,
        r / sigma,
        (r * r - 1) / sigma,
    ]
    got = value_and_gradients(functional.student_t_lpdf, (), (y, inf, 0.0, sigma), backend_device)
    assert got == pytest.approx(expected, rel=1e-15, abs=0)


def test_fractional_counts_take_the_gamma_function_form(backend_device):
    for op in OPS:
        arguments = op.sample((20,), backend_device)
        arguments[: op.counts] = [n + 0.25 * (i + 1) for i, n in enumerate(arguments[: op.counts])]
        torch.testing.assert_close(op.function(*arguments), op.textbook(*arguments))


def invalid_arguments(op):
    for position, kind in enumerate(op.kinds):
        bad = {
            "c": [nan] + [-1.0, inf] * (position > 0),
            "p": [nan, -1.0, -inf],
            "o": [nan, -1.0, inf],
            "f": [nan, inf],
            "u": [nan, -1.0, 1.0],
            "l": [nan] + [inf] * (position > 0),
        }[kind]
        yield from ((position, x) for x in bad)


@every_op
@both_dtypes
def test_an_invalid_element_is_nan_and_leaves_its_neighbours_alone(op, dtype, backend_device):
    expected = torch.tensor(computed(op, op.sample((40,), backend_device, dtype)))
    for position, bad in invalid_arguments(op):
        arguments = op.sample((40,), backend_device, dtype)
        arguments[position][17] = bad
        got = torch.tensor(computed(op, arguments))
        assert got[17].isnan().all(), (position, bad)
        assert torch.equal(got[:17], expected[:17])
        assert torch.equal(got[18:], expected[18:])


@pytest.mark.parametrize(
    "call",
    [
        lambda: special.lchoose(3.0, 4.0),
        lambda: special.lbeta(0.0, 1.0),
        lambda: special.digamma_diff(0.0, 1.0),
        lambda: beta_binomial_lpmf(1, 2, 0.0, 1.0),
        lambda: beta_binomial_lpmf(1, 2, inf, 1.0),
        lambda: neg_binomial_2_lpmf(1, inf, 1.0),
        lambda: neg_binomial_2_lpmf(-1, 1.0, 0.0),
    ],
)
def test_the_open_ends_of_a_domain_are_nan(call):
    assert call().isnan()


def masked_derivatives(function, arguments, counts, keep):
    """The gradient by the fused and the general route, and a Hessian-vector product."""

    def total(*reals):
        return torch.where(keep, function(*arguments[:counts], *reals), 0).sum()

    leaves = tuple(x.clone().requires_grad_() for x in arguments[counts:])
    ones, every = tuple(map(torch.ones_like, leaves)), tuple(range(len(leaves)))
    return [
        torch.autograd.grad(total(*leaves), leaves),
        torch.func.jvp(torch.func.grad(total, every), leaves, ones),
        torch.autograd.functional.vhp(total, leaves, ones)[1],
    ]


@every_function
def test_a_masked_element_gives_no_gradient_whatever_it_holds(op, device):
    keep = torch.arange(5, device=device) != 2
    expected = masked_derivatives(op.function, op.sample((5,), device), op.counts, keep)
    for position, tensor in enumerate(op.sample((5,), device)):
        if len(tensor) == 5:
            arguments = op.sample((5,), device)
            arguments[position][2] = nan
            torch.testing.assert_close(masked_derivatives(op.function, arguments, op.counts, keep), expected)


@every_density
def test_a_zero_gradient_into_a_nan_total_gives_zeros(op, device):
    arguments = op.sample((5,), device, requires_grad=True)
    arguments[0].detach()[2] = nan
    total = op.function(*arguments, reduction="sum")
    gradients = torch.autograd.grad(total, arguments[op.counts :], torch.zeros_like(total))
    assert total.isnan()
    assert not torch.cat(gradients).any()


@each([op for op in OPS if op.is_density and hasattr(functional, op.name)])
@both_dtypes
def test_propto_drops_only_terms_in_the_counts(op, dtype, backend_device):
    """The scales send the elements to each of the precisions that a kernel can work in."""
    counts = op.sample((50,), backend_device)[: op.counts]
    dropped = []
    for seed, scale in ((1, 1.0), (2, 1e3), (3, torch.finfo(dtype).tiny ** 0.4)):
        reals = op.sample((50,), backend_device, dtype, seed=seed)[op.counts :]
        reals[op.kinds.rindex("p") - op.counts] *= scale
        reals = [x.requires_grad_() for x in reals]
        full, partial = op.function(*counts, *reals), op.function(*counts, *reals, propto=True)
        torch.testing.assert_close(
            torch.autograd.grad(full.sum(), reals), torch.autograd.grad(partial.sum(), reals), rtol=0, atol=0
        )
        dropped.append(full - partial)
    torch.testing.assert_close(dropped[1:], dropped[:1] * 2, rtol=0, atol=1e3 * torch.finfo(dtype).eps)


@every_op
def test_an_empty_batch(op, device):
    arguments = [x[:0].detach() for x in op.sample((2, 3), device)]
    shared = arguments[-1] = op.sample((3,), device, requires_grad=True)[-1]
    assert op.function(*arguments).shape == (0, 3)
    total = op.function(*arguments, reduction="sum") if op.is_density else op.function(*arguments).sum()
    assert total.item() == 0
    assert torch.autograd.grad(total, shared)[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
    ],
)
@both_dtypes
def test_counts_of_any_dtype(name, dtype, backend_device):
    n = torch.arange(70, device=backend_device) % (2 if name == "bool" else 100)
    mu = torch.full((70,), 2.5, dtype=dtype, device=backend_device)
    assert torch.equal(
        neg_binomial_2_lpmf(n.to(getattr(torch, name)), mu, 1.5), neg_binomial_2_lpmf(n, mu, 1.5)
    )


def test_the_result_dtype_is_that_of_the_parameters():
    choices = [2.0, 2] + [
        torch.ones(shape, dtype=dtype)
        for shape in [(), (2,)]
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64)
    ]
    for mu, phi in itertools.product(choices, choices[2:]):
        expected = torch.result_type(mu, phi)
        got = neg_binomial_2_lpmf(torch.ones(2, dtype=torch.float64), mu, phi).dtype
        assert got == (expected if expected.is_floating_point else torch.float32), (mu, phi)
    assert neg_binomial_2_lpmf(torch.ones(2, dtype=torch.float64), 1.0, 2.0).dtype == torch.float64
    assert neg_binomial_2_lpmf(torch.ones(2, dtype=torch.int64), 1.0, 2.0).dtype == torch.float32
    assert neg_binomial_2_lpmf(np.int64(1), np.float32(1), 2).dtype == torch.float32


@every_function
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_wider_and_rounded_once(op, half, device):
    narrow = [x.to(half).requires_grad_(i >= op.counts) for i, x in enumerate(op.sample((70,), device))]
    wide = [x.detach().float().requires_grad_(x.requires_grad) for x in narrow]
    got, expected = op.function(*narrow), op.function(*wide)
    assert torch.equal(got, expected.to(half))
    pairs = zip(
        torch.autograd.grad(got.sum(), narrow[op.counts :]),
        torch.autograd.grad(expected.sum(), wide[op.counts :]),
        strict=True,
    )
    for ours, wider in pairs:
        torch.testing.assert_close(ours, wider.to(half))
    with torch.autocast(device.type, dtype=half):
        torch.testing.assert_close(op.function(*narrow), expected)
        torch.testing.assert_close(torch.vmap(lambda _: op.function(*wide))(torch.zeros(1))[0], expected)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_is_read_and_written_as_torch_does(half, backend_device):
    x = torch.arange(-(2**15), 2**15, device=backend_device).to(torch.int16).view(half)
    for function in (special.digamma_diff, special.log_rising_factorial):
        torch.testing.assert_close(
            function(x, x.flip(0).abs()),
            function(x.float(), x.flip(0).abs().float()).to(half),
            rtol=0,
            atol=0,
            equal_nan=True,
        )


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((1, torch.ones(2), torch.ones(3)), {}, ValueError, r"phi has shape \(3,\).*\(2,\)"),
        ((1, torch.ones(2), torch.ones(2, device="meta")), {}, ValueError, "phi is on meta.*mu, cpu"),
        ((1, torch.ones(2, dtype=torch.complex64), 1), {}, TypeError, "mu must have.*complex64"),
        ((1, 1j, 1), {}, TypeError, "mu must be a tensor or a real number"),
        (([1, 2], 1, 1), {}, TypeError, "n must be a tensor"),
        ((1, None, 1), {}, TypeError, "mu must be a tensor"),
        ((torch.ones(2).to_sparse(), 1, 1), {}, TypeError, "n must be a dense tensor"),
        ((1, 1, 1), {"reduction": "mean"}, ValueError, 'reduction must be "none" or "sum"'),
        (
            (torch.ones(1).expand(2**40, 1), torch.ones(1).expand(2**40), 1),
            {"reduction": "sum"},
            ValueError,
            "more than 2",
        ),
    ],
)
def test_a_refusal_names_the_argument(arguments, options, error, message):
    with pytest.raises(error, match=message):
        functional.neg_binomial_2_lpmf(*arguments, **options)


@pytest.mark.parametrize(("start", "size"), [(0, 0), (10, 0), (10, 3996)])
def test_a_tensor_whose_memory_was_freed_or_cut_short_is_refused(start, size):
    mu = torch.ones(1000)[start:]
    mu.untyped_storage().resize_(size)
    with pytest.raises(ValueError, match="memory"):
        neg_binomial_2_lpmf(1, mu, 1.0)


@every_function
def test_meta_tensors_give_a_shape(op):
    result = op.function(*op.sample((2, 3), "meta"))
    assert (result.shape, result.device.type) == ((2, 3), "meta")


@every_op
@both_dtypes
@given(data=st.data())
def test_any_numbers_at_all(op, dtype, data):
    """NaN comes from the arguments' domain alone, and a log mass is never positive."""
    numbers = st.floats(width=torch.finfo(dtype).bits)
    point = data.draw(st.tuples(*[st.one_of(numbers, numbers.map(abs))] * len(op.kinds)))
    results = computed(op, [torch.tensor([x], dtype=dtype) for x in point])[0]
    inside = {
        "c": lambda x: 0 <= x < inf,
        "p": lambda x: 0 < x < inf,
        "o": lambda x: 0 <= x < inf,
        "f": math.isfinite,
        "l": math.isfinite,
        "u": lambda x: 0 <= x < 1,
    }
    if all(inside[kind](x) for kind, x in zip(op.kinds, point, strict=True)) and (
        op.name != "lchoose" or point[1] <= point[0]
    ):
        assert not any(map(math.isnan, results))
    if op.counts:
        assert not results[0] > 0
