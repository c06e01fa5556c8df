"""Count likelihoods."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchstan import distributions, functional

from ..problem import DTYPES, JNP, NUMPYRO, PYRO, Problem, Stan, Workload, at_sizes, log_uniform


def _torch_by_log_mean(n: Tensor, eta: Tensor, phi: Tensor) -> Any:
    return torch.distributions.NegativeBinomial(phi, logits=eta - phi.log()).log_prob(n)


def _jax_by_log_mean(n: Any, eta: Any, phi: Any) -> Any:
    return NUMPYRO.NegativeBinomial2(JNP.exp(eta), phi).log_prob(n)


def _by_mean(mu: Tensor, phi: Tensor) -> Problem:
    return Problem(
        (distributions.NegativeBinomial2(mu, phi).sample(),),
        (mu, phi),
        functional.neg_binomial_2_lpmf,
        lambda n, mu, phi: distributions.NegativeBinomial2(mu, phi).log_prob(n),
        lambda n, mu, phi: _torch_by_log_mean(n, mu.log(), phi),
        lambda n, mu, phi: NUMPYRO.NegativeBinomial2(mu, phi).log_prob(n),
        Stan("counts.cpp", "neg_binomial_2"),
    )


def neg_binomial_2(size: int, dtype: torch.dtype) -> Problem:
    return _by_mean(log_uniform(0.5, 50, size, dtype), log_uniform(0.3, 30, size, dtype))


def cells_by_genes(cells: int, genes: int) -> Problem:
    """About 85 % zeros, with a precision for each gene."""
    mu = torch.exp(-2.8 + 1.5 * torch.randn(genes) + 0.5 * torch.randn(cells, genes))
    return _by_mean(mu, log_uniform(0.3, 30, genes, torch.float32))


def neg_binomial_2_log(size: int, dtype: torch.dtype) -> Problem:
    n, mu, phi = neg_binomial_2(size, dtype).arguments
    return Problem(
        (n,),
        (mu.detach().log(), phi),
        functional.neg_binomial_2_log_lpmf,
        lambda n, eta, phi: distributions.NegativeBinomial2(log_mu=eta, phi=phi).log_prob(n),
        _torch_by_log_mean,
        _jax_by_log_mean,
        Stan("counts.cpp", "neg_binomial_2_log"),
    )


def beta_binomial(size: int, dtype: torch.dtype) -> Problem:
    alpha, beta = log_uniform(0.3, 30, size, dtype), log_uniform(0.3, 30, size, dtype)
    trials = torch.randint(1, 200, (size,)).to(dtype)
    return Problem(
        (distributions.BetaBinomial(alpha, beta, trials).sample(), trials),
        (alpha, beta),
        functional.beta_binomial_lpmf,
        lambda n, trials, a, b: distributions.BetaBinomial(a, b, trials).log_prob(n),
        lambda n, trials, a, b: PYRO.BetaBinomial(a, b, trials).log_prob(n),
        lambda n, trials, a, b: NUMPYRO.BetaBinomial(a, b, trials).log_prob(n),
        Stan("counts.cpp", "beta_binomial"),
    )


def glm(rows: int, columns: int, dtype: torch.dtype) -> Problem:
    x, beta = torch.randn(rows, columns, dtype=dtype), torch.randn(columns, dtype=dtype) / columns**0.5
    alpha, phi = torch.tensor(1.0, dtype=dtype), torch.tensor(2.5, dtype=dtype)
    return Problem(
        (distributions.NegativeBinomial2LogGLM(x, alpha, beta, phi).sample(), x),
        (alpha, beta, phi),
        functional.neg_binomial_2_log_glm_lpmf,
        lambda y, *parameters: distributions.NegativeBinomial2LogGLM(*parameters).log_prob(y),
        lambda y, x, alpha, beta, phi: _torch_by_log_mean(y, alpha + x @ beta, phi),
        lambda y, x, alpha, beta, phi: _jax_by_log_mean(y, alpha + x @ beta, phi),
        Stan("counts.cpp", "glm", lambda y, x, *parameters: (y, x.T, *parameters)),
    )


def workloads() -> Iterator[Workload]:
    yield from at_sizes(neg_binomial_2, "10", "100", "1e5", "1e6", "1e7")
    for family in (neg_binomial_2_log, beta_binomial):
        yield from at_sizes(family, "100", "1e5", "1e7")
    for cells, genes in ((128, 2000), (1024, 5000)):
        yield Workload(
            f"cells x genes {cells}x{genes} float32", functools.partial(cells_by_genes, cells, genes)
        )
    for label, dtype in DTYPES.items():
        yield Workload(f"glm 100x5 {label}", functools.partial(glm, 100, 5, dtype), is_small=True)
        yield Workload(f"glm 1e5x20 {label}", functools.partial(glm, 100_000, 20, dtype))
