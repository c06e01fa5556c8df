"""The CPU looks results up where parameters are constant. It must give the bits that it gives otherwise."""

import math

import mpmath
import pytest
import torch

from torchstan import functional, special

COUNTS = {
    "few": lambda: torch.randint(0, 12, (5003,)).double(),
    "past the table": lambda: torch.randint(0, 300, (5003,)).double(),
    "odd": lambda: torch.tensor([0, 3, 255, 256, 2.5, -1, 1e9, 1e200, math.inf, math.nan, 7] * 400).double(),
}
LAWS = [
    (functional.neg_binomial_2_lpmf, (4.0, 0.7)),
    (functional.neg_binomial_2_lpmf, (4.0, math.inf)),
    (functional.neg_binomial_2_log_lpmf, (1.5, 1e12)),
    (functional.neg_binomial_lpmf, (2.5, 0.5)),
    (functional.zero_inflated_neg_binomial_2_lpmf, (4.0, 0.7, -1.0)),
    (functional.yule_simon_lpmf, (2.5,)),
    (lambda n, *shapes: functional.beta_binomial_lpmf(n, 9, *shapes), (2.0, 3.0)),
    (functional.neg_binomial_2_lcdf, (4.0, 0.7)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("counts", COUNTS)
@pytest.mark.parametrize(("function", "values"), LAWS)
def test_constant_parameters_give_the_same_bits(function, values, counts, dtype, backend_device):
    n = COUNTS[counts]().to(backend_device)

    def value_and_partials(constant):
        leaves = [torch.tensor(x, dtype=dtype, device=backend_device, requires_grad=True) for x in values]
        spread = [x.expand(n.shape) if i in constant else x.repeat(len(n)) for i, x in enumerate(leaves)]
        value = function(n, *spread)
        return value, *torch.autograd.grad(value.sum(), spread)

    expected = value_and_partials(())
    for constant in ((0,), (1,), (0, 1, 2)):
        torch.testing.assert_close(value_and_partials(constant), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("dtype", "end"), [(torch.float32, 43), (torch.float64, 353)])
def test_the_exponential_is_right_to_a_few_roundings(dtype, end, backend_device):
    x = torch.linspace(0.5, end, 500, dtype=dtype, device=backend_device, requires_grad=True)
    with mpmath.workdps(30):
        exact = [float(mpmath.sech(at) ** 2) for at in x.tolist()]

    (slope,) = torch.autograd.grad(special.tanh(x).sum(), x)

    assert slope.tolist() == pytest.approx(exact, rel=4 * torch.finfo(dtype).eps, abs=0)
