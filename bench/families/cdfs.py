"""Cdfs: with all gradients against Stan Math, and the value alone against SciPy and torch."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchstan import distributions, functional, special

from ..problem import SCIPY_SPECIAL, SCIPY_STATS, Problem, Stan, Workload, at_sizes, log_uniform


def _shapes(size: int, dtype: torch.dtype) -> Tensor:
    return log_uniform(0.3, 30, size, dtype)


def _against_stan(function: Callable[..., Tensor], data: tuple[Tensor, ...], *parameters: Tensor) -> Problem:
    name = function.__name__
    return Problem(
        data, parameters, function, with_stan=Stan("cdfs.cpp", name), reduces=name.endswith("lcdf")
    )


def _value_alone(
    problem: Problem, function: Callable[..., Tensor], with_scipy: Callable[..., Any]
) -> Problem:
    return Problem(
        tuple(x.detach() for x in problem.arguments), (), function, with_scipy=with_scipy, reduces=False
    )


def gamma_p(size: int, dtype: torch.dtype) -> Problem:
    a = _shapes(size, dtype)
    return _against_stan(special.gamma_p, (), a, torch.distributions.Gamma(a, 1).sample())


def neg_binomial_2_lcdf(size: int, dtype: torch.dtype) -> Problem:
    mu, phi = log_uniform(0.5, 50, size, dtype), _shapes(size, dtype)
    return _against_stan(
        functional.neg_binomial_2_lcdf, (distributions.NegativeBinomial2(mu, phi).sample(),), mu, phi
    )


def neg_binomial_lcdf(size: int, dtype: torch.dtype) -> Problem:
    n, mu, phi = (x.detach() for x in neg_binomial_2_lcdf(size, dtype).arguments)
    return _against_stan(functional.neg_binomial_lcdf, (n,), phi, phi / mu)


def student_t_lcdf(size: int, dtype: torch.dtype) -> Problem:
    parameters = (
        log_uniform(1, 30, size, dtype),
        torch.randn(size, dtype=dtype),
        log_uniform(0.3, 3, size, dtype),
    )
    return _against_stan(
        functional.student_t_lcdf, (), distributions.StudentT(*parameters).sample(), *parameters
    )


def beta_binomial_lcdf(size: int, dtype: torch.dtype) -> Problem:
    alpha, beta, trials = _shapes(size, dtype), _shapes(size, dtype), torch.full((size,), 100, dtype=dtype)
    n = distributions.BetaBinomial(alpha, beta, trials).sample().clamp(max=99)  # at N there is nothing to sum
    return _against_stan(functional.beta_binomial_lcdf, (n, trials), alpha, beta)


def gamma_p_value(size: int, dtype: torch.dtype) -> Problem:
    problem = _value_alone(gamma_p(size, dtype), special.gamma_p, lambda a, x: SCIPY_SPECIAL.gammainc(a, x))
    problem.with_torch = torch.special.gammainc
    return problem


def inc_beta_value(size: int, dtype: torch.dtype) -> Problem:
    a, b = _shapes(size, dtype), _shapes(size, dtype)
    data = a, b, torch.distributions.Beta(a, b).sample()
    return Problem(data, (), special.inc_beta, with_scipy=lambda *x: SCIPY_SPECIAL.betainc(*x), reduces=False)


def neg_binomial_2_cdf_value(size: int, dtype: torch.dtype) -> Problem:
    return _value_alone(
        neg_binomial_2_lcdf(size, dtype),
        functional.neg_binomial_2_cdf,
        lambda n, mu, phi: SCIPY_SPECIAL.betainc(phi, n + 1, phi / (mu + phi)),
    )


def student_t_cdf_value(size: int, dtype: torch.dtype) -> Problem:
    return _value_alone(
        student_t_lcdf(size, dtype),
        functional.student_t_cdf,
        lambda y, nu, mu, sigma: SCIPY_SPECIAL.stdtr(nu, (y - mu) / sigma),
    )


def beta_binomial_cdf_value(size: int, dtype: torch.dtype) -> Problem:
    return _value_alone(
        beta_binomial_lcdf(size, dtype),
        functional.beta_binomial_cdf,
        lambda *x: SCIPY_STATS.betabinom.cdf(*x),
    )


def workloads() -> Iterator[Workload]:
    for family in (gamma_p, neg_binomial_lcdf, neg_binomial_2_lcdf, student_t_lcdf):
        yield from at_sizes(family, "1e5")
    # The peers take from 0.1 to 3 ms an element here.
    yield from at_sizes(beta_binomial_lcdf, "400")
    yield from at_sizes(beta_binomial_cdf_value, "1e4")
    for family in (gamma_p_value, inc_beta_value, neg_binomial_2_cdf_value, student_t_cdf_value):
        yield from at_sizes(family, "1e5")
