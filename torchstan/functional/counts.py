"""Log masses of counts."""

from torch import Tensor

from .._engine import Argument, Kernel, RegressionKernel
from .._engine.dirichlet_multinomial import DirichletMultinomialKernel

__all__ = [
    "beta_binomial_lpmf",
    "beta_neg_binomial_lpmf",
    "dirichlet_multinomial_lpmf",
    "neg_binomial_2_log_glm_lpmf",
    "neg_binomial_2_log_lpmf",
    "neg_binomial_2_lpmf",
    "neg_binomial_lpmf",
    "yule_simon_lpmf",
    "zero_inflated_neg_binomial_2_lpmf",
]

_beta_binomial = Kernel("beta_binomial_lpmf", "n", "N", "alpha", "beta")
_beta_neg_binomial = Kernel("beta_neg_binomial_lpmf", "n", "r", "alpha", "beta")
_yule_simon = Kernel("yule_simon_lpmf", "n", "alpha")
_dirichlet_multinomial = DirichletMultinomialKernel("dirichlet_multinomial_lpmf", _beta_binomial)
_neg_binomial = Kernel("neg_binomial_lpmf", "n", "alpha", "beta")
_zero_inflated = Kernel("zero_inflated_neg_binomial_2_lpmf", "n", "mu", "phi", "gate_logit")
_neg_binomial_2 = Kernel("neg_binomial_2_lpmf", "n", "mu", "phi")
_neg_binomial_2_log = Kernel("neg_binomial_2_log_lpmf", "n", "eta", "phi")
_neg_binomial_2_log_glm = RegressionKernel("neg_binomial_2_log_glm_lpmf", _neg_binomial_2_log)


def beta_binomial_lpmf(
    n: Argument,
    N: Argument,
    alpha: Argument,
    beta: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """The log mass of n successes in N trials whose common chance is Beta(alpha, beta).

    The mass is ``choose(N, n) B(alpha + n, beta + N - n) / B(alpha, beta)``.
    """
    return _beta_binomial(n, N, alpha, beta, reduction=reduction)


def beta_neg_binomial_lpmf(
    n: Argument,
    r: Argument,
    alpha: Argument,
    beta: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """The log mass of n failures before r successes whose common chance is Beta(alpha, beta).

    The mass is ``Gamma(n + r) / (n! Gamma(r)) B(alpha + r, beta + n) / B(alpha, beta)``.
    """
    return _beta_neg_binomial(n, r, alpha, beta, reduction=reduction)


def yule_simon_lpmf(n: Argument, alpha: Argument, *, reduction: str = "none", propto: bool = False) -> Tensor:
    """The log of ``alpha B(n, alpha + 1)``, for n >= 1."""
    return _yule_simon(n, alpha, reduction=reduction)


def dirichlet_multinomial_lpmf(
    ns: Tensor, alpha: Tensor, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The log mass of counts whose chances are Dirichlet(alpha), given their total. Both are (..., K)."""
    return _dirichlet_multinomial(ns, alpha, reduction=reduction)


def neg_binomial_lpmf(
    n: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The log mass of a Poisson count whose mean is Gamma(alpha, rate beta)."""
    return _neg_binomial(n, alpha, beta, reduction=reduction)


def zero_inflated_neg_binomial_2_lpmf(
    n: Argument,
    mu: Argument,
    phi: Argument,
    gate_logit: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """An extra zero with the chance ``sigmoid(gate_logit)``, and otherwise ``neg_binomial_2_lpmf``."""
    return _zero_inflated(n, mu, phi, gate_logit, reduction=reduction)


def neg_binomial_2_lpmf(
    n: Argument, mu: Argument, phi: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The negative binomial log mass with mean ``mu`` and variance ``mu + mu**2 / phi``.

    A mean of 0 is the point mass at 0, and an infinite ``phi`` is the Poisson distribution.
    """
    return _neg_binomial_2(n, mu, phi, reduction=reduction)


def neg_binomial_2_log_lpmf(
    n: Argument, eta: Argument, phi: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``neg_binomial_2_lpmf(n, exp(eta), phi)``, also where ``exp(eta)`` would overflow or underflow."""
    return _neg_binomial_2_log(n, eta, phi, reduction=reduction)


def neg_binomial_2_log_glm_lpmf(
    y: Argument,
    x: Tensor,
    alpha: Argument,
    beta: Tensor,
    phi: Argument,
    *,
    reduction: str = "none",
    propto: bool = False,
) -> Tensor:
    """Negative binomial regression: ``neg_binomial_2_log_lpmf(y, alpha + beta @ x.T, phi)``.

    ``x`` is (N, K) and ``beta`` is (..., K). ``y``, ``alpha`` and ``phi`` broadcast against (..., N).
    """
    return _neg_binomial_2_log_glm(y, x, alpha, beta, phi, reduction=reduction)
