"""Count likelihoods."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..law import Law
from ..problem import JAX_SPECIAL, JNP, NUMPYRO, PYRO, SCIPY_SPECIAL, SCIPY_STATS, Case, Entry, Stan
from .special import log_beta

_stan = functools.partial(Stan, "counts.cpp")


def _mean(case: Case) -> Tensor:
    return case.log_uniform(0.5, 50)


def _by_log_mean(eta: Tensor, phi: Tensor) -> Any:
    return PYRO.NegativeBinomial(phi, logits=eta - phi.log())


NEG_BINOMIAL_2 = Law(
    "neg_binomial_2",
    lambda case: (_mean(case), case.shape()),
    lambda ours, mu, phi: ours.NegativeBinomial2(mu, phi),
    lambda mu, phi: _by_log_mean(mu.log(), phi),
    lambda mu, phi: NUMPYRO.NegativeBinomial2(mu, phi),
    lambda mu, phi: SCIPY_STATS.nbinom(phi, phi / (mu + phi)),
    scipy_cdf=lambda n, mu, phi: SCIPY_SPECIAL.betainc(phi, n + 1, phi / (mu + phi)),
    stan=(_stan("neg_binomial_2_lpmf"), _stan("neg_binomial_2_lcdf")),
)

NEG_BINOMIAL_2_LOG = Law(
    "neg_binomial_2_log",
    lambda case: (_mean(case).log(), case.shape()),
    lambda ours, eta, phi: ours.NegativeBinomial2(log_mu=eta, phi=phi),
    _by_log_mean,
    lambda eta, phi: NUMPYRO.NegativeBinomial2(JNP.exp(eta), phi),
    stan=(_stan("neg_binomial_2_log_lpmf"),),
)


def _cells_by_genes(case: Case) -> tuple[Tensor, Tensor]:
    """About 85 % zeros, with a precision for each of up to 2000 genes."""
    genes = replace(case, size=min(2000, case.size))
    noise = torch.randn(case.size // genes.size, genes.size, dtype=case.dtype)
    return torch.exp(-2.8 + 1.5 * genes.normal() + 0.5 * noise), genes.shape()


def _shape_and_rate(case: Case) -> tuple[Tensor, Tensor]:
    shape = case.shape()
    return shape, shape / _mean(case)


NEG_BINOMIAL = Law(
    "neg_binomial",
    _shape_and_rate,
    lambda ours, alpha, beta: ours.GammaPoisson(alpha, beta),
    lambda alpha, beta: PYRO.GammaPoisson(alpha, beta),
    lambda alpha, beta: NUMPYRO.GammaPoisson(alpha, beta),
    lambda alpha, beta: SCIPY_STATS.nbinom(alpha, beta / (1 + beta)),
    scipy_cdf=lambda n, alpha, beta: SCIPY_SPECIAL.betainc(alpha, n + 1, beta / (1 + beta)),
    stan=(_stan("neg_binomial_lpmf"), _stan("neg_binomial_lcdf")),
)


def _count_and_logits(case: Case) -> tuple[Tensor, Tensor]:
    shape, rate = _shape_and_rate(case)
    return shape, -rate.log()


NEG_BINOMIAL_LOGITS = Law(
    "neg_binomial_logits",
    _count_and_logits,
    lambda ours, r, logits: ours.NegativeBinomial(r, logits=logits),
    lambda r, logits: PYRO.NegativeBinomial(r, logits=logits),
    lambda r, logits: NUMPYRO.NegativeBinomialLogits(r, logits),
    lambda r, logits: SCIPY_STATS.nbinom(r, SCIPY_SPECIAL.expit(-logits)),
)


def _torch_zero_inflated(n: Tensor, mu: Tensor, phi: Tensor, gate: Tensor) -> Tensor:
    """The plain formula, which is quicker than Pyro's class."""
    plain = _by_log_mean(mu.log(), phi).log_prob(n)
    return torch.where(n == 0, torch.logaddexp(gate, plain), plain) - torch.nn.functional.softplus(gate)


ZERO_INFLATED = Law(
    "zero_inflated_neg_binomial_2",
    lambda case: (_mean(case), case.shape(), case.normal() - 1),
    lambda ours, mu, phi, gate: ours.ZeroInflatedNegativeBinomial2(mu, phi, gate_logits=gate),
    lambda mu, phi, gate: PYRO.ZeroInflatedNegativeBinomial(phi, logits=(mu / phi).log(), gate_logits=gate),
    lambda mu, phi, gate: NUMPYRO.ZeroInflatedNegativeBinomial2(mu, phi, gate_logits=gate),
    torch_formula=_torch_zero_inflated,
)

BETA_BINOMIAL = Law(
    "beta_binomial",
    lambda case: (torch.randint(1, 200, case.own).to(case.dtype), case.shape(), case.shape()),
    lambda ours, trials, a, b: ours.BetaBinomial(a, b, trials),
    lambda trials, a, b: PYRO.BetaBinomial(a, b, trials),
    lambda trials, a, b: NUMPYRO.BetaBinomial(a, b, trials.astype(int)),
    lambda trials, a, b: SCIPY_STATS.betabinom(trials.astype(int), a, b),
    greatest=lambda trials, a, b: trials,
    stan=(_stan("beta_binomial_lpmf"), _stan("beta_binomial_lcdf")),
    data=1,
    tail_loop_size=100,
)


def _beta_neg_binomial(library: Any, n: Any, r: Any, a: Any, b: Any) -> Any:
    ways = library.gammaln(n + r) - library.gammaln(n + 1) - library.gammaln(r)
    return ways + log_beta(library, a + r, b + n) - log_beta(library, a, b)


BETA_NEG_BINOMIAL = Law(  # SciPy's takes only whole r
    "beta_neg_binomial",
    lambda case: (case.shape(), case.shape(3), case.shape()),
    lambda ours, *given: ours.BetaNegativeBinomial(*given),
    torch_formula=functools.partial(_beta_neg_binomial, torch.special),
    jax_formula=functools.partial(_beta_neg_binomial, JAX_SPECIAL),
    stan=(_stan("beta_neg_binomial_lpmf"),),
)

YULE_SIMON = Law(
    "yule_simon",
    lambda case: (case.shape(1.5, 10),),
    lambda ours, alpha: ours.YuleSimon(alpha),
    scipy=lambda alpha: SCIPY_STATS.yulesimon(alpha),
    torch_formula=lambda n, alpha: alpha.log() + log_beta(torch.special, n, alpha + 1),
    jax_formula=lambda n, alpha: JNP.log(alpha) + log_beta(JAX_SPECIAL, n, alpha + 1),
    stan=(_stan("yule_simon_lpmf"),),
    tail_loop_size=1000,
)


def _dirichlet_multinomial(categories: int) -> Law:
    trials = 10 * categories

    def stan_arrays(ns: Tensor, alpha: Tensor) -> tuple[Tensor, ...]:
        return ns, alpha.expand_as(ns), ns.new_tensor(categories)

    return Law(
        "dirichlet_multinomial",
        lambda case: (case.shape(0.3, 30, categories),),
        lambda ours, alpha: ours.DirichletMultinomial(alpha, trials),
        lambda alpha: PYRO.DirichletMultinomial(alpha, trials),
        lambda alpha: NUMPYRO.DirichletMultinomial(alpha, trials),
        stan=(_stan("dirichlet_multinomial_lpmf", stan_arrays),),
        row=categories,
    )


def regression_arguments(case: Case, columns: int = 20) -> tuple[Tensor, ...]:
    """x, alpha, beta and phi. The layout is that of alpha and phi."""
    x, beta = torch.randn(case.size, columns, dtype=case.dtype), torch.randn(columns, dtype=case.dtype)
    return x, 1 + case.normal() / 10, beta / columns**0.5, case.shape(2, 3)


def _stan_regression(y: Tensor, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
    return y, x.T, *parameters


REGRESSION = Law(
    "neg_binomial_2_log_glm",
    regression_arguments,
    lambda ours, *given: ours.NegativeBinomial2LogGLM(*given),
    lambda x, alpha, beta, phi: _by_log_mean(alpha + x @ beta, phi),
    lambda x, alpha, beta, phi: NUMPYRO.NegativeBinomial2(JNP.exp(alpha + x @ beta), phi),
    stan=(_stan("neg_binomial_2_log_glm_lpmf", _stan_regression),),
    data=1,
    row=20,
    layouts=("scalar",),
)


def entries() -> Iterator[Entry]:
    for law in (
        NEG_BINOMIAL_2,
        NEG_BINOMIAL,
        NEG_BINOMIAL_LOGITS,
        ZERO_INFLATED,
        BETA_BINOMIAL,
        BETA_NEG_BINOMIAL,
        YULE_SIMON,
    ):
        yield from law.entries()
    yield NEG_BINOMIAL_2_LOG.density_entry()
    sparse = replace(NEG_BINOMIAL_2, arguments=_cells_by_genes, layouts=("element",))
    yield sparse.density_entry("cells x genes")
    yield from REGRESSION.entries("K=20")
    yield from _dirichlet_multinomial(10).entries("K=10")
    yield _dirichlet_multinomial(1000).density_entry("K=1000")
