"""The cdfs under the rules that every function shares: masking, half precision, export and Inductor."""

import math

import pytest
import torch

from torchstan import functional, special

from .test_edges import masked_derivatives

# Each function, how many of its arguments are counts, and a valid point.
CASES = [
    (special.log_gamma_q, 0, (2.5, 3.0)),
    (special.inc_beta, 0, (2.5, 3.0, 0.25)),
    (functional.beta_binomial_lcdf, 2, (3, 10, 2.5, 3.0)),
    (functional.beta_neg_binomial_lccdf, 1, (3, 1.5, 2.5, 3.0)),
    (functional.yule_simon_cdf, 1, (3, 1.5)),
    (functional.neg_binomial_lcdf, 1, (3, 1.5, 0.5)),
    (functional.neg_binomial_2_lccdf, 1, (3, 1.5, 0.5)),
    (functional.student_t_cdf, 0, (0.5, 3.0, -1.0, 2.0)),
]
every_case = pytest.mark.parametrize(
    ("function", "counts", "point"), CASES, ids=[c[0].__name__ for c in CASES]
)


def arguments_at(point, device, dtype=torch.float64):
    return [torch.full((3,), x, dtype=dtype, device=device) for x in point]


@every_case
def test_a_masked_element_gives_no_gradient(function, counts, point, device):
    keep = torch.tensor([True, False, True], device=device)
    expected = masked_derivatives(function, arguments_at(point, device), counts, keep)
    for position in range(len(point)):
        arguments = arguments_at(point, device)
        arguments[position][1] = math.nan
        assert function(*arguments).isnan().tolist() == [False, True, False]
        torch.testing.assert_close(masked_derivatives(function, arguments, counts, keep), expected)


@every_case
def test_half_precision_and_an_empty_batch(function, counts, point, device):
    wide = function(*arguments_at(point, device, torch.float32))
    assert torch.equal(function(*arguments_at(point, device, torch.bfloat16)), wide.bfloat16())
    assert function(*(x[:0] for x in arguments_at(point, device))).shape == (0,)


def test_export_and_inductor(device):
    class Module(torch.nn.Module):
        def forward(self, scale):
            return torch.stack([function(*point[:-1], point[-1] * scale) for function, _, point in CASES])

    def value_and_gradient(module):
        scale = torch.tensor([0.5, 1.5], dtype=torch.float64, device=device, requires_grad=True)
        value = module(scale)
        return value, torch.autograd.grad(value.sum(), scale)

    torch.compiler.reset()
    exported = torch.export.export(Module(), (torch.ones(2, dtype=torch.float64, device=device),)).module()
    for module in (exported, torch.compile(Module(), fullgraph=True)):
        torch.testing.assert_close(value_and_gradient(module), value_and_gradient(Module()))
