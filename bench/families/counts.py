"""Count likelihoods."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torchstan import distributions, functional

from ..problem import DTYPES, JAX, JNP, NUMPYRO, PYRO, Problem, Stan, Workload, at_sizes, log_uniform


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


def neg_binomial(size: int, dtype: torch.dtype) -> Problem:
    n, mu, phi = (x.detach() for x in neg_binomial_2(size, dtype).arguments)
    return Problem(
        (n,),
        (phi, phi / mu),
        functional.neg_binomial_lpmf,
        lambda n, a, b: distributions.GammaPoisson(a, b).log_prob(n),
        lambda n, a, b: PYRO.GammaPoisson(a, b).log_prob(n),
        lambda n, a, b: NUMPYRO.GammaPoisson(a, b).log_prob(n),
        Stan("counts.cpp", "neg_binomial"),
    )


def neg_binomial_logits(size: int, dtype: torch.dtype) -> Problem:
    n, mu, phi = (x.detach() for x in neg_binomial_2(size, dtype).arguments)
    return Problem(
        (n,),
        (phi, (mu / phi).log()),
        lambda n, r, logits: distributions.NegativeBinomial(r, logits=logits, validate_args=False).log_prob(
            n
        ),
        lambda n, r, logits: distributions.NegativeBinomial(r, logits=logits).log_prob(n),
        lambda n, r, logits: torch.distributions.NegativeBinomial(r, logits=logits).log_prob(n),
        lambda n, r, logits: NUMPYRO.NegativeBinomialLogits(r, logits).log_prob(n),
        reduces=False,
    )


def zero_inflated(size: int, dtype: torch.dtype) -> Problem:
    _, mu, phi = neg_binomial_2(size, dtype).arguments
    gate = torch.randn(size, dtype=dtype) - 1
    return Problem(
        (distributions.ZeroInflatedNegativeBinomial2(mu, phi, gate_logits=gate).sample(),),
        (mu, phi, gate),
        functional.zero_inflated_neg_binomial_2_lpmf,
        lambda n, mu, phi, gate: distributions.ZeroInflatedNegativeBinomial2(
            mu, phi, gate_logits=gate
        ).log_prob(n),
        _torch_zero_inflated,
        lambda n, mu, phi, gate: NUMPYRO.ZeroInflatedNegativeBinomial2(mu, phi, gate_logits=gate).log_prob(n),
    )


def _torch_zero_inflated(n: Tensor, mu: Tensor, phi: Tensor, gate: Tensor) -> Tensor:
    """The plain formula, which is quicker than Pyro's class."""
    plain = _torch_by_log_mean(n, mu.log(), phi)
    return torch.where(n == 0, torch.logaddexp(gate, plain), plain) - torch.nn.functional.softplus(gate)


def _lbeta(lgamma: Any, a: Any, b: Any) -> Any:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def beta_neg_binomial(size: int, dtype: torch.dtype) -> Problem:
    def formula(lgamma: Any, n: Any, r: Any, a: Any, b: Any) -> Any:
        return lgamma(n + r) - lgamma(n + 1) - lgamma(r) + _lbeta(lgamma, a + r, b + n) - _lbeta(lgamma, a, b)

    r, alpha, beta = (log_uniform(low, 30, size, dtype) for low in (0.3, 3, 0.3))
    return Problem(
        (distributions.BetaNegativeBinomial(r, alpha, beta).sample(),),
        (r, alpha, beta),
        functional.beta_neg_binomial_lpmf,
        lambda n, *parameters: distributions.BetaNegativeBinomial(*parameters).log_prob(n),
        lambda *arguments: formula(torch.lgamma, *arguments),
        lambda *arguments: formula(JAX.lax.lgamma, *arguments),
        Stan("counts.cpp", "beta_neg_binomial"),
    )


def yule_simon(size: int, dtype: torch.dtype) -> Problem:
    alpha = log_uniform(1.5, 10, size, dtype)
    return Problem(
        (distributions.YuleSimon(alpha).sample(),),
        (alpha,),
        functional.yule_simon_lpmf,
        lambda n, alpha: distributions.YuleSimon(alpha).log_prob(n),
        lambda n, alpha: alpha.log() + _lbeta(torch.lgamma, n, alpha + 1),
        lambda n, alpha: JNP.log(alpha) + _lbeta(JAX.lax.lgamma, n, alpha + 1),
        Stan("counts.cpp", "yule_simon"),
    )


def dirichlet_multinomial(rows: int, categories: int, dtype: torch.dtype) -> Problem:
    alpha, trials = log_uniform(0.3, 30, (rows, categories), dtype), 10 * categories
    return Problem(
        (distributions.DirichletMultinomial(alpha, trials).sample(),),
        (alpha,),
        functional.dirichlet_multinomial_lpmf,
        lambda ns, alpha: distributions.DirichletMultinomial(alpha, trials).log_prob(ns),
        lambda ns, alpha: PYRO.DirichletMultinomial(alpha, trials).log_prob(ns),
        lambda ns, alpha: NUMPYRO.DirichletMultinomial(alpha, trials).log_prob(ns),
        Stan(
            "counts.cpp",
            "dirichlet_multinomial",
            lambda ns, alpha: (ns, alpha, torch.tensor(float(categories)).double()),
        ),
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
    for family in (neg_binomial, neg_binomial_logits, zero_inflated, beta_neg_binomial, yule_simon):
        yield from at_sizes(family, "100", "1e6")
    for cells, genes in ((128, 2000), (1024, 5000)):
        yield Workload(
            f"cells x genes {cells}x{genes} float32", functools.partial(cells_by_genes, cells, genes)
        )
    for label, dtype in DTYPES.items():
        for rows, categories in ((10, 10), (100_000, 10), (1000, 1000)):
            build = functools.partial(dirichlet_multinomial, rows, categories, dtype)
            yield Workload(f"dirichlet_multinomial {rows}x{categories} {label}", build, is_small=rows == 10)
        yield Workload(f"glm 100x5 {label}", functools.partial(glm, 100, 5, dtype), is_small=True)
        yield Workload(f"glm 1e5x20 {label}", functools.partial(glm, 100_000, 20, dtype))
