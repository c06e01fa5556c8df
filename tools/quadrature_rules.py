"""Print the constants in csrc/math/quadrature.h and csrc/math/delays/rules.h."""

import mpmath
from mpmath import mpf


def gauss_legendre(points: int) -> tuple[list[mpf], list[mpf]]:
    """The nodes below 1/2 of the rule on (0, 1), from the middle outwards, and their weights."""
    guesses = [mpmath.cos(mpmath.pi * (k - 0.25) / (points + 0.5)) for k in range(points // 2, 0, -1)]
    roots = [mpmath.findroot(lambda x: mpmath.legendre(points, x), (x, x + 1e-5)) for x in guesses]
    weights = [(1 - x * x) / (points * mpmath.legendre(points - 1, x)) ** 2 for x in roots]
    return [(1 - x) / 2 for x in roots], weights


def gregory(terms: int) -> list[mpf]:
    """The coefficient of x^(j + 1) in x / log(1 + x) multiplies the jth forward difference."""
    series = [mpf(1)]
    for n in range(1, terms + 1):
        series.append(-mpmath.fsum(series[n - k] * (-1) ** k / (k + 1) for k in range(1, n + 1)))
    return [
        mpmath.fsum(series[j + 1] * (-1) ** (j - i) * mpmath.binomial(j, i) for j in range(i, terms))
        for i in range(terms)
    ]


if __name__ == "__main__":
    mpmath.mp.dps = 40
    for name, row in zip(("nodes", "weights", "Gregory"), (*gauss_legendre(32), gregory(8)), strict=True):
        print(f"{name}:", ", ".join(mpmath.nstr(x, 17) for x in row))
    for points in (8, 12, 16, 24):
        nodes, weights = gauss_legendre(points)
        for name, row in (("offsets", [0.5 - x for x in nodes]), ("weights", weights)):
            print(f"{points} {name}:", ", ".join(mpmath.nstr(x, 17) for x in row))
