"""Ratios of gamma functions, and the difference of two digammas."""

from torch import Tensor

from .._engine import Argument, Kernel

__all__ = ["digamma_diff", "lbeta", "lchoose", "log_beta_ratio", "log_rising_factorial"]

_digamma_diff = Kernel("digamma_diff", "x", "d")
_lbeta = Kernel("lbeta", "a", "b")
_lchoose = Kernel("lchoose", "n", "k")
_log_rising_factorial = Kernel("log_rising_factorial", "x", "n")
_log_beta_ratio = Kernel("log_beta_ratio", "a", "b", "n", "m")


def digamma_diff(x: Argument, d: Argument) -> Tensor:
    """``digamma(x + d) - digamma(x)``, for x > 0 and d >= 0."""
    return _digamma_diff(x, d)


def lbeta(a: Argument, b: Argument) -> Tensor:
    """The log of the beta function, ``lgamma(a) + lgamma(b) - lgamma(a + b)``, for a, b > 0."""
    return _lbeta(a, b)


def lchoose(n: Argument, k: Argument) -> Tensor:
    """The log of the binomial coefficient, for real 0 <= k <= n."""
    return _lchoose(n, k)


def log_rising_factorial(x: Argument, n: Argument) -> Tensor:
    """``lgamma(x + n) - lgamma(x)``, for x > 0 and real n >= 0."""
    return _log_rising_factorial(x, n)


def log_beta_ratio(a: Argument, b: Argument, n: Argument, m: Argument) -> Tensor:
    """``lbeta(a + n, b + m) - lbeta(a, b)``, for a, b > 0 and real n, m >= 0."""
    return _log_beta_ratio(a, b, n, m)
