"""Print the polynomial coefficients in csrc/math, lowest degree first, with each fit's largest error.

Each polynomial interpolates a smooth function of v at Chebyshev nodes, which is close to the best fit.
"""

from collections.abc import Callable

import mpmath
from mpmath import mpf

# The logarithm's reduced argument s stays below this; see log_ratio.h.
LOG_REACH = mpf("0.2005")


def atanh_tail(v: mpf) -> mpf:
    """2 atanh(s) = 2 s + s v f(v), with v = s^2."""
    s = mpmath.sqrt(v)
    return 2 * (mpmath.atanh(s) / s - 1) / v


def lgamma_tail(v: mpf) -> mpf:
    """lgamma(y) = (y - 1/2) log y - y + log(2 pi) / 2 + f(v) / y, with v = 1 / y^2."""
    y = 1 / mpmath.sqrt(v)
    return y * (mpmath.loggamma(y) - (y - 0.5) * mpmath.log(y) + y - mpmath.log(2 * mpmath.pi) / 2)


def digamma_tail(v: mpf) -> mpf:
    """digamma(y) = log y - 1 / (2 y) - v f(v), with v = 1 / y^2."""
    y = 1 / mpmath.sqrt(v)
    return (mpmath.log(y) - 1 / (2 * y) - mpmath.digamma(y)) / v


def exp_tail(v: mpf) -> mpf:
    """exp(v) = 1 + v + v^2 f(v)."""
    return (mpmath.expm1(v) - v) / v**2


def show(function: Callable[[mpf], mpf], end: mpf, terms: int, digits: int, start: mpf = 0) -> None:
    coefficients = mpmath.chebyfit(function, [start, end], terms)
    grid = mpmath.linspace(start + end / 1000, end, 200)
    error = max(abs(mpmath.polyval(coefficients, v) - function(v)) for v in grid)
    print(f"{function.__name__} on [{float(start):.4}, {float(end):.4}], error {float(error):.2}")
    print("   ", ", ".join(mpmath.nstr(c, digits) for c in reversed(coefficients)))


if __name__ == "__main__":
    mpmath.mp.dps = 60
    show(atanh_tail, LOG_REACH**2, terms=3, digits=9)
    show(atanh_tail, LOG_REACH**2, terms=8, digits=17)
    show(lgamma_tail, mpf(1) / 4, terms=4, digits=9)
    show(lgamma_tail, mpf(1) / 16, terms=9, digits=17)
    show(digamma_tail, mpf(1) / 4, terms=5, digits=9)
    show(digamma_tail, mpf(1) / 16, terms=10, digits=17)
    show(exp_tail, mpf("0.3466"), terms=6, digits=9, start=mpf("-0.3466"))
    show(exp_tail, mpf("0.3466"), terms=10, digits=17, start=mpf("-0.3466"))
