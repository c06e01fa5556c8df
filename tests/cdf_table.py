"""Each law's distribution functions, with the cdf by mpmath's own functions or as a sum of masses."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath

from torchstan import functional, special

from .table import MPMATH, Op, beta_binomial, lbeta


def incomplete_beta(a, b, x):
    """DLMF 8.17.8, a series of positive terms, on the side where it is short."""
    if x > 0.9 and a * (1 - x) < 2000:
        with mpmath.extradps(int(a * (1 - x))):
            return 1 - incomplete_beta(b, a, 1 - x)
    series = sum_by_ratios(1, lambda k: (a + b + k) * x / (a + 1 + k), math.inf)
    return mpmath.exp(a * mpmath.log(x) + b * mpmath.log1p(-x) - lbeta(MPMATH, a, b)) / a * series


def incomplete_gamma(a, x):
    return mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a + 1)) * mpmath.hyp1f1(
        1, a + 1, x, maxterms=10**6
    )


def sum_by_ratios(term, ratio, last):
    total, k = term, 0
    while k < last and (last < math.inf or term > total * mpmath.eps):
        term *= ratio(k)
        total, k = total + term, k + 1
    return total


def beta_binomial_cdf(n, trials, alpha, beta):
    first = mpmath.exp(beta_binomial(MPMATH, 0, trials, alpha, beta))
    return sum_by_ratios(first, lambda k: (trials - k) * (alpha + k) / ((k + 1) * (beta + trials - k - 1)), n)


def beta_neg_binomial_cdf(n, r, alpha, beta):
    first = mpmath.exp(lbeta(MPMATH, alpha + r, beta) - lbeta(MPMATH, alpha, beta))
    return sum_by_ratios(first, lambda k: (r + k) * (beta + k) / ((k + 1) * (r + alpha + beta + k)), n)


def neg_binomial_cdf(n, alpha, beta):
    return sum_by_ratios((beta / (1 + beta)) ** alpha, lambda k: (alpha + k) / ((k + 1) * (1 + beta)), n)


def student_t_cdf(y, nu, mu, sigma):
    t = (y - mu) / sigma
    tail = incomplete_beta(nu / 2, mpmath.mpf(0.5), nu / (nu + t * t)) / 2 if t else mpmath.mpf(0.5)
    return tail if t < 0 else 1 - tail


def count(draw):
    """Few enough to sum."""
    return float(math.floor(10 ** draw.uniform(-0.5, min(draw.high, 2.4))))


def draw_gamma(draw):
    a = min(draw.positive(), 10 ** draw.uniform(2, 4))
    return a, max(a + draw.gauss(0, 3) * math.sqrt(a + 1), a * draw.random())


def draw_beta(draw):
    a, b = min(draw.positive(), 10 ** draw.uniform(2, 4)), draw.positive()
    mean = draw_gamma(draw)[1] if a < 1 else a * math.exp(draw.gauss(0, 2) / math.sqrt(a))
    return a, b, min(min(mean, 30 * a + 30) / (mean + b), 1 - 2**-20)


def draw_beta_binomial(draw):
    n, alpha = count(draw), draw.positive()
    return n, n + 1 + count(draw), alpha, alpha * 10 ** draw.uniform(-1, 1)


def draw_beta_neg_binomial(draw):
    r, beta = draw.positive(), draw.positive()
    return count(draw), r, max(r * beta / 10 ** draw.uniform(-1, 3), 1e-8), beta


def draw_neg_binomial(draw):
    n, mu, phi = count(draw), 10 ** draw.uniform(-0.5, 2.4), draw.positive()
    return n, phi, phi / mu


@dataclass(frozen=True)
class Law:
    name: str
    functions: tuple  # the cdf, its log, and the log of its complement
    cdf: Callable
    draw: Callable
    kinds: str

    def complement(self, *point):
        """With as many more digits as the subtraction takes."""
        extra = 50
        while True:
            with mpmath.extradps(extra):
                rest = 1 - self.cdf(*point)
            if rest > mpmath.mpf(10) ** -extra:
                return rest
            extra *= 3

    def log_cdf(self, *point):
        cdf = self.cdf(*point)
        return mpmath.log(cdf) if cdf < 0.999 else mpmath.log1p(-self.complement(*point))

    def log_complement(self, *point):
        cdf = self.cdf(*point)
        return mpmath.log1p(-cdf) if cdf < 0.999 else mpmath.log(self.complement(*point))

    def op(self, form):
        formula = (self.cdf, self.log_cdf, self.log_complement)[form]
        return Op(
            self.functions[form], lambda _, *point: formula(*point), self.draw, self.kinds, relative=True
        )


def named(name, *rest):
    return Law(name, tuple(getattr(functional, f"{name}_{form}") for form in ("cdf", "lcdf", "lccdf")), *rest)


LAWS = [
    Law(
        "gamma",
        (special.gamma_p, special.log_gamma_p, special.log_gamma_q),
        incomplete_gamma,
        draw_gamma,
        "pp",
    ),
    Law(
        "beta",
        (special.inc_beta, special.log_inc_beta, special.log_inc_beta_complement),
        incomplete_beta,
        draw_beta,
        "ppu",
    ),
    named("beta_binomial", beta_binomial_cdf, draw_beta_binomial, "ccpp"),
    named("beta_neg_binomial", beta_neg_binomial_cdf, draw_beta_neg_binomial, "cppp"),
    named("neg_binomial", neg_binomial_cdf, draw_neg_binomial, "cpp"),
    named(
        "neg_binomial_2",
        lambda n, mu, phi: neg_binomial_cdf(n, phi, phi / mu),
        lambda d: (count(d), 10 ** d.uniform(-0.5, 2.4), d.positive()),
        "cpp",
    ),
    named(
        "student_t",
        student_t_cdf,
        lambda d: (d.gauss(0, 4), d.positive(), d.gauss(0, 1), d.uniform(0.5, 2)),
        "lplp",
    ),
    named(
        "yule_simon",
        lambda n, alpha: 1 - n * mpmath.beta(n, alpha + 1),
        lambda d: (count(d) + 1, min(d.positive(), 1e4)),
        "cp",
    ),
]
OPS = {(law.name, form): law.op(form) for law in LAWS for form in range(3)}
