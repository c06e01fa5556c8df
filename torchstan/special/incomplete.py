"""The regularised incomplete gamma and beta functions, differentiable in their shapes too."""

from torch import Tensor

from .._engine import Argument
from .._engine.tails import CDF, COMPLEMENT, LOG_CDF, LOG_COMPLEMENT, TailKernel

__all__ = [
    "gamma_p",
    "gamma_q",
    "inc_beta",
    "inc_beta_complement",
    "log_gamma_p",
    "log_gamma_q",
    "log_inc_beta",
    "log_inc_beta_complement",
]

_gamma = TailKernel("incomplete_gamma", "a", "x")
_beta = TailKernel("incomplete_beta", "a", "b", "x")


def gamma_p(a: Argument, x: Argument) -> Tensor:
    """The chance that a Gamma(a, 1) variable is at most x, for a > 0 and 0 <= x <= inf."""
    return _gamma(CDF, a, x)


def gamma_q(a: Argument, x: Argument) -> Tensor:
    """``1 - gamma_p(a, x)``, with relative accuracy where it is small."""
    return _gamma(COMPLEMENT, a, x)


def log_gamma_p(a: Argument, x: Argument) -> Tensor:
    """``log(gamma_p(a, x))``, also where ``gamma_p`` underflows or rounds to 1."""
    return _gamma(LOG_CDF, a, x)


def log_gamma_q(a: Argument, x: Argument) -> Tensor:
    """``log(gamma_q(a, x))``, also where ``gamma_q`` underflows or rounds to 1."""
    return _gamma(LOG_COMPLEMENT, a, x)


def inc_beta(a: Argument, b: Argument, x: Argument) -> Tensor:
    """The chance that a Beta(a, b) variable is at most x, for a, b > 0 and 0 <= x <= 1."""
    return _beta(CDF, a, b, x)


def inc_beta_complement(a: Argument, b: Argument, x: Argument) -> Tensor:
    """``1 - inc_beta(a, b, x)``. Unlike ``inc_beta(b, a, 1 - x)``, it keeps the digits of a tiny x."""
    return _beta(COMPLEMENT, a, b, x)


def log_inc_beta(a: Argument, b: Argument, x: Argument) -> Tensor:
    """``log(inc_beta(a, b, x))``, also where ``inc_beta`` underflows or rounds to 1."""
    return _beta(LOG_CDF, a, b, x)


def log_inc_beta_complement(a: Argument, b: Argument, x: Argument) -> Tensor:
    """``log(inc_beta_complement(a, b, x))``, also where the complement underflows or rounds to 1."""
    return _beta(LOG_COMPLEMENT, a, b, x)
