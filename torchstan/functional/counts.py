"""Log masses of counts."""

from torch import Tensor

from .._engine import Argument, Kernel, RegressionKernel

__all__ = [
    "beta_binomial_lpmf",
    "neg_binomial_2_log_glm_lpmf",
    "neg_binomial_2_log_lpmf",
    "neg_binomial_2_lpmf",
]

_beta_binomial = Kernel("beta_binomial_lpmf", "n", "N", "alpha", "beta")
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
    return _beta_binomial(n, N, alpha, beta, reduction=reduction, propto=propto)


def neg_binomial_2_lpmf(
    n: Argument, mu: Argument, phi: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """The negative binomial log mass with mean ``mu`` and variance ``mu + mu**2 / phi``.

    A mean of 0 is the point mass at 0, and an infinite ``phi`` is the Poisson distribution.
    """
    return _neg_binomial_2(n, mu, phi, reduction=reduction, propto=propto)


def neg_binomial_2_log_lpmf(
    n: Argument, eta: Argument, phi: Argument, *, reduction: str = "none", propto: bool = False
) -> Tensor:
    """``neg_binomial_2_lpmf(n, exp(eta), phi)``, also where ``exp(eta)`` would overflow or underflow."""
    return _neg_binomial_2_log(n, eta, phi, reduction=reduction, propto=propto)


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
    return _neg_binomial_2_log_glm(y, x, alpha, beta, phi, reduction=reduction, propto=propto)
