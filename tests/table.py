"""Every elementwise op, with its textbook formula. A row here puts an op through all the shared tests."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import mpmath
import pytest
import torch

from torchstan import functional, special
from torchstan.distributions import neg_binomial as by_class

# The textbook formulas run on either. torch's is accurate enough only for everyday arguments in float64.
MPMATH = SimpleNamespace(
    lgamma=lambda x: mpmath.loggamma(x).real,
    digamma=mpmath.digamma,
    log=mpmath.log,
    exp=mpmath.exp,
    pi=mpmath.pi,
    where=lambda condition, a, b: a if condition else b,
)
TORCH = torch


class Draw(random.Random):
    """Random arguments whose sizes lie between two powers of ten."""

    def __init__(self, seed, low, high):
        super().__init__(seed)
        self.low, self.high = low, high

    def positive(self):
        return 10 ** self.uniform(self.low, self.high)

    def offset(self):
        return self.positive() if self.low > -1 or self.random() < 0.9 else 0.0

    def count(self):
        return float(math.floor(10 ** self.uniform(-0.5, min(self.high + 0.5, 15))))

    def near(self, mean, variance):
        """Half of the time, a count within a few standard deviations: where terms cancel the most."""
        count = self.gauss(mean, 2 * math.sqrt(variance)) if variance < 1e30 else -1
        return float(math.floor(count)) if 0 <= count < 1e15 and self.random() < 0.5 else self.count()


@dataclass(frozen=True)
class Op:
    function: Callable
    formula: Callable  # of MPMATH or TORCH, then the arguments
    draw: Callable  # a valid point, from a Draw
    kinds: str  # a letter an argument: count, positive, offset (0 allowed), unit interval, free, or location
    relative: bool = False  # the value keeps its relative accuracy near 0

    @property
    def name(self):
        return getattr(self.function, "name", None) or self.function.__name__

    @property
    def counts(self):
        return self.kinds.count("c")

    @property
    def is_density(self):
        return self.name.endswith(("_lpmf", "_lpdf"))

    def sample(self, shape, device="cpu", dtype=torch.float64, requires_grad=False, seed=0):
        """Everyday arguments, each of the given shape."""
        draw = Draw(seed, -0.5, 1.3)
        rows = torch.tensor([self.draw(draw) for _ in range(min(math.prod(shape), 997))], dtype=dtype)
        columns = rows[torch.arange(math.prod(shape)) % len(rows)].T
        return [
            column.reshape(shape).contiguous().to(device).requires_grad_(requires_grad and kind != "c")
            for column, kind in zip(columns, self.kinds, strict=True)
        ]

    def textbook(self, *arguments):
        return self.formula(TORCH, *(torch.as_tensor(x, dtype=torch.float64) for x in arguments))


def lbeta(m, a, b):
    return m.lgamma(a) + m.lgamma(b) - m.lgamma(a + b)


def lchoose(m, n, k):
    return m.lgamma(n + 1) - m.lgamma(k + 1) - m.lgamma(n - k + 1)


def log_beta_ratio(m, a, b, successes, failures):
    return lbeta(m, a + successes, b + failures) - lbeta(m, a, b)


def beta_binomial(m, n, trials, alpha, beta):
    return lchoose(m, trials, n) + log_beta_ratio(m, alpha, beta, n, trials - n)


def neg_binomial_2(m, n, mu, phi):
    coefficient = m.lgamma(n + phi) - m.lgamma(phi) - m.lgamma(n + 1)
    return coefficient + phi * m.log(phi / (mu + phi)) + n * m.log(mu / (mu + phi))


def neg_binomial_2_log(m, n, eta, phi):
    return neg_binomial_2(m, n, m.exp(eta), phi)


def neg_binomial_logits(m, n, shape, logit):
    coefficient = m.lgamma(n + shape) - m.lgamma(shape) - m.lgamma(n + 1)
    return coefficient + n * logit - (n + shape) * m.log(1 + m.exp(logit))


def neg_binomial(m, n, alpha, beta):
    return neg_binomial_logits(m, n, alpha, -m.log(beta))


def neg_binomial_probs(m, n, shape, q):
    return neg_binomial_logits(m, n, shape, m.log(q / (1 - q)))


def zero_inflated(m, n, mu, phi, gate):
    plain = neg_binomial_2(m, n, mu, phi)
    return m.where(n == 0, m.log(m.exp(gate) + m.exp(plain)), plain) - m.log(1 + m.exp(gate))


def zero_inflated_log(m, n, eta, phi, gate):
    return zero_inflated(m, n, m.exp(eta), phi, gate)


def beta_neg_binomial(m, n, r, alpha, beta):
    return m.lgamma(n + r) - m.lgamma(n + 1) - m.lgamma(r) + log_beta_ratio(m, alpha, beta, r, n)


def yule_simon(m, n, alpha):
    return m.log(alpha) + lbeta(m, n, alpha + 1)


def student_t(m, y, nu, mu, sigma):
    constant = m.lgamma((nu + 1) / 2) - m.lgamma(nu / 2) - m.log(nu * m.pi) / 2
    return constant - m.log(sigma) - (nu + 1) / 2 * m.log(1 + ((y - mu) / sigma) ** 2 / nu)


def draw_by_odds(draw, form):
    """`form` turns the odds, which are the mean over the shape, into the last argument."""
    shape, odds = draw.positive(), draw.positive() / 25 + 1e-300
    if form is as_probs:
        odds = min(max(odds, 1e-44), 1e6)
    return draw.near(shape * odds, shape * odds * (1 + odds)), shape, form(odds)


def as_probs(odds):
    return odds / (1 + odds)


def with_gate(draw, point):
    n, *others = point
    return n * draw.choice([0, 1]), *others, draw.choice([-1, 1]) * math.log(draw.positive())


def draw_beta_neg_binomial(draw):
    r, alpha, beta = draw.positive(), draw.positive(), draw.positive()
    mean = r * (beta / alpha)
    return draw.near(mean, mean * (1 + r / alpha) * (1 + beta / alpha)), r, alpha, beta


def draw_student_t(draw):
    mu, sigma = draw.choice([-1, 0, 1]) * draw.positive() / 4, draw.positive()
    return mu + draw.choice([draw.positive() / 4, draw.gauss(0, 0.1) * sigma]), draw.positive(), mu, sigma


def draw_lchoose(draw):
    k = draw.offset()
    return k + draw.offset(), k


def draw_beta_binomial(draw):
    trials, alpha, beta = draw.count(), draw.positive(), draw.positive()
    p, spread = alpha / (alpha + beta), (alpha + beta + trials) / (alpha + beta + 1)
    return min(draw.near(trials * p, trials * p * (1 - p) * spread), trials), trials, alpha, beta


def draw_neg_binomial_2(draw):
    mu, phi = draw.positive(), draw.positive()
    return draw.near(mu, mu * (1 + mu / phi)), mu, phi


def draw_neg_binomial_2_log(draw):
    n, mu, phi = draw_neg_binomial_2(draw)
    return n, math.log(mu), phi


OPS = [
    Op(
        special.digamma_diff,
        lambda m, x, d: m.digamma(x + d) - m.digamma(x),
        lambda d: (d.positive(), d.offset()),
        "po",
        relative=True,
    ),
    Op(special.lbeta, lbeta, lambda d: (d.positive(), d.positive()), "pp", relative=True),
    Op(special.lchoose, lchoose, draw_lchoose, "oo"),
    Op(
        special.log_rising_factorial,
        lambda m, x, n: m.lgamma(x + n) - m.lgamma(x),
        lambda d: (d.positive(), d.offset()),
        "po",
        relative=True,
    ),
    Op(
        special.log_beta_ratio,
        log_beta_ratio,
        lambda d: (d.positive(), d.positive(), d.offset(), d.offset()),
        "ppoo",
    ),
    Op(functional.beta_binomial_lpmf, beta_binomial, draw_beta_binomial, "ccpp"),
    Op(functional.neg_binomial_2_lpmf, neg_binomial_2, draw_neg_binomial_2, "cpp"),
    Op(functional.neg_binomial_2_log_lpmf, neg_binomial_2_log, draw_neg_binomial_2_log, "cfp"),
    Op(
        functional.neg_binomial_lpmf,
        neg_binomial,
        lambda d: draw_by_odds(d, lambda odds: 1 / max(odds, 1e-38)),
        "cpp",
    ),
    Op(by_class._by_probs, neg_binomial_probs, lambda d: draw_by_odds(d, as_probs), "cpu"),
    Op(by_class._by_logits, neg_binomial_logits, lambda d: draw_by_odds(d, math.log), "cpf"),
    Op(
        functional.zero_inflated_neg_binomial_2_lpmf,
        zero_inflated,
        lambda d: with_gate(d, draw_neg_binomial_2(d)),
        "cppf",
    ),
    Op(
        by_class._zero_inflated_by_log_mean,
        zero_inflated_log,
        lambda d: with_gate(d, draw_neg_binomial_2_log(d)),
        "cfpf",
    ),
    Op(functional.beta_neg_binomial_lpmf, beta_neg_binomial, draw_beta_neg_binomial, "cppp"),
    Op(functional.yule_simon_lpmf, yule_simon, lambda d: (d.count() + 1, d.positive()), "cp"),
    Op(functional.student_t_lpdf, student_t, draw_student_t, "lplp"),
]


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


every_op = each(OPS)
every_density = each([op for op in OPS if op.is_density])
every_mass = each([op for op in OPS if op.counts])
both_dtypes = pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["float64", "float32"])
