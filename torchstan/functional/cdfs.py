"""Distribution functions: ``_cdf`` is P(X <= n), ``_lcdf`` its log, and ``_lccdf`` the log of P(X > n).

Each keeps its relative accuracy in both tails. Counts are rounded down, and beyond the support the cdf is
0 or 1. The parameters are those of the ``_lpmf`` or ``_lpdf`` of the same name.
"""

from torch import Tensor

from .._engine import Argument
from .._engine.tails import CDF, LOG_CDF, LOG_COMPLEMENT, TailKernel

__all__ = [
    "beta_binomial_cdf",
    "beta_binomial_lccdf",
    "beta_binomial_lcdf",
    "beta_neg_binomial_cdf",
    "beta_neg_binomial_lccdf",
    "beta_neg_binomial_lcdf",
    "neg_binomial_2_cdf",
    "neg_binomial_2_lccdf",
    "neg_binomial_2_lcdf",
    "neg_binomial_cdf",
    "neg_binomial_lccdf",
    "neg_binomial_lcdf",
    "student_t_cdf",
    "student_t_lccdf",
    "student_t_lcdf",
    "yule_simon_cdf",
    "yule_simon_lccdf",
    "yule_simon_lcdf",
]

BETA_BINOMIAL = TailKernel("beta_binomial_tails", "n", "N", "alpha", "beta")
BETA_NEG_BINOMIAL = TailKernel("beta_neg_binomial_tails", "n", "r", "alpha", "beta")
NEG_BINOMIAL = TailKernel("neg_binomial_tails", "n", "alpha", "beta")
NEG_BINOMIAL_2 = TailKernel("neg_binomial_2_tails", "n", "mu", "phi")
STUDENT_T = TailKernel("student_t_tails", "y", "nu", "mu", "sigma")
YULE_SIMON = TailKernel("yule_simon_tails", "n", "alpha")


def beta_binomial_cdf(n: Argument, N: Argument, alpha: Argument, beta: Argument) -> Tensor:
    """P(X <= n) under the beta-binomial law."""
    return BETA_BINOMIAL(CDF, n, N, alpha, beta)


def beta_binomial_lcdf(
    n: Argument, N: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X <= n) under the beta-binomial law."""
    return BETA_BINOMIAL(LOG_CDF, n, N, alpha, beta, reduction=reduction)


def beta_binomial_lccdf(
    n: Argument, N: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X > n) under the beta-binomial law."""
    return BETA_BINOMIAL(LOG_COMPLEMENT, n, N, alpha, beta, reduction=reduction)


def beta_neg_binomial_cdf(n: Argument, r: Argument, alpha: Argument, beta: Argument) -> Tensor:
    """P(X <= n) under the beta negative binomial law."""
    return BETA_NEG_BINOMIAL(CDF, n, r, alpha, beta)


def beta_neg_binomial_lcdf(
    n: Argument, r: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X <= n) under the beta negative binomial law."""
    return BETA_NEG_BINOMIAL(LOG_CDF, n, r, alpha, beta, reduction=reduction)


def beta_neg_binomial_lccdf(
    n: Argument, r: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X > n) under the beta negative binomial law."""
    return BETA_NEG_BINOMIAL(LOG_COMPLEMENT, n, r, alpha, beta, reduction=reduction)


def neg_binomial_cdf(n: Argument, alpha: Argument, beta: Argument) -> Tensor:
    """P(X <= n) under the negative binomial with shape ``alpha`` and rate ``beta``."""
    return NEG_BINOMIAL(CDF, n, alpha, beta)


def neg_binomial_lcdf(n: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X <= n) under the negative binomial with shape ``alpha`` and rate ``beta``."""
    return NEG_BINOMIAL(LOG_CDF, n, alpha, beta, reduction=reduction)


def neg_binomial_lccdf(n: Argument, alpha: Argument, beta: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X > n) under the negative binomial with shape ``alpha`` and rate ``beta``."""
    return NEG_BINOMIAL(LOG_COMPLEMENT, n, alpha, beta, reduction=reduction)


def neg_binomial_2_cdf(n: Argument, mu: Argument, phi: Argument) -> Tensor:
    """P(X <= n) under the negative binomial with mean ``mu`` and precision ``phi``."""
    return NEG_BINOMIAL_2(CDF, n, mu, phi)


def neg_binomial_2_lcdf(n: Argument, mu: Argument, phi: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X <= n) under the negative binomial with mean ``mu`` and precision ``phi``."""
    return NEG_BINOMIAL_2(LOG_CDF, n, mu, phi, reduction=reduction)


def neg_binomial_2_lccdf(n: Argument, mu: Argument, phi: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X > n) under the negative binomial with mean ``mu`` and precision ``phi``."""
    return NEG_BINOMIAL_2(LOG_COMPLEMENT, n, mu, phi, reduction=reduction)


def student_t_cdf(y: Argument, nu: Argument, mu: Argument, sigma: Argument) -> Tensor:
    """P(X <= y) under Student's t with location ``mu`` and scale ``sigma``."""
    return STUDENT_T(CDF, y, nu, mu, sigma)


def student_t_lcdf(
    y: Argument, nu: Argument, mu: Argument, sigma: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X <= y) under Student's t with location ``mu`` and scale ``sigma``."""
    return STUDENT_T(LOG_CDF, y, nu, mu, sigma, reduction=reduction)


def student_t_lccdf(
    y: Argument, nu: Argument, mu: Argument, sigma: Argument, *, reduction: str = "none"
) -> Tensor:
    """log P(X > y) under Student's t with location ``mu`` and scale ``sigma``."""
    return STUDENT_T(LOG_COMPLEMENT, y, nu, mu, sigma, reduction=reduction)


def yule_simon_cdf(n: Argument, alpha: Argument) -> Tensor:
    """P(X <= n) under the Yule-Simon law."""
    return YULE_SIMON(CDF, n, alpha)


def yule_simon_lcdf(n: Argument, alpha: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X <= n) under the Yule-Simon law."""
    return YULE_SIMON(LOG_CDF, n, alpha, reduction=reduction)


def yule_simon_lccdf(n: Argument, alpha: Argument, *, reduction: str = "none") -> Tensor:
    """log P(X > n) under the Yule-Simon law."""
    return YULE_SIMON(LOG_COMPLEMENT, n, alpha, reduction=reduction)
