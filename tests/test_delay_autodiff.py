"""The censored delays under the autodiff tests that the other ops pass, against a plain quadrature."""

import functools
import math

import numpy as np
import pytest
import torch

from torchstan import functional

from . import test_autodiff
from .test_autodiff import (  # noqa: F401  (collected here, with this module's cases)
    fresh_compiler,
    test_a_trace_follows_new_inputs,
    test_any_subset_of_gradients_and_the_same_value_to_the_bit,
    test_autograd_functional,
    test_backward_twice_gives_the_same_gradients,
    test_checkpointing,
    test_compile_around_torch_func,
    test_compile_as_one_graph,
    test_every_nesting_of_jacobians,
    test_export,
    test_functionalize,
    test_grad_vjp_jvp_and_linearize,
    test_gradcheck_in_both_modes_and_to_second_order,
    test_second_derivatives_where_the_incoming_gradient_is_zero,
    test_transforms_with_grad_mode_off,
    test_vmap_over_each_argument_alone_and_with_gradients,
)

NODES, WEIGHTS = (x.tolist() for x in np.polynomial.legendre.leggauss(30))


def lognormal(t, mu, sigma):
    return torch.special.ndtr((t.log() - mu) / sigma)


def weibull(t, shape, scale):
    return -(-((t / scale) ** shape)).expm1()


def exponential(t, rate):
    return -(-rate * t).expm1()


def total_cdf(cdf, t, pwindow, growth_rate, *params):
    """For t of at least pwindow."""
    shape = (-1, *[1] * max(x.ndim for x in (t, *params)))
    u = pwindow * (1 + t.new_tensor(NODES).reshape(shape)) / 2
    weights = t.new_tensor(WEIGHTS).reshape(shape) * (growth_rate * u).exp()
    return (weights * cdf(t - u, *params)).sum(0) / weights.sum(0)


def plain_days(cdf, pwindow, *params):
    days = torch.arange(1, 6, dtype=torch.float64, device=params[0].device)
    masses = total_cdf(cdf, days, pwindow, 0.0, *[x[..., None] for x in params])
    return masses.diff() / (masses[..., -1:] - masses[..., :1])


def days(function, dist, pwindow, *params):
    return function(4, dist, params, pwindow=pwindow, L=1)[..., 1:]


def plain_lpmf(d, pwindow, D, mu):
    cdf = lambda t: total_cdf(lognormal, t, pwindow, 0.0, mu, d.new_tensor(0.5))  # noqa: E731
    return ((cdf(d + 1) - cdf(d)) / cdf(D)).log()


# Ours, the plain form, and a point.
CASES = {
    "lpmf": (
        lambda d, pwindow, D, mu: functional.primarycensored_lpmf(
            d, "lognormal", (mu, 0.5), pwindow=pwindow, D=D
        ),
        plain_lpmf,
        (3.0, 1.3, 7.0, 1.2),
    ),
    "lccdf-sum": (
        lambda d, growth_rate, rate: functional.primarycensored_lccdf(
            d, "gamma", (1, rate), growth_rate=growth_rate, reduction="sum"
        ),
        lambda d, growth_rate, rate: (1 - total_cdf(exponential, d, 1.0, growth_rate, rate)).log().sum(),
        (3.0, 0.3, 0.4),
    ),
    "pmf_vectorized": (
        functools.partial(days, functional.primarycensored_pmf_vectorized, "weibull", 0.5),
        functools.partial(plain_days, weibull, 0.5),
        (1.5, 3.0),
    ),
    "lpmf_vectorized": (
        functools.partial(days, functional.primarycensored_lpmf_vectorized, "lognormal"),
        lambda pwindow, *params: plain_days(lognormal, pwindow[..., None], *params).log(),
        (0.6, 1.0, 0.7),
    ),
    "gengamma_lpdf": (
        functional.gengamma_lpdf,
        lambda y, p, scale, k: (p / y).log() + k * p * (y / scale).log() - (y / scale) ** p - k.lgamma(),
        (2.0, 1.5, 1.2, 2.5),
    ),
}


class Case(test_autodiff.Case):
    def __init__(self, ours, textbook, point, device):
        spread = torch.tensor([1.0, 1.1, 0.93], dtype=torch.float64, device=device)
        self.reals, self.every = tuple(x * spread for x in point), tuple(range(len(point)))
        self.ours, self.textbook = lambda *x: ours(*x), lambda *x: textbook(*x)


@pytest.fixture(params=CASES)
def case(request, device):
    return Case(*CASES[request.param], device)


def test_inductor_with_a_changing_number_of_days(device):
    def masses(rate, max_delay):
        return functional.primarycensored_lpmf_vectorized(max_delay, "gamma", (1.0, rate), D=math.inf)

    torch.compiler.reset()
    compiled = torch.compile(masses, fullgraph=True)
    for max_delay in (3, 8, 11):
        rate = torch.linspace(0.5, 2, max_delay, dtype=torch.float64, device=device, requires_grad=True)
        steps = compiled(rate, max_delay)[:, 1:].diff()
        torch.testing.assert_close(steps, -rate[:, None].expand_as(steps))
        torch.testing.assert_close(
            torch.autograd.grad(steps.sum(), rate)[0], torch.full_like(rate, 1 - max_delay)
        )
